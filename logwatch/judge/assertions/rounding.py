"""When a failed assertion is put down to rounding.

An error of rounding's size is not enough in bf16 or f16: a wrong activation, epsilon or divisor
moves the values by a last place or two as well. So each rule here needs evidence that the sides
agreed to about one part in a million before they were stored, or that one is the other, rounded.
The exception is a cumulative sum, which is put down to rounding but never cleared.
"""

import math

from logwatch.judge.assertions.printed_values import is_ordinary
from logwatch.judge.assertions.reading import Pair, Reading
from logwatch.judge.log_rules.observation import Observation
from logwatch.model.words import Side
from logwatch.numerics.formats import F32, F64
from logwatch.numerics.grids import is_on, odd_part, roundoff

#: Two units in the last place of f32 or f64, in steps. Two right results of any operation can be
#: this far apart, so no more evidence is asked for.
LAST_PLACES = 4.0
#: What reordering a sum of some thousand terms costs, in steps: one part in a million in f32. An
#: epsilon of 1e-5 for 1e-6 under a root costs 75.
REORDERED_SUM = 16.0
#: So many errors that all point one way are taken for a bias. Chance does that once in four times.
_BIASED = 4
#: A difference of two values has no more significant bits than it has last places.
_FEW_LAST_PLACES = 32
#: Noise has a far larger relative error near zero than in large elements. A wrong factor has not.
_NEAR_ZERO_GAIN = 128
#: The largest relative error among n noisy elements is about n times the typical one. This allows
#: for an element that lies twice as near to zero as expected.
_TYPICAL_STEPS = 2 * REORDERED_SUM
#: An absolute tolerance hides no differences to speak of if the largest is so many times it.
_NEGLIGIBLE_ATOL = 256
#: Fewer differences than this may be a fault that reaches only the largest values, such as a cap.
_MIN_FLIPS = 32
#: A fault of d steps takes 0.36 d**2 of the stored values past one step. Five such are expected,
#: and so hardly ever none, if d is the root of this over the number of elements.
_TO_STAND_OUT = 14
#: The least that a check must be able to show: n - 1 for n in a norm of 4,096 elements.
_SMALLEST_FAULT = 2.0**-13
#: A sum that rounds at each of n steps is about the root of n steps off. This allows for 64 terms.
_RUNNING_SUM_STEPS = 8.0
#: That is a random walk, so only its tail fails. A lost or shifted term fails most elements.
_TAIL_SHARE = 0.025
_TOO_TIGHT = "The tolerance is too tight for the type."


def by_rounding(seen: Reading) -> Observation | None:
    if seen.is_integer or not seen.max_abs or not is_ordinary(seen.max_abs):
        return None
    if not _covers_every_failure(seen):
        return None
    if found := _rounded_copy(seen):
        return found
    if is_biased(seen):
        return None
    if seen.is_narrow:
        return _rare_flips(seen) or _running_sum(seen)
    return _small_noise(seen) if seen.pairs else _last_places(seen) or _noise_near_zero(seen)


def _covers_every_failure(seen: Reading) -> bool:
    """A message that was cut before its maxima shows the first errors, and not the largest."""
    failure = seen.failure
    failing = failure.fields.failing or 1
    is_stated = failure.fields.max_abs is not None or bool(failure.extremes)
    return not seen.is_chunk and (is_stated or failing <= len(seen.exact))


def is_biased(seen: Reading) -> bool:
    """Say whether the candidate is always the higher, the lower, the larger or the smaller."""
    # The failing elements count on their own too, as noise in the others can hide their bias.
    groups = (_differing(seen.exact), _differing(seen.pairs))
    return any(len(pairs) >= _BIASED and not go_both_ways(pairs) for pairs in groups)


def _differing(pairs: list[Pair]) -> list[Pair]:
    return list({pair.reference: pair for pair in pairs if pair.sure_gap}.values())


def go_both_ways(pairs: list[Pair]) -> bool:
    higher = {pair.gap > 0 for pair in pairs}
    larger = {abs(pair.candidate) > abs(pair.reference) for pair in pairs}
    return len(higher) == len(larger) == 2


def _rounded_copy(seen: Reading) -> Observation | None:
    """One side has the narrower type, and is nowhere further off than storing it there makes it."""
    ours, theirs = seen.sides
    if not ours or not theirs or ours is theirs or not {ours, theirs} & {F32, F64}:
        return None
    grid = min(ours, theirs, key=lambda one: one.precision)
    # Before it was stored in 16 bits, the value had the noise of f32.
    limit = roundoff(grid) + (REORDERED_SUM * roundoff(F32) if seen.is_narrow else 0.0)
    if grid is not seen.grid or (seen.max_rel or math.inf) > limit or _hides_a_zero(seen):
        return None
    for pair in seen.pairs:
        if pair.sure_gap > grid.spacing(pair.reference) / 2 * limit / roundoff(grid):
            return None
    side = _less_precise(seen)
    reason = f"The {side} is the other side rounded to {grid.name}"
    if seen.is_narrow:
        failing, _ = seen.failure.counts or (1, 1)
        hidden = roundoff(grid) * math.sqrt(_TO_STAND_OUT / max(1, failing))
        if hidden > _SMALLEST_FAULT:
            reason += f", or has a fault of up to {100 * hidden:.1g}% that this hides."
            return Observation("between", "undetermined", "unknown", reason)
        reason += f", and a fault of {100 * hidden:.1g}% or more would have shown"
    reason += f". {_TOO_TIGHT}"
    return Observation("within_rounding", "rounding", side, reason)


def _hides_a_zero(seen: Reading) -> bool:
    """NumPy's relative error leaves out the elements whose reference is 0."""
    covered = 2 * (seen.max_rel or 0.0) * seen.reach
    return (seen.max_abs or 0.0) > covered and any(not pair.reference for pair in seen.pairs)


def _small_noise(seen: Reading) -> Observation | None:
    if (steps := seen.steps) is None or (seen.grid is None and not seen.shown):
        return None
    # The stated maximum leaves out the elements that pass.
    shown = max(pair.sure_gap for pair in seen.pairs) / (seen.scale or math.inf) / seen.unit
    if max(steps, shown) > (REORDERED_SUM if go_both_ways(_differing(seen.pairs)) else LAST_PLACES):
        return None
    reason = f"{size_in_steps(seen)}, which rounding explains. {_TOO_TIGHT}"
    return Observation("within_rounding", "rounding", _less_precise(seen), reason)


def size_in_steps(seen: Reading) -> str:
    return (
        f"The largest error is {seen.steps:.3g} rounding steps of {seen.type_name} "
        f"at the outputs' scale of {seen.scale:.3g}"
    )


def _last_places(seen: Reading) -> Observation | None:
    steps = (seen.max_rel or math.inf) / seen.unit
    if steps > LAST_PLACES:
        return None
    reason = f"No element is off by more than {steps:.3g} rounding steps of {seen.type_name}."
    return Observation("last_place", "rounding", "unknown", f"{reason} {_TOO_TIGHT}")


def _rare_flips(seen: Reading) -> Observation | None:
    """Values that were a hundredth of a last place apart are stored differently once in a hundred.

    So where the check fails every difference, the failing share measures the error before storing.
    """
    counts, tolerance, error = seen.failure.counts, seen.tolerance, seen.max_abs or 0.0
    last_place = 2 * seen.unit
    if not counts or not tolerance or (seen.max_rel or math.inf) > last_place:
        return None
    fails_every_flip = (
        tolerance.rtol <= seen.unit / 2 and error >= _NEGLIGIBLE_ATOL * tolerance.atol
    )
    failing, elements = counts
    most = elements * REORDERED_SUM * roundoff(F32) / last_place
    if not fails_every_flip or not _MIN_FLIPS <= failing <= most:
        return None
    reason = (
        f"Only {failing:,} of {elements:,} elements differ, each by one last place of "
        f"{seen.type_name}, as when results that agree in f32 are rounded. {_TOO_TIGHT}"
    )
    return Observation("last_place", "rounding", "unknown", reason)


def _running_sum(seen: Reading) -> Observation | None:
    """A cumulative sum in a narrow type rounds at every step, where its reference rounds once."""
    counts, steps = seen.failure.counts, (seen.max_rel or math.inf) / seen.unit
    if not seen.is_running_sum or not counts or steps > _RUNNING_SUM_STEPS:
        return None
    failing, elements = counts
    if failing > _TAIL_SHARE * elements:
        return None
    reason = (
        f"By its name this is a cumulative sum, which in {seen.type_name} rounds at every step. "
        f"Only {failing:,} of {elements:,} elements fail, by at most {steps:.2g} rounding steps, "
        "as that gives."
    )
    return Observation("running_sum", "rounding", "unknown", reason)


def _noise_near_zero(seen: Reading) -> Observation | None:
    """A sum that cancels keeps the absolute error of its terms, and so fails a relative check."""
    counts, tolerance, error = seen.failure.counts, seen.tolerance, seen.max_abs or 0.0
    if not counts or not tolerance or seen.grid is not F32 or not is_on(F32, error):
        return None
    failing, elements = counts
    places, steps = odd_part(error), (seen.max_rel or math.inf) / seen.unit
    # With a third of the elements inside so tight a tolerance, the typical error is f32's.
    is_tight = tolerance.rtol <= _TYPICAL_STEPS * seen.unit and 3 * failing <= 2 * elements
    is_small = places <= _FEW_LAST_PLACES and error <= _FEW_LAST_PLACES * tolerance.atol
    is_near_zero = _NEAR_ZERO_GAIN * _FEW_LAST_PLACES <= steps <= _TYPICAL_STEPS * elements
    if not (is_tight and is_small and is_near_zero):
        return None
    reason = (
        "The largest error is a few units in the last place of a sum in f32, and the relative "
        "error is what such noise gives in the elements nearest to zero."
    )
    return Observation("near_zero", "rounding", "unknown", reason)


def _less_precise(seen: Reading) -> Side:
    """Only a side whose values show a narrower type than the other's is known to be."""
    ours, theirs = seen.sides
    if not ours or not theirs or ours is theirs:
        return "unknown"
    return "candidate" if ours.precision < theirs.precision else "reference"
