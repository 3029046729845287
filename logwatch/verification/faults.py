"""Name the registered fault that reproduces a kernel's output on the caller's own inputs."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from logwatch.checks import fault_fit
from logwatch.checks.fault_fit import Prediction
from logwatch.faults import registry
from logwatch.faults.hypothesis import Explanation, FaultHypothesis
from logwatch.faults.target import MAX_TERMS, Target
from logwatch.numerics.arrays import Floats, round_to
from logwatch.numerics.formats import F64
from logwatch.verification.calls import UserCodeError
from logwatch.verification.operation import MatmulModel
from logwatch.verification.trial import TrialRun
from logwatch.verification.values import KernelInputs
from logwatch.xla.hlo import graph
from logwatch.xla.hlo.errors import UnsupportedError
from logwatch.xla.hlo.graph import ComparedBuffer, Node
from logwatch.xla.hlo.places import Indices
from logwatch.xla.hlo.shapes import row_major

#: The caller's epilogue is applied to at most this many values for one hypothesis. Each call counts
#: as at least _EPILOGUE_CALL_COST values.
_MAX_EPILOGUE_VALUES = 1 << 24
_EPILOGUE_CALL_COST = 1 << 14


def fault_in(operation: MatmulModel, trial: TrialRun, values: Floats) -> Explanation | None:
    """Return the fault that reproduces a side's values in the elements where they are off."""
    true = operation.values(trial.inputs)
    if true is None or true.size != values.size:
        return None
    error = np.nan_to_num(np.abs(values - true), nan=np.inf)
    floor = trial.storage_error(values)
    failing, strict_bound = trial.strict_check
    # Where both sides are within the bound, the larger errors show how one of them rounds.
    off = np.flatnonzero(failing if failing.any() else error > 2 * floor)
    if not off.size:
        return None
    if np.isnan(values[off]).all() and np.isfinite(true).all() and _is_tail(off, np.isnan(values)):
        return Explanation.of(registry.UNWRITTEN_NAN)
    at = fault_fit.sample_of(off)
    seen, true = values[at], true[at]
    if not seen.any() and not operation.relu and _is_tail(off, values == 0):
        return Explanation.of(registry.UNWRITTEN_ZERO)
    if not np.isfinite(seen).all():
        return None
    # Faulty values may be larger than the true ones, and so get a few last places of their own.
    bound = np.maximum(strict_bound, trial.typical_bound) + 4 * floor
    predictions = _predictions(operation, trial.inputs, at, seen)
    return fault_fit.best_fit(predictions, seen, true, floor[at], bound[at])


def counts_against_reference(operation: MatmulModel, found: Explanation) -> bool:
    """Say whether a reference that differs from ``operation`` in this way must be the wrong side.

    It could also be meant to compute something else, unless the caller has stated the epilogue.
    """
    if operation.epilogue and found.fault in (registry.EPILOGUE_MISSING, registry.EPILOGUE_TWICE):
        return True
    return bool(found.fault and found.fault.is_never_intended)


def _is_tail(off: Indices, is_blank: Floats) -> bool:
    """Say whether many elements are off and the last is blank, as in output never written."""
    return bool(off.size >= fault_fit.ENOUGH_VALUES and is_blank[-1])


def _predictions(
    operation: MatmulModel, inputs: KernelInputs, at: Indices, seen: Floats
) -> Iterator[Prediction]:
    sums = operation.product(inputs)
    if operation.epilogue:
        yield from _callers_epilogue(operation, inputs, sums, at)
    if not operation.factors:
        return
    left, right = operation.factors([tensor.values for tensor in inputs.tensors])
    if left.shape[-1] * at.size > MAX_TERMS or at.max() >= sums.size:
        return
    target = Target(ComparedBuffer(_graph(operation, inputs, left, right)), at.tolist())
    # The graph ends before the caller's epilogue, so nothing can be fitted to values from after it.
    for hypothesis in fault_fit.hypotheses(target, None if operation.epilogue else seen):
        with suppress(UnsupportedError, UserCodeError, ValueError):
            yield _closest_variant(hypothesis, operation, inputs, sums, seen)
    # The graph is in float64, to which the registered simulation of TF32 does not apply.
    for grid, how in (("tf32", "rounded"), ("tf32_truncated", "truncated")):
        with suppress(UserCodeError):
            narrow = operation.finish(round_to(left, grid) @ round_to(right, grid), inputs)
            description = f"{how} its f32 inputs to TF32, or to the same bits of f16"
            yield Prediction(Explanation.of(registry.TF32_INPUTS, description), narrow.ravel()[at])


def _callers_epilogue(
    operation: MatmulModel, inputs: KernelInputs, sums: Floats, at: Indices
) -> Iterator[Prediction]:
    """Leave out or repeat the caller's epilogue, which is a Python function and has no graph."""

    def finish(values: Floats) -> Floats:
        return operation.finish(values, inputs).reshape(sums.shape)

    twice = registry.EPILOGUE_TWICE
    early = f"{twice.description}, to the accumulator's initial zero and again to the sum"
    with suppress(UserCodeError, ValueError):
        yield Prediction(Explanation.of(registry.EPILOGUE_MISSING), sums.ravel()[at])
        yield Prediction(Explanation.of(twice), finish(finish(sums)).ravel()[at])
        started = finish(np.zeros(sums.shape)) + sums
        yield Prediction(Explanation.of(twice, early), finish(started).ravel()[at])


def _closest_variant(
    hypothesis: FaultHypothesis,
    operation: MatmulModel,
    inputs: KernelInputs,
    sums: Floats,
    seen: Floats,
) -> Prediction:
    predicted, at = hypothesis.predicted, hypothesis.target.indices
    variants = fault_fit.likeliest_variants(hypothesis)
    if operation.epilogue:
        variants = variants[: max(1, _MAX_EPILOGUE_VALUES // max(sums.size, _EPILOGUE_CALL_COST))]
        predicted = predicted.copy()
        for variant in variants:
            changed = sums.copy()
            changed.flat[at] = predicted[variant]
            predicted[variant] = operation.finish(changed, inputs).ravel()[at]
    found, values = fault_fit.closest_variant(hypothesis, variants, predicted, seen)
    # The graph's type is that of the simulation, not the kernel's.
    description = found.description.replace(" f64[", " of shape [")
    return Prediction(found._replace(description=description), values)


def _graph(operation: MatmulModel, inputs: KernelInputs, left: Floats, right: Floats) -> Node:
    """Write the operation as HLO nodes, on which the faults are defined."""
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    axes, dims = tuple(range(len(batch))), (*batch, left.shape[-2], right.shape[-1])
    operands = [_constant(np.broadcast_to(one, batch + one.shape[-2:])) for one in (left, right)]
    shape = row_major(F64.name, dims)
    node = graph.dot(shape, operands, (axes, axes), ((len(batch) + 1,), (len(batch),)))
    if operation.scale != 1:
        node = Node("multiply", shape, (node, graph.splat(operation.scale, shape)))
    if operation.bias is not None:
        bias = np.broadcast_to(inputs.tensors[operation.bias].values, dims)
        node = Node("add", shape, (node, _constant(bias)))
    return Node("maximum", shape, (node, graph.splat(0.0, shape))) if operation.relu else node


def _constant(values: Floats) -> Node:
    return Node("constant", row_major(F64.name, values.shape), (), values.ravel())
