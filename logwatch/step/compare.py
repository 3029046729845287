"""Measure one output of the compiled run against the wide run, beside what rounding costs."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from logwatch.checks.errors import largest_error, rms
from logwatch.checks.non_finite import compare_non_finite
from logwatch.model.step import ErrorSize, LeafResult
from logwatch.step.arrays import MASK_SIZE, is_float, limits, roundoff, to_host, widen
from logwatch.step.small_values import SmallValues

#: How many times the yardstick a large leaf's error may be, as a root mean square and for its
#: worst element. Healthy steps reach about 1.9 and 3.1, and the mildest planted fault gives 4.3.
RMS_LIMIT, MAX_LIMIT = 2.5, 6.0
#: Over ``sqrt(elements)``, this is added to both limits: few errors say little about their size.
_SMALL_LEAF_ALLOWANCE = 3.5
#: Beyond this share of a limit, an array is not cleared. One healthy step in 20 gets there with
#: its first pair of runs, and further runs then clear it.
_NEAR_LIMIT_SHARE = 0.7
#: The limit for small values. Their yardsticks rest on few elements, so it is the wider one.
_SMALL_VALUES_LIMIT = 2 * MAX_LIMIT
#: One rounding's typical error, as a share of the largest that it can be.
_TYPICAL_ROUNDING = 0.4
#: A mask such as -1e9 is at least this many times any real value beside it.
_MASK_GAP = 1e3
#: How far a mask may be from its true value: two roundings to bfloat16.
_MASK_TOLERANCE = 2.0**-7
ALL_NAN = "it is NaN even without compiling, which would hide any fault"
NEAR_LIMIT = "it is further off than healthy outputs are, but too little to prove a fault"
_FRAGILE = "it is NaN or infinite only when compiled, but rounding alone can make it so"


def _flat(array: Any) -> Any:
    """Return floats as one row of float64, with a complex number's parts side by side."""
    return np.ascontiguousarray(widen(to_host(array))).reshape(-1).view(np.float64)


def _size(values: Any) -> ErrorSize:
    """Return the root mean square and the largest of the finite values."""
    if not values.size:
        return ErrorSize()
    squares = float(np.dot(values, values))
    if 0 < squares < math.inf:
        return ErrorSize(math.sqrt(squares / values.size), float(max(values.max(), -values.min())))
    return ErrorSize(rms(values), largest_error(np.abs(values[np.isfinite(values)])))


def larger(one: ErrorSize, other: ErrorSize) -> ErrorSize:
    return ErrorSize(max(one.rms, other.rms), max(one.max, other.max))


class Reference:
    """The true values of one output, against which any run's can be measured."""

    def __init__(self, path: str, plain: Any, wide: Any) -> None:
        self.blank = LeafResult(path, str(plain.dtype), tuple(plain.shape), "ok")
        self.is_float = is_float(plain)
        if not self.is_float:
            self._true = to_host(plain)
            self.yardstick = ErrorSize()
            return
        self._true, found = _flat(wide), _flat(plain)
        self._kept: Any = slice(None)
        self._plain: Any = None
        with np.errstate(all="ignore"):
            top = max(self._true.max(initial=0), -self._true.min(initial=0))
            if not (top < MASK_SIZE and math.isfinite(found.sum())):
                self._plain, self._masks = found, _masks(self._true)
                self._kept = np.isfinite(self._true) & ~self._masks
            size = _size(self._true[self._kept])
            self._plain_error = self.distance(found)
        unit, tiny = roundoff(plain.dtype), float(limits(plain.dtype).tiny)
        # XLA may flush subnormal numbers to zero, though those of 16 bits or fewer are kept.
        tiny *= 1 if tiny < 1e-30 else 2 * unit
        once = ErrorSize(*(max(_TYPICAL_ROUNDING * unit * s, tiny) for s in (size.rms, size.max)))
        self.yardstick = larger(self._plain_error, once)
        self._small = SmallValues(self._true[self._kept], _TYPICAL_ROUNDING * unit, tiny)
        self._small.allow(found[self._kept])
        #: Where a further run with other rounding was not finite.
        self._fragile: Any = False
        self.blank = replace(self.blank, scale=size.rms, plain=self._plain_error)

    def distance(self, values: Any) -> ErrorSize:
        """Return how far some values are from the true ones, where both are finite."""
        if not self.is_float:
            return _size((to_host(values) != self._true).reshape(-1).astype(np.float64))
        with np.errstate(all="ignore"):
            return _size(_flat(values)[self._kept] - self._true[self._kept])

    def allow(self, values: Any) -> None:
        """Raise the yardstick to the error of a further run that is known to be right."""
        self.yardstick = larger(self.yardstick, self.distance(values))
        if self.is_float:
            found = _flat(values)
            self._small.allow(found[self._kept])
            self._fragile |= ~np.isfinite(found)

    def measure(self, values: Any) -> LeafResult:
        """Judge one run's values for this output."""
        if not self.is_float:
            return self._measure_exactly(to_host(values))
        found = _flat(values)
        allowance = _SMALL_LEAF_ALLOWANCE / math.sqrt(max(found.size, 1))
        rms_limit, max_limit = RMS_LIMIT + allowance, MAX_LIMIT + allowance
        with np.errstate(all="ignore"):
            errors = found[self._kept] - self._true[self._kept]
            error = _size(errors)
            rms_ratio, max_ratio = error.rms / self.yardstick.rms, error.max / self.yardstick.max
            stray, bad_masks, doubt = self._irregular(found)
            wrong = stray + bad_masks
            if max_ratio > max_limit:
                beyond = np.abs(errors[np.isfinite(errors)]) > max_limit * self.yardstick.max
                wrong += int(beyond.sum())
            small_ratio = self._small.ratio(found[self._kept])
        is_off = wrong or rms_ratio > rms_limit
        reason = "NaN or infinite in other places than the true values" if stray else doubt
        if not is_off and small_ratio > _SMALL_VALUES_LIMIT:
            is_off = True
            reason = f"its small values are off by {small_ratio:,.0f} times their own rounding"
        # Below the limit, the ratio of a scalar or of pure rounding noise is a matter of luck.
        is_telling = found.size > 1 and self.yardstick.rms < self.blank.scale
        share = max(rms_ratio / rms_limit, max_ratio / max_limit) if is_telling else 0
        if not (is_off or reason) and share > _NEAR_LIMIT_SHARE:
            reason = NEAR_LIMIT
        return replace(
            self.blank,
            status="off" if is_off else "unknown" if reason else "ok",
            reason=reason,
            compiled=error,
            yardstick=self.yardstick,
            rms_ratio=math.inf if stray or bad_masks else rms_ratio,
            max_ratio=math.inf if stray or bad_masks else max_ratio,
            rms_limit=rms_limit,
            max_limit=max_limit,
            wrong_elements=wrong,
            non_finite=stray,
        )

    def _irregular(self, found: Any) -> tuple[int, int, str]:
        """Count the wrongly non-finite elements and the wrong masks, and name any doubt."""
        if self._plain is None:
            if math.isfinite(found.sum()):
                return 0, 0, ""
            count, doubt = self._unexplained(~np.isfinite(found))
            return count, 0, doubt
        # Where the plain run overflows too, the cause is the type that the user chose.
        wide, plain = compare_non_finite(found, self._true), compare_non_finite(found, self._plain)
        stray = wide.spurious & plain.spurious
        stray |= np.isinf(self._true) & (self._plain == self._true) & (found != self._true)
        masks = self._masks & np.isfinite(found) & (found != self._plain)
        gaps = np.abs(found[masks] / self._true[masks] - 1)
        count, doubt = self._unexplained(stray)
        if (wide.lost_nan & plain.lost_nan).any():
            doubt = "the compiled run has numbers where the others have NaN"
        elif np.isnan(found).all():
            doubt = ALL_NAN
        return count, int((gaps > _MASK_TOLERANCE).sum()), doubt

    def _unexplained(self, stray: Any) -> tuple[int, str]:
        """Count the stray elements, unless other rounding makes most of them, as in arccos(1)."""
        count = int(stray.sum())
        return (0, _FRAGILE) if 2 * (stray & self._fragile).sum() > count else (count, "")

    def _measure_exactly(self, found: Any) -> LeafResult:
        differs = found != self._true
        if not differs.any():
            return self.blank
        return replace(
            self.blank,
            status="off",
            reason="integers, flags and random keys have to match exactly",
            compiled=_size((found.astype(np.float64) - self._true.astype(np.float64)).reshape(-1)),
            rms_ratio=math.inf,
            max_ratio=math.inf,
            wrong_elements=int(differs.sum()),
        )


def _masks(true: Any) -> Any:
    """Mark values such as -1e9 that stand for infinity. Their rounding would drown the rest."""
    sizes = np.abs(true)
    huge = np.isfinite(true) & (sizes >= MASK_SIZE)
    rest = sizes[sizes < MASK_SIZE]
    is_apart = huge.any() and rest.size and rest.max() * _MASK_GAP < sizes[huge].min()
    return huge if is_apart else np.zeros_like(huge)
