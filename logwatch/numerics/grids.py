"""Find the power-of-two grid that some values lie on, which shows how they were computed."""

import math
from collections.abc import Iterable

from logwatch.numerics.formats import FloatFormat

#: A step must be this many times the printing error, or any value would lie near a multiple of it.
#: At 16, one value in eight does so by chance.
_MIN_SLACKS = 16
#: The search for a step stops here, relative to the largest value: float64 has only 53 bits.
_FINEST_STEP = 2.0**-60


def roundoff(grid: FloatFormat) -> float:
    """Return the unit roundoff u: the largest relative error of rounding to a format."""
    return math.ldexp(1.0, -grid.precision)


def odd_part(value: float) -> int:
    """Return the odd integer n for which a finite, non-zero value is n times a power of two."""
    numerator = abs(value).as_integer_ratio()[0]
    return numerator // (numerator & -numerator)


def granule(values: Iterable[float]) -> float:
    """Return the largest power of two of which all values are multiples, or 0 if all are zero."""
    return min((abs(value) / odd_part(value) for value in values if value), default=0.0)


def printed_granule(values: list[float], slack: float) -> float:
    """Return the ``granule`` of values that printing has moved by up to ``slack``.

    Return 0 if the values were printed too coarsely to show one.
    """
    largest = max(map(abs, values), default=0.0)
    step = math.ldexp(0.5, math.frexp(largest)[1]) if largest else 0.0
    while step > max(_MIN_SLACKS * slack, largest * _FINEST_STEP):
        if all(abs(math.remainder(value, step)) <= slack for value in values):
            return step
        step /= 2
    return 0.0


def is_on(grid: FloatFormat, value: float, slack: float = 0.0) -> bool:
    """Say whether a finite value is within ``slack`` of one that the format holds."""
    return abs(value) <= grid.largest + slack and abs(grid.nearest(value) - value) <= slack
