"""Failures that print their largest errors and a count, but no values, and so no scale.

Neither a large relative error nor a large failing share proves anything alone. What counts is how
unlikely the figures are together, if the errors are noise of the largest size that rounding has.
"""

import math

from logwatch.judge.assertions.printed_values import is_ordinary
from logwatch.judge.assertions.quantised import bug_or_quantised
from logwatch.judge.assertions.reading import Reading
from logwatch.judge.assertions.signatures import CANCELLED_DIVISOR, is_residue
from logwatch.judge.assertions.sizes import LOCAL_SHARE
from logwatch.judge.log_rules.observation import Observation
from logwatch.numerics.formats import BF16, F16, F32, F64, FloatFormat
from logwatch.numerics.grids import is_on, odd_part, roundoff
from logwatch.numerics.infer import MIN_BITS

#: The largest and the smallest typical error, over the typical value, to allow for. The largest is
#: that of bf16 inputs in a wide type, and of a narrow type's own accumulator.
NOISE = {F64: (2.5e-3, 1e-4), F32: (2.5e-3, 1e-4), F16: (1e-2, 2.5e-4), BF16: (6e-2, 2e-3)}
#: The same, as a bound that the failing share alone can pass.
BUG_NOISE = {F64: 2.0**-2, F32: 2.0**-2, F16: 2.0**-2, BF16: 2.0**-1}
#: The chance of outputs past a scale is taken to be this over that scale, but no less than this.
_USUAL_SCALE, _LARGE_OUTPUTS = 10.0, 2.0**-5
#: Of normal values with normal errors, a share of 2 / pi * e / r is off by more than r, relative.
_TAIL = 2 / math.pi
#: The largest of many normal errors, in standard deviations.
_PEAK = 4.0
#: An absolute error below this may be noise in ordinary outputs.
_LARGE_ERROR = 0.1
#: An error of so many times atol shows that the elements which pass do not owe that to atol.
_FAR_PAST_ATOL = 64
#: Noise that large fails this share of a wide type's elements, unless a ReLU hides it, which one
#: kernel in four is taken to have.
_NEARLY_ALL, _HAS_RELU = 0.98, 0.25


def by_figures(seen: Reading) -> Observation | None:
    absolute, relative = seen.max_abs, seen.max_rel
    if not absolute or not is_ordinary(absolute) or not relative or math.isnan(relative):
        return None
    if is_residue(seen) or seen.coarsest not in NOISE:
        return None
    return _nearly_all(seen, absolute, relative) or _unlike_noise(seen, absolute, relative)


def _local_error(absolute: float, grid: FloatFormat = F32) -> float:
    """Return the least that an error can be, as a share of the smaller of its two values.

    A difference has bits only down to the last place of its smaller operand, which bounds that.
    """
    grid = next((one for one in (grid, F32) if is_on(one, absolute)), F64)
    return odd_part(absolute) * roundoff(grid)


def _nearly_all(seen: Reading, absolute: float, relative: float) -> Observation | None:
    """Of errors that are a share e of the values, about 2 / pi * rtol / e pass by chance."""
    counts, tolerance = seen.failure.counts, seen.tolerance
    if not counts or not tolerance or relative < 2 or absolute < _LARGE_ERROR:
        return None
    failing, elements = counts
    passing = elements - failing
    # Chance may have let fewer pass than usual: allow three standard deviations of a count.
    noise = _TAIL * tolerance.rtol * elements / (passing + 3 * math.sqrt(passing) + 5)
    if noise < BUG_NOISE[seen.coarsest] or passing > elements / 10:
        return None
    few = f"Only {passing:,}" if passing else "None"
    reason = (
        f"{few} of {elements:,} elements are within rtol={tolerance.rtol:g}, so the "
        f"errors are about as large as the values. They reach {absolute:.4g}."
    )
    return Observation("unrelated_values", "bug", "unknown", reason)


def _unlike_noise(seen: Reading, absolute: float, relative: float) -> Observation | None:
    """Multiply the chances of what noise would need to give these figures.

    That is an element ``nearest`` enough to zero for the relative error, the ``worst`` error in a
    value as small as its bits show, outputs ``large`` enough for it, and elements that are
    ``spared``.
    """
    counts, tolerance, grid = seen.failure.counts, seen.tolerance, seen.grid or F32
    if not counts or not tolerance or relative <= CANCELLED_DIVISOR:
        return None
    failing, elements = counts
    noise, least = NOISE[seen.coarsest]
    is_local = failing <= LOCAL_SHARE * elements and absolute >= _FAR_PAST_ATOL * tolerance.atol
    if is_local:  # the elements that pass show how little noise there is
        noise = min(noise, max(least, _PEAK * tolerance.rtol * failing / elements))
    if math.isinf(relative):
        # An expected 0: a ReLU's near its kink, or a residual's, which is then all noise.
        nearest = noise * elements / 6 if absolute >= _LARGE_ERROR else math.inf
    else:
        nearest = _TAIL * noise * elements / relative
    # In bf16, sums cancel to exactly 0 too often for that to show anything.
    is_open = seen.coarsest is BF16 and (not is_local or math.isinf(relative))
    if nearest == math.inf or is_open:
        return None
    worst = 3 * max(noise, tolerance.rtol) / _local_error(absolute, grid)
    fields = seen.failure.fields
    if seen.is_narrow and fields.max_abs_at == fields.max_rel_at:  # one chance event, not two
        nearest, worst = min(nearest, worst), 1.0
    large = max(_LARGE_OUTPUTS, _USUAL_SCALE * _PEAK * noise / absolute)
    spared = _HAS_RELU if not seen.is_narrow and failing <= _NEARLY_ALL * elements else 1.0
    if math.prod(min(1.0, chance) for chance in (nearest, worst, large, spared)) > 2.0**-MIN_BITS:
        return None
    errors = f"errors of {absolute:.4g} (relative {relative:.3g})"
    if is_local:
        reason = f"Most elements pass, but the other {failing:,} reach {errors}: "
        reason += "wrong indices or edges."
        return Observation("few_far_off", "bug", "unknown", reason)
    return bug_or_quantised(seen, f"Among {elements:,} elements, rounding does not give {errors}")
