"""Look for a fault that is smaller than the rounding which a narrow type is allowed.

In bf16 the bound is about 4% of the output's scale, which leaves room for a wrong activation or
divisor. So a narrow kernel that passes every gate gets two more tests:

1. If both sides run in float32, they must agree there.
2. Its bias is measured in its own type (``checks.bias``), as it may have a code path for each type.

A failure counts against PRC-01 and is ``undetermined``, because a constant that was rounded on
purpose looks the same.
"""

import copy
from typing import NamedTuple

from logwatch.checks import bias
from logwatch.checks.bounds import coarsest
from logwatch.checks.errors import fits_format
from logwatch.checks.probes import Probe
from logwatch.numerics.arrays import TF32, Floats
from logwatch.numerics.formats import F32, F64
from logwatch.numerics.grids import roundoff
from logwatch.verification.cause import Cause
from logwatch.verification.gates.outcome import GateOutcome, failed, failure_of
from logwatch.verification.pair import DRAWS, KernelPair
from logwatch.verification.trial import TrialRun
from logwatch.verification.values import KernelInputs


class _BiasLimits(NamedTuple):
    """Limits on the bias, in unit roundoffs of the output's size."""

    #: Beyond this a fault cannot be ruled out, so the report says so and suggests no tolerance.
    clear: float
    #: Beyond this the gate fails.
    passing: float


#: Small terms that are lost beside large ones leave a bias of about a quarter of a roundoff.
_STRICT = _BiasLimits(0.25, 0.25)
#: If the formula is right in float32, or wide inputs are narrowed on purpose, the bias may come
#: from constants or weights that were rounded too. Each costs up to one roundoff, and mostly under
#: half.
_ROUNDED_CONSTANTS = _BiasLimits(0.25, 1.5)
#: Tensor cores may truncate each factor to TF32, which costs 0.7 roundoffs: 1.4 for a product, and
#: 5.8 for a chain of four.
_TRUNCATED = _BiasLimits(2.0, 6.0)


class BiasFinding(NamedTuple):
    failure: GateOutcome | None = None
    #: A note for the report on the size of a fault that would have gone unseen.
    note: str | None = None
    #: The verdict's reason, if there is a bias that rounding and a fault could both leave.
    doubt: str | None = None


def find_small_bias(pair: KernelPair, first: TrialRun) -> BiasFinding:
    precision = first.rounding.precision
    if precision.precision >= F32.precision or not pair.domain.inexact:
        return BiasFinding()
    cause = Cause(
        "undetermined",
        f"Rounding in {precision.name} hides that on single values. A wrong constant or formula "
        f"does it, and so does one that is meant to be good to {precision.name} only: if that is "
        "so, skip PRC-01.",
    )
    has_narrow_inputs = precision is coarsest(first.inputs.dtypes)
    wide = _in_float32(pair, first) if has_narrow_inputs else None
    # An error beyond the narrow type's bound only shows that the kernel is not meant for float32.
    if wide and wide.fails and wide.error_persists and not wide.check(first.rounding).failing.any():
        outcome = failure_of(wide)
        outcome.cause, outcome.trial = cause, None
        return BiasFinding(outcome)
    agrees = bool(wide and not wide.fails)
    is_meant = agrees or (not has_narrow_inputs and precision is pair.allowed_precision)
    limits = _TRUNCATED if precision is TF32 else _ROUNDED_CONSTANTS if is_meant else _STRICT
    found, detection_limit = _measure(pair)
    clear = limits.clear * roundoff(precision)
    if found <= clear:
        hidden = f"below about {100 * max(detection_limit, clear):.1g}% of the output's size"
        if agrees:
            note = f"The sides agree in float32. A fault in {precision.name} alone and {hidden}"
        else:
            note = f"The sides could not be compared in float32, so a fault {hidden}"
        return BiasFinding(note=f"{note} would not have shown.")
    stays = f"An error of {100 * found:.2g}% of the output's size stays when the inputs are nudged"
    if found > limits.passing * roundoff(precision):
        return BiasFinding(failed(f"{stays}.", first.inputs, cause))
    return BiasFinding(
        doubt=f"Every difference is within the rounding of {precision.name}. {stays}: constants or "
        f"factors that are cut to {precision.name} do that, and so does a fault of that size. "
        "Rule that out before you loosen a tolerance."
    )


def _in_float32(pair: KernelPair, first: TrialRun) -> TrialRun | None:
    """Return the first trial in float32, unless a side raises or narrows it again."""
    strict = copy.copy(pair)
    strict.allowed_precision = F64
    wide = TrialRun(strict, first.inputs.cast(F32.name, f"{first.inputs.label} cast to f32"))
    if not wide.has_values or wide.rounding.precision.precision < F32.precision:
        return None
    return None if fits_format(wide.output.flat, first.rounding.precision.name) else wide


def _measure(pair: KernelPair) -> bias.Bias:
    return bias.estimate_bias(
        [
            _errors(pair, pair.draws[sample % DRAWS], nudges)
            for nudges in bias.opposite_nudges(sample, pair.domain.inexact)
        ]
        for sample in range(bias.SAMPLES)
    )


def _errors(pair: KernelPair, inputs: KernelInputs, nudges: list[Probe]) -> list[Floats]:
    """Return the scaled errors of each of the candidate's outputs, on nudged inputs."""
    for nudge in nudges:
        inputs = inputs.probed(nudge)
    trial = TrialRun(pair, inputs, base=pair.first)
    if not trial.has_values:
        return []
    values, true = trial.expected.split(trial.output.flat), trial.expected.split(trial.true)
    return list(map(bias.scaled_errors, values, true, trial.output.dtypes))
