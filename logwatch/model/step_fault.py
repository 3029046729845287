"""What ``check_step`` finds out about a step that is affected: where, and what cures it."""

from dataclasses import dataclass, field
from typing import Literal

#: How many compilations the search for the place may use, unless the caller says. A search takes
#: about twice log2 of the number of operations, and a few for each operation that remains.
SEARCH_BUDGET = 60
MAX_SOURCE_LINES = 3


@dataclass(slots=True)
class StepOperation:
    """One primitive of the traced step."""

    primitive: str
    #: The types of its operands and results, as ``f32[3,3], f32[8,3] -> f32[3,8]``.
    signature: str
    #: The user's ``file:line`` that it came from, and the text of that line.
    source_line: str | None = None
    code: str | None = None
    #: The ``file:line`` in a library which that line called, if it did not call jax itself.
    library_line: str | None = None
    is_backward: bool = False


@dataclass(slots=True)
class FaultPlace:
    """The fewest operations found that give the wrong result."""

    #: ``compiled``: they are wrong when compiled as one. ``plain``: it is wrong by itself.
    side: Literal["compiled", "plain"]
    #: In the order of the program. Of a long list, only the last are given.
    operations: list[StepOperation]
    operation_count: int
    #: How many operations the whole step has.
    step_operations: int
    #: The control flow around them, the outermost first, such as ``["scan", "cond"]``.
    inside: list[str] = field(default_factory=list)
    #: At most three, as ``file:line``, the likeliest first.
    source_lines: list[str] = field(default_factory=list)
    #: False if the budget ended the search, so that fewer operations may do.
    is_minimal: bool = True


@dataclass(slots=True)
class Cure:
    """A change that was tried on the whole step."""

    kind: Literal["barrier", "setting"]
    #: One sentence that says what to do.
    description: str
    #: Python to copy.
    code: str
    #: ``unavailable``: this jax refused it. ``unknown``: the changed step could not be judged.
    outcome: Literal["restores", "still_wrong", "unknown", "unavailable"]
    #: The time of one step with the change, where it restores the result.
    seconds: float | None = None
    compiler_options: dict[str, str | int | bool] = field(default_factory=dict)
    source_line: str | None = None


@dataclass(slots=True)
class StepReproducer:
    """A stand-alone script of the reduced program."""

    path: str
    #: Whether the script showed the fault when it was run here.
    shows_fault: bool
    holds_user_data: bool
    #: One sentence on the above, for the report.
    note: str


@dataclass(slots=True)
class StepDiagnosis:
    """The place of the fault, its cures and its reproducer, as far as they were asked for."""

    place: FaultPlace | None = None
    #: The changes that restore the whole step's result, the cheapest first.
    cures: list[Cure] = field(default_factory=list)
    #: The other changes that were tried.
    failed_cures: list[Cure] = field(default_factory=list)
    #: The time of one step as it is, beside which to read each cure's.
    seconds: float | None = None
    reproducer: StepReproducer | None = None
    #: How many the search for the place used, and how many it was allowed.
    compilations: int = 0
    budget: int = SEARCH_BUDGET
    #: Sentences on what was not found, and why. One says so if the budget ended the search.
    notes: list[str] = field(default_factory=list)

    @property
    def source_lines(self) -> list[str]:
        return self.place.source_lines if self.place else []
