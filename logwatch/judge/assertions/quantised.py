"""Tell a fault from inputs that were quantised to 8 bits, which cost as much as a lost term."""

import math

from logwatch.judge.assertions.reading import Pair, Reading
from logwatch.judge.assertions.rounding import go_both_ways
from logwatch.judge.log_rules.observation import Observation

#: The root mean square of the errors over that of the values: twice what a product of two e5m2
#: inputs has, as a dozen elements measure it only roughly.
_TYPICAL_ERROR = 0.15
#: No kernel with 8-bit inputs is within this share of the true values, so a check that asks for
#: it is not written for one.
_TOO_TIGHT = 1e-3
#: Errors are in proportion if so many neighbours have one ratio, to within this share of it.
_RUN, _SAME_RATIO = 3, 2.0**-9
#: A difference is known well enough for that if it is so many times what printing may have added.
_PRECISE = 1024
#: Fewer values than this do not show what the errors are like.
_FEW_VALUES = 4
#: Chance makes so many errors point one way once in 500 times.
_ONE_WAY = 11


def bug_or_quantised(seen: Reading, reason: str) -> Observation:
    """Judge an error that is beyond the rounding of the output's type, but not of 8 bits."""
    if evidence := _against_quantisation(seen):
        return Observation("beyond_rounding", "bug", "unknown", f"{reason}. {evidence}")
    reason += ". A bug does that, and so do inputs that are quantised to 8 bits."
    return Observation("between", "undetermined", "unknown", reason)


def _against_quantisation(seen: Reading) -> str | None:
    pairs = seen.shown or seen.exact
    # The errors of a narrow type are a few last places, and often in proportion by chance.
    if not seen.is_narrow and _has_rows_in_proportion(pairs):
        return "The errors of two rows are in proportion, as when a term of the sum is lost."
    if seen.is_quantised:
        return None
    if len(pairs) < _FEW_VALUES:
        return _by_tolerance(seen)
    errors = math.hypot(*(pair.sure_gap for pair in pairs))
    if errors > _TYPICAL_ERROR * math.hypot(*(pair.reference for pair in pairs)):
        return "Even inputs of 8 bits cost less."
    differing = [pair for pair in pairs if pair.sure_gap]
    if len(differing) >= _ONE_WAY and not go_both_ways(differing):
        return "The errors all point one way."
    return None


def _by_tolerance(seen: Reading) -> str | None:
    tolerance = seen.tolerance
    if not tolerance or tolerance.rtol > _TOO_TIGHT:
        return None
    if tolerance.atol > _TOO_TIGHT * (seen.scale or seen.max_abs or 0.0):
        return None
    return "The check's own tolerance rules out a kernel that is meant to use fewer bits."


def _has_rows_in_proportion(pairs: list[Pair]) -> bool:
    """A lost term is a column times a row, so each row's errors are a multiple of the first's."""
    gaps = [pair.gap if abs(pair.gap) > _PRECISE * pair.slack else 0.0 for pair in pairs]
    first = gaps[:_RUN]
    if len({abs(gap) for gap in first if gap}) < _RUN:
        return False
    for start in range(_RUN, len(gaps) - _RUN + 1):
        ratios = [later / gap for later, gap in zip(gaps[start:], first, strict=False)]
        if max(ratios) - min(ratios) < _SAME_RATIO * abs(ratios[0]):
            return True
    return False
