"""Faults of where results go: right values in the wrong place, and output never written."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logwatch.faults.hypothesis import FaultHypothesis
from logwatch.faults.target import Target
from logwatch.xla.hlo.movement import filling
from logwatch.xla.hlo.places import Indices, Values

#: The most terms that the search for one element's value may sum, along each axis.
_SEARCH_TERMS = 1 << 20
_MAX_SEARCHED = 4096
_MAX_SOURCES = 24
#: Beyond this share of an axis, a move is rather one backwards that has wrapped around.
_MAX_SLICED_OFF = 0.75


class _Axis(NamedTuple):
    name: str
    stride: int
    extent: int

    def of(self, indices: Indices) -> Indices:
        return indices // self.stride % self.extent

    def moved(self, indices: Indices, to: Indices) -> Indices:
        return indices + (to % self.extent - self.of(indices)) * self.stride


class _Move(NamedTuple):
    source: Callable[[Indices], Indices]
    story: str
    price: float


class Surroundings:
    """The true values along each axis through a target's first element."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def misplacements(self, values: Sequence[float]) -> Iterator[FaultHypothesis]:
        """Look for the first value there, and try the rules that would take it from its place."""
        target, value = self._target, values[0]
        if not math.isfinite(value):
            return
        step = target.spacing(value)
        allowed = 1.5 * step + (3e-3 if target.reading.is_gentle else 3e-2) * abs(value)
        for axis, places, found in self._lines:
            here = int(axis.of(target.indices[0]))
            gaps = np.maximum(np.abs(found - value), step)
            best = np.argsort(gaps, kind="stable")[:_MAX_SOURCES]
            # Each source costs a few evaluations of every element.
            most = max(2, _SEARCH_TERMS // (len(values) * target.cost))
            sources = [int(places[n]) for n in best[:most] if gaps[n] <= allowed]
            if moves := [move for source in sources for move in _moves(axis, here, source)]:
                yield _guess(target, axis, moves)

    @cached_property
    def _lines(self) -> list[tuple[_Axis, Indices, Values]]:
        target, lines = self._target, []
        for axis in _axes(target):
            places = _places(target, axis)
            lines.append(
                (axis, places, target.evaluate({}, axis.moved(target.indices[0], places))[0])
            )
        return lines


def _axes(target: Target) -> list[_Axis]:
    dims = [size for size in target.reading.root.shape.physical_dims if size > 1]
    if not dims:
        return []
    *major, minor = dims
    rows = [_Axis("row", math.prod(dims[n + 1 :]), size) for n, size in enumerate(major)][::-1]
    if len(major) > 1:
        rows.insert(1, _Axis("row", minor, math.prod(major)))
    return [*rows, _Axis("column", 1, minor)]


def _places(target: Target, axis: _Axis) -> Indices:
    """Return where along an axis the first element's value may belong, the likeliest first."""
    here = int(axis.of(target.indices[0]))
    reach = min(_MAX_SEARCHED, _SEARCH_TERMS // target.cost) // 2
    shifts = [*(1 << n for n in range(axis.extent.bit_length())), axis.extent // 2]
    shifts += range(1, min(reach, axis.extent))
    near = (here + sign * shift for shift in shifts for sign in (-1, 1))
    places = dict.fromkeys(place % axis.extent for place in (*near, 0, -1 - here))
    return np.array([place for place in places if place != here][: 2 * reach + 2])


def _moves(axis: _Axis, here: int, source: int) -> Iterator[_Move]:
    name, extent = axis.name, axis.extent
    shift = (source - here + extent // 2) % extent - extent // 2
    way = f"{abs(shift):,} {name}{'s' * (abs(shift) > 1)} {'later' if shift > 0 else 'earlier'}"
    price = (3 if name == "row" else 5) + math.log2(abs(shift) / (shift & -shift) + 1)
    yield _Move(lambda at: at + shift, f"holds the values that belong {way}", price)
    story = f"has its {name}s out of order, with the values of {name} {source:,} in {name} {here:,}"
    anywhere = 4 + math.log2(extent)
    yield _Move(lambda at: at ^ (here ^ source), story, anywhere)
    yield _Move(lambda at: here + source - at, story, anywhere)
    yield _Move(lambda at: at * 0 + source, f"repeats the values of {name} {source:,}", anywhere)
    if source < here:
        yield _Move(lambda at: at % (here - source), story, anywhere)


def _guess(target: Target, axis: _Axis, moves: list[_Move]) -> FaultHypothesis:
    def predict(indices: Indices) -> Values:
        sources = np.array([axis.moved(indices, move.source(axis.of(indices))) for move in moves])
        distinct, inverse = np.unique(sources, return_inverse=True)
        return np.asarray(target.evaluate({}, distinct)[0][inverse].reshape(sources.shape))

    prices = [move.price for move in moves]
    guess = FaultHypothesis(
        target, f"{axis.name}s_misplaced", predict, lambda n: moves[n].story, prices
    )
    # Values from further on are what a fused slice gives, whose offset the other side ignored.
    here = axis.of(target.indices[:1])
    guess.is_reversible = lambda n: bool(
        0 < (moves[n].source(here) % axis.extent - here)[0] <= axis.extent * _MAX_SLICED_OFF
    )
    return guess


def left_as_filled(target: Target, offset: int) -> FaultHypothesis:
    """The legacy pickers fill the output as well, going on from the last input."""

    def predict(indices: Indices) -> Values:
        return filling(target.dtype, indices + offset)[None]

    story = "never wrote these elements: they hold the numbers that XLA filled the output with"
    return FaultHypothesis(target, "unwritten_fill", predict, lambda _: story)
