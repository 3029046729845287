"""Hold the faults that ``explain`` knows against a kernel's output, and name one that gives it."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from logwatch.checks.errors import rms
from logwatch.faults.accumulators import accumulators
from logwatch.faults.hypothesis import FaultHypothesis
from logwatch.faults.matcher import MAX_TERMS, Explanation
from logwatch.faults.partial_sums import partial_sums
from logwatch.faults.placement import Surroundings
from logwatch.faults.structure import structural
from logwatch.faults.target import Target
from logwatch.numerics.arrays import Floats, round_to
from logwatch.numerics.formats import FORMATS
from logwatch.verification.calls import UserCodeError
from logwatch.verification.operation import MatmulModel
from logwatch.verification.trial import TrialRun
from logwatch.verification.values import KernelInputs
from logwatch.xla.hlo import graph
from logwatch.xla.hlo.errors import UnsupportedError
from logwatch.xla.hlo.graph import ComparedBuffer, Node
from logwatch.xla.hlo.places import Indices
from logwatch.xla.hlo.shapes import row_major

_SAMPLE = 32
#: A simulation must leave less than this share of the error unexplained.
_FIT = 0.1
#: Fewer values than this could be hit by one of thousands of versions, so a second seed must agree.
_TELLING = 8
#: The caller's epilogue is applied to no more values than this, over all versions of a fault.
_MAX_FINISHED = 1 << 24

#: A fault's name, kind and story, and the values that it gives at the sampled positions.
_Simulated = tuple[Explanation, Floats]


def fault_in(operation: MatmulModel, trial: TrialRun, values: Floats) -> Explanation | None:
    """Return the fault that reproduces a side's values in the elements where they are off."""
    true = operation.values(trial.inputs)
    if true is None or true.size != values.size:
        return None
    error = np.nan_to_num(np.abs(values - true), nan=np.inf)
    floor = trial.storage_error(values)
    # Where both sides are within the bound, the larger errors show how one of them rounds.
    off = np.flatnonzero(
        trial.strict_check[0] if trial.strict_check[0].any() else error > 2 * floor
    )
    if not off.size:
        return None
    if np.isnan(values[off]).all() and np.isfinite(true).all() and _is_tail(off, np.isnan(values)):
        return Explanation("unwritten_nan", "bug", "is NaN there, as output never written is", 0)
    at = off[np.unique(np.linspace(0, off.size - 1, _SAMPLE).astype(int))]
    seen, true = values[at], true[at]
    if not seen.any() and not operation.relu and _is_tail(off, values == 0):
        return Explanation("unwritten_zero", "bug", "is 0 there, as output never written is", 0)
    if not np.isfinite(seen).all():
        return None
    best: tuple[float, Explanation] | None = None
    bound = np.maximum(trial.strict_check[1], trial.typical_bound) + 4 * floor
    # One value of a narrow type is matched by chance, so few values must be matched closely.
    limit = _FIT if at.size >= _TELLING else 1e-3
    for fault, predicted in _simulated(operation, trial.inputs, at, seen):
        gaps = np.abs(predicted - seen)
        left = rms(np.maximum(0, gaps - floor[at]) if at.size >= _TELLING else gaps)
        left /= rms(seen - true)
        is_whole = fault.kind == "rounding" or bool((gaps <= bound[at]).all())
        is_better = best is None or left < best[0] / 2
        if np.isfinite(predicted).all() and left <= limit and is_whole and is_better:
            best = left, fault
    return best[1] if best else None


def _is_tail(off: Indices, blank: Floats) -> bool:
    """Output that was never written is many elements, and ends with the last."""
    return bool(off.size >= _TELLING and blank[-1])


def _simulated(
    operation: MatmulModel, inputs: KernelInputs, at: Indices, seen: Floats
) -> Iterator[_Simulated]:
    sums = operation.product(inputs)
    if operation.epilogue:
        yield from _epilogue_faults(operation, inputs, sums, at)
    if not operation.factors:
        return
    left, right = operation.factors([tensor.values for tensor in inputs.tensors])
    if left.shape[-1] * at.size > MAX_TERMS or at.max() >= sums.size:
        return
    target = Target(ComparedBuffer(_graph(operation, inputs, left, right)), at.tolist())
    guesses = [*structural(target), *partial_sums(target), *accumulators(target)]
    if not operation.epilogue:
        guesses += Surroundings(target).misplacements(seen.tolist())
    for guess in [*guesses, *accumulators(target, split=True)]:
        with suppress(UnsupportedError, UserCodeError, ValueError):
            yield _closest(guess, operation, inputs, sums, seen)
    for grid, how in (("tf32", "rounded"), ("tf32_truncated", "truncated")):
        with suppress(UserCodeError):
            narrow = operation.finish(round_to(left, grid) @ round_to(right, grid), inputs)
            story = f"{how} its f32 inputs to TF32, or to the same bits of f16"
            yield Explanation("tf32_inputs", "rounding", story, 0), narrow.ravel()[at]


def _epilogue_faults(
    operation: MatmulModel, inputs: KernelInputs, sums: Floats, at: Indices
) -> Iterator[_Simulated]:
    def finish(values: Floats) -> Floats:
        return operation.finish(values, inputs).reshape(sums.shape)

    twice = "applied the epilogue twice"
    early = f"{twice}, to the accumulator's initial zero and again to the sum"
    with suppress(UserCodeError, ValueError):
        yield Explanation("epilogue_missing", "bug", "left out the epilogue", 0), sums.ravel()[at]
        yield Explanation("epilogue_twice", "bug", twice, 0), finish(finish(sums)).ravel()[at]
        started = finish(np.zeros(sums.shape)) + sums
        yield Explanation("epilogue_twice", "bug", early, 0), finish(started).ravel()[at]


def _closest(
    guess: FaultHypothesis, operation: MatmulModel, inputs: KernelInputs, sums: Floats, seen: Floats
) -> _Simulated:
    predicted, at = guess.predicted, guess.target.indices
    versions = np.argsort(np.broadcast_to(guess.price, len(predicted)), kind="stable")
    if operation.epilogue:
        versions = versions[: max(1, _MAX_FINISHED // max(sums.size, 1 << 14))]
        predicted = predicted.copy()
        for version in versions:
            changed = sums.copy()
            changed.flat[at] = predicted[version]
            predicted[version] = operation.finish(changed, inputs).ravel()[at]
    misses = np.nan_to_num(np.abs(predicted[versions] - seen).max(axis=-1), nan=np.inf)
    best = int(versions[misses.argmin()])
    # The graph's type is that of the simulation, not the kernel's.
    story = guess.tell(best).replace(" f64[", " of shape [")
    return Explanation(guess.fault, guess.kind, story, 0, guess.is_reversible(best)), predicted[
        best
    ]


def _graph(operation: MatmulModel, inputs: KernelInputs, left: Floats, right: Floats) -> Node:
    """Write the operation as the nodes that the faults are defined on."""
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    axes, dims = tuple(range(len(batch))), (*batch, left.shape[-2], right.shape[-1])
    operands = [_constant(np.broadcast_to(one, batch + one.shape[-2:])) for one in (left, right)]
    shape = row_major(FORMATS["f64"].name, dims)
    node = graph.dot(shape, operands, (axes, axes), ((len(batch) + 1,), (len(batch),)))
    if operation.scale != 1:
        node = Node("multiply", shape, (node, graph.splat(operation.scale, shape)))
    if operation.bias is not None:
        bias = np.broadcast_to(inputs.tensors[operation.bias].values, dims)
        node = Node("add", shape, (node, _constant(bias)))
    return Node("maximum", shape, (node, graph.splat(0.0, shape))) if operation.relu else node


def _constant(values: Floats) -> Node:
    return Node("constant", row_major("f64", values.shape), (), values.ravel())
