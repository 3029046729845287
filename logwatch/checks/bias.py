"""Measure a systematic error that is smaller than the rounding errors around it.

Nudging the inputs changes every rounding error, but leaves the error of a wrong constant or formula
as it is. So the product of the errors under two opposite nudges averages to the square of that
systematic error, the bias.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from logwatch.checks import probes
from logwatch.checks.errors import rms
from logwatch.checks.probes import Probe
from logwatch.numerics.arrays import Floats, round_to
from logwatch.numerics.formats import FORMATS

#: How many pairs of opposite nudges are averaged. Each pair costs two runs of every side.
SAMPLES = 16
#: By chance, the mean of 16 samples lies this many standard errors above 0 once in 10,000 times.
_STANDARD_ERRORS = 5.0


class Bias(NamedTuple):
    """Both figures are relative to the root mean square of an output."""

    #: The largest bias that is statistically certain, or 0.
    certain: float
    #: The largest bias that the noise could have hidden.
    detection_limit: float


def opposite_nudges(sample: int, operands: Sequence[int]) -> list[list[Probe]]:
    """Return the two opposite nudges of one sample, each as probes to apply in turn.

    They move each element by itself and then all together, or a long mean would not change.
    """
    size = probes.REROUNDING_NUDGE * (1 + sample / SAMPLES)
    directions = (probes.NUDGE_KINDS * sample, probes.ALL_TOGETHER)
    return [[probes.nudge(step, way).on(operands) for way in directions] for step in (size, -size)]


def scaled_errors(values: Floats, true: Floats, dtype: str) -> Floats:
    """Return an output's errors over its root mean square, without that of storing it in ``dtype``.

    Integers and elements that are not finite get 0.
    """
    if dtype not in FORMATS or not (scale := rms(true)):
        return np.zeros(true.shape)
    errors = (values - round_to(true, dtype)) / scale
    return np.where(np.isfinite(errors), errors, 0.0)


def estimate_bias(samples: Iterable[Sequence[Sequence[Floats]]]) -> Bias:
    """Return the bias of a kernel's worst output.

    Each sample holds, for each of its two ``opposite_nudges``, the ``scaled_errors`` of every
    output, or of none if that run failed.
    """
    products: dict[int, list[float]] = {}
    for up, down in samples:
        for output, (one, other) in enumerate(zip(up, down, strict=False)):
            if one.size and one.shape == other.shape:
                products.setdefault(output, []).append(float(np.mean(one * other)))
    certain = detection_limit = 0.0
    for squares in products.values():
        if len(squares) > 1:
            mean = fmean(squares)
            noise = _STANDARD_ERRORS * stdev(squares) / math.sqrt(len(squares))
            certain = max(certain, math.sqrt(mean) if mean > noise else 0.0)
            detection_limit = max(detection_limit, math.sqrt(noise))
    return Bias(certain, detection_limit)
