"""Try changes that may cure a fault, each on the whole step, and time those that do."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax

from logwatch.model.step import Cure
from logwatch.step.barriers import can_differentiate_barrier, with_barrier
from logwatch.step.compiler_settings import KEEP_BARRIERS, settings_for
from logwatch.step.program import Program, Runner, summary
from logwatch.step.rewrite import map_closed
from logwatch.step.source import Frame
from logwatch.step.verdict import Judgement

#: Each costs a compilation of the whole step. A place of a few operations needs no more.
MAX_BARRIERS = 4
#: A step is timed by the median of so many calls, or of fewer if a second each is not enough.
_MOST_CALLS, _FEWEST_CALLS, _TIMING_SECONDS = 25, 3, 1.0
#: A kernel that reads memory it never wrote can be right once by luck, so a cure has to work, and
#: the step without it has to fail, this many times in a row.
_PROVING_RUNS = 3
_BARRIER = "jax.lax.optimization_barrier"


class Leads(NamedTuple):
    """What the place of a fault says about its cures."""

    #: The user's expressions to try a barrier on.
    expressions: Sequence[Frame] = ()
    #: Whether it takes several operations together.
    is_fusion: bool = False
    #: Whether the place still fails with some compiler options, which is quick to see.
    stays_with: Callable[[dict[str, Any]], bool] = lambda _: False


class _Change(NamedTuple):
    """A barrier on an expression, compiler options, or both."""

    description: str
    expression: Frame | None = None
    options: dict[str, Any] | None = None

    def as_cure(self) -> Cure:
        parts = []
        if at := self.expression:
            parts.append(at.wrapped_in(_BARRIER) or f"value = {_BARRIER}(value)  # after {at}")
        if self.options:
            parts.append(f"jax.jit(..., compiler_options={self.options!r})".replace("'", '"'))
        return Cure("barrier" if at else "setting", self.description, "\n".join(parts), works=False)

    def compile(self, program: Program) -> Runner:
        jaxpr = program.jaxpr
        if self.expression:
            jaxpr = map_closed(jaxpr, functools.partial(with_barrier, expression=self.expression))
        return program.compile(jaxpr, self.options)


def find_cures(
    program: Program, judgement: Judgement, leads: Leads, progress: Callable[[str], None]
) -> None:
    """Add to the result what each barrier and each setting does."""
    result = judgement.result
    working: list[tuple[Cure, Runner]] = []
    failed: list[Cure] = []
    groups = _changes(program, result.backend, leads)
    for number, group in enumerate(groups, 1):
        progress(f"trying cure {number} of {len(groups)}: {group[0].description}")
        for change in group:
            try:
                run = _proved(change, program, judgement, leads)
            except Exception as error:
                if "No such compile option" not in str(error):  # which only means another version
                    result.notes.append(
                        f"Could not try: {change.description.rstrip('.')} ({summary(error)})."
                    )
                continue
            if run:
                working.append((change.as_cure(), run))
                break
            failed.append(change.as_cure())
    result.cures = failed
    if not working:
        result.notes.append(
            f"None of the {len(failed)} changes that were tried restores the result."
        )
        return

    progress("timing the cures")
    # A cure is tried on a copy of the step, so it proves nothing unless the copy has the fault.
    unchanged = program.compile()
    if not all(judgement.is_off(unchanged()) for _ in range(_PROVING_RUNS)):
        result.notes.append(
            "No cure could be proved, because the fault did not always come back when the step "
            "was compiled and run again. It may come and go."
        )
        return
    result.step_seconds, *times = _seconds([unchanged, *(run for _, run in working)])
    timed = sorted(zip(times, working, strict=True), key=lambda pair: pair[0])
    result.cures = [replace(c, works=True, step_seconds=s) for s, (c, _) in timed] + failed


def _changes(program: Program, backend: str, leads: Leads) -> list[list[_Change]]:
    """Return groups of changes. In each, a later one is tried only if those before it fail."""
    groups = []
    for expression in leads.expressions[:MAX_BARRIERS]:
        code = f" around `{expression.source}`" if expression.source else ""
        barrier = f"Put an optimization barrier{code} at {expression}"
        hint = " Under grad, this jax needs a jax.custom_vjp around the barrier."
        hint = "" if can_differentiate_barrier() else hint
        groups.append([_Change(f"{barrier}.{hint}", expression)])
        if backend == "cpu" and leads.is_fusion and KEEP_BARRIERS.is_in(jax.__version_info__):
            options = KEEP_BARRIERS.added_to(program.compiler_options)
            description = f"{barrier}, {KEEP_BARRIERS.description}{hint}"
            groups[-1].append(_Change(description, expression, options))
    for setting in settings_for(backend, jax.__version_info__):
        if setting.can_change(program.compiler_options):
            options = setting.added_to(program.compiler_options)
            groups.append([_Change(setting.description, None, options)])
    return groups


def _proved(change: _Change, program: Program, judgement: Judgement, leads: Leads) -> Runner | None:
    """Return the whole step with the change, if every output is then within rounding."""
    if change.options and not change.expression and leads.stays_with(change.options):
        return None
    run = change.compile(program)
    if not judgement.clears(run()):
        return None
    return None if any(judgement.fault_share(run()) for _ in range(_PROVING_RUNS - 1)) else run


def _seconds(runs: Sequence[Runner]) -> list[float]:
    """Time the runs in turn, so that a change in the machine's load hits all alike."""
    times: list[list[float]] = [[] for _ in runs]
    end = time.perf_counter() + _TIMING_SECONDS * len(runs)
    while len(times[0]) < (_MOST_CALLS if time.perf_counter() < end else _FEWEST_CALLS):
        for run, own in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]
