"""Faults in where results go: right values in the wrong place, and output that is never written."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from logwatch.faults import registry
from logwatch.faults.hypothesis import FaultHypothesis
from logwatch.faults.target import Target
from logwatch.xla.hlo.movement import filling
from logwatch.xla.hlo.places import Indices, Values

#: The search for a value along one axis sums at most so many terms, in at most so many elements.
_SEARCH_TERMS = 1 << 20
_MAX_SEARCHED = 4096
#: The most places with the right value that are followed up.
_MAX_SOURCES = 24
#: A place has the right value if it is within this many units in the last place, plus a relative
#: error: a little over TF32's, or ten times that where the operation magnifies errors.
_ALLOWED_ULPS, _ALLOWED_ERROR, _ALLOWED_MAGNIFIED_ERROR = 1.5, 3e-3, 3e-2
#: A shift forwards by more than this share of an axis is taken for a wrapped shift backwards.
_MAX_FORWARD_SHIFT = 0.75


class _Axis(NamedTuple):
    #: "row" or "column".
    name: str
    stride: int
    extent: int

    def coordinate(self, indices: Indices) -> Indices:
        return indices // self.stride % self.extent

    def moved(self, indices: Indices, to: Indices) -> Indices:
        return indices + (to % self.extent - self.coordinate(indices)) * self.stride


class _Line(NamedTuple):
    """The true values at some coordinates along an axis through the target's first element."""

    axis: _Axis
    coordinates: Indices
    values: Values


class _Mapping(NamedTuple):
    #: Gives the coordinate whose true value each coordinate holds.
    source: Callable[[Indices], Indices]
    description: str
    penalty_bits: float


#: The lines do not depend on a side's values, so all the candidates of a target share them.
_LINES: WeakKeyDictionary[Target, list[_Line]] = WeakKeyDictionary()


def left_as_filled(target: Target) -> Iterator[FaultHypothesis]:
    """Yield the hypothesis that the output still holds what XLA filled it with.

    The legacy pickers fill the output too, with the numbers that follow the last input's.
    """
    if (offset := target.input_elements) is not None:
        yield FaultHypothesis(
            target,
            registry.UNWRITTEN_FILL,
            lambda indices: filling(target.dtype, indices + offset)[None],
        )


def misplaced(target: Target, values: Sequence[float]) -> Iterator[FaultHypothesis]:
    """Find where along each axis the first value belongs, and try the mappings that would fit."""
    value = values[0]
    if not math.isfinite(value):
        return
    step = target.spacing(value)
    error = _ALLOWED_ERROR if target.buffer.is_well_conditioned else _ALLOWED_MAGNIFIED_ERROR
    allowed = _ALLOWED_ULPS * step + error * abs(value)
    if target not in _LINES:
        _LINES[target] = [_line(target, axis) for axis in _axes(target)]
    for axis, coordinates, true_values in _LINES[target]:
        here = int(axis.coordinate(target.indices[0]))
        gaps = np.maximum(np.abs(true_values - value), step)
        closest = np.argsort(gaps, kind="stable")[:_MAX_SOURCES]
        # Each source costs a few evaluations of every element.
        affordable = max(2, _SEARCH_TERMS // (len(values) * target.cost))
        sources = [int(coordinates[n]) for n in closest[:affordable] if gaps[n] <= allowed]
        if mappings := [one for source in sources for one in _mappings(axis, here, source)]:
            yield _hypothesis(target, axis, mappings)


def _axes(target: Target) -> list[_Axis]:
    """Return the axes along which results can be misplaced.

    The minor dimension holds the columns. Each other one, and all of them together, are rows.
    """
    dims = [size for size in target.buffer.root.shape.physical_dims if size > 1]
    if not dims:
        return []
    *major, minor = dims
    rows = [_Axis("row", math.prod(dims[n + 1 :]), size) for n, size in enumerate(major)][::-1]
    if len(major) > 1:
        rows.insert(1, _Axis("row", minor, math.prod(major)))
    return [*rows, _Axis("column", 1, minor)]


def _line(target: Target, axis: _Axis) -> _Line:
    """Evaluate the likeliest sources first: powers of two away, then the nearest, then the ends."""
    here = int(axis.coordinate(target.indices[0]))
    reach = min(_MAX_SEARCHED, _SEARCH_TERMS // target.cost) // 2
    shifts = [*(1 << n for n in range(axis.extent.bit_length())), axis.extent // 2]
    shifts += range(1, min(reach, axis.extent))
    near = (here + sign * shift for shift in shifts for sign in (-1, 1))
    distinct = dict.fromkeys(one % axis.extent for one in (*near, 0, -1 - here))
    coordinates = np.array([one for one in distinct if one != here][: 2 * reach + 2])
    values = target.evaluate({}, axis.moved(target.indices[0], coordinates))[0]
    return _Line(axis, coordinates, values)


def _mappings(axis: _Axis, here: int, source: int) -> Iterator[_Mapping]:
    """Yield a shift, a swap of bits, a mirror, a repeat and a wrap, which take source to here."""
    name, extent = axis.name, axis.extent
    shift = (source - here + extent // 2) % extent - extent // 2
    way = f"{abs(shift):,} {name}{'s' * (abs(shift) > 1)} {'later' if shift > 0 else 'earlier'}"
    # Shifts of rows, and by a power of two, are taken to be the likeliest.
    odd_part = abs(shift) / (shift & -shift)
    shift_penalty = (3 if name == "row" else 5) + math.log2(odd_part + 1)
    yield _Mapping(lambda at: at + shift, f"holds the values that belong {way}", shift_penalty)
    reordered = (
        f"has its {name}s out of order, with the values of {name} {source:,} in {name} {here:,}"
    )
    # The other mappings could have had any source.
    penalty = 4 + math.log2(extent)
    yield _Mapping(lambda at: at ^ (here ^ source), reordered, penalty)
    yield _Mapping(lambda at: here + source - at, reordered, penalty)
    yield _Mapping(lambda at: at * 0 + source, f"repeats the values of {name} {source:,}", penalty)
    if source < here:
        yield _Mapping(lambda at: at % (here - source), reordered, penalty)


def _hypothesis(target: Target, axis: _Axis, mappings: list[_Mapping]) -> FaultHypothesis:
    def predict(indices: Indices) -> Values:
        coordinates = axis.coordinate(indices)
        sources = np.array([axis.moved(indices, one.source(coordinates)) for one in mappings])
        distinct, inverse = np.unique(sources, return_inverse=True)
        return np.asarray(target.evaluate({}, distinct)[0][inverse].reshape(sources.shape))

    def looks_like_a_slice(variant: int) -> bool:
        """Say whether a variant shifts the values forward by a little.

        Such values may be the true result of a slice, whose offset the other side ignored.
        """
        here = axis.coordinate(target.indices[:1])
        shift = (mappings[variant].source(here) % axis.extent - here)[0]
        return bool(0 < shift <= axis.extent * _MAX_FORWARD_SHIFT)

    return FaultHypothesis(
        target,
        registry.ROWS_MISPLACED if axis.name == "row" else registry.COLUMNS_MISPLACED,
        predict,
        lambda variant: mappings[variant].description,
        [one.penalty_bits for one in mappings],
        looks_like_a_slice,
    )
