"""Name the registered fault that reproduces the output of a side which failed its gates."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from logwatch.checks import fault_fit
from logwatch.checks.errors import beyond
from logwatch.faults.hypothesis import Explanation
from logwatch.faults.target import MAX_TERMS, Target
from logwatch.numerics.arrays import Floats, spacing
from logwatch.replay.fusion import PreparedFusion
from logwatch.replay.gates import KernelFunction, Operands
from logwatch.replay.jax_source import operand_number
from logwatch.xla.hlo import UnsupportedError
from logwatch.xla.hlo.graph import ComparedBuffer, Node


def simulated_fault(fusion: PreparedFusion, run: KernelFunction) -> Explanation | None:
    """Run a side once more, and return the fault that gives its wrong values, if any does.

    The inputs have both signs. On the autotuner's positive ones, all sums are so alike that a wrong
    scale could pass for a dropped part of the sum.
    """
    inputs = fusion.spec.generate("normal")
    true = fusion.oracle(inputs, np.zeros(0, np.int64))
    values = run(inputs)[true.positions].astype(np.float64)
    failing = np.flatnonzero(beyond(values, true.values, true.bound))
    if not failing.size:
        return None
    sample = fault_fit.sample_of(failing[np.argsort(true.positions[failing])])
    seen = values[sample]
    buffer = ComparedBuffer(_with_inputs(fusion, inputs))
    if not np.isfinite(seen).all() or buffer.terms * sample.size > MAX_TERMS:
        return None
    floor = spacing(buffer.root.shape.dtype, seen)
    with suppress(UnsupportedError):
        target = Target(buffer, true.positions[sample].tolist())
        # The bound is for the true values. Faulty ones may be larger, and so round more coarsely.
        bound = true.bound[sample] + floor
        predictions = _predictions(target, seen)
        return fault_fit.best_fit(predictions, seen, true.values[sample], floor, bound)
    return None


def _predictions(target: Target, seen: Floats) -> Iterator[fault_fit.Prediction]:
    for hypothesis in fault_fit.hypotheses(target, seen):
        with suppress(UnsupportedError):
            variants = fault_fit.likeliest_variants(hypothesis)
            yield fault_fit.closest_variant(hypothesis, variants, hypothesis.predicted, seen)


def _with_inputs(fusion: PreparedFusion, inputs: Operands) -> Node:
    """Return the fusion's graph with these inputs as constants, in place of the autotuner's."""

    @cache
    def copy(node: Node) -> Node:
        if node.opcode == "parameter":
            values = inputs[operand_number(node, fusion.operands)]
            return Node("constant", node.shape, (), values.ravel())
        return replace(node, operands=tuple(map(copy, node.operands)))

    return copy(fusion.root)
