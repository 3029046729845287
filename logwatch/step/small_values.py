"""Hold an output's small values to the rounding of values of their own size.

One array can mix scales, as features in different units do. The rounding of its largest values
would then hide a fault that destroys the smallest.
"""

from typing import Any

import numpy as np

#: A sample of this size has eight of the elements of a fault that hits one in a thousand.
_SAMPLE = 8192
#: Multiples of a large prime spread the sample over rows and columns of any length.
_STRIDE = 2654435761
#: An element's yardstick covers all smaller elements, and this many of the next larger ones.
_NEIGHBOURS = 32
#: A single element can come from a cancellation that the other runs were lucky in. So the ratio
#: is the one that this many elements reach.
_ELEMENTS = 8


class SmallValues:
    """A sample of an output's true values, ordered by size, with a yardstick for each."""

    def __init__(self, true: Any, rounding: float, tiny: float) -> None:
        """``rounding`` is the relative error of one rounding, and ``tiny`` the least yardstick."""
        places = np.arange(min(true.size, _SAMPLE), dtype=np.int64) * _STRIDE % max(true.size, 1)
        places = places[true[places] != 0]  # a zero has no scale
        self._places = places[np.argsort(np.abs(true[places]))]
        self._true = true[self._places]
        self._yardsticks = np.full(self._true.shape, tiny)
        self._cover(rounding * np.abs(self._true))

    def allow(self, values: Any) -> None:
        """Raise the yardsticks to the errors of a run that is known to be right."""
        self._cover(self._errors(values))

    def ratio(self, values: Any) -> float:
        """Return how many times their yardsticks the worst few elements of a run are off."""
        if self._true.size < _ELEMENTS:
            return 0.0
        return float(np.partition(self._errors(values) / self._yardsticks, -_ELEMENTS)[-_ELEMENTS])

    def _errors(self, values: Any) -> Any:
        errors = np.abs(values[self._places] - self._true)
        return np.where(np.isfinite(errors), errors, 0)

    def _cover(self, errors: Any) -> None:
        reach = np.minimum(np.arange(errors.size) + _NEIGHBOURS, errors.size - 1)
        self._yardsticks = np.maximum(self._yardsticks, np.maximum.accumulate(errors)[reach])
