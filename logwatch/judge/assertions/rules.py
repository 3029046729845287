"""The verdict on one failure. docs/assertions.md gives each rule."""

from logwatch.judge.assertions import figures, gradients, harnesses, rounding, signatures, sizes
from logwatch.judge.assertions.reading import Reading
from logwatch.judge.log_rules.observation import Observation

#: The first that speaks decides.
_RULES = (
    signatures.shapes,
    harnesses.gates,
    signatures.non_finite,
    signatures.integers,
    signatures.one_way,
    signatures.sign_flip,
    gradients.gradient,
    signatures.zeros,
    signatures.constant_offset,
    signatures.constant_ratio,
    harnesses.printout,
    rounding.by_rounding,
    sizes.by_size,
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
_CHUNK = Observation(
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


def observe(seen: Reading) -> Observation:
    found = next(filter(None, (rule(seen) for rule in _RULES)), None)
    if found is None and not seen.pairs:
        found = figures.by_figures(seen)
    if found is None and seen.is_chunk:
        return _CHUNK
    if found or seen.max_abs is not None or seen.max_rel is not None:
        return found or _without_scale(seen)
    if seen.failure.fields.is_bitwise:
        return _FP8_BITS
    return _NO_MAXIMA if seen.pairs else NO_NUMBERS


def _without_scale(seen: Reading) -> Observation:
    if seen.is_narrow and seen.max_rel and seen.max_rel <= rounding.REORDERED_SUM * seen.unit:
        reason = f"No failing element is off by more than {seen.max_rel / seen.unit:.3g} rounding "
        reason += f"steps. {sizes.either_in_narrow(seen)}"
        return Observation("between", "undetermined", "unknown", reason)
    return _NO_SCALE
