"""Make larger inputs out of drawn ones, for a ``make_inputs`` that takes no sizes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from logwatch.verification.pair import KernelPair
from logwatch.verification.values import KernelInputs

_MAX_SIDES = 3


def grown(pair: KernelPair) -> Iterator[KernelInputs]:
    """Lengthen equal sides alike. Smaller buffers could be overrun."""
    sides = _own_sides(pair)
    yield grown_to(pair, {side: side + 1 for side in sides})
    for side in sides[-_MAX_SIDES:]:
        yield grown_to(pair, {side: side + 3})


def _own_sides(pair: KernelPair) -> list[int]:
    return sorted({side for shape in pair.first.shapes for side in shape if side > 1})


def free_sides(pair: KernelPair) -> list[int]:
    """Return the longest sides that only inputs which may take any values have."""
    shapes = enumerate(pair.first.shapes)
    bound = {side for number, shape in shapes if number not in pair.domain.free for side in shape}
    return [side for side in _own_sides(pair) if side not in bound][::-1][:_MAX_SIDES]


def grown_to(pair: KernelPair, sides: dict[int, int]) -> KernelInputs:
    """The new elements repeat the old, in a random order where any values will do."""
    first, random, tensors = pair.first, np.random.default_rng(7), []
    for number, tensor in enumerate(first.tensors):
        values = tensor.values
        pads = [(0, sides.get(side, side) - side) for side in values.shape]
        if values.ndim and values.size:
            values = np.pad(values, pads, mode="wrap")
        if values.ndim and number in pair.domain.free:
            values[...] = random.choice(tensor.values.ravel(), values.shape)
            values[tuple(map(slice, tensor.values.shape))] = tensor.values
        tensors.append(replace(tensor, values=values))
    larger = first.with_tensors(tensors)
    return replace(larger, label=f"{first.label} grown to {larger}")
