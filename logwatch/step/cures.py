"""Try changes that may cure a fault, each on the whole step, and time those that do."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax

from logwatch.model.step import Cure
from logwatch.step.barriers import can_differentiate_barrier, with_barrier
from logwatch.step.compiler_settings import settings_for
from logwatch.step.program import Program, Runner, summary
from logwatch.step.rewrite import map_closed
from logwatch.step.source import Frame
from logwatch.step.verdict import Judgement

#: Each costs a compilation of the whole step. A place of a few operations needs no more.
MAX_BARRIERS = 4
#: A step is timed by the median of so many calls, or of fewer if they take over a second.
_MOST_CALLS, _FEWEST_CALLS, _TIMING_SECONDS = 25, 3, 1.0
_BARRIER = "jax.lax.optimization_barrier"


def find_cures(
    program: Program,
    judgement: Judgement,
    expressions: Sequence[Frame],
    progress: Callable[[str], None],
) -> None:
    """Add to the result what a barrier on each of ``expressions`` does, and each setting."""
    result = judgement.result
    # A cure is tried on a copy of the step, so it proves nothing unless the copy has the fault.
    unchanged = program.compile()
    if not judgement.is_off(unchanged()):
        result.notes.append(
            "No cure could be proved, because the fault did not come back when the step was "
            "compiled and run again. It may come and go."
        )
        return
    result.step_seconds = _seconds(unchanged)
    del unchanged

    changes: list[tuple[Cure, Callable[[], Runner]]] = [
        (_barrier_cure(expression), functools.partial(_compile_with_barrier, program, expression))
        for expression in expressions[:MAX_BARRIERS]
    ]
    for setting in settings_for(result.backend, jax.__version_info__):
        options = setting.added_to(program.compiler_options)
        if options != program.compiler_options:
            change = f"jax.jit(..., compiler_options={options!r})".replace("'", '"')
            cure = Cure("setting", setting.description, change, works=False)
            changes.append((cure, functools.partial(program.compile, None, options)))

    cures = []
    for number, (cure, prepare) in enumerate(changes, 1):
        progress(f"trying cure {number} of {len(changes)}: {cure.description}")
        try:
            cures.append(_tried(cure, prepare(), judgement))
        except Exception as error:
            if "No such compile option" not in str(error):  # which only means another version
                result.notes.append(f"Could not try {cure.change} ({summary(error)}).")
    result.cures = sorted(cures, key=lambda cure: (not cure.works, cure.step_seconds or 0))
    if not any(cure.works for cure in cures):
        result.notes.append(
            f"None of the {len(cures)} changes that were tried restores the result."
        )


def _tried(cure: Cure, run: Runner, judgement: Judgement) -> Cure:
    # A kernel that reads memory it never wrote can be right once by luck.
    if not judgement.clears(run()) or judgement.is_off(run()):
        return cure
    return replace(cure, works=True, step_seconds=_seconds(run))


def _compile_with_barrier(program: Program, expression: Frame) -> Runner:
    return program.compile(map_closed(program.jaxpr, lambda top: with_barrier(top, expression)))


def _barrier_cure(expression: Frame) -> Cure:
    description = f"Put an optimization barrier at {expression}."
    if not can_differentiate_barrier():
        description += " Under grad, this jax needs a jax.custom_vjp around the barrier."
    change = expression.wrapped_in(_BARRIER) or f"value = {_BARRIER}(value)  # after {expression}"
    return Cure("barrier", description, change, works=False)


def _seconds(run: Runner) -> float:
    times: list[float] = []
    while len(times) < (_MOST_CALLS if sum(times) < _TIMING_SECONDS else _FEWEST_CALLS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
