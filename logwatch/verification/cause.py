"""Decide whether finite precision can explain a trial that failed.

There are three kinds of evidence: whether rounding every step to bfloat16 could give the error,
whether the error goes away in float64, and whether it persists when the inputs are nudged.
"""

from typing import NamedTuple

import numpy as np

from logwatch.checks import probes
from logwatch.checks.errors import rms
from logwatch.model.words import Kind
from logwatch.numerics.formats import BF16, F32, F64
from logwatch.numerics.grids import roundoff
from logwatch.verification.trial import TrialRun

#: From about this many terms, a sum in bf16 can stop growing. Its error then persists like a bug's.
_STALLING_TERMS = 128
#: Rounding in a narrower type takes at least this fraction of the elements beyond the bound, or
#: else takes none of them further than this many bounds (both empirical).
_WIDESPREAD, _NEAR_BOUNDS = 0.1, 4
#: A relative error below this is too small for a stalled sum.
_BELOW_STALLING = roundoff(BF16) / 4
#: A nudge that is smaller than an ulp of bf16, and about one of f16.
_SMALL_NUDGE = 2.0**-9


class Cause(NamedTuple):
    kind: Kind
    #: A sentence for the report, or nothing.
    why: str


OVERFLOW = Cause("bug", "The true result is finite.")
_TOO_LARGE = Cause("bug", "No rounding does that, not even to bfloat16 in every step.")
_PERSISTENT = Cause("bug", "The error stays as it is when the inputs are nudged, unlike rounding.")
_SAME_IN_FLOAT64 = Cause(
    "rounding", "In float64 both sides agree, so the candidate loses precision on the way."
)
_NARROWER_TYPE = Cause(
    "rounding", "The error changes at random with the inputs, as that of a narrower type does."
)
_UNDETERMINED = Cause(
    "undetermined",
    "A sum or a step in a narrow type could do that, and so could a fault. A candidate that "
    "computes in float64 when it is handed that would settle it.",
)


def cause_of(trial: TrialRun) -> Cause:
    if not trial.has_values:
        return Cause("bug", "")
    failing = trial.strict_check.failing
    if not np.isfinite(trial.output.flat[failing]).all():
        return OVERFLOW
    tensors = (*trial.inputs.tensors, *trial.expected.tensors)
    if not failing.any() or not any(tensor.is_float for tensor in tensors):
        return Cause("bug", "Whole numbers are not rounded.")
    worst_case = trial.rounding.in_bfloat16()
    if not trial.pair.domain.inexact:
        return _TOO_LARGE if trial.check(worst_case).failing.any() else _UNDETERMINED
    agrees = _agrees_in_float64(trial)
    can_stall = trial.rounding.terms >= _STALLING_TERMS
    # A stalled sum can lose nearly all of its terms, but keeps its sign and about its size.
    if can_stall and _keeps_sign_and_size(trial):
        worst_case = worst_case._replace(is_regular=True)
    if trial.check(worst_case).failing.any():
        return _UNDETERMINED if agrees and (can_stall or not trial.error_persists) else _TOO_LARGE
    if trial.error_persists:
        return _cause_of_persistent_error(trial, agrees)
    if agrees:
        return _SAME_IN_FLOAT64
    return _NARROWER_TYPE if _is_spread_like_rounding(trial) else _UNDETERMINED


def _cause_of_persistent_error(trial: TrialRun, agrees: bool | None) -> Cause:
    """Tell a bug from a sum that loses the same terms however the inputs are nudged."""
    if trial.rounding.is_regular and agrees is not False:
        # On regular inputs, even a short sum loses the same tiny terms beside the large ones.
        return _SAME_IN_FLOAT64 if agrees else _UNDETERMINED
    failing = trial.strict_check.failing
    true = trial.true[failing]
    is_slight = rms(trial.output.flat[failing] - true) < rms(true) * _BELOW_STALLING
    if trial.rounding.terms < _STALLING_TERMS or is_slight or not _is_spread_like_rounding(trial):
        return _PERSISTENT
    if agrees is None:
        return _PERSISTENT if _follows_small_nudges(trial) else _UNDETERMINED
    return _SAME_IN_FLOAT64 if agrees else _PERSISTENT


def _is_spread_like_rounding(trial: TrialRun) -> bool:
    failing, bound = trial.strict_check
    is_near = (np.abs(trial.output.flat - trial.true) <= _NEAR_BOUNDS * bound)[failing].all()
    return bool(is_near or failing.sum() / trial.comparable.sum() >= _WIDESPREAD)


def _follows_small_nudges(trial: TrialRun) -> bool:
    """Say whether the candidate tracks a nudge that a sum in a narrow type could not resolve."""
    if trial.rounding.precision.precision < F32.precision:
        return False
    limit = _SMALL_NUDGE / 8 * rms(trial.true[trial.strict_check.failing])
    return all(trial.error_change(_SMALL_NUDGE, way) < limit for way in (0, 1, probes.ALL_TOGETHER))


def _keeps_sign_and_size(trial: TrialRun) -> bool:
    failing = trial.strict_check.failing
    ratios = trial.output.flat[failing] / trial.true[failing]
    return bool(((ratios > 0) & (ratios < 2)).all())


def _agrees_in_float64(trial: TrialRun) -> bool | None:
    """Say whether the error goes away in float64, or return None if that cannot be tried."""
    pair, (failing, bound) = trial.pair, trial.strict_check
    # These inputs are tested too, because only some shapes or values may reach a narrow step.
    if not (pair.candidate_is_float64 and pair.computes_in_float64(pair.candidate, trial.inputs)):
        return None
    wide = pair.candidate.attempt(trial.inputs.cast(F64.name), wide=True)
    if not wide or wide.flat.size != failing.size:
        return None
    return bool((np.abs(wide.flat - trial.true) <= bound)[failing].all())
