"""CMP-03, which changes the inputs' shapes, and the longer inputs that other gates use.

If ``make_inputs`` has size parameters, it makes the new inputs. Otherwise they are grown from drawn
ones. They are then never made smaller, because a kernel with built-in sizes could overrun them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from logwatch.verification.cause import cause_of
from logwatch.verification.gates.outcome import (
    GateOutcome,
    failure_of,
    first_failure,
    not_applicable,
    unclaimed,
)
from logwatch.verification.input_maker import Size
from logwatch.verification.pair import KernelPair
from logwatch.verification.trial import TrialRun
from logwatch.verification.values import KernelInputs

#: The length of a long sum. An accumulator of bf16 stalls well before it, and one of f16 has lost
#: most of its bits.
LONG_SUM_TERMS = 1024
#: To keep the gates fast, no input grows beyond this, or beyond four times its usual size.
MAX_ELEMENTS = 1 << 17
#: For the same reason, at most this many sizes are lengthened one at a time.
_MAX_SIZES = 3

#: New sizes that expose faults at the edge of a tile.
_RESIZES: dict[str, Callable[[int], int]] = {
    "just past a tile": lambda size: size + 1,
    "just short of a tile": lambda size: max(1, size - 1),
    "more tiles": lambda size: 2 * size,
    "part of a tile": lambda size: size // 2 + 3,
    "one element": lambda size: 1,
}


def other_shapes(pair: KernelPair) -> GateOutcome:
    """CMP-03: sizes that are no multiple of a tile."""
    is_claimed = bool(pair.maker.sizes)
    cases = _distinct(pair, _resized(pair) if is_claimed else _grown(pair))
    trials = [trial for inputs in cases if not (trial := TrialRun(pair, inputs)).reference_raised]
    if not trials:
        hint = "" if is_claimed else ", and make_inputs has no size parameter"
        return not_applicable(f"The reference takes no other shapes{hint}.")
    if all(trial.candidate_raised for trial in trials):
        error = trials[0].candidate_raised
        return not_applicable(f"The candidate takes no other shapes: it raised {error}.")
    refused = [trial for trial in trials if _refuses_shape(trial)]
    outcome = first_failure((t for t in trials if t not in refused), "Only rounding shows on {}.")
    if outcome.status == "passed" and refused:
        outcome.reason += f" It raised on {len(refused)} more, such as {refused[0].inputs}."
    if is_claimed or outcome.status != "failed":
        return outcome
    return _failure_between_tiles(pair) or unclaimed(outcome, "size parameter")


def _refuses_shape(trial: TrialRun) -> bool:
    """Say whether the candidate raised on purpose. An index out of range is an accident."""
    error = trial.candidate_raised
    return bool(error and not isinstance(error.__cause__, IndexError))


def _failure_between_tiles(pair: KernelPair) -> GateOutcome | None:
    """Find a bug at a slightly larger size, in a kernel that is right at twice the size.

    Such a kernel is not meant for one size alone, so the failure counts.
    """
    for length in free_lengths(pair):
        doubled = TrialRun(pair, grown_to(pair, {length: 2 * length}))
        if not doubled.has_values or doubled.fails:
            continue
        for extra in (1, 3):
            trial = TrialRun(pair, grown_to(pair, {length: length + extra}))
            if trial.has_values and trial.fails and cause_of(trial).kind == "bug":
                outcome = failure_of(trial)
                outcome.reason += f" It is right at {2 * length}, so it is meant for other sizes."
                return outcome
    return None


def _distinct(pair: KernelPair, cases: Iterable[KernelInputs | None]) -> list[KernelInputs]:
    """Return one set of inputs for each combination of shapes other than the usual one."""
    found = {str(one.shapes): one for one in cases if one and one.shapes != pair.first.shapes}
    return list(found.values())


def _resized(pair: KernelPair) -> Iterator[KernelInputs | None]:
    """Yield inputs from ``make_inputs`` with all sizes changed, and then with one at a time."""
    for change in _RESIZES.values():
        sizes = {name: _new_size(pair, name, change) for name in pair.maker.sizes}
        yield pair.maker.attempt(0, sizes)
    # Sizes that are always equal would hide a kernel that takes one for another.
    for name, axis in _size_parameters(pair):
        for change in (_RESIZES["part of a tile"], _RESIZES["more tiles"]):
            yield pair.maker.attempt(0, {name: _new_size(pair, name, change, axis)})


def _size_parameters(pair: KernelPair) -> list[tuple[str, int | None]]:
    """Return each size that can be changed by itself: a parameter, and an axis if it is a shape."""
    return [
        (name, axis)
        for name, size in pair.maker.sizes.items()
        for axis in ([None] if isinstance(size, int) else range(len(size)))
    ]


def _new_size(
    pair: KernelPair, name: str, change: Callable[[int], int], axis: int | None = None
) -> Size:
    """Return a parameter's usual value, changed. For a shape, ``axis`` None means every axis."""
    size = pair.maker.sizes[name]
    if isinstance(size, int):
        return change(size)
    return tuple(change(length) if axis in (None, n) else length for n, length in enumerate(size))


def with_long_sums(pair: KernelPair, dtype: str | None = None) -> list[KernelInputs]:
    """Return inputs from ``make_inputs`` with one size made long, the longest sums first."""
    if dtype not in pair.long_inputs:
        found = []
        for name, axis in reversed(_size_parameters(pair)):
            inputs = _longest(pair, name, axis, dtype)
            if inputs and (expected := pair.reference.attempt(inputs)):
                found.append((pair.terms(inputs, expected), inputs))
        found.sort(key=lambda one: -one[0])
        longer = [inputs for terms, inputs in found if terms > pair.usual_terms]
        pair.long_inputs[dtype] = longer[:_MAX_SIZES] or [inputs for _, inputs in found[:1]]
    return pair.long_inputs[dtype]


def _longest(
    pair: KernelPair, name: str, axis: int | None, dtype: str | None
) -> KernelInputs | None:
    """Double one size until it is long, or until the inputs get too large.

    Going step by step avoids asking for inputs that would not fit in memory.
    """
    best, limit = None, max(MAX_ELEMENTS, 4 * _largest_input(pair.first))
    for times in (2**power for power in range(1, LONG_SUM_TERMS.bit_length())):
        size = _new_size(pair, name, partial(_longer, times), axis)
        inputs = pair.maker.attempt(0, {name: size}, dtype)
        if not inputs or _largest_input(inputs) > limit:
            break
        best = inputs
        if times >= 4 and (size if isinstance(size, int) else size[axis or 0]) >= LONG_SUM_TERMS:
            break
    return best


def _longer(times: int, size: int) -> int:
    return min(times * size, max(4 * size, LONG_SUM_TERMS))


def _largest_input(inputs: KernelInputs) -> int:
    return max((values.size for values in inputs.values), default=0)


def _grown(pair: KernelPair) -> Iterator[KernelInputs]:
    """Yield the first inputs with all axes slightly longer, and then with one length at a time."""
    lengths = _lengths(pair)
    yield grown_to(pair, {length: length + 1 for length in lengths})
    for length in lengths[-_MAX_SIZES:]:
        yield grown_to(pair, {length: length + 3})


def _lengths(pair: KernelPair) -> list[int]:
    return sorted({length for shape in pair.first.shapes for length in shape if length > 1})


def free_lengths(pair: KernelPair) -> list[int]:
    """Return the longest axis lengths that occur only in inputs which may take any values."""
    shapes = enumerate(pair.first.shapes)
    fixed = {length for n, shape in shapes if n not in pair.domain.free for length in shape}
    return [length for length in reversed(_lengths(pair)) if length not in fixed][:_MAX_SIZES]


def grown_to(pair: KernelPair, lengths: dict[int, int]) -> KernelInputs:
    """Return the first inputs with every axis of one length grown to another.

    The new elements repeat the old ones, in a random order where the input may take any values.
    """
    first, random, tensors = pair.first, np.random.default_rng(7), []
    for number, tensor in enumerate(first.tensors):
        values = tensor.values
        padding = [(0, lengths.get(length, length) - length) for length in values.shape]
        if values.ndim and values.size:
            values = np.pad(values, padding, mode="wrap")
        if values.ndim and number in pair.domain.free:
            values[...] = random.choice(tensor.values.ravel(), values.shape)
            values[tuple(map(slice, tensor.values.shape))] = tensor.values
        tensors.append(replace(tensor, values=values))
    larger = first.with_tensors(tensors)
    return replace(larger, label=f"{first.label} grown to {larger}")
