"""An operation's sizes and shapes, as the report gives them."""

import math

import numpy as np

from logwatch.model.report import Recovered
from logwatch.xla.hlo import Operation, UnsupportedError
from logwatch.xla.hlo.evaluator import Evaluator
from logwatch.xla.hlo.graph import CONTRACTIONS, Node
from logwatch.xla.hlo.places import Place, Values
from logwatch.xla.instruction import parse_instruction


def summary(operation: Operation) -> str:
    """Return what it is, with the shapes of its operands and result."""
    program = operation.program()
    what = "fusion"
    if not operation.text.endswith("\n}") and operation.role != "fusion":
        what = parse_instruction(operation.text).summary.partition("(")[0]
    elif operation.role == "bare":
        what = "program"
    outputs = operation.result.arrays()
    result = operation.result if operation.role == "fusion" else outputs[0]
    return f"{what}({', '.join(map(str, program.inputs))}) -> {result}"


def as_matmul(operation: Operation) -> Recovered | None:
    """Return M, K and N if the operation holds one matmul. N is minor in the output buffer."""
    reading = operation.program().buffers[0]
    sums = [node for node in reading.sums if node.opcode in CONTRACTIONS]
    if len(sums) != 1 or sums[0].opcode != "dot":
        return None
    (dot,) = sums
    m, n = (
        math.prod(operand.shape.dims[axis] for axis in free)
        for operand, free in zip(dot.operands, dot.spec.free, strict=True)
    )
    if _steps_through_rows(reading.root, dot) and n > 1:
        m, n = n, m
    return Recovered(m, dot.terms, n, dot.operands[0].shape.dtype)


def _steps_through_rows(root: Node, dot: Node) -> bool:
    """Say whether the next element of the output buffer takes the left operand's next row."""
    first = len(dot.spec.batch[0])

    def row(_: Evaluator, place: Place) -> Values:
        rows.extend(place.coords[first : first + len(dot.spec.free[0])])
        return np.zeros(())

    rows: list[np.ndarray] = []
    try:
        Evaluator(root, overrides={dot: row}).output([0, min(1, root.shape.size - 1)])
    except UnsupportedError:
        return False
    return any(coord.ndim and (coord[0] != coord[-1]).any() for coord in rows)
