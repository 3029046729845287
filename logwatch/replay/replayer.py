"""Replay fusions one after another, with one worker for each side."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np

from logwatch.judge.hlo_match.shapes import summary
from logwatch.model.kernel import Trial
from logwatch.model.replay import Replay, ReplayedSide
from logwatch.numerics.arrays import Array
from logwatch.numerics.formats import FORMATS
from logwatch.replay.conclude import AUTOTUNER, OWN, conclude
from logwatch.replay.faults import simulated_fault
from logwatch.replay.fusion import PreparedFusion
from logwatch.replay.gates import Operands, examine
from logwatch.replay.options import ReplayError, ReplayOptions, UnavailableError
from logwatch.replay.process import WorkerProcess
from logwatch.replay.sides import BACKEND_NAMES, CompiledSide, compile_side
from logwatch.xla.hlo import Operation, UnsupportedError
from logwatch.xla.hlo.errors import NONSENSE

#: XLA's default limit for |a - b| / (max(|a|, |b|) + 1).
_XLA_TOLERANCE = 0.1
#: XLA's comparison clips f16 values to this, so that an overflow matches the largest number.
_F16_LIMIT = 65505
#: Logs print six digits, and a sum that uses atomics varies in the last of them.
_PRINTED_RTOL = 2e-5
_ON_CPU = (
    "Both sides ran on XLA's CPU back end. That checks the fusion's arithmetic and this tool, and "
    "says nothing about Triton or cuBLAS."
)
_OTHER_OUTPUTS = "It has several outputs, and only the first that comes from a matmul was replayed."
_LIBRARY_CALL = (
    "In the dump this is a cuBLAS call. It was replayed with the algorithm that XLA picks now, "
    "which may not be the one that failed: replay cannot force a cuBLAS algorithm."
)


class Replayer:
    """Owns the two worker processes. Use it as a context manager, which ends them."""

    def __init__(self, options: ReplayOptions) -> None:
        self._options = options
        self._backends = ("triton", "cublas") if options.device == "gpu" else ("cpu", "cpu")
        self._workers: list[WorkerProcess | None] = [None, None]
        self._device_info: dict[str, str] = {}
        self._tile: str | None = None
        #: Each side's output for the autotuner's inputs, in the last replay.
        self.outputs: list[Array] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in filter(None, self._workers):
            worker.close()

    def replay(
        self,
        operation: Operation,
        tile: str | None = None,
        logged: Sequence[Trial] = (),
        own: Sequence[Array] | None = None,
    ) -> Replay:
        """Put both sides through the gates. If they cannot be run, the result's ``error`` says why.

        ``tile`` and ``logged`` are as for ``PreparedFusion``, and ``own`` are the user's operands.

        Raises:
            UnavailableError: there is no such Python, no jax or no GPU.
        """
        replay, self.outputs = outline(operation), []
        try:
            fusion = PreparedFusion(operation, tile, logged)
            self._measure(fusion, fusion.own_inputs(own) if own else None, replay)
        except UnavailableError:
            raise
        except ReplayError as error:
            replay.error = str(error)
        except MemoryError:
            replay.error = "this machine has too little memory for its buffers"
        except OSError as error:
            replay.error = f"its buffers cannot be written to a temporary folder ({error})"
        except (UnsupportedError, *NONSENSE) as error:
            replay.error = f"its true values cannot be computed ({error})"
        return replay

    def compile(self, fusion: PreparedFusion) -> list[CompiledSide]:
        """Compile both sides. Raises ``ReplayError``, naming the side."""
        # XLA caches a fusion's tuning for the life of the process, so another tile needs a new one.
        if (triton := self._workers[0]) and (fusion.tile or self._tile):
            triton.close()
        self._tile = fusion.tile
        compiled = []
        for side, backend in enumerate(self._backends):
            worker = self._worker(side)
            with self._errors_name_side(side):
                compiled.append(
                    compile_side(worker, backend, fusion.source, fusion.root, fusion.tile)
                )
        return compiled

    def _measure(self, fusion: PreparedFusion, own: Operands | None, replay: Replay) -> None:
        compiled = self.compile(fusion)
        replay.platform, replay.device = self._device_info["platform"], self._device_info["device"]
        replay.jax_version = self._device_info["jax"]

        def observe(inputs: str, outputs: list[Array]) -> None:
            if inputs == AUTOTUNER:
                replay.mismatches = _count_mismatches(outputs[0], outputs[1], fusion.spec.dtype)
                self.outputs = outputs

        given: dict[str, Callable[[], Operands]] = {AUTOTUNER: fusion.autotuner_inputs}
        if own:
            given[OWN] = lambda: own
        kernels = [partial(self._run, side, fusion) for side in (0, 1)]
        examined = examine(kernels, fusion.spec, given, observe)
        sides = []
        for side, (build, found) in enumerate(zip(compiled, examined, strict=True)):
            with self._errors_name_side(side):
                microseconds = round(self._worker(side).seconds() * 1e6, 1)
            logged = gave_logged_values(fusion.logged, side, self.outputs[side], fusion.spec.dtype)
            details = (microseconds, build.tile, build.same_fusion, logged)
            sides.append(ReplayedSide(build.backend, found.accuracy, found.gates, *details))
            replay.notes += build.notes
        replay.candidate, replay.reference = sides
        replay.elements, replay.sampled = fusion.root.shape.size, fusion.oracle.sampled
        replay.notes += [_OTHER_OUTPUTS] if fusion.has_other_outputs else []
        replay.notes += [_LIBRARY_CALL] if fusion.operation.role == "gemm" else []
        if replay.platform == "gpu" and self._options.device == "gpu":
            replay.conclusion = conclude(
                examined, sides, lambda side: simulated_fault(fusion, kernels[side])
            )
        else:
            replay.notes.append(_ON_CPU)

    def _run(self, side: int, fusion: PreparedFusion, inputs: Operands) -> Array:
        with self._errors_name_side(side):
            return self._worker(side).run(fusion.buffers(inputs))

    def _worker(self, side: int) -> WorkerProcess:
        """Return a side's worker, and start a new one if the last has failed."""
        worker = self._workers[side]
        if worker is None or worker.is_closed:
            worker = self._workers[side] = WorkerProcess(self._options)
            self._device_info = worker.start()
        return worker

    @contextmanager
    def _errors_name_side(self, side: int) -> Iterator[None]:
        try:
            yield
        except ReplayError as error:
            raise ReplayError(
                f"on the {BACKEND_NAMES[self._backends[side]]} side, {error}"
            ) from error


def outline(operation: Operation) -> Replay:
    """Return what is known of a fusion before it runs."""
    try:
        what = summary(operation)
    except UnsupportedError:
        what = f"fusion -> {operation.result}"
    source, library = operation.source_line, operation.library_line
    return Replay(operation.name, what, operation.file, source, library_line=library)


def _count_mismatches(one: Array, other: Array, dtype: str) -> int:
    """Count the elements that fail XLA's comparison."""
    if dtype == "f16":
        one, other = (np.clip(side, -_F16_LIMIT, _F16_LIMIT) for side in (one, other))
    with np.errstate(all="ignore"):
        close = np.abs(one - other) / (np.maximum(np.abs(one), np.abs(other)) + 1) < _XLA_TOLERANCE
    return int((~(close | (one == other) | (np.isnan(one) & np.isnan(other)))).sum())


def gave_logged_values(
    logged: Sequence[Trial], side: int, output: Array, dtype: str
) -> bool | None:
    """Say whether a side gave the values of any one logged comparison, or None if there is none.

    ``side`` is 0 for the candidate, and 1 for the reference.
    """
    trials = [trial for trial in logged if trial.indices and trial.sides_known]
    if not trials:
        return None
    grid = FORMATS.get(dtype)
    rtol = max(_PRINTED_RTOL, grid.spacing(1.0) if grid else 0)

    def is_same(index: int, printed: float) -> bool:
        if index >= output.size:
            return False
        value = float(output[index])
        if math.isnan(value):
            return math.isnan(printed)
        return math.isclose(value, printed, rel_tol=rtol)

    return any(
        all(map(is_same, trial.indices, trial.reference if side else trial.candidate))
        for trial in trials
    )
