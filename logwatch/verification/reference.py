"""Find out whether the reference is fit to be compared with."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from logwatch.checks.errors import rms
from logwatch.model.errors import LogwatchError
from logwatch.model.verification import Judgement
from logwatch.model.words import Kind, Side
from logwatch.numerics.grids import roundoff
from logwatch.verification.cause import Cause, cause_of
from logwatch.verification.gates.outcome import GateOutcome, describe_element, failed
from logwatch.verification.pair import KernelPair
from logwatch.verification.trial import TrialRun

#: Two runs of the reference may differ by this many unit roundoffs, and at most by this fraction of
#: the output's scale. Both are generous for sums in another order, and far below what random
#: numbers such as dropout's do.
_REORDERING_ROUNDOFFS, _MAX_REORDERING_ERROR = 4096, 0.1


class UnfitReference(NamedTuple):
    """The result for CMP-01 and the verdict, since no gate can judge values without a reference."""

    outcome: GateOutcome
    judgement: Judgement


def check_reference(pair: KernelPair, make_inputs: Callable[..., object]) -> UnfitReference | None:
    return _is_random(pair) or _contradicts_truth(pair, make_inputs)


def _unfit(pair: KernelPair, kind: Kind, side: Side, reason: str, why: str) -> UnfitReference:
    outcome = failed(reason, pair.first, Cause(kind, why))
    return UnfitReference(outcome, Judgement(kind, side, None, f"{reason} {why}"))


def _is_random(pair: KernelPair) -> UnfitReference | None:
    again, expected = pair.reference.attempt(pair.first), pair.expected
    if not again or again.shapes != expected.shapes:
        return None
    allowed = min(_MAX_REORDERING_ERROR, _REORDERING_ROUNDOFFS * roundoff(pair.usual_precision))
    changes = zip(expected.split(again.flat - expected.flat), pair.output_scales, strict=True)
    if all(rms(change) <= allowed * scale for change, scale in changes):
        return None
    reason = f"On {pair.first.label}, the reference gives other values each time that it is run."
    why = "Handing both sides their random numbers or their state as inputs would settle it."
    return _unfit(pair, "undetermined", "unknown", reason, why)


def _contradicts_truth(
    pair: KernelPair, make_inputs: Callable[..., object]
) -> UnfitReference | None:
    """Compare each side with the caller's ``truth``, as if that were the reference."""
    if pair.oracle is pair.reference:
        return None

    def against_truth(side: Callable[..., object]) -> TrialRun:
        other = KernelPair(side, pair.oracle.function, make_inputs, pair.oracle.function)
        other.allowed_precision = pair.usual_precision
        return TrialRun(other, pair.first)

    # A truth that takes nothing but float64 cannot stand in for the reference, and raises here.
    with suppress(LogwatchError):
        trial = against_truth(pair.reference.function)
        if not (trial.has_values and trial.fails):
            return None
        kind, why = cause_of(trial)
        if kind == "rounding":
            return None
        worst = trial.worst_element(trial.failing, trial.strict_check.bound)
        gives = describe_element(worst, trial.outputs)
        reason = f"On {pair.first.label}, the reference is not the given truth: it gives {gives}."
        if against_truth(pair.candidate.function).fails:
            side: Side = "both" if kind == "bug" else "unknown"
            return _unfit(pair, kind, side, reason, f"{why} The candidate is off too.")
        side = "reference" if kind == "bug" else "unknown"
        return _unfit(pair, kind, side, reason, f"{why} The candidate agrees with the truth.")
    return None
