"""Evidence from the elements that the log does not list.

XLA prints failures in order, so every unlisted element before the last listed one passed its check.
A fault that would have made those fail is less likely, and one that would not is more likely.
"""

import math

import numpy as np

from logwatch.faults.hypothesis import FaultHypothesis
from logwatch.faults.target import Target
from logwatch.numerics.arrays import round_to
from logwatch.numerics.formats import FORMATS
from logwatch.xla.hlo.places import Indices, Values

#: How many unlisted elements are simulated. Long sums get fewer, to keep within _MAX_TERMS.
_MIN_ELEMENTS, _MAX_ELEMENTS = 4, 64
_MAX_TERMS = 1 << 18
#: A simulated element must fail by this factor to count, as the kernel rounds a little otherwise.
_MARGIN = 1.1
#: The most that this evidence adds or takes away, since people trim the logs that they paste.
_MAX_BITS = 8.0


def xla_measure(one: Values, other: Values) -> Values:
    """Return the relative difference that XLA compares with its tolerance."""
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(one - other) / (np.maximum(np.abs(one), np.abs(other)) + 1))


def passing_element_bits(hypothesis: FaultHypothesis, variant: int, rtol: float) -> float:
    """Return the bits that the passing elements add to a variant. Minus infinity refutes it."""
    target = hypothesis.target
    # Rounding is the same everywhere, but a bug may begin at any tile.
    is_rounding = hypothesis.fault.kind == "rounding"
    passed = _unlisted(target, from_start=is_rounding)
    # A tolerance above 1 lets nearly everything pass.
    if not len(passed) or rtol > 1:
        return 0.0
    sides = [target.evaluate({}, passed)[0], hypothesis.predict(passed)[variant]]
    last_place: Values | float = 0.0
    if target.dtype in FORMATS:
        sides = [round_to(side, target.dtype) for side in sides]
        last_place = target.spacing(sides[0]) / (np.abs(sides[0]) + 1)
    failures = int((xla_measure(*sides) > _MARGIN * rtol + last_place).sum())
    if failures:
        return -math.inf if is_rounding and failures > 1 else -min(_MAX_BITS, failures)
    # Under a wrong hypothesis, these elements would fail as often as the log's did.
    listed = len(target.indices)
    span = max(int(target.indices[-1] - target.indices[0]) + 1, listed + len(passed))
    return min(_MAX_BITS, -len(passed) * math.log2(1 - listed / span))


def _unlisted(target: Target, *, from_start: bool) -> Indices:
    """Return some unlisted indices, from the first listed one or from 0, up to the last."""
    listed = target.indices
    count = min(_MAX_ELEMENTS, max(_MIN_ELEMENTS, _MAX_TERMS // target.cost))
    first = 0 if from_start else int(listed[0])
    drawn = np.linspace(first, listed[-1], count + len(listed)).astype(np.int64)
    return np.asarray(np.setdiff1d(drawn, listed)[:count], np.int64)
