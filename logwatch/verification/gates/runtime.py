"""The gates on how a kernel runs, apart from its values: ORD-02, RES-01 and RES-02."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from logwatch.checks import probes
from logwatch.checks.errors import differs
from logwatch.checks.repeatability import RUNS, compare_runs
from logwatch.numerics.arrays import Array
from logwatch.verification import arrays
from logwatch.verification.calls import Callee, UserCodeError, guarded, packages_of
from logwatch.verification.cause import Cause
from logwatch.verification.gates.outcome import GateOutcome, failed, not_applicable, passed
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
#: How many layers of wrappers are searched for a compiled kernel. The limit also ends any cycle.
_MAX_WRAPPERS = 4


def repeatability(pair: KernelPair) -> GateOutcome:
    """ORD-02: repeated runs must agree, keep their inputs, and return fresh buffers."""
    first = pair.first
    try:
        if written := _overwritten_inputs(pair, pair.candidate) - _overwritten_inputs(
            pair, pair.reference
        ):
            number = min(written)
            return failed(f"The candidate changes its input {first.names[number]}.", first)
        runs, reuses_buffer = _repeated_runs(pair, pair.candidate)
        theirs, reference_reuses_buffer = _repeated_runs(pair, pair.reference)
    except UserCodeError as error:
        return failed(f"Called again on {first.label}, one side raised {error}.", first)
    if reuses_buffer and not reference_reuses_buffer:
        return failed("A later call overwrites the array that an earlier one returned.", first)
    if any(run.shapes != runs[0].shapes for run in runs):
        return failed(f"The shape of the output changes between runs on {first.label}.", first)
    trial = cache(lambda: TrialRun(pair, first))

    def within_rounding(*outputs: Array) -> bool:
        checks = (trial().check(trial().rounding, output) for output in outputs)
        return trial().has_values and not any(check.failing.any() for check in checks)

    varying, is_rounding = compare_runs((run.flat for run in runs), within_rounding)
    if not varying:
        return passed(f"{RUNS} runs gave the same values in fresh buffers, and kept the inputs.")
    if is_rounding and compare_runs((run.flat for run in theirs), lambda *_: True).elements:
        return passed("Runs differ within rounding, as the reference's do.")
    reason = f"{varying:,} of {runs[0].flat.size:,} elements differ between runs on {first.label}."
    reordered = Cause("rounding", "They differ no more than sums in another order do.")
    return failed(reason, first, reordered if is_rounding else None)


def _overwritten_inputs(pair: KernelPair, callee: Callee) -> set[int]:
    """Return the inputs that a call changes, other than scratch buffers."""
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
    """Say whether the reference ignores the contents of an input."""
    if not pair.first.tensors[number].is_float:
        return False
    output = pair.reference.attempt(pair.first.with_values(number, math.nan))
    return bool(output and np.array_equal(output.flat, pair.expected.flat, equal_nan=True))


def _repeated_runs(pair: KernelPair, callee: Callee) -> tuple[list[KernelOutput], bool]:
    """Return the outputs of repeated runs, and whether a later call overwrote the first.

    One run on other inputs comes in between, to expose state that a call leaves behind.
    """
    with guarded():
        kept = callee.apply(pair.first.build(callee.library))
        runs = [KernelOutput.of(kept)]
        callee.attempt(_other_inputs(pair))
        reuses_buffer = bool(differs(KernelOutput.of(kept).flat, runs[0].flat).any())
    return [*runs, *(callee(pair.first) for _ in range(RUNS - 1))], reuses_buffer


def _other_inputs(pair: KernelPair) -> KernelInputs:
    other, halved = pair.draws[1], probes.scaled(-1).on(pair.domain.scalable)
    return other.probed(halved) if other.same_as(pair.first) else other


def device(pair: KernelPair) -> GateOutcome:
    """RES-01: the output must be on the device of the inputs, or of the reference's output."""
    try:
        given, returned = _devices(pair, pair.candidate)
        theirs = _devices(pair, pair.reference)[1]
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


def _devices(pair: KernelPair, callee: Callee) -> tuple[set[str], set[str]]:
    """Return the devices of a call's inputs, and those of its outputs."""
    with guarded():
        built = pair.first.build(callee.library)
        inputs = [leaf for _, leaf in leaves(built) if arrays.is_array(leaf)]
        outputs = [one for one in output_leaves(callee.apply(built)) if arrays.is_array(one)]
        # A library that is handed NumPy arrays puts them where it likes.
        if all(arrays.owner(one) == "numpy" for one in inputs):
            outputs = [one for one in outputs if arrays.owner(one) == "numpy"]
        given, returned = ({arrays.device_name(one) for one in side} for side in (inputs, outputs))
    return set(filter(None, given)), set(filter(None, returned))


def resources(pair: KernelPair, compiled: Any = None) -> GateOutcome:
    """RES-02: a compiled GPU kernel must fit into a GPU's registers and on-chip memory."""
    holders = [compiled] if compiled is not None else [pair.candidate.function]
    if compiled is None:
        holders += [one for one in pair.objects_used if packages_of([one]) & _COMPILERS]
    most: dict[str, int] = {}
    for kernel in (kernel for holder in holders for kernel in _kernels(holder, bool(pair.output))):
        for what, (_, names) in _LIMITS.items():
            if used := [n for name in names if type(n := _attribute(kernel, name)) is int]:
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
    if depth > _MAX_WRAPPERS or isinstance(holder, type):
        return
    inner: list[Any] = list(holder) if isinstance(holder, list | tuple) else []
    with suppress(Exception):
        # An autotuner wraps the function, which has a cache of kernels for each device.
        inner += [getattr(holder, name, None) for name in ("fn", "compiled")]
        for entry in getattr(holder, "device_caches", {}).values():
            # One that an autotuner found too large was never loaded, and has no registers.
            inner += [one for one in entry[0].values() if not has_run or hasattr(one, "n_regs")]
    for one in inner:
        if one is not None:
            yield from _kernels(one, has_run, depth + 1)


def _attribute(kernel: Any, name: str) -> Any:
    """Return an attribute or a key of a kernel or of its metadata, or else None."""
    with suppress(Exception):
        for holder in (kernel, getattr(kernel, "metadata", None)):
            value = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
            if value is not None:
                return value
    return None
