"""Failures whose form settles them, whatever their size."""

import math
from statistics import median

from logwatch.judge.assertions.gradients import is_gradient_check
from logwatch.judge.assertions.printed_values import Dump, is_ordinary
from logwatch.judge.assertions.reading import Pair, Reading
from logwatch.judge.log_rules.observation import Observation, spread
from logwatch.model.words import Side
from logwatch.numerics.formats import BF16, F16, F64
from logwatch.numerics.grids import granule, odd_part, printed_granule, roundoff

#: A pattern needs so many different values, which must follow it this closely.
MIN_VALUES = 4
CLOSELY = 16.0
#: Rounding can flip a tie in a quantiser, a comparison or an argmax, but only in few elements.
MAX_TIES_BY_ONE, MAX_TIES = 0.1, 0.01
#: From here up, an infinity may be the top of f16's range.
_NEAR_OVERFLOW = F16.largest / 16
#: A variance that was taken in one pass can put a row of a norm off by this share.
CANCELLED_DIVISOR = 0.25
#: A residual stream or a running sum can be this large, and absorb what is below its last place.
_LARGE_VALUE = 512.0
#: How closely six printed digits give a factor.
_PRINTED_FACTOR = 1e-6


def shapes(seen: Reading) -> Observation | None:
    if (both := seen.failure.fields.shape_mismatch) is None:
        return None
    return Observation("shape_mismatch", "bug", "unknown", f"The shapes differ: {both}.")


def non_finite(seen: Reading) -> Observation | None:
    failure = seen.failure
    if not failure.non_finite:
        return None
    if failure.fields.misplaced == "nan or inf":
        reason = "One side is NaN or infinite, which may be a result just past the range of fp8."
        return Observation("overflow", "undetermined", "unknown", reason)
    dumps = [Dump.read(failure.fields.shown_candidate), Dump.read(failure.fields.shown_reference)]
    pairs = [(float(c), float(r)) for c, r in dumps[0].beside(dumps[1])]
    pairs += [(c, r) for _, c, r in failure.samples]
    lone = [(c, r) for c, r in pairs if math.isfinite(c) != math.isfinite(r)]
    others = [abs(c if math.isfinite(c) else r) for c, r in lone]
    odd = [r if math.isfinite(c) else c for c, r in lone]
    is_nan = failure.fields.misplaced == "nan" or any(map(math.isnan, [seen.max_abs or 0.0, *odd]))
    size = max(others, default=seen.scale)
    if not is_nan and (seen.grid in (None, F16) if size is None else size >= _NEAR_OVERFLOW):
        reason = "One side is infinite, which may be a result just past the range of its type."
        return Observation("overflow", "undetermined", "unknown", reason)
    # NumPy 2.4 does not print the infinity's sign.
    is_minus = not is_nan and bool(pairs) and all(max(pair) <= 0 for pair in pairs)
    if seen.grid is F16 and (is_minus or failure.fields.misplaced == "-inf"):
        reason = (
            "One side is minus infinity: a wrong mask, or the logarithm of an underflow in f16."
        )
        return Observation("overflow", "undetermined", "unknown", reason)
    if is_nan and others and max(others) < 1e-3 * (seen.scale or 0.0):
        reason = "One side is NaN where the other is near 0, as when a root's argument rounds low."
        return Observation("nan", "undetermined", "unknown", reason)
    sides: set[Side] = {"reference" if math.isfinite(c) else "candidate" for c, _ in lone}
    # A mask's minus infinity may be what is right, and so may a NaN that the test expects.
    blamed = sides == {"candidate"} and -math.inf not in odd
    who = f"The {sides.pop()}" if len(sides) == 1 else "One side"
    what = "NaN" if is_nan else "an infinity"
    reason = f"{who} has {what} where the other does not, which no tolerance accepts."
    side: Side = "candidate" if blamed else "unknown"
    return Observation("nan" if is_nan else "infinity", "bug", side, reason)


def integers(seen: Reading) -> Observation | None:
    if not seen.is_integer:
        return None
    limit = MAX_TIES_BY_ONE if (seen.max_abs or 1) <= 1 else MAX_TIES
    if seen.share is not None and seen.share <= limit:
        reason = (
            "A few integers differ: a bug, unless they come from floats and rounding flipped a tie."
        )
        return Observation("integers", "undetermined", "unknown", reason)
    return Observation("integers", "bug", "unknown", "Integers differ, and they are not rounded.")


def one_way(seen: Reading) -> Observation | None:
    """Helion's check of fp8 outputs that differ by one last place."""
    if (way := seen.failure.fields.one_way) is None:
        return None
    reason = f"Most differing values are {way} the baseline's: another rounding mode or scale."
    return Observation("between", "undetermined", "unknown", reason)


def sign_flip(seen: Reading) -> Observation | None:
    close = max(8 * seen.unit, 0.03 if is_gradient_check(seen) else 0.01)
    pairs = [pair for pair in seen.pairs if abs(pair.reference) > CLOSELY * pair.slack]
    flipped = [p for p in pairs if abs(p.candidate / p.reference + 1) <= close]
    if pairs:
        several = len({pair.reference for pair in flipped}) > 1 or _is_lone_result(seen)
        found = several and len(flipped) >= 0.8 * len(pairs)
    else:
        found = abs((seen.max_rel or 0.0) - 2) <= close / 2 and (seen.share or 0.0) >= 0.9
        # Twice a value has all of its bits, and a rounding error has few.
        error = seen.max_abs or math.nan
        found = found and is_ordinary(error) and odd_part(error) * seen.unit >= 2.0**-6
    if not found or seen.unit > roundoff(BF16) or is_residue(seen):
        return None
    return Observation(
        "sign_flip", "bug", "unknown", "One side is the other with its sign flipped."
    )


def _is_lone_result(seen: Reading) -> bool:
    return len(seen.exact) <= 1 and len(seen.shown) <= 1 and seen.share in (None, 1.0)


def is_residue(seen: Reading) -> bool:
    """Say whether the values are so small that both sides may be the noise around a zero."""
    size = seen.scale if seen.scale is not None else seen.max_abs
    return (size or 0.0) < (1e-12 if seen.grid is F64 else 1e-5)


def zeros(seen: Reading) -> Observation | None:
    pairs = seen.shown or seen.exact
    values = {pair.reference for pair in pairs if abs(pair.reference) >= 1e-2}
    if len(values) < MIN_VALUES or any(pair.candidate for pair in seen.pairs):
        return None
    return _lost_values(seen, "The candidate is 0 in every element shown, where values are due")


def _lost_values(seen: Reading, what: str) -> Observation:
    """A narrow type loses a small value that it adds to a large one, as in (x + 100) - 100."""
    # Zeros do not show their type, so a tolerance that is meant for a narrow one has to.
    unit = seen.unit if seen.is_narrow else 0.0
    if not unit and seen.tolerance and seen.tolerance.rtol >= roundoff(F16):
        unit = roundoff(BF16)
    if max(seen.max_abs or 0.0, seen.reach) <= _LARGE_VALUE * unit:
        reason = f"{what}: never written, or so small that a narrow type lost them in a larger sum."
        return Observation("zeros", "undetermined", "unknown", reason)
    return Observation("zeros", "bug", "unknown", f"{what}.")


def cancellation(seen: Reading) -> Observation | None:
    """A difference of large numbers keeps their coarse grid, and errs by a few steps of it."""
    if seen.is_whole:
        return None
    for own in ("candidate", "reference"):
        pairs = seen.exact if len({getattr(p, own) for p in seen.exact}) >= 3 else seen.pairs
        values = [getattr(pair, own) for pair in pairs]
        slack = max((pair.slack for pair in pairs), default=0.0)
        step = printed_granule(values, slack) if slack else granule(values)
        worst = max((abs(pair.gap) for pair in seen.pairs), default=0.0)
        coarse = step > 4 * seen.unit * max(map(abs, values), default=0.0)
        if coarse and worst <= 32 * step and (seen.max_abs or 0.0) <= 64 * step:
            reason = (
                f"The {own}'s values are all multiples of {step:.3g}, and the errors are a few of "
                "those. Cancellation between far larger numbers does that, and so does a bug."
            )
            return Observation("coarse_values", "undetermined", "unknown", reason)
    return None


def constant_ratio(seen: Reading) -> Observation | None:
    for pairs in (seen.shown, seen.exact):
        usable = [p for p in pairs if abs(p.reference) > max(p.slack, (seen.scale or 0) / CLOSELY)]
        if not _vary(usable):
            continue
        shares = [pair.gap / pair.reference for pair in usable]
        share = median(shares)
        # The elements shown are often of one row, and each row has a divisor of its own.
        beyond = (seen.max_rel or 0.0) - abs(share)
        is_everywhere = beyond <= abs(share) / CLOSELY + 4 * seen.unit
        if spread(shares) * CLOSELY >= abs(share):
            continue
        is_mild = (
            1024 * seen.unit < abs(share) <= CANCELLED_DIVISOR
            and (seen.max_abs or 0.0) <= seen.reach / 4
        )
        if not is_everywhere and is_mild:
            reason = (
                f"The elements shown are all off by {100 * share:+.3g}%, and others by more: a "
                "divisor that is wrong for each row, by a bug or by cancellation in its sum."
            )
            return Observation("ratio_by_row", "undetermined", "unknown", reason)
        if is_everywhere:
            what = f"The candidate is {1 + share:.6g} times the reference in every element shown"
            has_both_signs = len({pair.reference > 0 for pair in usable}) > 1
            if share == -1 and not seen.is_narrow:
                what = "The candidate is 0 in the failing elements shown, where values are due"
                return _lost_values(seen, what)
            is_sure = share < -1 or (has_both_signs and abs(share) > 16 * seen.unit)
            found = _regular(seen, "constant_ratio", what, abs(share), is_sure=is_sure)
            is_of_all_rows = any(pair in usable for pair in seen.second_row) or _is_count(share)
            if found and abs(share) <= CANCELLED_DIVISOR and not is_of_all_rows:
                reason = f"{what}: a wrong factor, or this row's divisor is a sum that cancels."
                return Observation("constant_ratio", "undetermined", "unknown", reason)
            return found
    return None


def _is_count(share: float) -> bool:
    """Say whether a factor or its square is 1 + 1 / n, as a wrong count or a constant gives."""
    for factor in (1 + share, (1 + share) ** 2):
        count = round(1 / (factor - 1)) if factor != 1 else 0
        if count and abs(factor - 1 - 1 / count) <= _PRINTED_FACTOR:
            return True
    return False


def constant_offset(seen: Reading) -> Observation | None:
    for pairs in (seen.shown, seen.exact):
        if not seen.scale or not _vary(pairs):
            continue
        gaps = [pair.gap for pair in pairs]
        offset = median(gaps)
        # The failures of a narrow type are often all one unit in the last place.
        is_steady = spread(gaps) * CLOSELY < abs(offset) > 8 * seen.unit * seen.scale
        # A running sum carries its error along, and a rounded mean shifts each row by its own.
        if is_steady and (seen.max_abs or 0.0) <= 1.25 * abs(offset):
            what = f"The candidate is off by {offset:+.4g} in every element shown"
            return _regular(seen, "constant_offset", what, abs(offset) / seen.scale, is_sure=True)
    return None


def _vary(pairs: list[Pair]) -> bool:
    values = [pair.reference for pair in pairs]
    return len(set(values)) >= MIN_VALUES and spread(values) > max(map(abs, values)) / 4


def _regular(
    seen: Reading, pattern: str, what: str, size: float, *, is_sure: bool
) -> Observation | None:
    """A rounded mean or divisor moves all elements alike too, by what its own type allows."""
    if size <= 16 * seen.unit and not seen.is_narrow:
        return None
    if seen.is_narrow:
        # A softmax's divisor that was summed in the narrow type can be short by any share.
        is_bug = is_sure
    else:
        is_bug = size > (2.0**-16 if seen.grid is F64 else roundoff(BF16))
    if is_bug:
        return Observation(pattern, "bug", "unknown", f"{what}: a step too many, or one missing.")
    reason = f"{what}: a wrong constant, or one that was summed or rounded in a narrow type."
    return Observation(pattern, "undetermined", "unknown", reason)
