"""Say whether finite precision can explain a trial that failed."""

from typing import NamedTuple

import numpy as np

from logwatch.checks.errors import rms
from logwatch.model.words import Kind
from logwatch.numerics.formats import BF16, F32, F64
from logwatch.verification import bounds
from logwatch.verification.trial import TrialRun

#: From this many terms, a narrow sum can stop growing, and then has a steady error like a bug's.
_CAN_STALL = 128
#: Rounding in a narrower type is spread over at least this share of the elements.
_SPREAD = 0.1
#: An error of no more than this many bounds is not out of line with the rest.
_NEAR = 4
_SLIGHT = 2.0**-9


class Cause(NamedTuple):
    kind: Kind
    #: A sentence.
    why: str


OVERFLOW = Cause("bug", "The true result is finite.")
_TOO_LARGE = Cause("bug", "No rounding does that, not even to bfloat16 in every step.")
_STEADY = Cause("bug", "The error stays as it is when the inputs are nudged, unlike rounding.")
_SAME_FUNCTION = Cause(
    "rounding", "In float64 both sides agree, so the candidate loses precision on the way."
)
_NARROWER = Cause(
    "rounding", "The error changes at random with the inputs, as that of a narrower type does."
)
_OPEN = Cause(
    "undetermined",
    "A sum or a step in a narrow type could do that, and so could a fault. A candidate that "
    "computes in float64 when it is handed that would settle it.",
)


def cause_of(trial: TrialRun) -> Cause:
    if not trial.has_values:
        return Cause("bug", "")
    off, bound = trial.strict_check
    values, true = trial.output.flat, trial.true
    if not np.isfinite(values[off]).all():
        return OVERFLOW
    tensors = (*trial.inputs.tensors, *trial.expected.tensors)
    if not off.any() or not any(one.is_float for one in tensors):
        return Cause("bug", "Whole numbers are not rounded.")
    if not trial.pair.domain.inexact:
        return _TOO_LARGE if trial.outside(trial.rounding.at_worst)[0].any() else _OPEN
    agrees = _agrees_in_float64(trial)
    coarse = trial.rounding.at_worst
    is_long = trial.rounding.terms >= _CAN_STALL
    # A stalled sum can lose nearly all of its terms, but only if they pull one way.
    coarse = coarse._replace(is_regular=coarse.is_regular or (is_long and _falls_short(trial)))
    if trial.outside(coarse)[0].any():
        return _OPEN if agrees and (is_long or not trial.error_persists) else _TOO_LARGE
    share = off.sum() / trial.judged.sum()
    is_near = bool((np.abs(values - true) <= _NEAR * bound)[off].all())
    if trial.error_persists and trial.rounding.is_regular and agrees is not False:
        # Tiny terms beside large ones are lost in the same way, however they are nudged.
        return _SAME_FUNCTION if agrees else _OPEN
    if trial.error_persists:
        is_slight = rms((values - true)[off]) < rms(true[off]) * 2.0 ** -(BF16.precision + 2)
        if not is_long or is_slight or (share < _SPREAD and not is_near):
            return _STEADY
        if agrees is None:
            return _STEADY if _follows_closely(trial) else _OPEN
        return _SAME_FUNCTION if agrees else _STEADY
    if agrees:
        return _SAME_FUNCTION
    return _NARROWER if share >= _SPREAD or is_near else _OPEN


def _follows_closely(trial: TrialRun) -> bool:
    """A narrow sum cannot follow a nudge that is smaller than its last place."""
    if trial.rounding.precision.precision < F32.precision:
        return False
    size = rms(trial.true[trial.strict_check[0]])
    return all(trial.drift(_SLIGHT, way) < _SLIGHT / 8 * size for way in (0, 1, bounds.TOGETHER))


def _falls_short(trial: TrialRun) -> bool:
    off = trial.strict_check[0]
    ratios = trial.output.flat[off] / trial.true[off]
    return bool(((ratios > 0) & (ratios < 2)).all())


def _agrees_in_float64(trial: TrialRun) -> bool | None:
    """Say whether the error goes away in float64, or return None if that cannot be tried."""
    pair, off = trial.pair, trial.strict_check[0]
    # A narrow step may be reached only by some shapes or values.
    if not (pair.candidate_is_float64 and pair.is_float64(pair.candidate, trial.inputs)):
        return None
    wide = pair.candidate.attempt(trial.inputs.cast(F64.name), wide=True)
    if not wide or wide.flat.size != off.size:
        return None
    left = np.abs(wide.flat - trial.true)[off]
    return bool((left <= trial.strict_check[1][off]).all())
