"""Plant NaN and infinities in an operand, and compare where they come out."""

import math
from typing import NamedTuple

import numpy as np

from logwatch.numerics.arrays import Array, Mask
from logwatch.numerics.formats import FORMATS

NON_FINITE_VALUES = (math.nan, math.inf, -math.inf)


class NonFiniteMismatch(NamedTuple):
    """Marks the elements of an output that are not finite in the way that the true values are."""

    #: Finite where the true value is NaN.
    lost_nan: Mask
    #: Finite where the true value is infinite.
    lost_infinity: Mask
    #: Infinite with the wrong sign.
    wrong_sign: Mask
    #: NaN or infinite where the true value is finite.
    spurious: Mask
    #: NaN for an infinity, or the reverse. Correct algorithms can differ in this, by ``inf - inf``.
    swapped: Mask

    @property
    def of_any_kind(self) -> Mask:
        return self.lost_nan | self.lost_infinity | self.wrong_sign | self.spurious | self.swapped


def can_hold_non_finite(dtype: str) -> bool:
    """Say whether a type has all of ``NON_FINITE_VALUES``."""
    return dtype in FORMATS and FORMATS[dtype].has_infinity


def random_places(size: int, count: int, seed: int) -> list[int]:
    """Return up to ``count`` distinct positions in an operand, for ``probes.planted``."""
    places = np.random.default_rng(seed).choice(size, min(count, size), replace=False)
    return [int(place) for place in places]


def compare_non_finite(values: Array, true: Array) -> NonFiniteMismatch:
    finite, nan, infinite = np.isfinite(values), np.isnan(values), np.isinf(values)
    true_nan, true_infinite = np.isnan(true), np.isinf(true)
    return NonFiniteMismatch(
        lost_nan=finite & true_nan,
        lost_infinity=finite & true_infinite,
        wrong_sign=infinite & true_infinite & (values != true),
        spurious=~finite & np.isfinite(true),
        swapped=(nan & true_infinite) | (infinite & true_nan),
    )


def non_finite_only(values: Array) -> Array:
    """Return the values with 0 for each finite one, so that rounding does not make two differ."""
    return np.where(np.isfinite(values), 0.0, values)
