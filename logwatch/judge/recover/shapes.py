"""Many shapes at once, and where in the ring each reads for one element of its output."""

from functools import cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from logwatch.judge.recover.forms import FusionForm
from logwatch.judge.recover.sizes import Ints

#: Bits of a layout: the operand is stored with k as its major dimension. The bits above them
#: number the order of the parameters.
A_K_MAJOR, B_K_MAJOR = 1, 2
_ORDER_SHIFT = 2
#: Stands for a size that the samples do not depend on. It is above every index.
ANY_SIZE = 1 << 33


class Shapes(NamedTuple):
    """Arrays that broadcast against each other: a grid, or a flat list."""

    k: Ints
    layout: Ints
    batch: Ints
    m: Ints
    n: Ints

    @classmethod
    def grid(cls, k: Any, layout: Any, batch: Any, m: Any, n: Any) -> "Shapes":
        axes = (np.atleast_1d(np.asarray(axis, np.int64)) for axis in (k, layout, batch, m, n))
        return cls(*np.ix_(*axes))

    @classmethod
    def joined(cls, lists: "list[Shapes]") -> "Shapes":
        return cls(*map(np.concatenate, zip(*lists, strict=True))) if lists else NO_SHAPES

    def filling(self, elements: int) -> "Shapes":
        """Return the shapes with the m that gives so many elements, where there is one."""
        return self._replace(m=np.maximum(1, elements // (self.batch * self.n)))

    @property
    def extent(self) -> tuple[int, ...]:
        return np.broadcast(*self).shape

    @property
    def total(self) -> int:
        return np.broadcast(*self).size

    def pick(self, places: Any) -> "Shapes":
        """Return a flat list of the shapes at some places, counted through the whole grid."""
        extent = self.extent
        if len(extent) == 1:
            return Shapes(*(column[places] for column in self))
        where = np.unravel_index(places, extent)
        return Shapes(*(np.broadcast_to(column, extent)[where] for column in self))


NO_SHAPES = Shapes(*[np.zeros(0, np.int64)] * 5)


class Walk(NamedTuple):
    """The ring positions ``start + step * stride``, for each step of a sum."""

    start: Ints
    stride: Ints


class Reads(NamedTuple):
    """What one output element is made of: ``y`` and ``z`` belong to the form's steps."""

    a: Walk
    b: Walk
    y: Walk | None
    z: Ints | None


@cache
def orders(form: FusionForm) -> tuple[str, ...]:
    """Return the orders that the parameters can have. That of the last step comes after them."""
    return tuple(map("".join, permutations("ab" if form.extra_dims is None else "aby")))


def layouts(form: FusionForm) -> Ints:
    return np.arange(len(orders(form)) << _ORDER_SHIFT)


def order_of(form: FusionForm, layout: int) -> str:
    return orders(form)[layout >> _ORDER_SHIFT]


def reads(form: FusionForm, shapes: Shapes, index: int | Ints) -> Reads:
    """Return where each shape reads for the output element with this flat index."""
    k, layout, batch, m, n = shapes
    row = index // n
    place = {"m": row, "n": index - row * n}
    extent = {"m": m, "n": n, "k": k}
    counts = {"a": m * k, "b": n * k}
    within: dict[str, Any] = {"a": 0, "b": 0}
    if form.batched:
        batch_index = row // m
        place["m"] = row - batch_index * m
        within = {name: batch_index * count for name, count in counts.items()}
        counts = {name: batch * count for name, count in counts.items()}
    dims = form.extra_dims
    if dims is not None:
        counts["y"] = counts["ab"[form.operand]] if len(dims) == 2 else extent[dims]

    def offset(name: str) -> Any:
        earlier = _precedes(form, name)
        return sum(earlier[other][layout] * counts[other] for other in earlier)

    def matrix(name: str, dim: str, flag: int) -> Walk:
        k_major = (layout & flag) > 0
        start = place[dim] * np.where(k_major, 1, k) + within.get(name, 0)
        return Walk(offset(name) + start, np.where(k_major, extent[dim], 1))

    y = None
    z: Any = None
    if dims == "k":
        y = Walk(offset("y"), np.ones(1, np.int64))
    elif dims in ("m", "n"):
        y = Walk(offset("y") + place[dims], np.zeros(1, np.int64))
    elif dims:
        y = matrix("y", dims[0], (A_K_MAJOR, B_K_MAJOR)[form.operand])
    if form.after and form.after.dims is not None:
        z = sum(counts.values()) + {"": 0, "mn": index, **place}[form.after.dims]
    return Reads(matrix("a", "m", A_K_MAJOR), matrix("b", "n", B_K_MAJOR), y, z)


@cache
def layouts_without(form: FusionForm, size: str) -> Ints:
    """Return the layouts in which no element depends on "m", or none of the first row on "n"."""
    # Try one arbitrary shape, and again with that size changed. Index 5 lies in its first row.
    grid = Shapes.grid(7, layouts(form), 2, 11, 13)
    index = 50 if size == "m" else 5
    a, b, y, z = reads(form, grid, index)
    other = reads(form, grid._replace(**{size: getattr(grid, size) + 4}), index)
    pairs = zip(
        (*a, *b, *(y or ()), z), (*other.a, *other.b, *(other.y or ()), other.z), strict=True
    )
    same = np.full(grid.extent, not form.batched)
    for one, two in pairs:
        same &= one == two
    return np.flatnonzero(same)


@cache
def _precedes(form: FusionForm, name: str) -> dict[str, Ints]:
    """For each other parameter: 1 for each layout in which it comes before this one, else 0."""
    each = [order_of(form, layout) for layout in layouts(form).tolist()]
    return {
        other: np.array([order.index(other) < order.index(name) for order in each], np.int64)
        for other in each[0].replace(name, "")
    }
