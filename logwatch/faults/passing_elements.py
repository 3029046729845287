"""What the log does not print: every element before the last one listed has passed XLA's check."""

import math

import numpy as np

from logwatch.faults.hypothesis import FaultHypothesis
from logwatch.faults.target import Target
from logwatch.model.kernel import Block, Trial
from logwatch.numerics.arrays import round_to
from logwatch.numerics.formats import FORMATS
from logwatch.xla.autotuners import TOLERANCES
from logwatch.xla.hlo.places import Indices, Values

_MAX_ELEMENTS = 64
_MAX_TERMS = 1 << 18
#: An element must fail by this factor before its absence from the log counts against a guess.
_MARGIN = 1.1
#: The most that silence adds to a guess or takes from it. People trim the logs that they paste.
MAX_BITS = 8.0


def xla_measure(one: Values, other: Values) -> Values:
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(one - other) / (np.maximum(np.abs(one), np.abs(other)) + 1))


def tolerance(block: Block, trial: Trial) -> float:
    """Return the tolerance that the log states, or else the largest that its samples fail."""
    measures = xla_measure(np.array(trial.candidate), np.array(trial.reference))
    least = float(np.nan_to_num(measures, nan=1.0).min()) * 1.001
    if (stated := block.fields.tolerance) is not None:
        return stated
    return next((usual for usual in TOLERANCES if usual <= least), least)


def unlisted(target: Target, *, from_start: bool) -> Indices:
    """Return some elements that passed: between the listed ones, and perhaps before them."""
    listed = target.indices
    count = min(_MAX_ELEMENTS, max(4, _MAX_TERMS // target.cost))
    first = 0 if from_start else int(listed[0])
    drawn = np.linspace(first, listed[-1], count + len(listed)).astype(np.int64)
    return np.asarray(np.setdiff1d(drawn, listed)[:count], np.int64)


def silence_bits(guess: FaultHypothesis, version: int, rtol: float) -> float:
    """Return the bits that the elements which passed add to a guess, or take from it.

    Rounding is the same everywhere, but a bug may begin at any tile. Minus infinity refutes.
    """
    target = guess.target
    silent = unlisted(target, from_start=guess.kind == "rounding")
    if not len(silent) or rtol > 1:
        return 0.0
    sides = [target.evaluate({}, silent)[0], guess.predict(silent)[version]]
    step: Values | float = 0.0
    if target.dtype in FORMATS:
        sides = [round_to(side, target.dtype) for side in sides]
        step = target.spacing(sides[0]) / (np.abs(sides[0]) + 1)
    failures = int((xla_measure(*sides) > _MARGIN * rtol + step).sum())
    if failures:
        return -math.inf if guess.kind == "rounding" and failures > 1 else -min(MAX_BITS, failures)
    # By chance, elements would fail as often as the listed ones did.
    listed = len(target.indices)
    span = max(int(target.indices[-1] - target.indices[0]) + 1, listed + len(silent))
    return min(MAX_BITS, -len(silent) * math.log2(1 - listed / span))
