"""The trap in a match: a side that left out a step is the exact result of a simpler operation."""

from collections.abc import Iterator, Sequence

import numpy as np

from logwatch.faults.target import Target
from logwatch.xla.hlo.movement import filling
from logwatch.xla.hlo.places import Indices, in_buffer

_MIN_BITS = 12.0
_MIN_MASKED = 8


def is_fuller(target: Target, values: Sequence[float], input_elements: int) -> bool:
    """Say whether a side is the truth with one more operand: a bias, a scale or a mask.

    That operand would follow the others in the ring, so its values are known. A last step without
    an operand, such as tanh, counts too.
    """
    if any(values) and _is_function_of_truth(target, values):
        return True
    for positions in _positions(target):
        if not any(values):
            masked = not filling("pred", positions + input_elements).any()
            if masked and len(np.unique(positions)) >= _MIN_MASKED:
                return True
            continue
        for dtype in dict.fromkeys((target.dtype, "f32")):
            extra = filling(dtype, positions + input_elements)
            with np.errstate(invalid="ignore"):
                fuller = np.array([target.truth + extra, target.truth * extra])
            if target.bits(values, fuller).max() >= _MIN_BITS:
                return True
    return False


def _is_function_of_truth(target: Target, values: Sequence[float]) -> bool:
    """No bits are asked for: a saturated tanh is 1 throughout, and right all the same."""
    x = target.truth
    with np.errstate(all="ignore"):
        stepped = np.array([np.tanh(x), 1 / (1 + np.exp(-x)), np.exp(x), np.log(x), np.sqrt(x)])
    stepped = stepped[np.isfinite(stepped).all(axis=1) & (np.abs(stepped).max(axis=1) < 1e4)]
    return bool(len(stepped)) and bool(target.bits(values, stepped).max() > -np.inf)


def _positions(target: Target) -> Iterator[Indices]:
    """Yield where the elements would read a scalar, a vector along each axis, or a whole array."""
    zeros = np.zeros_like(target.indices)
    yield zeros
    yield from (zeros + coord for coord in in_buffer(target.indices, target.reading.root.shape))
    yield target.indices
