"""Seeded inputs of several kinds, on the grid of each operand's type."""

import math
import zlib
from collections.abc import Callable

import numpy as np

from logwatch.checks.problem import Array, KernelSpec, Operands, OperandSpec
from logwatch.numerics.arrays import Floats, round_to
from logwatch.numerics.formats import F32, FORMATS

#: Like the values in a model. The others probe for faults.
REALISTIC = ("normal", "wide_range", "cancelling")
#: A few small whole numbers to a sum, which even a narrow accumulator adds exactly. The first
#: reaches every term of the sums, and the second, which is positive, every element of the output.
EXACT = SPARSE, SHORT_SUMS = "sparse", "short_sums"
KINDS = (*REALISTIC, "small", "large", *EXACT)
_TERMS_KEPT = 8
_INTEGER_RANGES = {SPARSE: (-2, 2), SHORT_SUMS: (1, 2), "small": (-2, 2), "cancelling": (30, 34)}
PLANTED = (math.nan, math.inf, -math.inf)
_CHUNK = 1 << 20


def carrier(dtype: str) -> type[np.floating]:
    """Return the NumPy type that holds a type's values exactly."""
    return np.float64 if dtype in ("f64", "s32", "u32", "s64", "u64") else np.float32


def draw(problem: KernelSpec, kind: str) -> Operands:
    random = np.random.default_rng(zlib.crc32(kind.encode()))
    return [_drawn(operand, kind, problem.terms, random) for operand in problem.operands]


def with_non_finite(problem: KernelSpec, inputs: Operands) -> Operands | None:
    """Plant a NaN and both infinities in the largest operand that can hold them."""
    able = [
        number
        for number, operand in enumerate(problem.operands)
        if operand.dtype in FORMATS and not operand.dtype.endswith("fn")
    ]
    if not able:
        return None
    chosen = max(able, key=lambda number: inputs[number].size)
    planted = inputs[chosen].copy()
    places = np.random.default_rng(0).choice(planted.size, min(3, planted.size), replace=False)
    planted.flat[places] = PLANTED[: len(places)]
    return [*inputs[:chosen], planted, *inputs[chosen + 1 :]]


def _drawn(operand: OperandSpec, kind: str, terms: int, random: np.random.Generator) -> Array:
    values = np.empty(math.prod(operand.shape), carrier(operand.dtype))
    make: Callable[..., Floats] = _floats if operand.dtype in FORMATS else _integers
    for start in range(0, values.size, _CHUNK):
        part = values[start : start + _CHUNK]
        part[:] = make(operand, kind, part.size, random)
        # A bias or a scale stays dense, or little would be left of the output.
        if kind == SPARSE and len(operand.shape) > 1:
            part *= random.random(part.size) < math.sqrt(_TERMS_KEPT / terms)
        elif kind == SHORT_SUMS and len(operand.shape) > 1 and operand.is_left:
            part *= random.random(part.size) < _TERMS_KEPT / terms
    shaped = values.reshape(operand.shape)
    if kind == "cancelling" and operand.is_left and operand.dtype[0] in "fbs":
        for axis in range(shaped.ndim):
            shaped.swapaxes(0, axis)[1::2] *= -1
    return shaped


def _floats(operand: OperandSpec, kind: str, count: int, random: np.random.Generator) -> Floats:
    grid = FORMATS[operand.dtype]
    # Powers of two to either side that leave room for a sum of products.
    reach = 8 if grid.min_exponent <= F32.min_exponent else 2
    if kind in EXACT:
        return np.asarray(random.choice([-2, -1, 1, 2] if kind == SPARSE else [1, 2], count), float)
    values = random.standard_normal(count)
    if kind == "wide_range":
        values *= np.exp2(random.uniform(-reach, reach, count))
    elif kind == "cancelling":
        values = 1 + values / 16
    elif kind in ("small", "large"):
        values *= 2.0 ** (reach if kind == "large" else -reach)
    return round_to(values, grid.name)


def _integers(operand: OperandSpec, kind: str, count: int, random: np.random.Generator) -> Floats:
    if operand.dtype == "pred":
        low, high = 0, 1
    elif not operand.shape:
        low, high = 0, 3  # most likely an index
    else:
        low, high = _INTEGER_RANGES.get(kind, (-99, 99))
    low = max(low, 0) if operand.dtype[0] == "u" else low
    return random.integers(low, high, count, endpoint=True).astype(np.float64)
