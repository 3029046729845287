"""Gates at the edges of a number format: EXC-01 and EXC-02."""

import math
from collections.abc import Iterator

import numpy as np

from logwatch.checks.errors import classes, differs, rms
from logwatch.checks.inputs import PLANTED
from logwatch.numerics.arrays import Floats
from logwatch.numerics.formats import BF16, F16, F32, F64, FORMATS, FloatFormat
from logwatch.verification.arrays import Tensor
from logwatch.verification.calls import packages_of
from logwatch.verification.gate_outcome import (
    NO_FLOATS,
    GateOutcome,
    failure_of,
    not_applicable,
    passed,
)
from logwatch.verification.pair import COMPILERS, KernelPair
from logwatch.verification.trial import Mask, TrialRun
from logwatch.verification.values import KernelInputs

_PLACES = 8
_MAX_OPERANDS = 4
_SATURATING = 2.0**13
_DROPPED = "TVM's minimum and maximum do not pass a NaN on, whatever the kernel."


def non_finite(pair: KernelPair) -> GateOutcome:
    tensors = pair.first.tensors
    able = [number for number in pair.domain.free if not tensors[number].dtype.endswith("fn")]
    if not able:
        return not_applicable(NO_FLOATS)
    count, warning = 0, None
    for number in able[:_MAX_OPERANDS]:
        for value in PLANTED:
            if value < 0 and number in pair.domain.positive:
                continue
            for places in _places(tensors[number], value):
                trial = TrialRun(pair, _planted(pair, number, places, value), like=pair.first)
                is_alike = trial.expected.shapes == pair.expected.shapes
                if trial.reference_raised or trial.is_rejected or not is_alike:
                    continue
                failure = _misplaced(trial, number, places, is_data=number == able[0])
                if failure and _is_clipped(trial, number, places):
                    warning = warning or f"{failure.reason} {_DROPPED}"
                elif failure:
                    return failure
                count += 1
    if not count:
        return not_applicable("One side raises on inputs that are not finite.")
    reason = f"NaN and infinities come out where the reference has them, in {count} runs"
    reason += ", but for a NaN that meets a minimum or a maximum." if warning else "."
    return GateOutcome("passed", reason, warning=warning)


def _places(tensor: Tensor, value: float) -> Iterator[list[int]]:
    """One value by itself leaves most of the output clean, and several reach more of the code."""
    size, random = tensor.values.size, np.random.default_rng(4)
    places = random.choice(size, min(_PLACES, max(1, size // 4)), replace=False).tolist()
    if value < 0 and tensor.values.ndim:
        # A running maximum that starts at minus infinity is a matter of convention.
        places = [place for place in places if place % tensor.values.shape[-1]] or [size - 1]
    yield places[:1]
    yield [*places[1:], size - 1]


def _planted(pair: KernelPair, number: int, places: list[int], value: float) -> KernelInputs:
    first = pair.first
    values = first.tensors[number].values.copy()
    values.flat[places] = value
    where = f"{len(places)} {'place' if len(places) == 1 else 'places'}"
    label = f"{first.label} with {value} in {where} of input {first.names[number]}"
    return first.with_values(number, values, label)


def _misplaced(
    trial: TrialRun, number: int, places: list[int], *, is_data: bool
) -> GateOutcome | None:
    """Right algorithms differ in what they make of inf - inf and 0 * inf, so that is left open."""
    if not trial.has_values:
        return failure_of(trial)
    ours, theirs = classes(trial.output.flat), classes(trial.expected.flat)
    has_nan = bool(np.isnan(trial.inputs.tensors[number].values).any())
    lost = (ours == 0) & ((theirs == 3) if has_nan else (np.abs(theirs) == 1))
    if lost.any() and (lost := lost & _depends(trial, number, places)).any():
        return failure_of(trial, lost, "finite where the reference is not")
    if (flipped := (ours * theirs == -1)).any():
        return failure_of(trial, flipped, "infinite with the wrong sign")
    # A mask that is added lets a NaN in the keys through, and one that selects does not.
    spread = is_data & (ours != 0) & (theirs == 0) & trial.judged
    if spread.any() and not has_nan:
        spread &= not (theirs == 3).any()
        # A value that is not the limit is a convention, like zeros for a row that is all masked.
        sign = np.sign(trial.inputs.tensors[number].values.flat[places[0]])
        gaps = np.abs(_at_large(trial.pair, number, places, sign) - trial.expected.flat)
        spread &= gaps <= 1e-3 * (np.abs(trial.expected.flat) + rms(trial.expected.flat))
    if spread.any():
        return failure_of(trial, spread, "not finite where the reference is")
    off = trial.off & (ours == 0) & trial.expected.floats
    # What is off on ordinary inputs too is another gate's matter.
    if off.any() and not TrialRun(trial.pair, trial.pair.first).fails:
        return failure_of(trial, off, "further off than rounding allows")
    return None


def _depends(trial: TrialRun, number: int, places: list[int]) -> Mask:
    """Mark the outputs that some inputs really reach, and not just by a product with zero."""
    pair = trial.pair
    size = 8 * rms(pair.first.tensors[number].values) or 1.0
    found = np.zeros(trial.expected.flat.shape, bool)
    for value in (size, -size):
        other = pair.reference.attempt(_planted(pair, number, places, value))
        if other and other.flat.shape == found.shape == pair.expected.flat.shape:
            found |= differs(other.flat, pair.expected.flat)
    return found


def _is_clipped(trial: TrialRun, number: int, places: list[int]) -> bool:
    """Say whether TVM has lost a NaN where the reference takes a minimum or a maximum."""
    pair = trial.pair
    if not trial.has_values or pair.packages.isdisjoint(("tvm", "tvm_ffi")):
        return False
    unsettled = np.isnan(trial.expected.flat) & np.isfinite(trial.output.flat)
    if not unsettled.any():
        return False
    for sign in (1, -1):
        ends = [_at_large(pair, number, places, sign * times) for times in (1, 2)]
        unsettled &= ends[0] != ends[1]
    # Where the other terms are small, even a large value may stop short of the limit.
    return bool(unsettled.sum() < np.isnan(trial.expected.flat).sum() / 2)


def _at_large(pair: KernelPair, number: int, places: list[int], times: float) -> Floats:
    """Return the reference's values with a large number for what is not finite, or else NaN."""
    large = times * _SATURATING * (rms(pair.first.tensors[number].values) or 1.0)
    output = pair.reference.attempt(_planted(pair, number, places, large))
    is_usable = output and output.shapes == pair.expected.shapes
    return output.flat if output and is_usable else np.full(pair.expected.flat.shape, np.nan)


def subnormals(pair: KernelPair) -> GateOutcome:
    first, flushes, count = pair.first, False, 0
    if not pair.domain.scalable:
        return not_applicable(NO_FLOATS)
    for number in (pair.domain.primary or pair.domain.scalable)[:1]:
        grid = _range_of(pair, first.tensors[number])
        for power in (grid.min_exponent + 3, grid.min_exponent - min(7, grid.precision // 2)):
            trial = _tiny(pair, number, power)
            if trial.reference_raised or trial.is_rejected:
                continue
            count += 1
            if not trial.fails or _reference_underflows(trial):
                continue
            if trial.has_values and _may_flush(pair, grid) and _is_flushed(trial, grid):
                flushes = True
            elif _squares_underflow(pair, number, grid):
                return passed("Its intermediate values underflow, from where squares do.")
            elif trial.has_values and not trial.output.flat[trial.off].any():
                return failure_of(trial, trial.off, "0 where the reference is not")
            else:
                return failure_of(trial)
    if not count:
        return not_applicable("One side raises on subnormal inputs.")
    if flushes:
        return passed("One side flushes subnormal numbers to zero, as its backend may.")
    return passed("Subnormal and barely normal inputs give the reference's values.")


def _reference_underflows(trial: TrialRun) -> bool:
    pair = trial.pair
    if pair.oracle_is_float64 or not trial.has_values:
        return False
    is_zero = not trial.true[trial.off].any() and np.isfinite(trial.output.flat[trial.off]).all()
    return bool(is_zero or pair.hidden_precision is F16)


def _range_of(pair: KernelPair, tensor: Tensor) -> FloatFormat:
    grids = (FORMATS[tensor.dtype], pair.precision(pair.first, pair.expected))
    return max(grids, key=lambda grid: grid.min_exponent)


def _tiny(pair: KernelPair, number: int, power: int) -> TrialRun:
    first = pair.first
    size = rms(first.tensors[number].values) or 1.0
    factor = 2.0 ** (power - round(math.log2(size)))
    label = f"{first.label} with input {first.names[number]} scaled to about {2.0**power:.0e}"
    return TrialRun(pair, first.scaled([number], factor, label), like=first)


def _may_flush(pair: KernelPair, grid: FloatFormat) -> bool:
    """NumPy and PyTorch keep them on a CPU, but for its bf16 instructions. All keep f16's."""
    if grid.min_exponent >= F16.min_exponent:
        return False
    if grid not in (F32, F64) or pair.is_compiled:
        return True
    # Where the reference is the side that flushes, it may have no true values to offer.
    theirs = packages_of(pair.reference.reached(pair.first))
    return not pair.oracle_is_float64 and not theirs.isdisjoint(COMPILERS)


def _is_flushed(trial: TrialRun, grid: FloatFormat) -> bool:
    """Say whether zeros for subnormal inputs, products and results account for the output."""
    pair, smallest = trial.pair, 2.0**grid.min_exponent

    def flushed(tensor: Tensor) -> Floats:
        return np.where(np.abs(tensor.values) < smallest, 0 * tensor.values, tensor.values)

    zeroed = TrialRun(pair, trial.inputs.changed(pair.domain.inexact, flushed), like=pair.first)
    if not zeroed.has_values or zeroed.expected.shapes != trial.expected.shapes:
        return False
    values, off = trial.output.flat, trial.off
    gains = [np.abs(one.values).max(initial=1.0) for one in pair.first.tensors if one.is_float]
    lost = 2 * trial.rounding.terms * smallest * max(gains)
    off = off & ~(np.abs(values - trial.true) <= lost)
    return not (off & zeroed.outside(zeroed.rounding, values)[0]).any()


def _squares_underflow(pair: KernelPair, number: int, grid: FloatFormat) -> bool:
    """A norm fails as soon as squares underflow, long before its inputs are subnormal."""
    if grid.min_exponent > BF16.min_exponent:
        is_sum = pair.terms(pair.first, pair.expected) > 1
        return is_sum and _tiny(pair, number, -11).fails and not _tiny(pair, number, -3).fails
    edge = grid.min_exponent // 2
    below = edge - grid.precision // 2 - 5
    return _tiny(pair, number, below).fails and not _tiny(pair, number, edge + 7).fails
