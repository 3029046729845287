"""Make seeded inputs for a kernel of which only the operands' shapes and types are known.

Each set starts from normal or small integer values, and is changed by probes. The arrays are
filled in chunks, as an operand may have a billion elements.
"""

import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logwatch.checks import probes
from logwatch.numerics.arrays import Array, round_to
from logwatch.numerics.formats import F32, FORMATS, FloatFormat

#: The sets that resemble the values in a model.
REALISTIC = ("normal", "wide_range", "cancelling")
#: The sets in which each sum has a few small integer terms, so that even a narrow accumulator is
#: exact. ``sparse`` reaches every position in the sums. ``short_sums`` is positive, so nothing
#: cancels, and it reaches every element of the output.
EXACT = SPARSE, SHORT_SUMS = "sparse", "short_sums"
INPUT_SETS = (*REALISTIC, "small", "large", *EXACT)
#: The mean number of non-zero terms in an exact sum. Each is at most 4, and bf16 holds every
#: integer up to 256.
_NON_ZERO_TERMS = 8
#: Values are scaled by up to this many powers of two either way, which leaves room for a sum of
#: their products: in a format with the range of f32, and in f16 or fp8.
_OCTAVES, _SHORT_RANGE_OCTAVES = 8, 2
#: The inclusive range of an integer operand in each set. All fit into eight bits.
_INTEGER_RANGES = {SPARSE: (-2, 2), SHORT_SUMS: (1, 2), "small": (-2, 2), "cancelling": (30, 34)}
_USUAL_INTEGER_RANGE = (-99, 99)
_CHUNK_ELEMENTS = 1 << 20


class OperandSpec(NamedTuple):
    shape: tuple[int, ...]
    #: The type's name in HLO.
    dtype: str
    #: Whether it feeds the left factor of the products. Some sets change only that factor.
    is_left: bool = False


def storage_type(dtype: str) -> type[np.floating]:
    """Return the NumPy type in which values of an HLO type are kept without rounding."""
    return np.float64 if dtype in ("f64", "s32", "u32", "s64", "u64") else np.float32


def generate(input_set: str, operands: Sequence[OperandSpec], terms: int) -> list[Array]:
    """Return one of ``INPUT_SETS``, for a kernel whose main sum has ``terms`` terms.

    Each array has its operand's ``storage_type``, and holds only values of the operand's own type.
    """
    random = np.random.default_rng(zlib.crc32(input_set.encode()))
    return [_operand(operand, input_set, terms, random) for operand in operands]


def _operand(
    operand: OperandSpec, input_set: str, terms: int, random: np.random.Generator
) -> Array:
    flat = np.empty(math.prod(operand.shape), storage_type(operand.dtype))
    grid, density = FORMATS.get(operand.dtype), _density(operand, input_set, terms)
    for start in range(0, flat.size, _CHUNK_ELEMENTS):
        chunk = flat[start : start + _CHUNK_ELEMENTS]
        if grid:
            chunk[:] = _floats(grid, input_set, chunk.size, random)
        else:
            chunk[:] = _integers(operand, input_set, chunk.size, random)
        if density is not None:
            chunk[:] = probes.zeroed(random.random(chunk.size) >= density).change(chunk)
    values = flat.reshape(operand.shape)
    is_signed = operand.dtype[0] in "fbs"
    if input_set == "cancelling" and operand.is_left and is_signed:
        for axis in range(values.ndim):
            values.swapaxes(0, axis)[1::2] *= -1
    return values


def _density(operand: OperandSpec, input_set: str, terms: int) -> float | None:
    """Return the fraction of an operand's elements that stay non-zero, or None if all do."""
    # A bias or a scale stays dense, or most of the output would be zero.
    if len(operand.shape) < 2:
        return None
    if input_set == SPARSE:
        return math.sqrt(_NON_ZERO_TERMS / terms)
    return _NON_ZERO_TERMS / terms if input_set == SHORT_SUMS and operand.is_left else None


def _floats(grid: FloatFormat, input_set: str, count: int, random: np.random.Generator) -> Array:
    if input_set in EXACT:
        return random.choice([-2, -1, 1, 2] if input_set == SPARSE else [1, 2], count)
    octaves = _OCTAVES if grid.min_exponent <= F32.min_exponent else _SHORT_RANGE_OCTAVES
    recipes = {
        "normal": [],
        "wide_range": [probes.wide_range(-octaves, octaves, random)],
        "cancelling": [probes.scaled(-4), probes.offset(1)],
        "small": [probes.scaled(-octaves)],
        "large": [probes.scaled(octaves)],
    }
    values = random.standard_normal(count)
    for probe in recipes[input_set]:
        values = np.asarray(probe.change(values))
    return round_to(values, grid.name)


def _integers(
    operand: OperandSpec, input_set: str, count: int, random: np.random.Generator
) -> Array:
    if operand.dtype == "pred":
        low, high = 0, 1
    elif not operand.shape:
        low, high = 0, 3  # A scalar integer is most likely an index.
    else:
        low, high = _INTEGER_RANGES.get(input_set, _USUAL_INTEGER_RANGE)
    low = max(low, 0) if operand.dtype[0] == "u" else low
    return random.integers(low, high, count, endpoint=True)
