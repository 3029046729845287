"""Compute one output element for many shapes, fast and in single precision.

The ring's size is a prime, so a walk with any stride visits all of it. The ring is therefore kept
in the order of each common stride, and a strided walk is then one contiguous copy.
"""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from logwatch.judge.recover.forms import FusionForm, compute
from logwatch.judge.recover.shapes import Reads, Walk
from logwatch.judge.recover.sizes import TIERS, Ints
from logwatch.xla.inputs import RING_SIZE, ring

Singles = NDArray[np.float32]

#: Terms are summed this many at a time, so that the operands stay in the processor's cache.
_CHUNK = 1 << 15
#: From this length on, a BLAS call for each sum is faster than one for all their products.
_LONG = 48
_ROW = 2 * RING_SIZE
_STRIDES = np.unique(np.concatenate([tier.sizes for tier in TIERS[:2]]) % RING_SIZE)
#: By stride: where its reordered ring starts (negative if none is kept), and its inverse.
_BASES = np.full(RING_SIZE, -_ROW, np.int32)
_BASES[_STRIDES] = np.arange(len(_STRIDES)) * _ROW
_INVERSES = np.zeros(RING_SIZE, np.int32)
_INVERSES[_STRIDES] = [pow(stride, -1, RING_SIZE) for stride in _STRIDES.tolist()]


def wrap(positions: Any) -> Any:
    """Return ring positions. NumPy vectorises ``//`` by a constant, and not ``%``."""
    return positions - positions // RING_SIZE * RING_SIZE


def repeats(terms: int) -> Singles:
    """Return how often each of the first terms occurs in a sum: they recur with the ring."""
    rounds, rest = divmod(terms, RING_SIZE)
    counts = np.full(min(terms, RING_SIZE), rounds, np.float32)
    counts[:rest] += 1
    return counts


@cache
def singles(dtype: str) -> Singles:
    """Return the ring twice over, so that the sum of two positions needs no wrapping."""
    return np.tile(ring(dtype).astype(np.float32), 2)


@cache
def _reordered(dtype: str) -> Singles:
    """Return the ring in the order of each common stride: 4 MB."""
    rows = np.empty((len(_STRIDES), _ROW), np.float32)
    for row, stride in zip(rows, _STRIDES, strict=True):
        row[:] = singles(dtype)[wrap(np.arange(_ROW) * stride)]
    return rows.ravel()


class _Selection:
    """The places of a grid that a mask selects."""

    def __init__(self, mask: NDArray[np.bool_]) -> None:
        self.extent = mask.shape
        self.places = None if mask.all() else np.flatnonzero(mask)

    def of(self, array: Any) -> Any:
        """Return what an array that broadcasts to the grid holds there, as a flat array."""
        if array.shape != self.extent:
            array, part = np.empty(self.extent, array.dtype), array
            array[...] = part
        return array.ravel() if self.places is None else array.take(self.places)


class _WalkReader:
    """Reads the first steps of many walks."""

    def __init__(self, dtype: str, walk: Walk, chosen: _Selection) -> None:
        self.dtype = dtype
        start, stride = wrap(walk.start).astype(np.int32), wrap(walk.stride)
        bases = _BASES[stride]
        self.is_constant = not stride.any()
        self.any_rare = bases.min() < 0
        self.window = chosen.of(bases + wrap(start * _INVERSES[stride]))
        if self.any_rare:
            self.start, self.stride = chosen.of(start), chosen.of(stride.astype(np.int32))

    def read(self, rows: slice, length: int) -> Any:
        if self.is_constant:
            return singles(self.dtype).take(self.start[rows])[:, None]
        window = self.window[rows]
        if not (self.any_rare and (rare := window < 0).any()):
            return self._copy(window, length)
        if rare.all():
            return self._gather(self.start[rows], self.stride[rows], length)
        values = self._copy(np.maximum(window, 0), length)
        values[rare] = self._gather(self.start[rows][rare], self.stride[rows][rare], length)
        return values

    def _copy(self, window: Any, length: int) -> Any:
        rings = _reordered(self.dtype)
        # Overlapping stretches as opaque items, which NumPy copies twice as fast as rows.
        stretches: Any = np.ndarray(len(rings) - length, f"V{4 * length}", rings, strides=(4,))
        return stretches[window].view(np.float32).reshape(-1, length)

    def _gather(self, start: Any, stride: Any, length: int) -> Any:
        if (stride == stride[0]).all():
            stride = stride[:1]
        steps = wrap(stride[:, None] * np.arange(length, dtype=np.int32))
        return singles(self.dtype).take(steps + start[:, None], mode="clip")


def elements(
    form: FusionForm, k: Ints, where: Reads, mask: NDArray[np.bool_]
) -> tuple[Ints, Singles]:
    """Return the length and the element of each shape in a mask, as flat arrays.

    This is fast when shapes of equal length are neighbours.
    """
    chosen = _Selection(mask)
    k = chosen.of(k)
    result = np.empty(len(k), np.float32)
    if not len(k):
        return k, result
    types = (*form.types, form.float_type)
    readers = [
        _WalkReader(t, walk, chosen) for t, walk in zip(types, where[:3], strict=True) if walk
    ]
    for begin, end in pairwise([0, *(np.flatnonzero(k[1:] != k[:-1]) + 1).tolist(), len(k)]):
        terms = int(k[begin])
        counts = repeats(terms)
        height = _CHUNK // len(counts)
        for top in range(begin, end, height):
            rows = slice(top, min(top + height, end))
            read = [reader.read(rows, len(counts)) for reader in readers]
            # BLAS can raise this flag now and then on finite input.
            with np.errstate(invalid="ignore"):
                result[rows] = _sums(form, read, counts, terms)
    if form.after:
        z = None if where.z is None else singles(form.float_type)[chosen.of(wrap(where.z))]
        result = np.asarray(compute(form.after.expression, x=result, y=z, k=k), np.float32)
    return k, result


def _sums(form: FusionForm, read: list[Any], counts: Singles, terms: int) -> Any:
    if form.before:
        read[form.operand] = compute(form.before.expression, x=read[form.operand], y=read[-1])
    a, b = read[:2]
    if _LONG <= terms <= RING_SIZE and a.shape == b.shape:
        return (a[:, None, :] @ b[:, :, None]).ravel()
    # A stride that is a multiple of the ring's size reads one value throughout.
    return np.broadcast_to(a * b, (len(a), len(counts))) @ counts
