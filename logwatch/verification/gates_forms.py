"""Gates that change the inputs' shapes and types: CMP-03, PRC-01 and PRC-02."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from logwatch.checks.errors import rms
from logwatch.numerics.formats import BF16, F16, F32
from logwatch.replay.gates import MIN_TERMS
from logwatch.verification import bounds
from logwatch.verification.cause import Cause, cause_of
from logwatch.verification.gate_outcome import (
    NO_FLOATS,
    GateOutcome,
    failed,
    failure_of,
    first_failure,
    not_applicable,
    unclaimed,
)
from logwatch.verification.growth import free_sides, grown, grown_to
from logwatch.verification.input_maker import Size
from logwatch.verification.pair import KernelPair
from logwatch.verification.trial import TrialRun
from logwatch.verification.values import KernelInputs

#: Just past and just short of a tile, more tiles, less than one, and a single element.
_RESIZES: tuple[Callable[[int], int], ...] = (
    lambda size: size + 1,
    lambda size: max(1, size - 1),
    lambda size: 2 * size,
    lambda size: size // 2 + 3,
    lambda size: 1,
)
_LONG = 1024
#: No input is made larger than this, or than four times its usual size.
_MAX_ELEMENTS = 1 << 17
_MAX_LENGTHENED = 3
#: A sum of no more terms than this may be meant to stay short.
_SHORT = 32


def other_shapes(pair: KernelPair) -> GateOutcome:
    is_claimed = bool(pair.maker.sizes)
    cases = _distinct(pair, _resized(pair) if is_claimed else grown(pair))
    trials = [trial for inputs in cases if not (trial := TrialRun(pair, inputs)).reference_raised]
    if not trials:
        hint = "" if is_claimed else ", and make_inputs has no size parameter"
        return not_applicable(f"The reference takes no other shapes{hint}.")
    if all(trial.candidate_raised for trial in trials):
        return not_applicable(
            f"The candidate takes no other shapes: it raised {trials[0].candidate_raised}."
        )
    # An index out of range is an accident. Other errors are how a kernel states what it takes.
    refused = [
        t
        for t in trials
        if t.candidate_raised and not isinstance(t.candidate_raised.__cause__, IndexError)
    ]
    outcome = first_failure((t for t in trials if t not in refused), "Only rounding shows on {}.")
    if outcome.status == "passed" and refused:
        outcome.reason += f" It raised on {len(refused)} more, such as {refused[0].inputs}."
    if is_claimed or outcome.status != "failed":
        return outcome
    return _ragged(pair) or unclaimed(outcome, "size parameter")


def _ragged(pair: KernelPair) -> GateOutcome | None:
    """A kernel that is right at twice a size is not meant for that size alone."""
    for side in free_sides(pair):
        doubled = TrialRun(pair, grown_to(pair, {side: 2 * side}))
        if not doubled.has_values or doubled.fails:
            continue
        for extra in (1, 3):
            trial = TrialRun(pair, grown_to(pair, {side: side + extra}))
            if trial.has_values and trial.fails and cause_of(trial).kind == "bug":
                outcome = failure_of(trial)
                outcome.reason += f" It is right at {2 * side}, so it is meant for other sizes."
                return outcome
    return None


def _sized(
    pair: KernelPair, name: str, change: Callable[[int], int], axis: int | None = None
) -> Size:
    size = pair.maker.sizes[name]
    if isinstance(size, int):
        return change(size)
    return tuple(change(side) if axis in (None, n) else side for n, side in enumerate(size))


def _sides(pair: KernelPair) -> list[tuple[str, int | None]]:
    """Return each size that can be changed by itself: a parameter, and an axis if it is a shape."""
    return [
        (name, axis)
        for name, size in pair.maker.sizes.items()
        for axis in ([None] if isinstance(size, int) else range(len(size)))
    ]


def _resized(pair: KernelPair) -> Iterator[KernelInputs | None]:
    for change in _RESIZES:
        yield pair.maker.attempt(0, {name: _sized(pair, name, change) for name in pair.maker.sizes})
    # Sizes that are equal as a rule hide one that is taken for another.
    for name, axis in _sides(pair):
        for change in (_RESIZES[3], _RESIZES[2]):
            yield pair.maker.attempt(0, {name: _sized(pair, name, change, axis)})


def _distinct(pair: KernelPair, cases: Iterator[KernelInputs | None]) -> list[KernelInputs]:
    found = {str(one.shapes): one for one in cases if one and one.shapes != pair.first.shapes}
    return list(found.values())


def lengthened(pair: KernelPair, dtype: str | None = None) -> list[KernelInputs]:
    """Return inputs in which one size is long, those with the longest sums first."""
    if dtype in pair.lengthened:
        return pair.lengthened[dtype]
    found = []
    for name, axis in _sides(pair)[::-1]:
        inputs = _longest(pair, name, axis, dtype)
        if inputs and (expected := pair.reference.attempt(inputs)):
            found.append((pair.terms(inputs, expected), inputs))
    found.sort(key=lambda one: -one[0])
    usual = pair.terms(pair.first, pair.expected)
    longer = [inputs for terms, inputs in found if terms > usual]
    pair.lengthened[dtype] = longer[:_MAX_LENGTHENED] or [inputs for _, inputs in found[:1]]
    return pair.lengthened[dtype]


def _longest(
    pair: KernelPair, name: str, axis: int | None, dtype: str | None
) -> KernelInputs | None:
    """Doubling shows how the inputs grow before any of them is too large to make."""
    best, limit = None, max(_MAX_ELEMENTS, 4 * _elements(pair.first))
    for times in (2**power for power in range(1, _LONG.bit_length())):
        size = _sized(pair, name, partial(_longer, times), axis)
        inputs = pair.maker.attempt(0, {name: size}, dtype)
        if not inputs or _elements(inputs) > limit:
            break
        best = inputs
        if times >= 4 and (size if isinstance(size, int) else size[axis or 0]) >= _LONG:
            break
    return best


def _longer(times: int, size: int) -> int:
    return min(times * size, max(4 * size, _LONG))


def _elements(inputs: KernelInputs) -> int:
    return max((tensor.values.size for tensor in inputs.tensors), default=0)


def other_types(pair: KernelPair) -> GateOutcome:
    if narrowed := _narrowed_output(pair):
        return narrowed
    own = _own_type(pair)
    if own is None:
        return not_applicable(NO_FLOATS)
    cases = [_typed(pair, grid.name) for grid in (F32, F16, BF16) if grid.name != own]
    trials = [trial for inputs in cases if not (trial := TrialRun(pair, inputs)).reference_raised]
    if not trials:
        return not_applicable(f"The reference takes no type but {own}.")
    ran = [
        trial for trial in trials if not trial.candidate_raised and not _stays_narrow(trial, own)
    ]
    if not ran:
        why = (
            f"it raised {trials[0].candidate_raised}"
            if trials[0].candidate_raised
            else f"it returns {own}"
        )
        return not_applicable(f"The candidate takes no type but {own}: {why}.")
    names = " and ".join(_own_type(pair, trial.inputs) or "" for trial in ran)
    outcome = first_failure(ran, f"Only their own rounding shows in {names}.")
    return outcome if pair.maker.takes_dtype else unclaimed(outcome, "dtype parameter")


def _own_type(pair: KernelPair, inputs: KernelInputs | None = None) -> str | None:
    tensors = (inputs or pair.first).tensors
    names = [tensors[number].dtype for number in pair.domain.inexact]
    return bounds.coarsest(names).name if names else None


def _typed(pair: KernelPair, dtype: str, start: KernelInputs | None = None) -> KernelInputs:
    made = pair.maker.attempt(0, None, dtype) if pair.maker.takes_dtype and not start else None
    if made and _own_type(pair, made) == dtype:
        return made
    start = start or pair.first
    return start.cast(dtype, f"{start.label} cast to {dtype}")


def _stays_narrow(trial: TrialRun, own: str) -> bool:
    """A kernel that converts wider inputs to its one type says so by returning that."""
    returned = bounds.coarsest([tensor.dtype for tensor in trial.output.tensors])
    return returned.name == own and returned.precision < trial.rounding.precision.precision


def _narrowed_output(pair: KernelPair) -> GateOutcome | None:
    allowed = pair.precision(pair.first, pair.expected)
    outputs = (pair.output or pair.expected).tensors
    for ours, theirs in zip(outputs, pair.expected.tensors, strict=False):
        is_narrower = bounds.coarsest([ours.dtype]).precision < allowed.precision
        if is_narrower and ours.dtype != theirs.dtype:
            reason = f"The candidate returns {ours}, and the reference {theirs}."
            why = f"If that is meant, set the precision to {ours.dtype}."
            return failed(f"{reason} {why}", pair.first, Cause("rounding", ""))
    return None


def accumulator(pair: KernelPair) -> GateOutcome:
    own = _own_type(pair)
    if own is None or not pair.domain.free:
        return not_applicable(NO_FLOATS)
    terms = pair.terms(pair.first, pair.expected)
    if terms == 1:
        return not_applicable("No output is a sum of several inputs.")
    is_narrow = bounds.GRIDS[own].precision < F32.precision
    may_grow = is_narrow and not pair.maker.sizes and _SHORT < terms < _LONG
    if may_grow and (found := _narrow_when_grown(pair)):
        return found
    dtype = own if is_narrow else F16.name
    longer = lengthened(pair, None if is_narrow or not pair.maker.takes_dtype else dtype)
    start = longer[0] if longer else pair.first if is_narrow else _typed(pair, dtype)
    start = start if _own_type(pair, start) == dtype else _typed(pair, dtype, start)
    plain = TrialRun(pair, start)
    if plain.candidate_raised and longer:
        plain = TrialRun(pair, start := pair.first if is_narrow else _typed(pair, dtype))
    if error := plain.reference_raised or plain.candidate_raised:
        side = "reference" if plain.reference_raised else "candidate"
        return not_applicable(f"The {side} does not take {dtype}: it raised {error}.")
    if (terms := plain.rounding.terms) <= MIN_TERMS:
        hint = "" if pair.maker.sizes else ", and make_inputs has no size parameter"
        return not_applicable(f"Sums of {terms} terms are too short to show it{hint}.")
    free = pair.domain.free
    positive = start.changed(free, lambda one: np.abs(one.values), f"{start.label} made positive")
    # Equal terms are all rounded the same way, which no single sum escapes by luck.
    equal = start.changed(free, lambda one: 0.7 * rms(one.values), f"{start.label} made constant")
    trials = [plain, TrialRun(pair, positive, like=start)]
    trials.append(TrialRun(pair, equal, like=start, is_regular=True))
    success = f"Sums of {terms:,} terms in {dtype} lose nothing to a narrow accumulator."
    outcome = first_failure((one for one in trials if not one.is_rejected), success)
    return outcome if is_narrow or pair.maker.takes_dtype else unclaimed(outcome, "dtype parameter")


def _narrow_when_grown(pair: KernelPair) -> GateOutcome | None:
    """Any other failure may only mean that the kernel has its sizes built in."""
    for side in free_sides(pair):
        sizes = [math.prod(_LONG if n == side else n for n in shape) for shape in pair.first.shapes]
        if side >= _LONG or max(sizes) > _MAX_ELEMENTS:
            continue
        trial = TrialRun(pair, grown_to(pair, {side: _LONG}))
        is_long = trial.has_values and trial.rounding.terms > MIN_TERMS
        if is_long and trial.fails and cause_of(trial).kind == "rounding":
            return failure_of(trial)
    return None
