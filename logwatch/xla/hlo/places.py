"""Select elements of an array by coordinates that broadcast against each other."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from logwatch.xla.hlo.graph import Node
from logwatch.xla.hlo.shapes import Shape

Values = NDArray[np.float64]
Indices = NDArray[np.int64]
ORIGIN: Indices = np.zeros((), np.int64)


class Place:
    """The elements wanted of some array: one array of coordinates for each of its dimensions.

    Each enclosing sum adds an axis at the end. A coordinate has length 1 along the axes that it
    does not depend on, which is what keeps a sum inside a sum cheap where the program allows it.
    """

    __slots__ = ("coords", "known", "rank")

    def __init__(self, coords: Sequence[Indices], rank: int) -> None:
        self.coords = coords
        #: How many axes are in use.
        self.rank = rank
        #: The values of the nodes that have been evaluated at these coordinates.
        self.known: dict[Node, Values] = {}

    def moved(self, coords: Sequence[Indices]) -> "Place":
        """Return a selection with other coordinates and the same axes."""
        return Place(coords, self.rank)

    @property
    def size(self) -> int:
        return math.prod(np.broadcast_shapes(*(coord.shape for coord in self.coords)))


def unravel(flat: Indices, dims: Sequence[int]) -> list[Indices]:
    """Split positions in a row-major array into coordinates."""
    coords = []
    for size in dims[:0:-1]:
        flat, coord = np.divmod(flat, size) if size > 1 else (flat, ORIGIN)
        coords.append(coord)
    return [flat, *coords[::-1]] if dims else []


def ravel(coords: Sequence[Indices], dims: Sequence[int]) -> Indices:
    flat = coords[0] if coords else ORIGIN
    for coord, size in zip(coords[1:], dims[1:], strict=True):
        flat = flat * size + coord
    return flat


def in_logical_order(physical: Sequence[Indices], order: Sequence[int]) -> list[Indices]:
    """Reorder coordinates, given for the dimensions in ``order``, by dimension number."""
    coords = [ORIGIN] * len(order)
    for axis, coord in zip(order, physical, strict=True):
        coords[axis] = coord
    return coords


def in_buffer(flat: Indices, shape: Shape) -> list[Indices]:
    """Return the coordinates of positions in a buffer, which follow its layout."""
    return in_logical_order(unravel(flat, shape.physical_dims), shape.order)


def reshaped(
    coords: Sequence[Indices], dims: tuple[int, ...], into: tuple[int, ...]
) -> list[Indices]:
    """Return the coordinates of the same row-major positions in an array of other sizes."""
    result = [ORIGIN] * len(into)
    for ours, theirs in _groups(dims, into):
        flat = ravel([coords[axis] for axis in ours], [dims[axis] for axis in ours])
        for axis, coord in zip(theirs, unravel(flat, [into[a] for a in theirs]), strict=True):
            result[axis] = coord
    return result


def reinterpreted(coords: Sequence[Indices], shape: Shape, into: Shape) -> list[Indices]:
    """Return the coordinates of the same positions in memory under another shape or layout."""
    physical = [coords[axis] for axis in shape.order]
    return in_logical_order(reshaped(physical, shape.physical_dims, into.physical_dims), into.order)


@lru_cache(maxsize=1024)
def _groups(dims: tuple[int, ...], into: tuple[int, ...]) -> list[tuple[list[int], list[int]]]:
    """Pair the shortest runs of dimensions that hold equally many elements."""
    if math.prod(dims) != math.prod(into):
        raise ValueError("a reshape changes the number of elements")
    waiting = [[axis for axis, size in enumerate(sizes) if size != 1] for sizes in (dims, into)]
    groups = []
    while waiting[0]:
        ours, theirs = [waiting[0].pop(0)], [waiting[1].pop(0)]
        while gap := math.prod(dims[a] for a in ours) - math.prod(into[a] for a in theirs):
            (theirs if gap > 0 else ours).append(waiting[gap > 0].pop(0))
        groups.append((ours, theirs))
    return groups
