"""Bound how far rounding can move the output of a function whose code is not known.

The bound has two parts:

- ``result_bound`` allows a few roundings of the result. It is relative to the element and to the
  output's own scale, never to 1, so small outputs are checked as closely as large ones.
- ``sensitivities`` allows whatever the function makes of a few roundings of its inputs, and finds
  that by nudging them. Cancellation, a steep exponential or a threshold thus widen the bound only
  for the elements that they affect.

A sum adds the square root of its length to both. Where the code is known, ``replay.error_bounds``
derives a worst-case bound from it instead. ``errors.beyond`` compares values against either.

The factors here are empirical: the correct kernels in tests/verification pass with them, and the
faulty ones fail.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from logwatch.checks import probes
from logwatch.checks.domain import TypedArray
from logwatch.checks.errors import rms
from logwatch.checks.probes import Probe
from logwatch.numerics.arrays import TF32, Floats, Mask
from logwatch.numerics.formats import BF16, F32, F64, FORMATS, FloatFormat
from logwatch.numerics.grids import roundoff

#: The formats that a kernel may compute in, by name.
PRECISIONS = {**FORMATS, TF32.name: TF32}
#: A sum of up to about this many terms loses too little in a narrow accumulator to be told from
#: other rounding, and libraries do keep such sums in the narrow type.
SHORT_SUM_TERMS = 64

#: How many roundings of the result, or of an input, a kernel may make in its own precision.
_ROUNDINGS = 3
#: Library functions such as erf may be off by this many roundings of f32, or of f64 in f64.
_LIBRARY_ROUNDINGS = 32
#: In a narrow type, large intermediate values excuse a relative error of at most this.
_MAX_GROWTH_ERROR = 0.05
#: How many directions the inputs are nudged in, each both ways. The last is ``probes.UPWARD``.
_DIRECTIONS = 16
#: A larger nudge would no longer resemble rounding.
_MAX_NUDGE = 0.25
#: Kernels split longer sums into parts, so errors of one sign stop adding up beyond this length.
_LONGEST_RUN = 1 << 14
#: If nudges move an output by this fraction of its size, they say little about any one element.
_ILL_CONDITIONED = 0.25
#: A bound that every realistic value meets. An infinite one would let NaN pass too.
_ANY_FINITE_VALUE = 1e300
#: To save runs, ``widen_to_fit`` gives up after 3 directions if 16 elements are still 8 times
#: beyond the bound.
_MIN_DIRECTIONS, _HOPELESS_ELEMENTS, _HOPELESS_FACTOR = 3, 16, 8


def coarsest(dtypes: Iterable[str]) -> FloatFormat:
    """Return the least precise of some formats, ignoring integer types. The default is f64."""
    return max((PRECISIONS[d] for d in dtypes if d in PRECISIONS), key=roundoff, default=F64)


class RoundingModel(NamedTuple):
    """The arithmetic that a correct kernel may use."""

    precision: FloatFormat
    accumulator: FloatFormat
    #: The length of its longest sum.
    terms: int
    #: Whether the inputs repeat, so that the errors of a sum add up in full instead of at random.
    is_regular: bool = False
    #: How many times larger than usual the intermediate values are, or 0 if they are not. A softmax
    #: subtracts such values, and keeps their rounding errors in a result that nudges hardly move.
    growth: float = 0.0

    def in_bfloat16(self) -> Self:
        """Return the worst plausible arithmetic: every step and every sum in bfloat16."""
        return self._replace(precision=coarsest([self.precision.name, BF16.name]), accumulator=BF16)

    def with_narrow_accumulator(self) -> Self:
        """Return the arithmetic with its sums kept in the kernel's own precision."""
        return self._replace(accumulator=self.precision)

    @property
    def allows_narrow_accumulator(self) -> bool:
        """Whether the kernel works in a narrow type, with sums short enough to stay in it."""
        return self.terms <= SHORT_SUM_TERMS and self.precision.precision < F32.precision

    @property
    def result_error(self) -> float:
        """The relative error that a result may have."""
        # Random errors grow as the square root of the length. Those of one sign grow linearly: all
        # of them on regular inputs, and otherwise a few, since tensor cores truncate.
        linear = self.terms / 2 if self.is_regular else min(self.terms, _LONGEST_RUN) / 32
        of_sum = (math.sqrt(self.terms - 1) + linear) * roundoff(self.accumulator)
        of_growth = min(_MAX_GROWTH_ERROR, _ROUNDINGS * self.growth * roundoff(self.precision))
        of_growth += _ROUNDINGS * self.growth * self._wide_roundoff
        of_library = _LIBRARY_ROUNDINGS * self._wide_roundoff
        return _ROUNDINGS * roundoff(self.precision) + of_library + of_sum + of_growth

    def input_error(self, direction: int) -> float:
        """Return the relative size of a nudge that stands for the rounding of an input."""
        if direction == probes.UPWARD:
            # In the worst order, the partial sums are as large as all terms of one sign together.
            return math.sqrt(min(self.terms, _LONGEST_RUN)) * self._wide_roundoff
        of_sum = _ROUNDINGS * math.sqrt(self.terms - 1) * roundoff(self.accumulator)
        of_library = _LIBRARY_ROUNDINGS * self._wide_roundoff / 4
        return min(_MAX_NUDGE, _ROUNDINGS * roundoff(self.precision) + of_library + of_sum)

    @property
    def _wide_roundoff(self) -> float:
        """The unit roundoff of the type that libraries compute in, which is at least f32."""
        return min(roundoff(self.accumulator), roundoff(F32))


def split(flat: Floats, outputs: Sequence[TypedArray]) -> list[Floats]:
    """Cut the concatenated elements of some outputs into one flat array for each."""
    return np.split(flat, np.cumsum([output.values.size for output in outputs])[:-1])


def result_bound(
    model: RoundingModel, outputs: Sequence[TypedArray], true: Floats, min_scales: Sequence[float]
) -> Floats:
    """Return how far the rounding of the result can move each element. Integers must be exact.

    Args:
        model: The arithmetic that is allowed.
        outputs: Gives the type and size of each output.
        true: The true values of all outputs, flat and concatenated.
        min_scales: For each output, the least that its scale is taken to be.
    """
    parts = []
    for output, values, min_scale in zip(outputs, split(true, outputs), min_scales, strict=True):
        if not (grid := FORMATS.get(output.dtype)):
            parts.append(np.zeros(values.shape))
            continue
        relative = max(model.result_error, 2 * roundoff(grid))
        # Each term of a sum may be rounded to a subnormal number.
        smallest = max(grid.spacing(0.0), model.precision.spacing(0.0))
        underflow = smallest * (1 + math.sqrt(model.terms))
        parts.append(relative * (np.abs(values) + max(rms(values), min_scale) / 2) + underflow)
    return np.concatenate(parts)


def sensitivities(
    model: RoundingModel,
    outputs: Sequence[TypedArray],
    true: Floats,
    operands: Sequence[int],
    evaluate: Callable[[Probe], Floats | None],
) -> Iterator[Floats]:
    """Yield how far nudging some operands has moved each element, after each further direction.

    ``evaluate`` returns the true values for the inputs that a probe gives, or None if it has none.
    """
    moved, smallest_normal = np.zeros(true.shape), 2.0**model.precision.min_exponent
    # Zeros are nudged only for an output of indices, where any of several zeros may be the largest.
    # Elsewhere, what a function makes of an exact 0 is not a matter of rounding.
    has_indices = any(output.values.dtype.kind in "iu" for output in outputs)
    for direction in range(_DIRECTIONS if operands else 0):
        for sign in (1, -1):
            size = sign * model.input_error(direction)
            nudge = probes.nudge(size, direction, smallest_normal, zeros=has_indices)
            if (values := evaluate(nudge.on(operands))) is not None:
                # fmax ignores the NaN of a nudge that has left the function's domain.
                moved = np.fmax(moved, np.abs(values - true))
        parts = zip(outputs, split(moved, outputs), split(true, outputs), strict=True)
        yield np.concatenate([_allowance(model, *part) for part in parts])


def _allowance(model: RoundingModel, output: TypedArray, moved: Floats, true: Floats) -> Floats:
    """Turn the movement that a few nudges showed into one that any rounding may cause."""
    if output.dtype not in FORMATS:
        # An index that a near tie decides can be any of the tied ones.
        return np.where(moved > 1, _ANY_FINITE_VALUE, moved)
    if rms(moved) > _ILL_CONDITIONED * rms(true):
        if model.growth and model.is_regular:
            # Normalising a large constant leaves only rounding errors, of any size.
            return np.full(moved.shape, _ANY_FINITE_VALUE)
        return np.maximum(moved, 2 * float(moved[np.isfinite(moved)].max(initial=0.0)))
    return moved


def widen_to_fit(
    base: Floats, widenings: Iterable[Floats], outside: Callable[[Floats], Mask]
) -> Floats:
    """Add ``sensitivities`` to a ``result_bound`` until nothing is ``outside`` it, or hope is lost.

    Each widening costs two runs of the function, so no more are taken than are needed.
    """
    bound = base
    for directions, widening in enumerate(chain([np.zeros(1)], widenings)):
        bound = base + widening
        if not outside(bound).any():
            break
        is_late = directions >= _MIN_DIRECTIONS
        if is_late and outside(_HOPELESS_FACTOR * bound).sum() >= _HOPELESS_ELEMENTS:
            break
    return bound
