"""Tell a fault from inputs that were quantised to 8 bits, which cost as much as a lost term."""

import math

from logwatch.judge.assertions.measurements import MIN_VALUES, Measurements, ValuePair
from logwatch.judge.assertions.rounding import go_both_ways
from logwatch.judge.log_rules.observation import Observation

#: The most that quantisation is allowed, as the root mean square of the errors over that of the
#: values. It is twice the error of a product of two e5m2 inputs, because a dozen elements measure
#: the error only roughly.
_MAX_RMS_ERROR = 0.15
#: No kernel with 8-bit inputs comes within this share of the true values. So a check with a
#: tolerance this tight was not written for one.
_TIGHT_TOLERANCE = 1e-3
#: Quantisation errors have random signs. This many point one way by chance once in 500 times.
_MIN_ONE_WAY = 11
#: Two rows' errors are in proportion if this many neighbours have the same ratio. NumPy prints
#: three elements from the start of each row.
_ROW_LENGTH = 3
#: An error is used for that only if it is this many times its printing error. A ratio of two such
#: errors is then known to within the share below.
_MIN_ERROR_OVER_SLACK = 1024
_RATIO_TOLERANCE = 2 / _MIN_ERROR_OVER_SLACK


def bug_or_quantised(measured: Measurements, reason: str) -> Observation:
    """Judge an error that is too large for the output's type, but perhaps not for 8-bit inputs."""
    if evidence := _against_quantisation(measured):
        return Observation("beyond_rounding", "bug", "unknown", f"{reason}. {evidence}")
    reason += ". A bug does that, and so do inputs that are quantised to 8 bits."
    return Observation("between", "undetermined", "unknown", reason)


def _against_quantisation(measured: Measurements) -> str | None:
    """Return a sentence that rules quantised inputs out, if anything does."""
    pairs = measured.shown or measured.exact
    # The errors of a narrow type are a few last places, and so often in proportion by chance.
    if not measured.is_narrow and _has_rows_in_proportion(pairs):
        return "The errors of two rows are in proportion, as when a term of the sum is lost."
    if measured.is_quantised:
        return None
    if len(pairs) < MIN_VALUES:
        return _by_tolerance(measured)
    errors = math.hypot(*(pair.least_error for pair in pairs))
    if errors > _MAX_RMS_ERROR * math.hypot(*(pair.reference for pair in pairs)):
        return "Even inputs of 8 bits cost less."
    differing = [pair for pair in pairs if pair.least_error]
    if len(differing) >= _MIN_ONE_WAY and not go_both_ways(differing):
        return "The errors all point one way."
    return None


def _by_tolerance(measured: Measurements) -> str | None:
    tolerance = measured.tolerance
    if not tolerance or tolerance.rtol > _TIGHT_TOLERANCE:
        return None
    if tolerance.atol > _TIGHT_TOLERANCE * (measured.scale or measured.max_abs or 0.0):
        return None
    return "The check's own tolerance rules out a kernel that is meant to use fewer bits."


def _has_rows_in_proportion(pairs: list[ValuePair]) -> bool:
    """Say whether some run of errors is a multiple of the first run.

    The term that a matmul loses is a column times a row, so all rows' errors are in proportion.
    """
    errors = [p.error if abs(p.error) > _MIN_ERROR_OVER_SLACK * p.slack else 0.0 for p in pairs]
    first = errors[:_ROW_LENGTH]
    if len({abs(error) for error in first if error}) < _ROW_LENGTH:
        return False
    for start in range(_ROW_LENGTH, len(errors) - _ROW_LENGTH + 1):
        ratios = [later / error for later, error in zip(errors[start:], first, strict=False)]
        if max(ratios) - min(ratios) < _RATIO_TOLERANCE * abs(ratios[0]):
            return True
    return False
