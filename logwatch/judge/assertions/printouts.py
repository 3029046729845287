"""Judge a script's printout, such as ``first=1.25 max abs error: 0.5``.

The first element is all that it shows of the scale, and that element may be a small one.
"""

from logwatch.judge.assertions.measurements import Measurements
from logwatch.judge.assertions.printed_values import is_ordinary
from logwatch.judge.assertions.rounding import LAST_PLACE_STEPS
from logwatch.judge.log_rules.observation import Observation
from logwatch.model.fields import PrintedNumber
from logwatch.numerics.formats import BF16, F16, F32
from logwatch.numerics.grids import is_on, roundoff

#: A passing check was of the same output if its first value is within this many times the error,
#: plus this share for a script that prints few digits.
_SAME_OUTPUT_ERRORS, _SAME_OUTPUT_SHARE = 2, 1e-4
#: A value that is printed with an f32's digits is within four steps of the real one.
_PRINTING_ERROR = 2.0**-22
#: A number of this many characters or fewer, without its outer zeros, may be a narrow type's.
_MAX_NARROW_LENGTH = 5

# The other elements may be far larger, so a bug must show in the first one. All are empirical.
#: The first element's own error must be these shares of the largest error and of its own size.
_MIN_SHARE_OF_ERROR, _MIN_RELATIVE_ERROR = 1 / 4, 1 / 8
#: An element below the first size may have cancelled, so it must be off by a larger share. One
#: below the second size shows nothing.
_ORDINARY_SIZE, _MIN_SIZE, _MIN_RELATIVE_ERROR_IF_SMALL = 0.1, 1e-3, 1 / 4


def by_first_value(measured: Measurements) -> Observation | None:
    first, passed = measured.fields.first, measured.fields.first_reference
    error = measured.max_abs
    if first is None or not error:
        return None
    if not all(map(is_ordinary, (passed.value if passed else 0.0, error, first.value))):
        return None
    reach = _SAME_OUTPUT_ERRORS * error + _SAME_OUTPUT_SHARE * abs(first.value)
    is_usable = passed and passed.value and abs(first.value - passed.value) <= reach
    expected = passed if passed and is_usable else first
    if not (size := abs(expected.value)):
        return None
    steps = error / size / roundoff(F32)
    if steps <= LAST_PLACE_STEPS:
        reason = f"The error is {steps:.3g} rounding steps of f32 at the size of the first value."
        return Observation("within_rounding", "rounding", "unknown", reason)

    what = f"The error of {error:.4g} is {100 * error / size:.3g}% of the first value"
    own_error = abs(first.value - expected.value)
    is_large_enough = size >= _ORDINARY_SIZE or (
        size >= _MIN_SIZE and own_error >= size * _MIN_RELATIVE_ERROR_IF_SMALL
    )
    is_wrong = own_error >= max(error * _MIN_SHARE_OF_ERROR, size * _MIN_RELATIVE_ERROR)
    # A 0 lies on every grid, so it says nothing of the type.
    if is_large_enough and is_wrong and not _may_be_narrow(first if first.value else expected):
        return Observation("beyond_rounding", "bug", "unknown", f"{what}: beyond any rounding.")
    reason = f"{what}, and the printout shows neither the type nor the scale of the others."
    return Observation("between", "undetermined", "unknown", reason)


def _may_be_narrow(number: PrintedNumber) -> bool:
    slack = abs(number.value) * _PRINTING_ERROR
    is_short = len(number.text.strip("-0.")) <= _MAX_NARROW_LENGTH
    return is_short or any(is_on(grid, number.value, slack) for grid in (BF16, F16))
