"""Compute a fusion's output in float64 for any inputs, with bounds on what rounding can do to it.

Each node of the graph yields the three layers that ``error_bounds`` describes. The bounds are worst
cases, carried through the prologue and the epilogue, so that a correct kernel never exceeds them.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from logwatch.checks.errors import Positions, TrueValues
from logwatch.faults.simulations.precision import narrow_sums
from logwatch.replay.error_bounds import (
    elementwise_layers,
    operand_layers,
    sum_layers,
    with_rounding,
)
from logwatch.replay.gates import Operands
from logwatch.replay.jax_source import operand_number
from logwatch.xla.hlo import UnsupportedError, elementwise, movement
from logwatch.xla.hlo.evaluator import COMBINERS, Evaluator, Override, dot_taps
from logwatch.xla.hlo.graph import ComparedBuffer, Node
from logwatch.xla.hlo.places import Place, Values, in_buffer, in_logical_order, unravel
from logwatch.xla.hlo.shapes import Shape

# These limits are practical choices that bound the time and memory for one set of inputs.
#: If an array of a dot has more elements than this, or the dots more products, the output is
#: sampled.
MAX_WHOLE, MAX_PRODUCTS = 1 << 23, 1 << 34
#: A sample takes about this many products, within these limits on its number of elements.
_SAMPLE_PRODUCTS, _MIN_SAMPLE, _MAX_SAMPLE = 1 << 24, 256, 1 << 16
#: The output is computed in chunks of about this many products.
_CHUNK_PRODUCTS = 1 << 19
#: A fusion is refused if a single element takes more terms than this.
_MAX_TERMS = 1 << 23


class FusionOracle:
    """Gives the true values of one of a fusion's outputs, or of a sample if it is large.

    The inputs have their logical shapes, and positions count in the output buffer's memory order.
    """

    def __init__(self, buffer: ComparedBuffer, operands: Sequence[Shape]) -> None:
        self._buffer, self._root = buffer, buffer.root
        self._numbers = {
            node: operand_number(node, operands)
            for node in buffer.nodes
            if node.opcode == "parameter"
        }
        dots = [node for node in buffer.sums if node.opcode == "dot"]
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
        """Return the true values. If they are a sample, it includes the ``wanted`` positions."""
        size = self._root.shape.size
        if self.sampled:
            uniform = np.random.default_rng(0).choice(size, self.sampled, replace=False)
            positions = np.concatenate([uniform, np.setdiff1d(wanted, uniform)])
        else:
            positions = np.arange(size)
        layers = _LayerEvaluator(self._parameters(inputs), self._by_matmul)
        step = max(1, _CHUNK_PRODUCTS // self._terms)
        parts = []
        with np.errstate(all="ignore"):
            for start in range(0, len(positions), step):
                flat = positions[start : start + step]
                part = layers.at(self._root, Place(in_buffer(flat, self._root.shape), 1))
                parts.append(np.broadcast_to(part, (3, len(flat))))
        values, *bounds = np.concatenate(parts, axis=1)
        bound, bf16_bound = (np.where(np.isnan(one), np.inf, one) for one in bounds)
        return TrueValues(
            positions, values, bound, np.maximum(bound, bf16_bound), self.sampled or size
        )

    def narrow_accumulators(
        self, inputs: Operands, positions: Positions
    ) -> list[tuple[str, Values]]:
        """Return what each kind of narrow accumulator gives, with its description."""
        main = self._buffer.sums[0]
        descriptions, override = narrow_sums(main)
        overrides: dict[Node, Override] = {main: override}
        for node, read in self._parameters(inputs).items():
            overrides[node] = partial(lambda read, _, place: read(place), read)
        try:
            values = Evaluator(self._root, overrides=overrides).output(positions)
        except UnsupportedError:
            return []
        return list(zip(descriptions, values, strict=True)) if values.ndim == 2 else []

    def _parameters(self, inputs: Operands) -> dict[Node, Callable[[Place], Values]]:
        def read(number: int, place: Place) -> Values:
            return np.asarray(inputs[number][tuple(place.coords)], np.float64)

        return {node: partial(read, number) for node, number in self._numbers.items()}


def _terms_per_element(root: Node, *, without_dots: bool) -> int:
    """Return how many values have to be read to compute one element of the output."""

    @cache
    def cost(node: Node) -> int:
        if without_dots and node.opcode == "dot":
            return 1
        return max(node.terms, 1) * max(map(cost, node.operands), default=1)

    return cost(root)


class _LayerEvaluator:
    """Evaluates the three layers of each node.

    With ``by_matmul``, each dot is computed whole by NumPy. Otherwise only the elements that are
    asked for are summed.
    """

    def __init__(self, parameters: dict[Node, Callable[[Place], Values]], by_matmul: bool) -> None:
        self._parameters = parameters
        self._products: dict[Node, Values] | None = {} if by_matmul else None

    def at(self, node: Node, place: Place) -> Values:
        """Return a node's layers at a place, as an array [layer, *the place's axes]."""
        if node not in place.known:
            layers = self._computed(node, place)
            missing = (1,) * (place.rank + 1 - layers.ndim)
            place.known[node] = layers.reshape(3, *missing, *layers.shape[1:])
        return place.known[node]

    def _computed(self, node: Node, place: Place) -> Values:
        if node.opcode == "parameter":
            return operand_layers(node.shape.dtype, self._parameters[node](place))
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
            return sum_layers(node, left, right, lambda a, b: (a * b * ones).sum(axis=-1))
        if node not in self._products:
            product = sum_layers(node, self._matrices(node, 0), self._matrices(node, 1), np.matmul)
            self._products[node] = product.reshape(3, *node.shape.dims)
        return np.stack([layer[tuple(place.coords)] for layer in self._products[node]])

    def _operand(self, user: Node, node: Node, place: Place) -> Values:
        """Return the layers of an operand, or only its values if it is the start of a slice."""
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
            bounds = sum_layers(node, terms, ones, lambda a, b: (a * b).sum(axis=-1))[1:]
        else:
            bounds = terms[1:].max(axis=-1) + (np.inf if combiner == "multiply" else 0)
        return with_rounding(node, np.stack(np.broadcast_arrays(values, *(bounds + first[1:]))))


def _with_axis(place: Place) -> Place:
    """Return the place with a further last axis, for the terms of a sum."""
    return Place([coord[..., None] for coord in place.coords], place.rank + 1)


def _exact(values: Values) -> Values:
    """Return the layers of values that have no error."""
    layers = np.zeros((3, *np.shape(values)))
    layers[0] = values
    return layers
