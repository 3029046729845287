"""Distances between a candidate's values and a reference's."""

import math
from collections.abc import Sequence


def relative_error(candidate: float, reference: float) -> float:
    """Return ``|candidate - reference| / |reference|``, or -1 where that has no meaning."""
    if reference and math.isfinite(reference) and math.isfinite(candidate):
        return abs(candidate - reference) / abs(reference)
    return -1.0


def largest_errors(
    candidate: Sequence[float], reference: Sequence[float]
) -> tuple[float, float, float, int]:
    """Return the largest absolute, relative and XLA error, and the number of non-finite pairs.

    XLA's measure is ``|a - b| / (max(|a|, |b|) + 1)``.
    A maximum is -1 where no pair gives one. This runs for every comparison in a log, so for speed
    it is one loop with the measures written out.
    """
    absolute = relative = xla = -1.0
    non_finite = 0
    for c, r in zip(candidate, reference, strict=True):
        gap = c - r if c > r else r - c
        if not gap < math.inf and not (math.isfinite(c) and math.isfinite(r)):
            non_finite += 1
            continue
        if c < 0.0 or r < 0.0:
            c, r = abs(c), abs(r)
        if gap > absolute:
            absolute = gap
        if r and gap / r > relative:
            relative = gap / r
        measure = gap / ((c if c > r else r) + 1.0)
        if measure > xla:
            xla = measure
    return absolute, relative, xla, non_finite
