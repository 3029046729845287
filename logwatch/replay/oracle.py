"""A fusion's output in float64, for any inputs, with bounds on what rounding can do to it.

Each node yields three layers: its values, how far off they may be in the precision that the types
call for, and how far if every step were rounded to bfloat16. The bounds are worst cases, carried
through prologue and epilogue, so that a right kernel never breaks them.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from logwatch.checks.errors import Positions, TrueValues
from logwatch.faults.simulations.precision import narrow_sums
from logwatch.replay.error_bounds import elementwise_layers, flushable, rounded, summed
from logwatch.replay.gates import Operands
from logwatch.replay.jax_source import operand_number
from logwatch.xla.hlo import UnsupportedError, elementwise, movement
from logwatch.xla.hlo.evaluator import COMBINERS, Evaluator, Override, dot_taps
from logwatch.xla.hlo.graph import ComparedBuffer, Node
from logwatch.xla.hlo.places import Place, Values, in_buffer, in_logical_order, unravel
from logwatch.xla.hlo.shapes import Shape

#: Past so many elements in one array of a dot, or so many products, the output is sampled.
MAX_WHOLE, MAX_PRODUCTS = 1 << 23, 1 << 34
#: A sample holds about so many products, but at least so many elements.
_SAMPLE_PRODUCTS, _MIN_SAMPLE, _MAX_SAMPLE = 1 << 24, 256, 1 << 16
_CHUNK = 1 << 19
_MAX_TERMS = 1 << 23


class FusionOracle:
    """The oracle of one output. Inputs have their logical shapes; positions count in the buffer."""

    def __init__(self, reading: ComparedBuffer, operands: Sequence[Shape]) -> None:
        self._reading, self._root = reading, reading.root
        self._numbers = {
            node: operand_number(node, operands)
            for node in reading.nodes
            if node.opcode == "parameter"
        }
        dots = [node for node in reading.sums if node.opcode == "dot"]
        sizes = [one.shape.size for dot in dots for one in (self._root, dot, *dot.operands)]
        products = sum(dot.shape.size * dot.terms for dot in dots)
        self._by_matmul = max(sizes) <= MAX_WHOLE and products <= MAX_PRODUCTS
        self._terms = _terms_per_element(self._root, without_dots=self._by_matmul)
        if self._terms > _MAX_TERMS:
            raise UnsupportedError("sums that are too long to take on a CPU")
        size = self._root.shape.size
        count = min(max(_SAMPLE_PRODUCTS // self._terms, _MIN_SAMPLE), _MAX_SAMPLE)
        #: How many elements are computed, if not all.
        self.sampled = None if count >= size or (self._by_matmul and self._terms == 1) else count

    def __call__(self, inputs: Operands, wanted: Positions) -> TrueValues:
        size = self._root.shape.size
        if self.sampled:
            even = np.random.default_rng(0).choice(size, self.sampled, replace=False)
            positions = np.concatenate([even, np.setdiff1d(wanted, even)])
        else:
            positions = np.arange(size)
        layers = _Layers(self._parameters(inputs), self._by_matmul)
        step = max(1, _CHUNK // self._terms)
        parts = []
        with np.errstate(all="ignore"):
            for start in range(0, len(positions), step):
                flat = positions[start : start + step]
                part = layers.at(self._root, Place(in_buffer(flat, self._root.shape), 1))
                parts.append(np.broadcast_to(part, (3, len(flat))))
        values, *bounds = np.concatenate(parts, axis=1)
        tight, loose = (np.where(np.isnan(bound), np.inf, bound) for bound in bounds)
        return TrueValues(positions, values, tight, np.maximum(tight, loose), self.sampled or size)

    def narrowed(self, inputs: Operands, positions: Positions) -> list[tuple[str, Values]]:
        """Return what each kind of narrow accumulator would give."""
        main = self._reading.sums[0]
        ways, override = narrow_sums(main)
        overrides: dict[Node, Override] = {main: override}
        for node, read in self._parameters(inputs).items():
            overrides[node] = partial(lambda read, _, place: read(place), read)
        try:
            values = Evaluator(self._root, overrides=overrides).output(positions)
        except UnsupportedError:
            return []
        return list(zip(ways, values, strict=True)) if values.ndim == 2 else []

    def _parameters(self, inputs: Operands) -> dict[Node, Callable[[Place], Values]]:
        def read(number: int, place: Place) -> Values:
            return np.asarray(inputs[number][tuple(place.coords)], np.float64)

        return {node: partial(read, number) for node, number in self._numbers.items()}


def _terms_per_element(root: Node, *, without_dots: bool) -> int:
    @cache
    def cost(node: Node) -> int:
        if without_dots and node.opcode == "dot":
            return 1
        return max(node.terms, 1) * max(map(cost, node.operands), default=1)

    return cost(root)


class _Layers:
    def __init__(self, parameters: dict[Node, Callable[[Place], Values]], by_matmul: bool) -> None:
        self._parameters = parameters
        self._products: dict[Node, Values] | None = {} if by_matmul else None

    def at(self, node: Node, place: Place) -> Values:
        """Return [layer, ...], with an axis for each of the place's."""
        if node not in place.known:
            layers = self._computed(node, place)
            missing = (1,) * (place.rank + 1 - layers.ndim)
            place.known[node] = layers.reshape(3, *missing, *layers.shape[1:])
        return place.known[node]

    def _computed(self, node: Node, place: Place) -> Values:
        if node.opcode == "parameter":
            return flushable(node.shape.dtype, self._parameters[node](place))
        if rule := movement.RULES.get(node.opcode):
            moved = rule(partial(self._operand, node), node, place)
            return moved if node.operands else _exact(moved)
        if node.opcode in elementwise.ELEMENTWISE:
            operands = [
                self.at(one, place if one.shape.dims else place.moved([])) for one in node.operands
            ]
            return elementwise_layers(node, operands)
        if node.opcode == "reduce":
            return self._reduced(node, place)
        if self._products is None:
            inner = _with_axis(place)
            taps = zip(node.operands, dot_taps(node, inner, np.arange(node.terms)), strict=True)
            left, right = (self.at(one, inner.moved(coords)) for one, coords in taps)
            ones = np.ones(node.terms)
            return summed(node, left, right, lambda a, b: (a * b * ones).sum(axis=-1))
        if node not in self._products:
            product = summed(node, self._matrices(node, 0), self._matrices(node, 1), np.matmul)
            self._products[node] = product.reshape(3, *node.shape.dims)
        return np.stack([layer[tuple(place.coords)] for layer in self._products[node]])

    def _operand(self, user: Node, node: Node, place: Place) -> Values:
        """Where a dynamic slice starts is a plain number."""
        first_start = {"dynamic-slice": 1, "dynamic-update-slice": 2}.get(user.opcode)
        layers = self.at(node, place)
        return layers[0] if first_start and node in user.operands[first_start:] else layers

    def _matrices(self, dot: Node, side: int) -> Values:
        """Return all of a dot's operand, as [layer, batch, row, column]."""
        operand, (batch, contracted, free) = dot.operands[side], (axes[side] for axes in dot.spec)
        dims = operand.shape.dims
        grid = Place(np.ix_(*map(np.arange, dims)), len(dims))
        whole = np.broadcast_to(self.at(operand, grid), (3, *dims))
        groups = (batch, contracted, free) if side else (batch, free, contracted)
        ordered = whole.transpose(0, *(axis + 1 for group in groups for axis in group))
        return ordered.reshape(3, *(math.prod(dims[axis] for axis in group) for group in groups))

    def _reduced(self, node: Node, place: Place) -> Values:
        (operand, start), (axes, combiner) = node.operands, node.spec
        dims, inner = operand.shape.dims, _with_axis(place)
        kept = [axis for axis in range(len(dims)) if axis not in axes]
        coords = [*inner.coords, *unravel(np.arange(node.terms), [dims[axis] for axis in axes])]
        terms = self.at(operand, inner.moved(in_logical_order(coords, [*kept, *axes])))
        terms = terms + np.zeros(node.terms)
        first = self.at(start, place.moved([]))
        combine = COMBINERS[combiner]
        values = combine(first[0], combine.reduce(terms[0], axis=-1))
        if combiner == "add":
            ones = _exact(np.ones(node.terms))
            bounds = summed(node, terms, ones, lambda a, b: (a * b).sum(axis=-1))[1:]
        else:
            bounds = terms[1:].max(axis=-1) + (np.inf if combiner == "multiply" else 0)
        return rounded(node, np.stack(np.broadcast_arrays(values, *(bounds + first[1:]))))


def _with_axis(place: Place) -> Place:
    return Place([coord[..., None] for coord in place.coords], place.rank + 1)


def _exact(values: Values) -> Values:
    layers = np.zeros((3, *np.shape(values)))
    layers[0] = values
    return layers
