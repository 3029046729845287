"""One kernel's output against the true values."""

import math

import numpy as np
from numpy.typing import NDArray

from logwatch.checks.problem import Array, Positions, TrueValues
from logwatch.model.replay import Accuracy
from logwatch.numerics.arrays import Floats, spacing
from logwatch.numerics.formats import F64

#: So many of the elements on which kernels differ most are added to a sample.
_DISPUTED = 64


def accuracy(inputs: str, output: Array, expected: TrueValues, dtype: str) -> Accuracy:
    """Percentiles come from the even sample. Maxima and counts take in every position."""
    values, true = output[expected.positions].astype(np.float64), expected.values
    finite = np.isfinite(values) & np.isfinite(true)
    even = finite & (np.arange(len(true)) < expected.even)
    with np.errstate(all="ignore"):
        error = np.abs(values - true)
        relative, ulps = error / np.abs(true), error / spacing(dtype, true)
        rms = _number(np.linalg.norm(error[even]) / np.linalg.norm(true[even]))
    bits = None if rms is None else -math.log2(max(rms, 2.0**-F64.precision))
    return Accuracy(
        inputs=inputs,
        elements=len(true),
        median_rel=_percentile(relative[even & (true != 0)], 50),
        p99_rel=_percentile(relative[even & (true != 0)], 99),
        max_rel=_percentile(relative[finite & (true != 0)], 100),
        median_ulps=_percentile(ulps[even & (true != 0)], 50),
        max_ulps=_percentile(ulps[finite & (true != 0)], 100),
        rms=rms,
        effective_bits=None if bits is None else round(max(0.0, bits), 1),
        non_finite=int((~np.isfinite(values) & np.isfinite(true)).sum()),
        beyond_bound=int(beyond(values, true, expected.bound).sum()),
        beyond_rounding=int(beyond(values, true, expected.any_rounding).sum()),
    )


def beyond(values: Array, true: Floats, bound: Floats) -> NDArray[np.bool_]:
    """Mark the values that break a bound. A NaN does, where there is one to break."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.isfinite(true) & np.isfinite(bound) & ~(abs(values - true) <= bound))


def disputed(outputs: list[Array]) -> Positions:
    """Return where some outputs differ most, so that a sample cannot miss one bad tile."""
    found = [np.zeros(0, np.int64)]
    for other in outputs[1:]:
        differing = np.flatnonzero(differs(outputs[0], other))
        with np.errstate(all="ignore"):
            gaps = np.abs(outputs[0][differing] - other[differing])
        # NaN sorts last, and so counts as the widest gap.
        kept = min(_DISPUTED, len(gaps))
        found.append(differing[np.argpartition(gaps, -kept)[-kept:]] if kept else differing)
    return np.unique(np.concatenate(found))


def differs(one: Array, other: Array) -> NDArray[np.bool_]:
    return np.asarray((one != other) & ~(np.isnan(one) & np.isnan(other)))


def classes(values: Array) -> Array:
    """Return 3 for NaN, the sign of an infinity, and 0 for a finite value."""
    return np.select([np.isnan(values), np.isinf(values)], [3.0, np.sign(values)], 0.0)


def _percentile(values: Floats, share: float) -> float | None:
    return _number(np.percentile(values, share, method="higher")) if values.size else None


def _number(value: float | np.floating) -> float | None:
    return float(f"{value:.4g}") if math.isfinite(value) else None


def rms(values: Floats) -> float:
    """Return the root mean square of the finite values, without overflow."""
    sizes = np.abs(values[np.isfinite(values)])
    top = float(sizes.max(initial=0.0))
    return top * float(np.sqrt(np.mean((sizes / top) ** 2))) if top else 0.0
