"""The verdict on one kernel, given the operation that it may be."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from logwatch.faults.matcher import NAMING_BITS, Explanation
from logwatch.faults.target import Target, holds
from logwatch.judge.hlo_match.blame import ComparisonVerdict, Examiner
from logwatch.judge.hlo_match.doubt import Standing
from logwatch.judge.hlo_match.reasons import caveat, reason
from logwatch.judge.log_rules.defects import reference_is_corroborated
from logwatch.judge.log_rules.verdict import judge
from logwatch.model.kernel import Block, Kernel
from logwatch.model.report import SideError, Verdict
from logwatch.model.words import KIND_ORDER, Evidence, Side
from logwatch.xla.coverage import Coverage
from logwatch.xla.hlo.errors import UnsupportedError
from logwatch.xla.hlo.graph import ComparedBuffer, Program
from logwatch.xla.hlo.operation import Operation, Role

#: What each component tests. One that is not listed may test any fusion or library call.
TESTED_BY: dict[str, Role] = {
    "gemm_fusion": "fusion",
    "triton_tilings": "fusion",
    "verifier": "fusion",
    "gemm": "gemm",
    "conv": "conv",
}
#: Faults are simulated for this many terms of a kernel's blocks; the rest are only measured.
_SEARCH_TERMS = 1 << 16
_MIN_SEARCHED, _MAX_SEARCHED = 6, 32
#: What NaN or zeros in the place of results are worth as a sign of a fault.
_UNWRITTEN_BITS = 2 * NAMING_BITS
_UNKNOWN = Coverage()
_OUT_OF_BOUNDS = ComparisonVerdict(
    "candidate",
    "candidate",
    Explanation("out_of_bounds_write", "bug", "wrote outside its buffers", 0.0),
    0.0,
    True,
)


@dataclass(slots=True)
class Diagnosis:
    """A kernel's values held against one operation."""

    operation: Operation
    verdict: Verdict
    #: The evidence that this is the operation: log2 of the odds against any one other operation
    #: with values of that size fitting as well. It counts the side that is right, and what a fault
    #: that reproduces the other side adds beyond the faults tried. Subtract log2 of the
    #: operations tried.
    bits: float
    #: The true value of each logged element, in float64.
    truth: dict[int, float]
    candidate: SideError
    reference: SideError
    #: Whether each side of every comparison is right, or reproduced by a named fault.
    accounted: bool
    #: Whether the verdict's side is the only one at fault in every comparison.
    covers_all: bool
    #: The sides whose values are not the true ones, whether or not they can be blamed.
    off: Side
    #: The type of the buffer that was compared.
    dtype: str
    #: Whether the side that is off is the true result of this operation with one more step, so
    #: that the kernel is probably that one.
    superseded: bool
    #: Whether the side that is off could be the right one, of another operation. The kernel is
    #: then not known to be this one.
    in_doubt: bool
    #: How well faults reproduce the side that is off, in the comparison where they do worst.
    fault_bits: float


class _Examined(NamedTuple):
    block: Block
    target: Target
    #: Empty if neither side of any comparison fits.
    outcomes: list[ComparisonVerdict]


def diagnose(
    operation: Operation,
    kernel: Kernel,
    evidence: Evidence,
    coverage: Coverage = _UNKNOWN,
    *,
    simulate: bool = True,
    both_wrong: bool = False,
) -> Diagnosis | None:
    """Measure both sides of a kernel against an operation, and try faults on the one that is off.

    Returns None when no side of any comparison fits, or the operation cannot be evaluated. A fit
    alone proves little: weigh ``bits`` against the operations tried, and pass all that remain to
    ``settle``. ``coverage`` is that of the dump which holds the operation: the less it rules out
    other operations, the more it takes to blame a side.

    Without ``simulate``, no fault is tried. ``both_wrong`` also tries faults on both sides where
    neither fits, which is slow.
    """
    try:
        standing = _standing(operation, kernel, evidence, coverage)
        examined = _examined(operation, kernel, standing, simulate, both_wrong)
        gap = coverage.gap if is_tested(operation, kernel) else None
        return (
            _diagnosis(operation, kernel, evidence, examined, standing, gap) if examined else None
        )
    except UnsupportedError:
        return None


def is_tested(operation: Operation, kernel: Kernel) -> bool:
    """Say whether the component that reported a kernel tests such operations."""
    roles = {TESTED_BY.get(component) for component in kernel.components}
    return operation.role != "bare" and (roles <= {None} or operation.role in roles)


def can_hold(reading: ComparedBuffer, block: Block) -> bool:
    """Say whether a block's indices, and its element count if stated, suit an output."""
    size = reading.root.shape.size
    last = max(block.indices[-1], block.extreme.position if block.extreme else 0)
    return last < size and (not block.stated or block.stated[1] == size)


def _standing(
    operation: Operation, kernel: Kernel, evidence: Evidence, coverage: Coverage
) -> Standing:
    if evidence == "recovered" or not is_tested(operation, kernel):
        return "partial"
    if coverage.is_complete or (kernel.hlo and operation.file is None):
        return "certain"
    return "partial" if coverage.gap else "dumped"


def _examined(
    operation: Operation, kernel: Kernel, standing: Standing, simulate: bool, both_wrong: bool
) -> list[_Examined]:
    """Judge every block with values, or return nothing if the operation is not this kernel."""
    program = operation.program()
    is_printed = standing == "certain" and operation.file is None
    by_picker = "gemm" in kernel.components
    readings = sorted(program.readings, key=lambda reading: reading.by_picker != by_picker)
    searched = min(_MAX_SEARCHED, max(_MIN_SEARCHED, _SEARCH_TERMS // readings[0].terms))
    examiners = []
    for block in kernel.blocks:
        if block.indices:
            if not (examiner := _examiner(program, readings, block, standing, is_printed)):
                return []
            examiners.append((block, examiner))
    found = []
    for number, (block, examiner) in enumerate(examiners):
        outcomes = []
        if examiner.bits is not None:
            outcomes = examiner.outcomes(search=simulate and number < searched)
        elif both_wrong and number < _MIN_SEARCHED:
            outcomes = examiner.both_wrong()
        found.append(_Examined(block, examiner.target, outcomes))
    return found if any(one.outcomes for one in found) else []


def _diagnosis(
    operation: Operation,
    kernel: Kernel,
    evidence: Evidence,
    examined: list[_Examined],
    standing: Standing,
    gap: str | None,
) -> Diagnosis:
    outcomes = [outcome for one in examined for outcome in one.outcomes]
    fault_bits = min(map(_fault_bits, outcomes))
    # Two kernels that agree with each other and with the operation are not both stale.
    seconded = any(
        o.doubt and o.off == "candidate" for o in outcomes
    ) and reference_is_corroborated(kernel)
    if seconded:
        outcomes = [
            o._replace(side=o.off, doubt=None) if o.off == "candidate" else o for o in outcomes
        ]
    in_doubt = any(o.doubt for o in outcomes) and all(o.side == "unknown" for o in outcomes)
    outcomes += [_OUT_OF_BOUNDS for block in kernel.blocks if block.check == "bounds"]
    lead, side, off = _lead(outcomes)
    # The convolution picker prints the reference first, which only its summary reveals.
    cut_off = operation.role == "conv" and not kernel.components
    sides_known = all(one.block.sides_known for one in examined) and not cut_off
    whole = all(one.outcomes and _holds_elsewhere(one, lead) for one in examined)
    sentences = [
        reason(lead, outcomes, sides_known=sides_known, whole=whole, seconded=seconded),
        caveat(lead, standing, gap, evidence),
    ]
    is_settled = lead.fault.kind == "bug" or (whole and not any(o.doubt for o in outcomes))
    verdict = Verdict(
        kind=lead.fault.kind if is_settled else "undetermined",
        wrong_side=side if sides_known or side == "both" else "unknown",
        evidence=evidence,
        fault=lead.fault.name if lead.side != "unknown" else None,
        patterns=judge(kernel, examined[0].target.dtype).verdict.patterns,
        reason=" ".join(filter(None, sentences)),
    )
    truth = {
        index: value
        for block, target, _ in examined
        for index, value in zip(block.indices, target.truth.tolist(), strict=True)
    }
    elements = [element for trial in kernel.trials() for element in trial.elements()]
    silent = any(not block.indices and block.check == "values" for block in kernel.blocks)
    return Diagnosis(
        operation=operation,
        verdict=verdict,
        bits=_bits(examined),
        truth=truth,
        candidate=_error((e.candidate, truth[e.position]) for e in elements),
        reference=_error((e.reference, truth[e.position]) for e in elements),
        accounted=all(one.outcomes for one in examined) and all(o.accounted for o in outcomes),
        covers_all=whole
        and not (silent or in_doubt)
        and all(o.off in (side, "unknown") for o in outcomes),
        off=off,
        superseded=any(outcome.superseded for outcome in outcomes),
        dtype=examined[0].target.dtype,
        in_doubt=in_doubt,
        fault_bits=fault_bits,
    )


def _fault_bits(outcome: ComparisonVerdict) -> float:
    if outcome.accounted and not outcome.fault.bits:
        return _UNWRITTEN_BITS
    return outcome.fault.pattern_bits


def _examiner(
    program: Program,
    readings: list[ComparedBuffer],
    block: Block,
    standing: Standing,
    is_printed: bool,
) -> Examiner | None:
    """Return the reading that fits a block best, the first that could, or None if none could."""
    examiners = [
        Examiner(
            Target(reading, block.indices),
            block,
            standing,
            program.input_elements,
            is_printed=is_printed,
        )
        for reading in readings
        if can_hold(reading, block) and holds(reading.root.shape.dtype, block.identity)
    ]
    # Readings of one buffer come likeliest first, and a wrong side may fit another.
    if len({reading.by_picker for reading in readings}) > 1:
        examiners = [one for one in examiners if one.bits is not None][:1] or examiners
    return max(examiners, key=lambda one: -1 if one.bits is None else one.bits, default=None)


def _lead(outcomes: list[ComparisonVerdict]) -> tuple[ComparisonVerdict, Side, Side]:
    """Return the outcome that speaks for the kernel, the side to blame, and the one that is off."""
    kinds = {outcome.fault.kind for outcome in outcomes}
    kind = min(kinds, key=KIND_ORDER.__getitem__)
    names = Counter(outcome.fault.name for outcome in outcomes)
    lead = min(
        (outcome for outcome in outcomes if outcome.fault.kind == kind),
        key=lambda o: (o.side == "unknown", not o.fault.name, -names[o.fault.name], -o.fault.bits),
    )
    return lead, _together(o.side for o in outcomes), _together(o.off for o in outcomes)


def _together(sides: Iterable[Side]) -> Side:
    named = set(sides) - {"unknown"}
    return "both" if len(named) > 1 else next(iter(named), "unknown")


def _holds_elsewhere(examined: _Examined, lead: ComparisonVerdict) -> bool:
    """Hold the first elements against what the log says of the rest of the tensor."""
    block = examined.block
    if block.fields.counts_non_finite and lead.fault.name != "unwritten_nan":
        return False
    if not block.extreme or lead.off not in ("candidate", "reference"):
        return True
    index, candidate, reference = block.extreme
    right = reference if lead.off == "candidate" else candidate
    return Target(examined.target.reading, [index]).fit([right]) is not None


def _bits(examined: list[_Examined]) -> float:
    """Add up the blocks, each for the share of its indices that no stronger one has."""
    each = [
        (max(o.bits + o.fault.bits * (o.off != "both") for o in outcomes), block.indices)
        for block, _, outcomes in examined
        if outcomes
    ]
    seen: set[int] = set()
    total = 0.0
    for bits, indices in sorted(each, reverse=True):
        total += bits * len(set(indices) - seen) / len(indices)
        seen.update(indices)
    return float(total)


def _error(pairs: Iterable[tuple[float, float]]) -> SideError:
    gaps, non_finite = [], 0
    for value, true in pairs:
        if math.isfinite(value) and math.isfinite(true):
            gaps.append((abs(value - true), abs(true)))
        else:
            non_finite += not math.isfinite(value)
    absolute = max((gap for gap, _ in gaps), default=None)
    relative = max((gap / size for gap, size in gaps if size), default=None)
    return SideError(_rounded(absolute), _rounded(relative), non_finite)


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")
