"""Rules for differences that finite precision causes, or could cause.

All take finite values. The inputs are all positive, so the usual square-root bound on rounding does
not hold: a narrow accumulator stops growing once each term is below half its last place, and can
end far short. docs/rules.md states every threshold.
"""

import math
from statistics import median

from logwatch.judge.log_rules.observation import Observation, RuleInput, about, spread
from logwatch.numerics.formats import BF16, F16
from logwatch.numerics.measures import largest_errors
from logwatch.xla.autotuners import TOLERANCES

MIN_STUCK = 6
#: Where an accumulator stops, by output type. bf16 and f32 terms are below 1, which bf16 no longer
#: adds at 256 and f16 at 2048. f16 terms are below 0.01, which f16 no longer adds at 32. Adding
#: several terms at a time raises the ceiling by as many.
CEILINGS = {
    "bf16": {2.0**n for n in range(8, 15)},
    "f16": {2.0**n for n in range(5, 12)},
    "f32": {32.0, *(2.0**n for n in range(8, 17))},
}
MAX_SHORTFALL = 64.0
#: Units in the last place that two right results may be apart, and how many elements may be so.
MAX_ULPS_16_BIT = 4.0
MAX_ULPS_8_BIT = 1.0
MAX_ROUNDING_SHARE = 0.05
MIN_ROUNDING_SAMPLES = 3
#: A shortfall is steady when its largest and smallest ratio are within this factor.
STEADY = 1.35
MIN_STEADY = 3
#: The share of failures, from the first printed to the last, from which they are not scattered.
DENSE = 0.5
JUST_OVER = 1.6
MIN_COLUMNS = 4
#: How many times a narrow accumulator falls short on sums of everyday length.
USUAL_SHORTFALL = 4.5


def saturated_accumulator(case: RuleInput) -> Observation | None:
    """One side sits on one power of two. A dropped part of the sum would vary with the element."""
    ceilings = CEILINGS.get(case.dtype or "", ())
    for view in case.views():
        ceiling = view.own[0]
        if (
            ceiling in ceilings
            and len(view.own) >= MIN_STUCK
            and not spread(view.own)
            and ceiling < min(view.other) <= MAX_SHORTFALL * ceiling
            and len(set(view.other)) >= 3
            # Sums vary this little only when they are long.
            and max(view.other) <= STEADY * min(view.other)
        ):
            reason = (
                f"{view.subject} is exactly {ceiling:g} in all {len(view.own)} samples where "
                f"{view.counterpart} is {about(view.other)}. That is where a 16-bit accumulator "
                "stops growing, as each further term rounds away."
            )
            return Observation("saturated_accumulator", "rounding", view.side, reason)
    return None


def last_place(case: RuleInput) -> Observation | None:
    """The sides are neighbours on a coarse grid."""
    indices, candidate, reference, _ = case.trial
    grid = case.grid
    if grid is None:
        return None
    ulps = max(
        abs(c - r) / grid.spacing(min(abs(c), abs(r)))
        for c, r in zip(candidate, reference, strict=True)
    )
    if ulps > 1.01 * (MAX_ULPS_16_BIT if grid in (BF16, F16) else MAX_ULPS_8_BIT):
        return None
    seen = f"The sides are within {ulps:.2g} of the last place of {grid.name}"
    # Another order of summing tips a few elements anywhere, both ways. A bug that hides in one last
    # place pushes one way, or keeps to a column.
    rises = sum(c > r for c, r in zip(candidate, reference, strict=True))
    if (
        len(indices) >= MIN_ROUNDING_SAMPLES
        and (case.stated_share or _density(case)) <= MAX_ROUNDING_SHARE
        and 0 < rises < len(indices)
        and math.gcd(*(index - indices[0] for index in indices)) < MIN_COLUMNS
    ):
        reason = f"{seen}, both ways and in few elements, as when a sum is taken in another order."
        # Two results that are each rounded once are neighbours. Beyond that, one is less precise.
        return Observation("last_place", "rounding", "unknown", reason, complete=ulps <= 1.01)
    reason = f"{seen}. Rounding can do that, but a type this coarse would hide a small bug too."
    return Observation("last_place", "undetermined", "unknown", reason)


def just_over_tolerance(case: RuleInput) -> Observation | None:
    indices, candidate, reference, _ = case.trial
    if len(indices) < MIN_STEADY or _density(case) >= DENSE:
        return None
    largest = largest_errors(candidate, reference)[2]
    if not any(tolerance <= largest <= JUST_OVER * tolerance for tolerance in TOLERANCES):
        return None
    reason = (
        "Scattered elements are just over XLA's tolerance, so many more are probably just under "
        f"it. {_what_could(case)}"
    )
    return Observation("just_over_tolerance", "undetermined", "unknown", reason)


def steady_shortfall(case: RuleInput) -> Observation | None:
    if len(case.trial.indices) < MIN_STEADY or _density(case) < DENSE:
        return None
    for view in case.views():
        if not all(view.other):
            continue
        ratios = [own / other for own, other in zip(view.own, view.other, strict=True)]
        if min(ratios) > 0 and max(ratios) < 1 and max(ratios) <= STEADY * min(ratios):
            reason = (
                f"{view.subject} is steadily about {1 - median(ratios):.0%} below "
                f"{view.counterpart}. "
            )
            if case.is_wide:
                reason += "Part of the sum may be missing on that side or extra on the other, but "
                reason += "a narrow accumulator inside an f32 kernel falls short in the same way."
            else:
                reason += "A narrow accumulator that saturates (rounding) and a dropped part of "
                reason += "the sum (a bug) both do that."
            return Observation("steady_shortfall", "undetermined", "unknown", reason)
    return None


def no_pattern(case: RuleInput) -> Observation:
    count = len(case.trial.indices)
    if count < MIN_STEADY:
        reason = f"{'One sample is' if count == 1 else 'Two samples are'} too few for a pattern."
    else:
        reason = f"The differences show no pattern. {_what_could(case)}"
    return Observation("no_pattern", "undetermined", "unknown", reason)


def _what_could(case: RuleInput) -> str:
    pairs = zip(case.trial.candidate, case.trial.reference, strict=True)
    within = all(r and 1 / USUAL_SHORTFALL <= c / r <= USUAL_SHORTFALL for c, r in pairs)
    if within and not case.is_wide:
        return (
            "That is within what a narrow accumulator can cause, but misplaced or misread values "
            "look the same."
        )
    return (
        "That is far more than rounding does to a plain matmul of this type, so a bug is likelier, "
        "but a fused exp or subtraction can magnify rounding that much."
    )


def _density(case: RuleInput) -> float:
    indices = case.trial.indices
    return len(indices) / (indices[-1] - indices[0] + 1)
