"""Find the fewest operations of a step that go wrong when they are compiled together.

Each trial runs the whole step one primitive at a time, but for some operations, which are compiled
as one. It fails if the step's outputs are then off. No intermediate value is ever asked of the
compiled part, as that would change its fusion.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from logwatch.model.step import Place
from logwatch.step.compat import is_reference
from logwatch.step.interpreter import Span, run_plain
from logwatch.step.jaxprs import Path, bodies, jaxpr_at, variables
from logwatch.step.narrow import Operations, narrow
from logwatch.step.program import Program, summary
from logwatch.step.rewrite import InlinedStep, gathered, map_closed, with_equations
from logwatch.step.source import Frame, is_backward, user_frames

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
        is_off: Callable[[Any], bool],
        budget: int,
        progress: Callable[[str], None],
    ) -> None:
        self._program, self._is_off = program, is_off
        self._budget, self._progress = budget, progress
        self._seen: dict[Region, bool] = {}
        self.step = InlinedStep(program.jaxpr)
        self.region: Region | None = None
        self.is_minimal = True
        #: The errors of trials that could not be compiled or run.
        self.errors: list[str] = []

    @property
    def trials(self) -> int:
        return len(self._seen)

    def search(self) -> None:
        """Narrow ``region`` as far as the budget allows. It stays None if no part fails."""
        if self._is_off(run_plain(dataclasses.replace(self._program, jaxpr=self.step.jaxpr))):
            return  # Every trial would fail, and the search would end at an innocent line.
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
        if not eqns or not fails(operations):
            return False
        self.region = Region(path, operations)
        made_by = {var: index for index, eqn in enumerate(eqns) for var in eqn.outvars}
        producers = [[made_by[v] for v in variables(e.invars) if v in made_by] for e in eqns]
        for smaller in narrow(operations, fails, producers):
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
                self._seen[region] = self._is_off(self.run(region))
            except Exception as error:  # XLA may refuse a part, or run out of memory on it.
                self._seen[region] = False
                self.errors.append(summary(error))
        return self._seen[region]

    def run(self, region: Region, watch: Any = None) -> Any:
        """Run the step with only ``region`` compiled, and return its outputs."""
        eqns, start = gathered(self._equations(region.path), region.operations)
        jaxpr = map_closed(self.step.jaxpr, lambda top: with_equations(top, region.path, eqns))
        span = Span(region.path, start, start + len(region.operations))
        return run_plain(dataclasses.replace(self._program, jaxpr=jaxpr), span, watch)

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
        # Lines picked from among hundreds of operations would be a guess.
        frames = self._likeliest(eqns) if len(eqns) <= MAX_LISTED_OPERATIONS else []
        return Place(
            operations=listed,
            source_lines=[str(frame) for frame in frames],
            within=self._within(eqns),
            code=frames[0].text if frames else None,
            is_minimal=self.is_minimal,
            trials=self.trials,
        )

    def _likeliest(self, eqns: list[Any]) -> list[Frame]:
        stacks = [user_frames(self.step.origin(eqn)) for eqn in sorted(eqns, key=_innocence)]
        frames = [stack[0] for stack in stacks if stack]
        # A helper in another file has many callers, so say which one this was.
        frames += [s[1] for s in stacks if len(s) > 1 and s[1].file != s[0].file]
        return list({str(frame): frame for frame in frames}.values())[:MAX_SOURCE_LINES]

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


def _innocence(eqn: Any) -> int:
    name = eqn.primitive.name
    return 0 if name.startswith(_KERNELS) else 2 if name.startswith(_MOVES) else 1


def _signature(eqn: Any) -> str:
    def types(atoms: Any) -> str:
        return ", ".join(atom.aval.str_short(short_dtypes=True) for atom in atoms)

    return f"{types(eqn.outvars)} = {eqn.primitive.name}({types(eqn.invars)})"
