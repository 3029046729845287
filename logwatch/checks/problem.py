"""What the gates are given."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from logwatch.numerics.arrays import Floats

Array = NDArray[Any]
Positions = NDArray[np.int64]
#: Arrays of float32 or float64, whose values lie on the grid of each operand's own type.
Operands = Sequence[Array]
#: Returns its output, flat.
KernelFunction = Callable[[Operands], Array]


class OperandSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    #: Whether it feeds the left factor of the products. Some inputs treat the two factors apart.
    is_left: bool = False


class TrueValues(NamedTuple):
    """The true values at some positions of the output, and how far off a kernel may be."""

    positions: Positions
    values: Floats
    #: For sums in any order, in the precision that the types call for. Infinite where unknown.
    bound: Floats
    #: For any rounding at all, down to bfloat16 in every step.
    any_rounding: Floats
    #: So many of the first positions are all of the output, or an even sample of it.
    even: int


#: Told the inputs, and some positions that a sample must include.
Oracle = Callable[[Operands, Positions], TrueValues]
#: Gives what narrow accumulators would make of some positions, each with its description.
Narrowed = Callable[[Operands, Positions], Sequence[tuple[str, Floats]]]


class KernelSpec(NamedTuple):
    """What some kernels are meant to compute."""

    operands: Sequence[OperandSpec]
    dtype: str
    #: The length of its main sum.
    terms: int
    oracle: Oracle
    narrowed: Narrowed | None = None
