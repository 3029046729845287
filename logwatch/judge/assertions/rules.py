"""The verdict on one failure."""

from logwatch.judge.assertions import (
    gradients,
    magnitude,
    patterns,
    printouts,
    rounding,
    verifier_rows,
    without_values,
)
from logwatch.judge.assertions.measurements import Measurements
from logwatch.judge.log_rules.observation import Observation

#: The first rule that returns an observation decides. Patterns come before the size of the error,
#: because a regular error is a bug even when it is as small as rounding.
_RULES = (
    patterns.shape_mismatch,
    verifier_rows.by_failed_gates,
    patterns.non_finite,
    patterns.integers,
    patterns.one_way,
    patterns.sign_flip,
    gradients.by_finite_difference,
    patterns.zeros,
    patterns.constant_offset,
    patterns.constant_ratio,
    printouts.by_first_value,
    rounding.by_rounding,
    magnitude.by_magnitude,
    without_values.by_maxima,
)
NO_NUMBERS = Observation(
    "no_values",
    "undetermined",
    "unknown",
    "The check printed no numbers, and rounding and a bug both print just this.",
)
_NO_MAXIMA = Observation(
    "no_scale",
    "undetermined",
    "unknown",
    "The log gives some values but not the largest error, which may lie among the others.",
)
_NO_SCALE = Observation(
    "no_scale",
    "undetermined",
    "unknown",
    "The log gives the errors but not the size of the outputs, and the figures fit both rounding "
    "in large outputs and a bug in small ones.",
)
_ONE_CHUNK = Observation(
    "no_scale",
    "undetermined",
    "unknown",
    "Helion stops at the first chunk of the output that fails, so its count, indices and errors "
    "are those of one chunk, and the rest may be far worse.",
)
_FP8_BITS = Observation(
    "no_values",
    "undetermined",
    "unknown",
    "PyTorch compares fp8 bit by bit and prints no differences, so rounding and a bug look alike.",
)


def observe(measured: Measurements) -> Observation:
    """Return what the first rule that applies says, or else what the log lacks for a verdict."""
    return next(filter(None, (rule(measured) for rule in _RULES)), None) or _lacking(measured)


def _lacking(measured: Measurements) -> Observation:
    if measured.fields.is_partial:
        return _ONE_CHUNK
    if measured.max_abs is None and measured.max_rel is None:
        if measured.fields.is_bitwise:
            return _FP8_BITS
        return _NO_MAXIMA if measured.pairs else NO_NUMBERS
    relative, step = measured.max_rel, measured.step
    if measured.is_narrow and relative and relative <= rounding.REORDERED_SUM_STEPS * step:
        reason = f"No failing element is off by more than {relative / step:.3g} rounding "
        reason += f"steps. {magnitude.ambiguity_in_narrow_type(measured)}"
        return Observation("between", "undetermined", "unknown", reason)
    return _NO_SCALE
