"""Whether an error is too large for any rounding, where values are printed and give the scale."""

import math
from statistics import median

from logwatch.judge.assertions import signatures
from logwatch.judge.assertions.quantised import bug_or_quantised
from logwatch.judge.assertions.reading import Reading
from logwatch.judge.assertions.rounding import is_biased, size_in_steps
from logwatch.judge.log_rules.observation import Observation
from logwatch.numerics.formats import BF16, F16, F32, F64
from logwatch.numerics.grids import roundoff

#: A bug, from this share of the scale. An f32 array may hold a product of bf16 or TF32 inputs, an
#: f64 array a long f32 sum, and a narrow array a sum that was accumulated in its own type.
BUG_SHARE = {F64: 2.0**-8, F32: 2.0**-5, F16: 2.0**-3, BF16: 1 / 3}
#: A loose tolerance may expect quantised inputs: a bug is so many times past it, up to a limit.
_LOOSE, _MAX_EXCUSED = 12.0, 0.25
#: One value may be small by cancellation, so it understates the scale by up to this much.
_FEW_VALUES, _UNDERSTATED = 4, 8.0
#: Inputs that were quantised to 8 bits cost up to this share.
_QUANTISED = 0.5
#: The values shown bear a stated error out if theirs is a third of the limit, and they agree with
#: each other if it is under this share of it.
_BORNE_OUT, _AGREEING = 1 / 3, 1 / 64
#: Failures in no more than this share of the elements are local.
LOCAL_SHARE = 0.25


def by_size(seen: Reading) -> Observation | None:
    if seen.steps is None:
        return _around_zero(seen)
    size = size_in_steps(seen)
    share, limit = (seen.max_abs or 0.0) / seen.reach, _bug_share(seen, seen.reach)
    if share < limit:
        return Observation("between", "undetermined", "unknown", f"{size}. {_both(seen, share)}")
    if (
        doubt := _stalled_sum(seen)
        or _divisor_by_row(seen)
        or _noise(seen)
        or signatures.cancellation(seen)
    ):
        return doubt
    size = f"The error reaches {100 * share:.3g}% of the largest output shown ({seen.reach:.3g})"
    visible = max((pair.sure_gap for pair in seen.pairs), default=0.0) / seen.reach
    is_local = seen.share is not None and seen.share <= LOCAL_SHARE
    if visible >= limit * _BORNE_OUT or (visible < limit * _AGREEING and _is_far_off(seen, share)):
        if is_local:
            reason = f"{size} in a few elements, while the others pass: wrong indices or edges."
            return Observation("few_far_off", "bug", "unknown", reason)
        reason = f"{size}, which is beyond any rounding in {seen.type_name}"
        if share < _QUANTISED:
            return bug_or_quantised(seen, reason)
        return Observation("beyond_rounding", "bug", "unknown", f"{reason}.")
    reason = f"{size}, but not in the elements shown, and the others may be far larger."
    return Observation("between", "undetermined", "unknown", reason)


def _around_zero(seen: Reading) -> Observation | None:
    if not seen.max_abs or not seen.pairs or any(pair.reference for pair in seen.pairs):
        return None
    reason = (
        f"Where 0 is due, up to {seen.max_abs:.3g} is left. Whether that is rounding depends on "
        "the size of the inputs, which the log does not show. A comparison with 0 needs an atol."
    )
    return Observation("near_zero", "undetermined", "unknown", reason)


def _bug_share(seen: Reading, scale: float) -> float:
    limit = BUG_SHARE.get(seen.coarsest, 1.0)
    if max(len(seen.shown), len(seen.exact)) < _FEW_VALUES and not seen.is_whole:
        if seen.coarsest is BF16:
            return math.inf
        limit *= 2 if seen.coarsest is F64 else _UNDERSTATED
    return max(limit, min(_MAX_EXCUSED, _LOOSE * seen.allowed(scale) / scale))


def _is_far_off(seen: Reading, share: float) -> bool:
    """The elements shown agree, so the stated figures must show the fault on their own."""
    sizes = [abs(pair.reference) for pair in seen.shown if pair.reference]
    if not sizes or max(sizes) > 16 * median(sizes):
        return False
    limit = 1.0 if seen.is_narrow else 0.125
    return share >= limit and (seen.max_rel or 0.0) >= 0.5 and (seen.share or 1.0) <= 0.5


def _both(seen: Reading, share: float) -> str:
    if is_biased(seen):
        return "The errors all point one way, as those of a wrong factor, divisor or epsilon do."
    if seen.is_narrow:
        return either_in_narrow(seen)
    if seen.grid is F64:
        return "A step in f32 or an ill-conditioned problem can cause that, and so can a small bug."
    inputs = "TF32" if share < 4 * roundoff(F16) else "bf16"
    return f"A long sum or inputs rounded to {inputs} can cause that, and so can a small bug."


def either_in_narrow(seen: Reading) -> str:
    return (
        f"Rounding at each step in {seen.type_name} can cause that, and so can a small bug, such "
        "as a wrong activation or divisor."
    )


def _stalled_sum(seen: Reading) -> Observation | None:
    """A narrow accumulator stops growing at a power of two, however much is still to come."""
    pairs = [pair for pair in seen.pairs if pair.sure_gap]
    if not pairs or seen.coarsest in (F32, F64):
        return None
    ratios = [p.candidate / p.reference if p.reference else -1.0 for p in pairs]
    if min(ratios) <= 0 or min(ratios) < 1 < max(ratios):
        return None
    reason = (
        "One side is always the smaller: a narrow accumulator that stopped growing, "
        "or a part of the sum that is missing."
    )
    return Observation("steady_shortfall", "undetermined", "unknown", reason)


def _divisor_by_row(seen: Reading) -> Observation | None:
    """Outputs of both signs come near zero, where only a factor leaves a small relative error."""
    has_both_signs = len({pair.reference > 0 for pair in seen.pairs if pair.reference}) > 1
    is_widespread = (seen.share or 0.0) > LOCAL_SHARE
    if any(pair.sure_gap and not pair.reference for pair in seen.pairs):
        return None  # NumPy's relative error leaves these out, and no factor explains them
    if not (
        has_both_signs and is_widespread and (seen.max_rel or 1.0) <= signatures.CANCELLED_DIVISOR
    ):
        return None
    reason = (
        "The errors grow with the values, as when each row has a divisor that is wrong, by a bug "
        "or by cancellation in its sum."
    )
    return Observation("ratio_by_row", "undetermined", "unknown", reason)


def _noise(seen: Reading) -> Observation | None:
    if not signatures.is_residue(seen):
        return None
    reason = "The values are so small that both sides may be rounding noise around zero."
    return Observation("near_zero", "undetermined", "unknown", reason)
