"""Find the fewest operations of a step that go wrong when they are compiled together.

Each trial runs the whole step one primitive at a time, but for some operations, which are compiled
as one. It fails if the step's outputs are then off. No intermediate value is ever asked of the
compiled part, as that would change its fusion.
"""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from logwatch.model.step import Place
from logwatch.step.compat import is_reference
from logwatch.step.interpreter import Span, run_plain
from logwatch.step.jaxprs import Path, bodies, equations, jaxpr_at, variables
from logwatch.step.narrow import Operations, halves, narrow
from logwatch.step.program import Program, summary
from logwatch.step.rewrite import (
    InlinedStep,
    gathered,
    map_closed,
    with_equations,
    with_run_time_operands,
)
from logwatch.step.source import Frame, is_backward, user_frames
from logwatch.step.verdict import SAME_FAULT

MAX_SOURCE_LINES = 3
#: A search that was cut short can leave thousands of operations, which nobody would read.
MAX_LISTED_OPERATIONS = 20

#: Miscompiles gather in the primitives that get a kernel of their own, and are rare in those that
#: only move or convert data. This orders the lines of a place, and has no part in finding it.
_KERNELS = ("dot", "ragged_dot", "conv_", "reduce_", "scatter", "gather", "cum", "sort", "fft")
_MOVES = ("convert_", "broadcast", "reshape", "transpose", "squeeze", "slice", "copy", "pvary")


class Region(NamedTuple):
    """Some equations of the sub-program at ``path`` in the inlined step."""

    path: Path
    operations: Operations


class BudgetSpentError(Exception):
    """The search has compiled as many programs as it may."""


class Locator:
    """The search in one step. ``region`` is the smallest that has been seen to fail."""

    def __init__(
        self,
        program: Program,
        fault_share: Callable[[Any], float],
        budget: int,
        progress: Callable[[str], None],
    ) -> None:
        self._program, self._fault_share = program, fault_share
        self._budget, self._progress = budget, progress
        self._seen: dict[Region, float] = {}
        whole = with_run_time_operands(program.jaxpr) if program.is_jitted else program.jaxpr
        self.step = InlinedStep(whole)
        self.region: Region | None = None
        #: How much of the step's error ``region`` gives by itself.
        self.share = 1.0
        self.is_minimal = True
        #: The errors of trials that could not be compiled or run.
        self.errors: list[str] = []

    @property
    def trials(self) -> int:
        return len(self._seen)

    def is_off_uncompiled(self) -> bool:
        """Say whether the fault shows with nothing compiled, so that every trial would fail."""
        inlined = dataclasses.replace(self._program, jaxpr=self.step.jaxpr)
        return self._fault_share(run_plain(inlined)) >= SAME_FAULT

    def search(self) -> None:
        """Narrow ``region`` as far as the budget allows. It stays None if no part fails."""
        try:
            self._search_in(())
        except BudgetSpentError:
            self.is_minimal = False

    def _search_in(self, path: Path) -> bool:
        eqns = self._equations(path)
        operations = tuple(range(len(eqns)))
        fails = functools.partial(self._fails, path)
        if len(eqns) == 1 and self._search_bodies(path, operations):
            return True
        # The whole step is known to fail and is the dearest to compile, so its halves go first.
        is_whole_step = not path and len(eqns) > 1
        first = [*halves(operations), operations] if is_whole_step else [operations]
        if not eqns or not (failing := next(filter(fails, first), None)):
            return False
        self.region = Region(path, failing)
        made_by = {var: index for index, eqn in enumerate(eqns) for var in eqn.outvars}
        producers = [[made_by[v] for v in variables(e.invars) if v in made_by] for e in eqns]
        for smaller in narrow(failing, fails, producers):
            self.region = Region(path, smaller)
        self._search_bodies(*self.region)
        return True

    def _search_bodies(self, path: Path, operations: Operations) -> bool:
        eqns = self._equations(path)
        steps = ((i, which) for i in operations for which in range(len(bodies(eqns[i]))))
        return any(self._search_in((*path, step)) for step in steps)

    def _fails(self, path: Path, operations: Operations) -> bool:
        region = Region(path, operations)
        if region not in self._seen:
            if self.trials >= self._budget:
                raise BudgetSpentError
            if _reorders_state(self._equations(path), operations):
                return False
            self._progress(
                f"finding the place: trial {self.trials + 1} of at most {self._budget}, "
                f"compiling {len(operations):,} of {len(self._equations(path)):,} operations"
            )
            try:
                self._seen[region] = self._fault_share(self.run(region))
            except Exception as error:  # XLA may refuse a part, or run out of memory on it.
                self._seen[region] = 0.0
                self.errors.append(summary(error))
        # A fault in every layer has a small share in each, so the bar sinks as the region shrinks.
        if self._seen[region] < SAME_FAULT * self.share:
            return False
        self.share = self._seen[region]
        return True

    def stays_with(self, region: Region, options: dict[str, Any]) -> bool:
        """Say whether ``region`` still fails when it is compiled with these options."""
        return self._fault_share(self.run(region, options=options)) >= SAME_FAULT * self.share

    def run(self, region: Region, watch: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Run the step with only ``region`` compiled, and return its outputs."""
        eqns, start = gathered(self._equations(region.path), region.operations)
        jaxpr = map_closed(self.step.jaxpr, lambda top: with_equations(top, region.path, eqns))
        span = Span(region.path, start, start + len(region.operations))
        options = options or self._program.compiler_options
        program = dataclasses.replace(self._program, jaxpr=jaxpr, compiler_options=options)
        return run_plain(program, span, watch)

    def _equations(self, path: Path) -> Any:
        return jaxpr_at(self.step.jaxpr.jaxpr, path).eqns

    def equations(self, region: Region) -> list[Any]:
        eqns = self._equations(region.path)
        return [eqns[index] for index in region.operations]

    def place(self, region: Region) -> Place:
        """Describe ``region`` in the user's terms."""
        eqns = self.equations(region)
        listed = [_signature(eqn) for eqn in eqns[-MAX_LISTED_OPERATIONS:]]
        if len(eqns) > len(listed):
            listed.insert(0, f"... {len(eqns) - len(listed):,} earlier operations")
        frames = self._likeliest(eqns)
        return Place(
            operations=listed,
            source_lines=[str(frame) for frame in frames],
            within=self._within(eqns),
            code=frames[0].text if frames else None,
            is_minimal=self.is_minimal,
            trials=self.trials,
        )

    def _likeliest(self, eqns: list[Any]) -> list[Frame]:
        found = [(eqn, stack) for eqn in eqns if (stack := user_frames(self.step.origin(eqn)))]
        # What goes wrong in every layer is in the place several times.
        repeats = Counter((eqn.primitive, stack[0]) for eqn, stack in found)
        found.sort(key=lambda f: (-repeats[f[0].primitive, f[1][0]], _innocence(f[0])))
        stacks = [stack for _, stack in found]
        frames = _one_for_each_line([stack[0] for stack in stacks])
        if len(frames) > MAX_SOURCE_LINES and len(eqns) > MAX_LISTED_OPERATIONS:
            return []  # Lines picked from among so many would be a guess.
        return _one_for_each_line([*frames, *self._callers(stacks)])[:MAX_SOURCE_LINES]

    def _callers(self, stacks: list[list[Frame]]) -> Iterator[Frame]:
        """Yield the calls of functions whose own line says little.

        Those are in another file, are called from several places, or have just one line.
        """
        callers, lines = defaultdict(set), defaultdict(set)
        every = {tuple(user_frames(self.step.origin(e))) for e in equations(self.step.jaxpr)}
        for frames in every:
            for inner, outer in pairwise(frames):
                callers[inner.code].add(outer)
                lines[inner.code].add(inner.line)
        for stack in stacks:
            for inner, outer in pairwise(stack):
                is_shared = inner.file != outer.file or len(callers[inner.code]) > 1
                if not is_shared and len(lines[inner.code]) > 1:
                    break
                yield outer

    def _within(self, eqns: list[Any]) -> list[str]:
        origins = [self.step.origin(eqn) for eqn in eqns]
        names = []
        for calls in zip(*(origin[:-1] for origin in origins), strict=False):
            if any(call is not calls[0] for call in calls):
                break
            kind = calls[0].primitive.name
            kind = {"pjit": "jit", "remat2": "remat", "checkpoint": "remat"}.get(kind, kind)
            names.append(f"jit {calls[0].params['name']}" if kind == "jit" else kind)
        return [*names, "backward pass"] if all(map(is_backward, origins)) else names


def _reorders_state(eqns: Any, operations: Operations) -> bool:
    """Say whether gathering ``operations`` would move or repeat a use of a mutable array."""
    has_gaps = operations[-1] - operations[0] >= len(operations)
    operands = (var for index in operations for var in eqns[index].invars)
    return has_gaps and any(is_reference(var.aval) for var in operands)


def _one_for_each_line(frames: list[Frame]) -> list[Frame]:
    return list({str(frame): frame for frame in frames}.values())


def _innocence(eqn: Any) -> int:
    name = eqn.primitive.name
    return 0 if name.startswith(_KERNELS) else 2 if name.startswith(_MOVES) else 1


def _signature(eqn: Any) -> str:
    def types(atoms: Any) -> str:
        return ", ".join(atom.aval.str_short(short_dtypes=True) for atom in atoms)

    return f"{types(eqn.outvars)} = {eqn.primitive.name}({types(eqn.invars)})"
