"""Rules for differences too regular to be rounding. They cannot tell which side is wrong.

All take finite values.
"""

import math
from collections import defaultdict
from itertools import combinations, pairwise
from statistics import median

from logwatch.judge.log_rules.observation import Observation, RuleInput, spread
from logwatch.numerics.formats import BF16

#: An offset or a ratio is called constant only over this many samples.
MIN_SAMPLES = 4
#: The values must vary this many times more than the offset or ratio that is called constant.
CONTRAST = 16.0
#: How much a constant ratio may vary in f32: about what TF32 inputs cause.
RATIO_TOLERANCE = 1e-3
#: A period is accepted when random differences would show one less often than this.
PERIOD_CHANCE = 1e-5
#: One or two repeated differences, or values found at other indices, can be chance.
MIN_REPEATS = 3
MIN_MOVED = 3
#: Values that vary by less than this share can agree in six digits by chance.
_MIN_MOVED_SPREAD = 0.02


def constant_offset(case: RuleInput) -> Observation | None:
    """The sides differ by a constant, although the values vary."""
    _, candidate, reference, _ = case.trial
    gaps = [c - r for c, r in zip(candidate, reference, strict=True)]
    if len(gaps) < MIN_SAMPLES or spread(gaps) > 2 * case.noise():
        return None
    resolution = spread(gaps) if case.is_wide else max(spread(gaps), case.noise())
    if not spread(reference) > CONTRAST * resolution or abs(gaps[0]) < CONTRAST * case.noise():
        return None
    # A quantiser that rounds the other way is off by one step, and all its values are multiples.
    if all(abs(math.remainder(value, gaps[0])) < abs(gaps[0]) / 100 for value in reference):
        return None
    reason = (
        f"The sides are {abs(median(gaps)):.4g} apart in all {len(gaps)} samples although the "
        "values vary, which rounding cannot do. One side may have missed a bias or added it twice."
    )
    return Observation("constant_offset", "bug", "unknown", reason)


def constant_ratio(case: RuleInput) -> Observation | None:
    """One side is a constant multiple of the other, although the values vary."""
    _, candidate, reference, _ = case.trial
    if len(reference) < MIN_SAMPLES or not all(reference) or not all(candidate):
        return None
    ratios = [c / r for c, r in zip(candidate, reference, strict=True)]
    ratio = median(ratios)
    if not ratio:  # by underflow
        return None
    size = max(map(abs, reference))
    tolerance = RATIO_TOLERANCE if case.is_wide else 4 * 2.0 ** -(case.grid or BF16).precision
    variation = spread(ratios) / abs(ratio)
    floor = 0.0 if case.is_wide else tolerance / 4
    if not variation <= tolerance:
        return None
    if ratio > 0 and not spread(reference) / size > CONTRAST * max(variation, floor):
        return None
    view = next(case.views())
    seen = f"{view.subject} is {ratio:.4g} times {view.counterpart} in all {len(ratios)} samples"
    if ratio < 0 and spread(reference):
        reason = f"{seen}. Rounding cannot turn the sign of all of them."
    elif case.is_wide and ratio > 0:
        reason = f"{seen}, too exactly for rounding. One side may have missed or repeated a scale."
    else:
        reason = f"{seen}. A wrong scale does that, but so can a saturated sum that is then scaled."
        return Observation("constant_ratio", "undetermined", "unknown", reason)
    return Observation("constant_ratio", "bug", "unknown", reason)


def periodic_offset(case: RuleInput) -> Observation | None:
    """The difference depends on the index modulo some period, as a wrong row or bias makes it."""
    indices, candidate, reference, _ = case.trial
    gaps = [c - r for c, r in zip(candidate, reference, strict=True)]
    noise = case.noise()
    tolerance = 2 * noise
    if sum(b - a <= tolerance for a, b in pairwise(sorted(gaps))) < MIN_REPEATS:
        return None
    # Equal values round alike, so a repeat counts only between elements whose values differ.
    repeats = [
        (a, b)
        for a, b in combinations(range(len(gaps)), 2)
        if abs(gaps[a] - gaps[b]) <= tolerance
        and abs(reference[a] - reference[b]) > CONTRAST * noise
    ]
    if len(repeats) < MIN_REPEATS:
        return None
    # Failing differences crowd just above the tolerance, so an outlier must not widen their range.
    sizes = sorted(map(abs, gaps))
    width = 2 * (sizes[3 * len(sizes) // 4] - sizes[len(sizes) // 4])
    chance = min(1.0, 2 * tolerance / width) if width else 1.0
    tries = len(gaps) * (len(gaps) - 1) / 2
    for period in sorted({indices[b] - indices[a] for a, b in repeats} - {1}):
        classes = defaultdict(list)
        for n, index in enumerate(indices):
            classes[index % period].append(n)
        if any(spread([gaps[n] for n in members]) > tolerance for members in classes.values()):
            continue
        at_period = len({b for a, b in repeats if (indices[b] - indices[a]) % period == 0})
        if at_period >= MIN_REPEATS and tries * chance**at_period <= PERIOD_CHANCE:
            *most, last = max(classes.values(), key=len)
            listed = f"{', '.join(str(indices[n]) for n in most)} and {indices[last]}"
            reason = (
                f"The difference repeats every {period} elements (indices {listed} are "
                f"{'all' if len(most) > 1 else 'both'} off by {abs(gaps[last]):.4g}), "
                "which rounding cannot do."
            )
            return Observation("periodic_offset", "bug", "unknown", reason)
    return None


def moved_values(case: RuleInput) -> Observation | None:
    """One side holds, to all printed digits, what the other has at other indices."""
    indices, candidate, reference, _ = case.trial
    # A quantiser's few levels would meet by chance, so only values that occur once count.
    if not case.is_wide or len({*reference}) < len(reference) or len({*candidate}) < len(candidate):
        return None
    places = dict(zip(reference, indices, strict=True))
    moved = [(here, places[c]) for here, c in zip(indices, candidate, strict=True) if c in places]
    size = max(map(abs, reference))
    if (
        len(moved) < MIN_MOVED
        or min(map(spread, (candidate, reference))) < _MIN_MOVED_SPREAD * size
    ):
        return None
    reason = (
        f"{len(moved)} values of one side appear on the other at other indices (that of "
        f"{moved[0][0]} at {moved[0][1]}), which rounding cannot do. One side misplaces results."
    )
    return Observation("moved_values", "bug", "unknown", reason)
