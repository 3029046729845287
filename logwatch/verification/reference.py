"""Find out whether the reference is fit to be compared with."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from logwatch.checks.errors import rms
from logwatch.model.errors import LogwatchError
from logwatch.model.verification import Judgement
from logwatch.model.words import Kind, Side
from logwatch.verification import bounds
from logwatch.verification.cause import Cause, cause_of
from logwatch.verification.gate_outcome import GateOutcome, describe_element, failed
from logwatch.verification.pair import KernelPair
from logwatch.verification.trial import TrialRun

#: Runs that differ by so many roundings, or by this share, are no sums in another order.
_REORDERED, _MOST_REORDERED = 4096, 0.1


class Objection(NamedTuple):
    """It fails CMP-01 and is the verdict, as no gate can judge values without a reference."""

    outcome: GateOutcome
    judgement: Judgement


def objection_to(pair: KernelPair, make_inputs: Callable[..., object]) -> Objection | None:
    return _is_random(pair) or _misses_the_truth(pair, make_inputs)


def _objection(pair: KernelPair, kind: Kind, side: Side, reason: str, why: str) -> Objection:
    outcome = failed(reason, pair.first, Cause(kind, why))
    return Objection(outcome, Judgement(kind, side, None, f"{reason} {why}"))


def _is_random(pair: KernelPair) -> Objection | None:
    again, expected = pair.reference.attempt(pair.first), pair.expected
    if not again or again.shapes != expected.shapes:
        return None
    share = min(_MOST_REORDERED, _REORDERED * bounds.unit(pair.precision(pair.first, expected)))
    changes = expected.split(again.flat - expected.flat)
    if all(rms(one) <= share * scale for one, scale in zip(changes, pair.scales, strict=True)):
        return None
    reason = f"On {pair.first.label}, the reference gives other values each time that it is run."
    why = "Handing both sides their random numbers or their state as inputs would settle it."
    return _objection(pair, "undetermined", "unknown", reason, why)


def _misses_the_truth(pair: KernelPair, make_inputs: Callable[..., object]) -> Objection | None:
    """Hold each side against the caller's ``truth``, as if that were the reference."""
    if pair.oracle is pair.reference:
        return None

    def against_truth(side: Callable[..., object]) -> TrialRun:
        other = KernelPair(side, pair.oracle.function, make_inputs, pair.oracle.function)
        other.allowed = pair.precision(pair.first, pair.expected)
        return TrialRun(other, pair.first)

    # A truth that takes nothing but float64 cannot stand in for a side.
    with suppress(LogwatchError):
        theirs = against_truth(pair.reference.function)
        if not (theirs.has_values and theirs.fails) or cause_of(theirs).kind == "rounding":
            return None
        kind, why = cause_of(theirs)
        worst = describe_element(
            theirs.element(theirs.off, theirs.strict_check[1]), len(theirs.output.tensors)
        )
        reason = f"On {pair.first.label}, the reference is not the given truth: it gives {worst}."
        if against_truth(pair.candidate.function).fails:
            side: Side = "both" if kind == "bug" else "unknown"
            return _objection(pair, kind, side, reason, f"{why} The candidate is off too.")
        side = "reference" if kind == "bug" else "unknown"
        return _objection(pair, kind, side, reason, f"{why} The candidate agrees with the truth.")
    return None
