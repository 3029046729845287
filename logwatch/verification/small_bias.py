"""Look for a fault that is smaller than the rounding which a narrow type is allowed.

The bound of bf16 is some percent wide, which leaves room for a wrong activation or divisor. Such a
fault shows in float32, if the kernel runs in that. It also stays when the inputs are nudged, while
rounding errors fall anew, so the product of the errors before and after averages to its square.
"""

import copy
import math
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from logwatch.checks.errors import differs, rms
from logwatch.numerics.arrays import TF32, Floats, round_to
from logwatch.numerics.formats import F32, F64
from logwatch.verification import bounds
from logwatch.verification.cause import Cause
from logwatch.verification.gate_outcome import GateOutcome, failed, failure_of
from logwatch.verification.pair import DRAWS, KernelPair
from logwatch.verification.trial import TrialRun
from logwatch.verification.values import KernelInputs

_SAMPLES = 2 * DRAWS
#: Moves every input by some last places of bfloat16.
_NUDGE = 2.0**-6
#: `bounds.nudged` moves each element on its own in every eighth direction.
_ELEMENTWISE = 8
#: Chance puts the mean of the samples so many standard errors above 0 once in 10,000 times.
_CERTAIN = 5.0


class _Limits(NamedTuple):
    """Steady errors, in unit roundoffs of the output's size."""

    #: Beyond this a fault cannot be ruled out, so the report says so and suggests no tolerance.
    clear: float
    #: Beyond this the gate fails.
    passing: float


#: Small terms that are lost beside large ones leave about a quarter of a step.
_STRICT = _Limits(0.25, 0.25)
#: Where the formula is right in float32, or wide inputs are narrowed on purpose, what stays may be
#: constants or weights that were rounded too. Each costs up to one step, and mostly under half.
_ROUNDED_CONSTANTS = _Limits(0.25, 1.5)
#: Tensor cores may truncate each factor to TF32, which costs 0.7 steps: 1.4 for a product, and 5.8
#: for a chain of four.
_TRUNCATED = _Limits(2.0, 6.0)


class BiasFinding(NamedTuple):
    failure: GateOutcome | None = None
    #: What the report has to admit, if a fault could still hide.
    note: str | None = None
    #: What the verdict has to admit, if an error stays that rounding and a fault could both leave.
    doubt: str | None = None


def look_closer(pair: KernelPair, first: TrialRun) -> BiasFinding:
    precision = first.rounding.precision
    if precision.precision >= F32.precision or not pair.domain.inexact:
        return BiasFinding()
    cause = Cause(
        "undetermined",
        f"Rounding in {precision.name} hides that on single values. A wrong constant or formula "
        f"does it, and so does one that is meant to be good to {precision.name} only: if that is "
        "so, skip PRC-01.",
    )
    is_stored_narrow = precision is bounds.coarsest([one.dtype for one in first.inputs.tensors])
    wide = _in_float32(pair, first) if is_stored_narrow else None
    # A larger error only shows that the kernel is not meant for float32.
    if wide and wide.fails and wide.error_persists and not wide.outside(first.rounding)[0].any():
        outcome = failure_of(wide)
        outcome.cause, outcome.trial = cause, None
        return BiasFinding(outcome)
    # Agreement in float32 does not end the search, as a kernel may have a path for each type.
    agrees = bool(wide and not wide.fails)
    is_meant = agrees or (not is_stored_narrow and precision is pair.allowed)
    limits = _TRUNCATED if precision is TF32 else _ROUNDED_CONSTANTS if is_meant else _STRICT
    steady, unseen = _steady_error(pair)
    unit = bounds.unit(precision)
    if steady <= limits.clear * unit:
        hidden = f"below about {100 * max(unseen, limits.clear * unit):.1g}% of the output's size"
        if agrees:
            note = f"The sides agree in float32. A fault in {precision.name} alone and {hidden}"
        else:
            note = f"The sides could not be compared in float32, so a fault {hidden}"
        return BiasFinding(note=f"{note} would not have shown.")
    stays = f"An error of {100 * steady:.2g}% of the output's size stays when the inputs are nudged"
    if steady > limits.passing * unit:
        return BiasFinding(failed(f"{stays}.", first.inputs, cause))
    return BiasFinding(
        doubt=f"Every difference is within the rounding of {precision.name}. {stays}: constants or "
        f"factors that are cut to {precision.name} do that, and so does a fault of that size. "
        "Rule that out before you loosen a tolerance."
    )


def _steady_error(pair: KernelPair) -> tuple[float, float]:
    """Return the largest steady error that is certain, and the largest that noise could hide."""
    steady = unseen = 0.0
    for squares in _steady_squares(pair):
        mean, doubt = fmean(squares), _CERTAIN * stdev(squares) / math.sqrt(len(squares))
        steady = max(steady, math.sqrt(mean) if mean > doubt else 0.0)
        unseen = max(unseen, math.sqrt(doubt))
    return steady, unseen


def _in_float32(pair: KernelPair, first: TrialRun) -> TrialRun | None:
    """Return the first trial in float32, unless a side narrows it again."""
    strict = copy.copy(pair)
    strict.allowed = F64
    wide = TrialRun(strict, first.inputs.cast(F32.name, f"{first.inputs.label} cast to f32"))
    if not wide.has_values or wide.rounding.precision.precision < F32.precision:
        return None
    values = wide.output.flat
    return wide if differs(round_to(values, first.rounding.precision.name), values).any() else None


def _steady_squares(pair: KernelPair) -> list[list[float]]:
    """Return, for each output, estimates of the square of its steady error over its size."""
    found: list[list[float]] = [[] for _ in pair.expected.tensors]
    for sample in range(_SAMPLES):
        start, size = pair.draws[sample % DRAWS], _NUDGE * (1 + sample / _SAMPLES)
        up, down = (_errors(pair, _shaken(pair, start, step, sample)) for step in (size, -size))
        for squares, one, other in zip(found, up, down, strict=False):
            if one.size and one.shape == other.shape:
                squares.append(float(np.mean(one * other)))
    return [squares for squares in found if len(squares) > 1]


def _shaken(pair: KernelPair, inputs: KernelInputs, size: float, sample: int) -> KernelInputs:
    """Move each element on its own, and all together, without which a long mean would stay put."""
    for direction in (_ELEMENTWISE * sample, bounds.TOGETHER):
        inputs = bounds.nudged(inputs, pair.domain.inexact, size, direction)
    return inputs


def _errors(pair: KernelPair, inputs: KernelInputs) -> list[Floats]:
    """Return each output's errors over its size, without what storing the true values costs."""
    trial = TrialRun(pair, inputs, like=pair.first)
    if not trial.has_values:
        return []
    errors, like = [], trial.expected
    parts = zip(like.split(trial.output.flat), like.split(trial.true), strict=True)
    for tensor, (values, true) in zip(trial.output.tensors, parts, strict=True):
        gaps = np.zeros(true.shape)
        if tensor.is_float and rms(true):
            gaps = (values - round_to(true, tensor.dtype)) / rms(true)
        errors.append(np.where(np.isfinite(gaps), gaps, 0.0))
    return errors
