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
from logwatch.replay.gates import Operands, examine
from logwatch.replay.options import ReplayError, ReplayOptions, UnavailableError
from logwatch.replay.process import WorkerProcess
from logwatch.replay.sides import NAMES, CompiledSide, compile_side
from logwatch.replay.task import PreparedFusion
from logwatch.xla.hlo import Operation, UnsupportedError
from logwatch.xla.hlo.errors import NONSENSE

#: XLA's default for |a - b| / (max(|a|, |b|) + 1).
_TOLERANCE = 0.1
#: Logs print six digits, and a sum that uses atomics varies in the last of them.
_PRINTED = 2e-5
_ON_CPU = (
    "Both sides ran on XLA's CPU back end. That checks the fusion's arithmetic and this tool, and "
    "says nothing about Triton or cuBLAS."
)
_OTHER_OUTPUTS = "It has several outputs, and only the first that comes from a matmul was replayed."


class Replayer:
    """Use it as a context manager, which ends the workers."""

    def __init__(self, options: ReplayOptions) -> None:
        self._options = options
        self._backends = ("triton", "cublas") if options.device == "gpu" else ("cpu", "cpu")
        self._workers: list[WorkerProcess | None] = [None, None]
        self._facts: dict[str, str] = {}
        self._tile: str | None = None
        #: What each side made of the autotuner's inputs in the last replay.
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
        """What keeps this one fusion from running is in the result's ``error``.

        Raises:
            UnavailableError: there is no such Python, no jax or no GPU.
        """
        replay, self.outputs = outline(operation), []
        try:
            task = PreparedFusion(operation, tile, logged)
            self._measure(task, task.own_inputs(own) if own else None, replay)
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

    def compile(self, task: PreparedFusion) -> list[CompiledSide]:
        """Compile both sides. Raises ``ReplayError``, naming the side."""
        # A process remembers the winner for a fusion, whatever options it is given later.
        if (triton := self._workers[0]) and (task.tile or self._tile):
            triton.close()
        self._tile = task.tile
        compiled = []
        for side, backend in enumerate(self._backends):
            worker = self._worker(side)
            with self._naming(side):
                compiled.append(compile_side(worker, backend, task.source, task.root, task.tile))
        return compiled

    def _measure(self, task: PreparedFusion, own: Operands | None, replay: Replay) -> None:
        compiled = self.compile(task)
        replay.platform, replay.device = self._facts["platform"], self._facts["device"]
        replay.jax_version = self._facts["jax"]

        def observe(inputs: str, outputs: list[Array]) -> None:
            if inputs == AUTOTUNER:
                replay.mismatches = _mismatches(outputs[0], outputs[1], task.problem.dtype)
                self.outputs = outputs

        given: dict[str, Callable[[], Operands]] = {AUTOTUNER: task.autotuner_inputs}
        if own:
            given[OWN] = lambda: own
        kernels = [partial(self._run, side, task) for side in (0, 1)]
        examined = examine(kernels, task.problem, given, observe)
        sides = []
        for side, (made, found) in enumerate(zip(compiled, examined, strict=True)):
            with self._naming(side):
                microseconds = round(self._worker(side).seconds() * 1e6, 1)
            logged = came_back(task.logged, side, self.outputs[side], task.problem.dtype)
            facts = (microseconds, made.tile, made.same_fusion, logged)
            sides.append(ReplayedSide(made.backend, found.accuracy, found.gates, *facts))
            replay.notes += made.notes
        replay.candidate, replay.reference = sides
        replay.elements, replay.sampled = task.root.shape.size, task.truth.sampled
        replay.notes += [_OTHER_OUTPUTS] if task.has_other_outputs else []
        if replay.platform == "gpu" and self._options.device == "gpu":
            replay.conclusion = conclude(
                examined, sides, lambda side: simulated_fault(task, kernels[side])
            )
        else:
            replay.notes.append(_ON_CPU)

    def _run(self, side: int, task: PreparedFusion, inputs: Operands) -> Array:
        with self._naming(side):
            return self._worker(side).run(task.buffers(inputs))

    def _worker(self, side: int) -> WorkerProcess:
        worker = self._workers[side]
        if worker is None or worker.is_closed:
            worker = self._workers[side] = WorkerProcess(self._options)
            self._facts = worker.start()
        return worker

    @contextmanager
    def _naming(self, side: int) -> Iterator[None]:
        try:
            yield
        except ReplayError as error:
            raise ReplayError(f"on the {NAMES[self._backends[side]]} side, {error}") from error


def outline(operation: Operation) -> Replay:
    """Return what is known of a fusion before it runs."""
    try:
        what = summary(operation)
    except UnsupportedError:
        what = f"fusion -> {operation.result}"
    return Replay(operation.name, what, operation.file, operation.source_line)


def _mismatches(one: Array, other: Array, dtype: str) -> int:
    """Count the elements that fail XLA's comparison."""
    if dtype == "f16":
        one, other = (np.clip(side, -65505, 65505) for side in (one, other))
    with np.errstate(all="ignore"):
        close = np.abs(one - other) / (np.maximum(np.abs(one), np.abs(other)) + 1) < _TOLERANCE
    return int((~(close | (one == other) | (np.isnan(one) & np.isnan(other)))).sum())


def came_back(logged: Sequence[Trial], side: int, output: Array, dtype: str) -> bool | None:
    """Say whether a side gave the values of any one comparison in the log."""
    trials = [trial for trial in logged if trial.indices and trial.sides_known]
    if not trials:
        return None
    grid = FORMATS.get(dtype)
    share = max(_PRINTED, 2.0 ** (1 - grid.precision) if grid else 0)

    def is_same(index: int, printed: float) -> bool:
        if index >= output.size:
            return False
        value = float(output[index])
        if math.isnan(value):
            return math.isnan(printed)
        return math.isclose(value, printed, rel_tol=share)

    return any(
        all(map(is_same, trial.indices, trial.reference if side else trial.candidate))
        for trial in trials
    )
