"""Gates on how a kernel runs, apart from its values: ORD-02, RES-01 and RES-02."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from logwatch.checks.errors import differs
from logwatch.replay.gates import REPEATS
from logwatch.verification import arrays
from logwatch.verification.calls import Callee, UserCodeError, guarded, packages_of
from logwatch.verification.cause import Cause
from logwatch.verification.gate_outcome import GateOutcome, failed, not_applicable, passed
from logwatch.verification.pair import KernelPair
from logwatch.verification.trial import TrialRun
from logwatch.verification.values import KernelInputs, KernelOutput, leaves, output_leaves

#: Each resource: its limit on current NVIDIA GPUs, and its names in Triton, CuPy and a plain dict.
_LIMITS = {
    "registers a thread": (255, ("n_regs", "num_regs", "registers")),
    "bytes of shared memory": (227 * 1024, ("shared", "shared_size_bytes", "shared_memory")),
    "columns of tensor memory": (512, ("tmem_size", "tensor_memory")),
}
_COMPILERS = {"triton", "cupy"}


def repeatability(pair: KernelPair) -> GateOutcome:
    first = pair.first
    try:
        if written := _written(pair, pair.candidate) - _written(pair, pair.reference):
            number = min(written)
            return failed(f"The candidate changes its input {first.names[number]}.", first)
        runs, is_reused = _repeated(pair, pair.candidate)
        theirs, is_reused_too = _repeated(pair, pair.reference)
    except UserCodeError as error:
        return failed(f"Called again on {first.label}, one side raised {error}.", first)
    if is_reused and not is_reused_too:
        return failed("A later call overwrites the array that an earlier one returned.", first)
    if any(run.shapes != runs[0].shapes for run in runs):
        return failed(f"The shape of the output changes between runs on {first.label}.", first)
    varying = max(int(differs(runs[0].flat, run.flat).sum()) for run in runs)
    if not varying:
        return passed(f"{REPEATS} runs gave the same values in fresh buffers, and kept the inputs.")
    trial = TrialRun(pair, first)
    is_slight = trial.has_values and not any(
        trial.outside(trial.rounding, run.flat)[0].any() for run in runs
    )
    if is_slight and any(differs(theirs[0].flat, run.flat).any() for run in theirs):
        return passed("Runs differ within rounding, as the reference's do.")
    reason = f"{varying:,} of {runs[0].flat.size:,} elements differ between runs on {first.label}."
    reordered = Cause("rounding", "They differ no more than sums in another order do.")
    return failed(reason, first, reordered if is_slight else None)


def _written(pair: KernelPair, callee: Callee) -> set[int]:
    """Return the inputs that a call changes, but for buffers whose contents do not matter."""
    first = pair.first
    with guarded():
        built = [arrays.build(tensor, callee.library) for tensor in first.tensors]
        before = [arrays.read(array).values for array in built]
        KernelOutput.of(callee.apply(first.filled(built)))
        after = [arrays.read(array).values for array in built]
    pairs = enumerate(zip(before, after, strict=True))
    changed = {n for n, (a, b) in pairs if not np.array_equal(a, b, equal_nan=True)}
    return {number for number in changed if not _is_scratch(pair, number)}


def _is_scratch(pair: KernelPair, number: int) -> bool:
    if not pair.first.tensors[number].is_float:
        return False
    output = pair.reference.attempt(pair.first.with_values(number, math.nan))
    return bool(output and np.array_equal(output.flat, pair.expected.flat, equal_nan=True))


def _repeated(pair: KernelPair, callee: Callee) -> tuple[list[KernelOutput], bool]:
    """Run on the same values with other inputs in between, as state may be left over."""
    with guarded():
        kept = callee.apply(pair.first.build(callee.library))
        runs = [KernelOutput.of(kept)]
        callee.attempt(_other(pair))
        is_reused = bool(differs(KernelOutput.of(kept).flat, runs[0].flat).any())
    return [*runs, *(callee(pair.first) for _ in range(REPEATS - 1))], is_reused


def _other(pair: KernelPair) -> KernelInputs:
    other = pair.draws[1]
    return other.scaled(pair.domain.scalable, 0.5) if other.same_as(pair.first) else other


def device(pair: KernelPair) -> GateOutcome:
    try:
        given, returned = _places(pair, pair.candidate)
        theirs = _places(pair, pair.reference)[1]
    except UserCodeError as error:
        return not_applicable(f"Called again, one side raised {error}.")
    if not given:
        return not_applicable("These inputs belong to no device.")
    if not returned:
        return not_applicable("The output is no array that the inputs' library has placed.")
    if strayed := sorted(returned - given - theirs):
        where = f"The inputs are on {', '.join(sorted(given))}, and the output is on {strayed[0]}."
        return failed(where, pair.first)
    like = "the inputs" if returned <= given else "the reference's"
    return passed(f"The output is on {', '.join(sorted(returned))}, like {like}.")


def _places(pair: KernelPair, callee: Callee) -> tuple[set[str], set[str]]:
    with guarded():
        built = pair.first.build(callee.library)
        inputs = [leaf for _, leaf in leaves(built) if arrays.is_array(leaf)]
        outputs = [one for one in output_leaves(callee.apply(built)) if arrays.is_array(one)]
        # A library that is handed NumPy arrays puts them where it likes.
        if all(arrays.owner(one) == "numpy" for one in inputs):
            outputs = [one for one in outputs if arrays.owner(one) == "numpy"]
        given, returned = ({arrays.place_of(one) for one in side} for side in (inputs, outputs))
    return set(filter(None, given)), set(filter(None, returned))


def resources(pair: KernelPair, compiled: Any = None) -> GateOutcome:
    holders = [compiled] if compiled is not None else [pair.candidate.function]
    if compiled is None:
        holders += [one for one in pair.reached if packages_of([one]) & _COMPILERS]
    most: dict[str, int] = {}
    for kernel in (kernel for holder in holders for kernel in _kernels(holder, bool(pair.output))):
        for what, (_, names) in _LIMITS.items():
            if used := [n for name in names if type(n := _stated(kernel, name)) is int]:
                most[what] = max(most.get(what, 0), *used)
    if not most:
        return not_applicable("No compiled GPU kernel states its registers and shared memory.")
    for what, amount in most.items():
        if amount > (limit := _LIMITS[what][0]):
            return failed(f"It takes {amount:,} {what}, and a GPU has {limit:,}.", pair.first)
    return passed(f"It takes {' and '.join(f'{n:,} {what}' for what, n in most.items())}.")


def _kernels(holder: Any, has_run: bool, depth: int = 0) -> Iterator[Any]:
    """Yield an object, and the kernels that Triton has compiled for it."""
    yield holder
    if depth > 4 or isinstance(holder, type):
        return
    inner: list[Any] = list(holder) if isinstance(holder, list | tuple) else []
    with suppress(Exception):
        # An autotuner wraps the function, which has a cache of kernels for each device.
        inner += [getattr(holder, name, None) for name in ("fn", "compiled")]
        for cache in getattr(holder, "device_caches", {}).values():
            # One that an autotuner found too large was never loaded, and has no registers.
            inner += [one for one in cache[0].values() if not has_run or hasattr(one, "n_regs")]
    for one in inner:
        if one is not None:
            yield from _kernels(one, has_run, depth + 1)


def _stated(kernel: Any, name: str) -> Any:
    with suppress(Exception):
        for holder in (kernel, getattr(kernel, "metadata", None)):
            value = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
            if value is not None:
                return value
    return None
