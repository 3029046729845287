"""Measure how far an output is from the true values, or from another output."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from logwatch.model.replay import Accuracy
from logwatch.numerics.arrays import Array, Floats, Mask, round_to, spacing
from logwatch.numerics.formats import F64

#: Positions in a flattened output.
Positions = NDArray[np.int64]

#: How many of the elements on which two outputs differ most are worth computing exactly. The
#: choice is arbitrary: one would expose a bad tile, and these cost little beside a sample.
_MOST_DISPUTED = 64


class TrueValues(NamedTuple):
    """The true values at some positions of an output, and how far from them a kernel may be."""

    positions: Positions
    values: Floats
    #: The bound for sums in any order, in the precision that the types call for. It is infinite
    #: where none is known.
    bound: Floats
    #: The bound for any rounding at all, down to bfloat16 in every step.
    bf16_bound: Floats
    #: This many of the first positions are the whole output, or a uniform sample of it. The rest
    #: were picked as suspects, and would skew a percentile.
    uniform: int


def differs(one: Array, other: Array) -> Mask:
    """Mark the elements that are not equal. NaN counts as equal to NaN."""
    return np.asarray((one != other) & ~(np.isnan(one) & np.isnan(other)))


def beyond(values: Array, true: Floats, bound: Floats) -> Mask:
    """Mark the values that are NaN, or further than ``bound`` from the true ones.

    Nothing is marked where the true value or the bound is not finite.
    """
    with np.errstate(invalid="ignore"):
        return np.asarray(np.isfinite(true) & np.isfinite(bound) & ~(abs(values - true) <= bound))


def error_over_bound(values: Array, true: Floats, bound: Floats) -> Floats:
    """Return each absolute error as a multiple of its bound."""
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(values - true) / bound)


def fits_format(values: Floats, dtype: str) -> bool:
    """Say whether a format holds all the values exactly, a sign that they were stored in it."""
    return not differs(round_to(values, dtype), values).any()


def rms(values: Floats) -> float:
    """Return the root mean square of the finite values, without overflow."""
    sizes = np.abs(values[np.isfinite(values)])
    top = float(sizes.max(initial=0.0))
    return top * float(np.sqrt(np.mean((sizes / top) ** 2))) if top else 0.0


def rms_ratio(errors: Floats, yardstick: Floats) -> float:
    """Return the ratio of two root mean squares, or NaN if it has no finite value."""
    if np.isfinite(errors).all() and np.isfinite(yardstick).all() and (scale := rms(yardstick)):
        return rms(errors) / scale
    return math.nan


def largest_error(errors: Floats) -> float:
    """Return the largest of some absolute errors. A NaN counts as an infinite error."""
    return float(np.nan_to_num(errors, nan=np.inf).max(initial=0.0))


def most_disputed(outputs: Sequence[Array]) -> Positions:
    """Return where the other outputs differ most from the first.

    Adding these positions to a sample keeps it from missing one bad tile.
    """
    found = [np.zeros(0, np.int64)]
    for other in outputs[1:]:
        differing = np.flatnonzero(differs(outputs[0], other))
        with np.errstate(all="ignore"):
            gaps = np.abs(outputs[0][differing] - other[differing])
        # NaN sorts last, and so counts as the widest gap.
        kept = min(_MOST_DISPUTED, len(gaps))
        found.append(differing[np.argpartition(gaps, -kept)[-kept:]] if kept else differing)
    return np.unique(np.concatenate(found))


def accuracy(input_set: str, output: Array, expected: TrueValues, dtype: str) -> Accuracy:
    """Measure a flat output of type ``dtype`` against the true values.

    Percentiles and the root mean square use the uniform sample. Maxima and counts use every
    position whose true value is known.
    """
    values, true = output[expected.positions].astype(np.float64), expected.values
    finite = np.isfinite(values) & np.isfinite(true)
    uniform = finite & (np.arange(len(true)) < expected.uniform)
    with np.errstate(all="ignore"):
        error = np.abs(values - true)
        relative, ulps = error / np.abs(true), error / spacing(dtype, true)
    relative_rms = _four_digits(rms_ratio(error[uniform], true[uniform]))
    bits = None if relative_rms is None else -math.log2(max(relative_rms, 2.0**-F64.precision))
    typical, every = uniform & (true != 0), finite & (true != 0)
    return Accuracy(
        inputs=input_set,
        elements=len(true),
        median_rel=_percentile(relative[typical], 50),
        p99_rel=_percentile(relative[typical], 99),
        max_rel=_percentile(relative[every], 100),
        median_ulps=_percentile(ulps[typical], 50),
        max_ulps=_percentile(ulps[every], 100),
        rms=relative_rms,
        effective_bits=None if bits is None else round(max(0.0, bits), 1),
        non_finite=int((~np.isfinite(values) & np.isfinite(true)).sum()),
        beyond_bound=int(beyond(values, true, expected.bound).sum()),
        beyond_rounding=int(beyond(values, true, expected.bf16_bound).sum()),
    )


def _percentile(values: Floats, percent: float) -> float | None:
    return _four_digits(np.percentile(values, percent, method="higher")) if values.size else None


def _four_digits(value: float | np.floating) -> float | None:
    return float(f"{value:.4g}") if math.isfinite(value) else None
