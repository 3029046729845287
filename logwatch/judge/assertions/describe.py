"""Everything that the report says of a test, or of another check that states its own figures."""

import math
from collections.abc import Iterable

from logwatch.group.failures import kept_failures
from logwatch.group.identity import unseeded_ids
from logwatch.group.subject import is_inside_test
from logwatch.judge.assertions import advice, harnesses
from logwatch.judge.assertions.gradients import is_gradient_check
from logwatch.judge.assertions.reading import Reading, read
from logwatch.judge.assertions.rules import NO_NUMBERS, observe
from logwatch.judge.log_rules.observation import Observation
from logwatch.model.failure import AssertionFailure
from logwatch.model.fields import AssertionFields
from logwatch.model.kernel import Kernel
from logwatch.model.report import (
    Assertion,
    ErrorSize,
    Failing,
    KernelReport,
    Location,
    Sample,
    Verdict,
)
from logwatch.model.words import KIND_ORDER, KeptSide, Risk
from logwatch.numerics.measures import relative_error

#: Fields that the report has a place of their own for.
_NOT_DETAILS = ("component", "kept", "test", "parameters")
_FAULTS = {"sign_flip": "sign_flipped", "shape_mismatch": "shape_mismatch"}
#: Rounding that accounts for the failure, but is coarse enough to hide a fault beside it.
_COARSE = ("finite_difference", "rounded_inputs", "running_sum")


def describe_assertion(kernel: Kernel, first_seen: Location) -> KernelReport:
    """Judge each failure that was kept, and let the gravest speak for the kernel."""
    failures = kept_failures(kernel.assertion_blocks) or [AssertionFailure(AssertionFields({}), ())]
    readings = [read(failure, kernel.name or "") for failure in failures]
    judged = [(seen, observe(seen)) for seen in readings]
    # A failure without numbers adds nothing to a test whose other failures have them.
    judged = [pair for pair in judged if pair[1] is not NO_NUMBERS] or judged
    seen, lead = min(judged, key=_gravity)
    sides = {found.side for _, found in judged if found.kind == lead.kind}
    patterns = list(dict.fromkeys([lead.pattern, *sorted(found.pattern for _, found in judged)]))
    side = lead.side if len(sides) == 1 else "unknown"
    is_cleared = lead.kind == "rounding" and not set(patterns) & set(_COARSE)
    has_tolerance = lead.kind == "rounding" and "rounded_inputs" not in patterns
    wanted = advice.suggest([seen for seen, _ in judged]) if has_tolerance else None
    kept: KeptSide = "reference" if kernel.fields.kept == ("reference",) else "unknown"
    assertion = _assertion(kernel, seen)
    at_risk, why = _risk(kernel, lead, assertion, kept, is_cleared=is_cleared)
    details = kernel.fields.details(without=_NOT_DETAILS)
    if gates := sorted({name for one in failures for name in harnesses.failed_gates(one)}):
        details["failed_gates"] = [", ".join(gates)]
    return KernelReport(
        id=kernel.id,
        source=seen.failure.fields.source or kernel.blocks[0].source,
        aliases=[*kernel.aliases, *unseeded_ids(kernel.blocks[0])],
        name=kernel.name,
        first_seen=first_seen,
        comparisons=sum(block.comparisons for block in kernel.blocks),
        error=_error(kernel, failures, seen),
        recovered=None,
        verdict=Verdict(lead.kind, side, "log", _FAULTS.get(lead.pattern), patterns, lead.reason),
        kept_side=kept,
        at_risk=at_risk,
        risk_reason=why,
        next_steps=advice.next_steps(seen, lead, _called(kernel, assertion, seen), wanted),
        identified_by=kernel.identified_by,
        components=kernel.components,
        dtype=seen.dtype,
        hlo=None,
        details=details,
        samples=[Sample(*element) for element in seen.failure.samples],
        assertion=assertion,
        suggested_tolerance=wanted,
    )


def _called(kernel: Kernel, assertion: Assertion, seen: Reading) -> str:
    """Name the line of code whose tolerance is to change."""
    if not assertion.test:
        return f"the check of {kernel.name}" if kernel.name else "the check"
    where = f" ({assertion.file}.py)" if assertion.file else ""
    # Variants differ in type, and one type's tolerance would be far too wide for another.
    kind = f" for {seen.dtype}" if seen.dtype and assertion.parameters else ""
    return assertion.test + where + kind


def _gravity(pair: tuple[Reading, Observation]) -> tuple[int, float]:
    seen, found = pair
    return KIND_ORDER[found.kind], -_ranked(seen.max_abs or 0.0)[1]


def _ranked(figure: float) -> tuple[bool, float]:
    """NaN is the worst figure of all."""
    return math.isnan(figure), math.inf if math.isnan(figure) else figure


def _largest(figures: Iterable[float | None]) -> float | None:
    return max((figure for figure in figures if figure is not None), key=_ranked, default=None)


def _assertion(kernel: Kernel, seen: Reading) -> Assertion:
    block = kernel.assertion_blocks[0]
    fields = AssertionFields(block.first_fields())
    test = None if is_inside_test(fields) else fields.test
    # A finite difference has a noise of its own, which steps of the type do not measure.
    scale, steps = seen.scale, None if is_gradient_check(seen) else seen.steps
    return Assertion(
        test=test,
        parameters=fields.parameters if test else None,
        file=(block.subject.split("\n")[1] or None) if test else None,
        tolerance=seen.tolerance,
        scale=scale and float(f"{scale:.6g}"),
        steps=steps and float(f"{steps:.3g}"),
        positions=list(seen.failure.fields.positions),
        max_abs_at=seen.failure.fields.max_abs_at,
    )


def _error(kernel: Kernel, failures: list[AssertionFailure], seen: Reading) -> ErrorSize:
    """The maxima are over all failures. The count is that of the gravest."""
    lead, failing = seen.failure, None
    if counts := lead.counts:
        share = float(f"{counts[0] / counts[1]:.6g}")
        failing = Failing(*counts, share, None, whole_tensor=not seen.is_chunk)
    # The samples are the first failures, and not the worst.
    worst = max(lead.extremes, key=lambda e: relative_error(e[1], e[2]), default=None)
    return ErrorSize(
        max_abs=_largest(failure.max_abs for failure in failures),
        max_rel=_largest(failure.max_rel for failure in failures),
        median_rel=None,
        max_xla=None,
        bias=None,
        max_ulps=None,
        non_finite=sum(block.non_finite for block in kernel.blocks),
        failing=failing,
        worst=Sample(*worst) if worst else None,
    )


def _risk(
    kernel: Kernel, found: Observation, assertion: Assertion, kept: KeptSide, *, is_cleared: bool
) -> tuple[Risk, str]:
    """Never "yes", which pages someone: these logs do not show that a job ran a wrong side."""
    if is_cleared:
        return "no", "The two sides differ only by rounding."
    if found.kind == "rounding":
        return "unknown", "Rounding explains the failure, but would hide a fault of the same size."
    if kept == "reference":
        did = "The autotuner dropped this configuration and went on."
        return "unknown", f"{did} That harms the result only if the baseline is the wrong side."
    if kernel.fields.aborted:
        return "unknown", "The check stopped this compilation. Without it, the choice could win."
    what = "A failing test" if assertion.test else "This check"
    return "unknown", f"{what} does not show whether a job runs the kernel."
