"""How far rounding can move the output of a function whose code is not known.

Two things are allowed. One is a few roundings of the result, measured against the element and
against the output's own scale, never against 1. The other is whatever the function makes of a few
roundings of its inputs, found by nudging them: that is how cancellation, a steep exponential or a
threshold widen the bound just where they act. Sums add the root of their length to both.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from logwatch.checks.errors import rms
from logwatch.numerics.arrays import TF32, Floats
from logwatch.numerics.formats import BF16, F32, F64, FORMATS, FloatFormat
from logwatch.verification.arrays import Tensor
from logwatch.verification.values import KernelInputs, KernelOutput

GRIDS = {**FORMATS, TF32.name: TF32}
#: Roundings of the result or of an input, in the kernel's precision.
_STEPS = 3
#: Library functions such as erf are good to some places of the type that they work in.
_LIBRARY_STEPS = 32
#: In a narrow type, large values on the way excuse no more than this share.
_MOST_GROWN = 0.05
#: Each direction is tried both ways.
_DIRECTIONS = 16
#: The direction that scales all values alike, and the one that raises them all.
TOGETHER, _UPWARD = 7, 15
#: Longer sums are taken in parts, so that errors which add up in full stop growing.
_LONGEST_RUN = 1 << 14
#: Where nudges move the output by this share of its size, they say little of any one element.
_ILL_CONDITIONED = 0.25
#: A bound that every finite value meets.
_ANYTHING = 1e300


def unit(grid: FloatFormat) -> float:
    return 2.0**-grid.precision


def coarsest(names: Sequence[str]) -> FloatFormat:
    return max((GRIDS[name] for name in names if name in GRIDS), key=unit, default=F64)


class Rounding(NamedTuple):
    """The arithmetic that a right kernel may use."""

    precision: FloatFormat
    accumulator: FloatFormat
    terms: int
    #: Whether the inputs repeat, so that the errors of a sum add up in full instead of at random.
    is_regular: bool = False
    #: How many times larger than usual the values on the way are. A softmax subtracts such values,
    #: and keeps their rounding in a result that hardly depends on the inputs any more.
    growth: float = 0.0

    @property
    def at_worst(self) -> "Rounding":
        """Every step and every sum in bfloat16."""
        return self._replace(precision=coarsest([self.precision.name, BF16.name]), accumulator=BF16)

    @property
    def _library(self) -> float:
        return _LIBRARY_STEPS * min(unit(self.accumulator), unit(F32))

    @property
    def share(self) -> float:
        """The error of a result, as a share of its size. Tensor cores truncate, which adds up."""
        in_full = self.terms / 2 if self.is_regular else min(self.terms, _LONGEST_RUN) / 32
        summed = math.sqrt(self.terms - 1) + in_full
        grown = min(_MOST_GROWN, _STEPS * self.growth * unit(self.precision))
        grown += _STEPS * self.growth * min(unit(self.accumulator), unit(F32))
        return (
            _STEPS * unit(self.precision) + self._library + summed * unit(self.accumulator) + grown
        )

    def nudge(self, direction: int) -> float:
        """The error of an input, as a share of its size."""
        if direction == _UPWARD:
            # In the worst order, the partial sums are as large as all terms of one sign together.
            run = math.sqrt(min(self.terms, _LONGEST_RUN))
            return run * min(unit(self.accumulator), unit(F32))
        summed = 3 * math.sqrt(self.terms - 1) * unit(self.accumulator)
        return min(0.25, _STEPS * unit(self.precision) + self._library / 4 + summed)


def direct(rounding: Rounding, like: KernelOutput, true: Floats, least: Sequence[float]) -> Floats:
    """Bound the rounding of the result. Each output's scale is taken as at least ``least``."""
    parts = []
    for tensor, values, floor in zip(like.tensors, like.split(true), least, strict=True):
        if not tensor.is_float:
            parts.append(np.zeros(values.shape))
            continue
        grid = FORMATS[tensor.dtype]
        share = max(rounding.share, 2 * unit(grid))
        steps = (grid.spacing(0.0), rounding.precision.spacing(0.0))
        # Each term of a sum may be rounded to a subnormal number.
        tiny = max(steps) * (1 + math.sqrt(rounding.terms))
        parts.append(share * (np.abs(values) + max(rms(values), floor) / 2) + tiny)
    return np.concatenate(parts)


def nudged(
    inputs: KernelInputs,
    which: Sequence[int],
    size: float,
    direction: int,
    least: float = 0.0,
    *,
    zeros: bool = False,
) -> KernelInputs:
    """Move each value by a share of itself or of ``least``. A negative size goes the other way.

    Some directions move whole rows or columns together, as the rounding of a shared factor does.
    """
    random = np.random.default_rng(direction)
    style = direction % 8

    def moved(tensor: Tensor) -> Floats:
        shape = tensor.values.shape
        together = {3: (*shape[:-1], 1), 5: shape[-1:], TOGETHER: ()}.get(style) if shape else None
        signs = random.integers(0, 2, shape if together is None else together, np.int8) * 2 - 1
        values = tensor.values
        if direction == _UPWARD:
            return np.asarray(values + size * np.abs(np.nan_to_num(values, posinf=0, neginf=0)))
        sides = np.where(values == 0, zeros, np.sign(values))
        reach = sides * np.maximum(np.abs(values), least) * np.isfinite(values)
        return np.asarray(
            values + np.nan_to_num(reach) * signs * size / (1 + (together is not None))
        )

    return inputs.changed(which, moved)


def widening(
    function: Callable[[KernelInputs], Floats | None],
    inputs: KernelInputs,
    which: Sequence[int],
    like: KernelOutput,
    true: Floats,
    rounding: Rounding,
) -> Iterator[Floats]:
    """Yield how far nudged inputs have moved each element, as more directions are tried."""
    moved, smallest = np.zeros(true.shape), 2.0**rounding.precision.min_exponent
    # Which of several zeros is the largest is open, but what a function makes of 0 is not.
    has_indices = any(tensor.values.dtype.kind in "iu" for tensor in like.tensors)
    for direction in range(_DIRECTIONS if which else 0):
        for sign in (1, -1):
            values = function(
                nudged(
                    inputs,
                    which,
                    sign * rounding.nudge(direction),
                    direction,
                    smallest,
                    zeros=has_indices,
                )
            )
            if values is not None:
                # Beyond the edge of its domain, a function says nothing.
                moved = np.fmax(moved, np.abs(values - true))
        parts = zip(like.tensors, like.split(moved), like.split(true), strict=True)
        yield np.concatenate([_generalised(*part, rounding) for part in parts])


def _generalised(tensor: Tensor, moved: Floats, true: Floats, rounding: Rounding) -> Floats:
    if not tensor.is_float:
        # An index that a near tie decides can be any of the tied ones.
        return np.where(moved > 1, _ANYTHING, moved)
    if rms(moved) > _ILL_CONDITIONED * rms(true):
        if rounding.growth and rounding.is_regular:
            # A norm of a large constant is all rounding, however little nudges can make of it.
            return np.full(moved.shape, _ANYTHING)
        return np.maximum(moved, 2 * float(moved[np.isfinite(moved)].max(initial=0.0)))
    return moved
