"""Run the step three ways, and say whether the compiled run is affected."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax

from logwatch.model.step import LeafResult, Operation, StepCheck, WrongSide
from logwatch.model.words import Risk
from logwatch.step.compare import ALL_NAN, Reference, larger
from logwatch.step.decisions import Value
from logwatch.step.lockstep import Findings, Lockstep, Variation
from logwatch.step.program import Program, explained, is_out_of_memory, summary
from logwatch.step.trial import Trial, reference
from logwatch.version import VERSION

#: How many of the worst outputs are kept in memory to tell whether another run has the fault.
_WITNESSES = 8
#: Another run has the fault if its error is at least this share of the compiled run's.
SAME_FAULT = 0.3
#: An output whose yardstick is this share of its values is noise, in which a fault would not show.
_NOISE_SHARE = 0.25
_MAX_SOURCE_LINES = 3


class Judgement:
    """The verdict on a step, and the means to judge other runs of it."""

    def __init__(
        self, program: Program, findings: Findings, result: StepCheck, outputs: Sequence[Any]
    ) -> None:
        self.result = result
        self._program, self._findings = program, findings
        worst = [id(leaf) for leaf in result.off_leaves[:_WITNESSES]]
        self._wrong = {
            at: outputs[at] for at, leaf in enumerate(result.leaves) if id(leaf) in worst
        }

    @functools.cached_property
    def _witnesses(self) -> dict[int, tuple[Reference, LeafResult]]:
        found = {}

        def receive(index: int, value: Value) -> Value:
            if index in self._wrong:
                true = reference(self._program, index, value)
                true.yardstick = larger(true.yardstick, self.result.leaves[index].yardstick)
                found[index] = true, true.measure(self._wrong[index])
            return value

        Lockstep(self._program, self._findings, Variation(), receive).run()
        return found

    def is_off(self, outputs: Sequence[Any]) -> bool:
        """Say whether another run's flat outputs show the fault that the compiled run has."""
        return self.fault_share(outputs) >= SAME_FAULT

    def fault_share(self, outputs: Sequence[Any]) -> float:
        """Return how much of the compiled run's error another run has, or 0 if it is not off."""
        return max(self.fault_shares(outputs).values(), default=0.0)

    def fault_shares(self, outputs: Sequence[Any]) -> dict[int, float]:
        """Return that share for each of the worst outputs, by index."""
        shares = dict.fromkeys(self._witnesses, 0.0)
        for index, (true, fault) in self._witnesses.items():
            leaf = true.measure(outputs[index])
            if leaf.status == "off" and not (leaf.non_finite or fault.non_finite):
                is_less = leaf.compiled.rms < fault.compiled.rms
                shares[index] = leaf.compiled.rms / fault.compiled.rms if is_less else 1.0
            elif leaf.status == "off" and leaf.non_finite:
                shares[index] = 1.0
        return shares

    def clears(self, outputs: Sequence[Any]) -> bool:
        """Say whether all of another run's flat outputs are within rounding."""
        if self.is_off(outputs):
            return False
        trial = Trial(self._program, self._findings, outputs, _silent)
        trial.run(is_own_run=False)
        before = self.result.leaves
        return all(
            leaf.status == "ok" or leaf.status == before[index].status == "unknown"
            for index, leaf in trial.leaves.items()
        )


def _silent(_: str) -> None:
    pass


def judge(program: Program, progress: Callable[[str], None] | None = None) -> Judgement:
    """Check a traced step. Its failure to run at all is an error, and ours is ``unknown``."""
    progress = progress or _silent
    progress("compiling and running the step")
    with explained(f"{program.name} failed when it was compiled and run"):
        outputs = program.run_compiled()
    findings = Findings()
    trial = Trial(program, findings, outputs, progress)
    unchecked = []
    with explained("the check failed"):
        try:
            trial.run(is_own_run=True)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            unchecked.append(
                f"The step could not be run one primitive at a time ({summary(error)})."
            )
    leaves = _leaves(program, trial, findings, outputs, is_complete=not unchecked)
    unchecked += _gaps(findings, leaves)
    affected, side, reason = _verdict(leaves, findings, unchecked)
    wrong_alone = _distinct(findings.wrong_alone.values())
    lines = dict.fromkeys(op.source_line for op in wrong_alone if op.source_line)
    devices = {d for out in outputs if isinstance(out, jax.Array) for d in out.devices()}
    device = next(iter(devices), None) or jax.devices()[0]
    notes = trial.notes
    if noise := [leaf.path for leaf in _noise(leaves) if leaf.status == "ok"]:
        others = f" and {len(noise) - 1:,} more" if noise[1:] else ""
        notes.append(f"Rounding makes up so much of {noise[0]}{others} that a fault may not show.")
    if not program.is_jitted:
        notes.append("The step is not one jitted function, so it was checked under jax.jit.")
    result = StepCheck(
        logwatch=VERSION,
        name=program.name,
        affected=affected,
        reason=reason,
        wrong_side=side,
        jax_version=jax.__version__,
        backend=device.platform,
        device=device.device_kind,
        device_count=max(len(devices), 1),
        leaves=leaves,
        source_lines=list(lines)[:_MAX_SOURCE_LINES],
        trusted=_distinct(findings.trusted.values()),
        wrong_alone=wrong_alone,
        unchecked=unchecked,
        notes=notes,
    )
    return Judgement(program, findings, result, outputs)


def _distinct(operations: Iterable[Operation]) -> list[Operation]:
    return list(dict.fromkeys(operations))


def _leaves(
    program: Program, trial: Trial, findings: Findings, outputs: Sequence[Any], *, is_complete: bool
) -> list[LeafResult]:
    """Return each output's result, with ``unknown`` for ``off`` where the runs are in doubt."""
    doubt = "" if is_complete else "the plain and wide runs did not finish"
    if findings.unrepeatable and not doubt:
        doubt = "it differs, but an io_callback or rng_uniform may have given each run other values"
    leaves = []
    for index, (path, out) in enumerate(zip(program.paths, outputs, strict=True)):
        leaf = trial.leaves.get(index) or LeafResult(path, str(out.dtype), out.shape, "off")
        is_doubted = doubt and leaf.status == "off"
        leaves.append(replace(leaf, status="unknown", reason=doubt) if is_doubted else leaf)
    if not any(leaf.plain.rms > 0 and math.prod(leaf.shape) > 1 for leaf in leaves):
        return leaves
    # Beside arrays that were computed and checked, a NaN scalar is a metric such as 0 / 0.
    return [
        replace(leaf, status="ok", reason="it is NaN in every run")
        if leaf.reason == ALL_NAN and not leaf.shape
        else leaf
        for leaf in leaves
    ]


def _gaps(findings: Findings, leaves: Sequence[LeafResult]) -> list[str]:
    """Say what keeps the step as a whole from being cleared."""
    gaps = [
        f"{op.primitive} at {op.source_line or 'an unknown line'}: {op.reason}."
        for op in _distinct(findings.unchecked.values())
    ]
    if not leaves:
        gaps.append("The step returns no arrays, so there is nothing to compare.")
    elif findings.trusted and not findings.has_widened:
        gaps.append("All of the step's arithmetic is inside operations that were taken on trust.")
    elif all(leaf.status == "ok" and leaf.yardstick.rms and _is_blank(leaf) for leaf in leaves):
        gaps.append("Every output is zero or infinite, so a fault might not show. Use real inputs.")
    # A few outputs of pure noise are usual: a bias before a normalisation has a gradient of zero.
    rounded, noise = [leaf for leaf in leaves if leaf.plain.rms > 0], _noise(leaves)
    if 2 * _elements(noise) > _elements(rounded) and any(leaf.scale for leaf in noise):
        gaps.append("Rounding alone changes most outputs so much that a fault would not show.")
    return gaps


def _noise(leaves: Sequence[LeafResult]) -> list[LeafResult]:
    rounded = (leaf for leaf in leaves if leaf.plain.rms > 0)
    return [leaf for leaf in rounded if leaf.yardstick.rms > _NOISE_SHARE * leaf.scale]


def _is_blank(leaf: LeafResult) -> bool:
    return not (leaf.scale or leaf.plain.rms or leaf.compiled.rms)


def _elements(leaves: Sequence[LeafResult]) -> int:
    return sum(math.prod(leaf.shape) for leaf in leaves)


def _verdict(
    leaves: Sequence[LeafResult], findings: Findings, unchecked: Sequence[str]
) -> tuple[Risk, WrongSide, str]:
    def count(some: Sequence[LeafResult]) -> str:
        if len(leaves) == 1:
            return "The output"
        return f"{len(some)} of {len(leaves)} outputs"

    if off := [leaf for leaf in leaves if leaf.status == "off"]:
        reason = (
            f"{count(off)} {'is' if len(off) == 1 else 'are'} off by more than rounding explains"
        )
        if findings.wrong_alone:
            return "yes", "both", f"{reason}, and a primitive is wrong even when run by itself."
        return "yes", "compiled", f"{reason}, and only when the step is compiled."
    if unchecked:
        return "unknown", "unknown", unchecked[0]
    if doubted := [leaf for leaf in leaves if leaf.status == "unknown"]:
        reason = f"{count(doubted)} could not be checked. {doubted[0].path}: {doubted[0].reason}."
        return "unknown", "unknown", reason
    if findings.wrong_alone:
        return "no", "plain", "The compiled step is right, but a primitive is wrong by itself."
    trust = ", if the operations taken on trust are right" if findings.trusted else ""
    return "no", "none", f"Every output is within what rounding explains{trust}."
