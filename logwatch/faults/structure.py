"""Faults that compute another program: a step left out or repeated, an operand misread."""

import math
from collections.abc import Iterator
from itertools import combinations, islice

from logwatch.faults.hypothesis import FaultHypothesis, changed
from logwatch.faults.target import Target
from logwatch.xla.hlo import elementwise, movement
from logwatch.xla.hlo.evaluator import Evaluator, Override
from logwatch.xla.hlo.graph import CONTRACTIONS, Node, below
from logwatch.xla.hlo.places import Place, Values, in_buffer, ravel, reinterpreted
from logwatch.xla.hlo.shapes import Shape

#: Of each family, in a large fusion.
MAX_GUESSES = 24


def structural(target: Target) -> Iterator[FaultHypothesis]:
    for family in (_epilogues, _slices, _transposes, _batch_strides):
        yield from islice(family(target), MAX_GUESSES)


def _epilogues(target: Target) -> Iterator[FaultHypothesis]:
    if not target.reading.sums:
        return
    total = target.reading.sums[0]
    steps = [node for node in target.reading.nodes if node.opcode in elementwise.FUNCTIONS]
    after = {total}
    for node in sorted(target.reading.nodes, key=lambda node: node.depth):
        if not after.isdisjoint(node.operands):
            after.add(node)
    before = set(below(total))
    epilogue = [node for node in steps if node in after]
    # The whole epilogue, as far as it works on the sum element by element.
    whole = [node for node in epilogue[:MAX_GUESSES] if total in _in_place(node)]
    for node in epilogue[:8]:
        for position, operand in enumerate(node.operands):
            if operand in after and operand.shape.dtype != "pred":
                yield from _step(target, node, position)
    if len(whole) > 1:
        last = whole[0]
        yield changed(
            target, "epilogue_missing", {last: _same_as(total)}, "left out the epilogue", 2.5
        )
        again = {total: _from_scratch(last)}
        yield changed(target, "epilogue_twice", again, "applied the epilogue twice", 3)
    for node in steps:
        if node in before:
            name = "scale_missing" if node.opcode == "multiply" else "prologue_missing"
            for operand in node.operands[-2:]:
                story = f"left out the {node.opcode} on an operand"
                yield changed(target, name, {node: _same_as(operand)}, story, 3)


def _step(target: Target, node: Node, position: int) -> Iterator[FaultHypothesis]:
    def twice(evaluator: Evaluator, place: Place) -> Values:
        operands = [evaluator.at(operand, place) for operand in node.operands]
        operands[position] = elementwise.apply(node, operands)
        return elementwise.apply(node, operands)

    name, what = {
        "add": ("bias", "the bias"),
        "multiply": ("scale", "the scale"),
        "divide": ("scale", "the scale"),
    }.get(node.opcode, ("epilogue", f"the {node.opcode} of the epilogue"))
    skipped = {node: _same_as(node.operands[position])}
    yield changed(target, f"{name}_missing", skipped, f"left out {what}")
    if all(operand.shape.dims == node.shape.dims for operand in node.operands):
        yield changed(target, f"{name}_twice", {node: twice}, f"applied {what} twice", 1.5)


def _in_place(node: Node) -> set[Node]:
    """Return what a node reaches through elementwise operations alone."""
    found, waiting = {node}, [node]
    while waiting:
        if (one := waiting.pop()).opcode in elementwise.ELEMENTWISE:
            waiting += set(one.operands) - found
            found.update(one.operands)
    return found


def _same_as(node: Node) -> Override:
    return lambda evaluator, place: evaluator.at(node, place)


def _from_scratch(node: Node) -> Override:
    return lambda _, place: Evaluator(node).at(node, place.moved(place.coords))


def _slices(target: Target) -> Iterator[FaultHypothesis]:
    for node in target.reading.nodes:
        axes = range(len(node.shape.dims))
        if node.opcode in ("slice", "dynamic-slice"):
            cut = [
                axis for axis in axes if node.shape.dims[axis] < node.operands[0].shape.dims[axis]
            ]
            for ignored in [cut, *([axis] for axis in cut if len(cut) > 1)]:
                story = f"ignored the slice offset, and read the {node.opcode} from the start"
                yield changed(
                    target, "slice_offset_ignored", {node: _from_start(node, ignored)}, story
                )


def _from_start(node: Node, ignored: list[int]) -> Override:
    def read(evaluator: Evaluator, place: Place) -> Values:
        spec = node.spec or [(start, 1) for start in movement.starts(evaluator.at, node, place)]
        coords = [
            coord * stride + (0 if axis in ignored else start)
            for axis, (coord, (start, stride)) in enumerate(zip(place.coords, spec, strict=True))
        ]
        return evaluator.at(node.operands[0], place.moved(coords))

    return read


def _transposes(target: Target) -> Iterator[FaultHypothesis]:
    reading = target.reading
    factors = [o for node in reading.sums if node.opcode in CONTRACTIONS for o in node.operands]
    inputs = [node for node in reading.nodes if node.opcode == "parameter"]
    for node in dict.fromkeys([*factors, *inputs]):
        story = f"read the operand {node.shape} transposed"
        for override in _swapped(node):
            yield changed(target, "operand_transposed", {node: override}, story, 3)
    for override in _swapped(reading.root):
        story = "wrote its output transposed"
        yield changed(target, "output_transposed", {reading.root: override}, story, 4)


def _swapped(node: Node) -> Iterator[Override]:
    """Yield the ways to mistake a node's layout for one with two dimensions exchanged."""
    shape = node.shape
    for one, other in combinations([a for a in shape.order[::-1] if shape.dims[a] > 1], 2):
        exchange = {one: other, other: one}
        mistaken = shape._replace(order=tuple(exchange.get(axis, axis) for axis in shape.order))
        yield _reread(node, mistaken, shape)
        if shape.dims[one] != shape.dims[other]:
            yield _reread(node, shape, mistaken)


def _reread(node: Node, read_as: Shape, stored_as: Shape) -> Override:
    def read(evaluator: Evaluator, place: Place) -> Values:
        coords = reinterpreted(place.coords, read_as, stored_as)
        return evaluator.as_written(node, place.moved(coords))

    return read


def _batch_strides(target: Target) -> Iterator[FaultHypothesis]:
    """Step from one batch of an operand to the next by nothing, one row, or half or two batches."""
    dots = [node for node in target.reading.sums if node.opcode == "dot"]
    for node in dots:
        for operand, batch in zip(node.operands, node.spec.batch, strict=True):
            if not batch or set(batch) != set(operand.shape.order[: len(batch)]):
                continue
            matrix = operand.shape.physical_dims[len(batch) :]
            right = math.prod(matrix)
            for stride in sorted({0, *matrix, right // 2, right * 2} - {right}):
                story = (
                    f"stepped through the batches of the operand {operand.shape} by {stride:,} "
                    f"elements instead of {right:,}"
                )
                override = {operand: _restrided(operand, right, stride)}
                guess = changed(target, "wrong_batch_stride", override, story, 4)
                if not stride:
                    # That is a matmul whose batches share the operand.
                    guess.is_reversible = lambda _: True
                yield guess


def _restrided(node: Node, right: int, stride: int) -> Override:
    shape = node.shape

    def read(evaluator: Evaluator, place: Place) -> Values:
        flat = ravel([place.coords[axis] for axis in shape.order], shape.physical_dims)
        moved = (flat // right * stride + flat % right) % shape.size
        return evaluator.as_written(node, place.moved(in_buffer(moved, shape)))

    return read
