"""The result of ``logwatch.check_step``, which ``check-step --format json`` prints.

The step is run three ways. The *compiled* run is the one under test. The *plain* run takes one
primitive at a time in the same types, and shows what rounding alone costs. The *wide* run does so
in float64, and stands for the truth. Every error here is a distance from the wide run.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from logwatch.model.errors import LogwatchError
from logwatch.model.report import Number
from logwatch.model.words import Risk

SCHEMA_VERSION = 1

LeafStatus = Literal["ok", "off", "unknown"]
WrongSide = Literal["compiled", "plain", "both", "none", "unknown"]


@dataclass(frozen=True, slots=True)
class ErrorSize:
    """The root mean square and the largest of a leaf's absolute errors, where they are finite."""

    rms: Number = 0.0
    max: Number = 0.0


@dataclass(frozen=True, slots=True)
class LeafResult:
    """The figures for one array among the step's outputs."""

    #: Its place in the outputs, such as ``out[1]['embed']``. Arguments that the step updates in
    #: place, as Flax NNX modules are, start with ``args`` or ``kwargs``.
    path: str
    dtype: str
    shape: tuple[int, ...]
    status: LeafStatus
    #: Why, where the figures alone do not say. It may be empty.
    reason: str = ""
    #: The root mean square of the true values.
    scale: Number = 0.0
    compiled: ErrorSize = ErrorSize()
    plain: ErrorSize = ErrorSize()
    #: What rounding alone costs: the plain run's error, but at least one rounding of the output,
    #: and the largest over any further runs with other rounding. It is 0 for integers and keys.
    yardstick: ErrorSize = ErrorSize()
    #: The compiled run's errors over the yardstick. Infinite for a wrong integer or a stray NaN.
    rms_ratio: Number = 0.0
    max_ratio: Number = 0.0
    #: The ratios above which the leaf is off.
    rms_limit: Number = 0.0
    max_limit: Number = 0.0
    #: How many elements are beyond the limit for the largest error, or wrongly not finite.
    wrong_elements: int = 0
    #: How many elements are NaN or infinite in the compiled run and not in the others, or the
    #: reverse.
    non_finite: int = 0

    @property
    def worst_ratio(self) -> float:
        """The larger of the two ratios, and infinite if either is NaN or an element wrongly is."""
        is_lost = self.non_finite or math.isnan(self.rms_ratio + self.max_ratio)
        return math.inf if is_lost else max(self.rms_ratio, self.max_ratio)

    @property
    def is_measured(self) -> bool:
        """False for an output that could not be compared, whose zeros do not mean "exact"."""
        return self.status != "unknown" or self.worst_ratio > 0


@dataclass(frozen=True, slots=True)
class Operation:
    """Some uses of one primitive, on one line, that the report has a remark on."""

    primitive: str
    #: The user's line as ``file:line``, if jax recorded one.
    source_line: str | None
    reason: str


@dataclass(frozen=True, slots=True)
class Place:
    """The fewest operations found that go wrong when they are compiled together."""

    #: Each with its types, such as ``f32[8,3] = dot_general(f32[8,3], f32[3,3])``.
    operations: list[str]
    #: The user's lines as ``file:line``, the likeliest first.
    source_lines: list[str]
    #: The sub-programs around them, outermost first, such as ``["jit step", "scan"]``.
    within: list[str] = field(default_factory=list)
    #: The text of the first source line, if its file could be read.
    code: str | None = None
    #: False if the budget ran out while the place could still shrink.
    is_minimal: bool = True
    #: How many programs the search compiled.
    trials: int = 0


@dataclass(frozen=True, slots=True)
class Cure:
    """A change that was tried on the whole step."""

    kind: Literal["barrier", "setting"]
    description: str
    #: What to write or set, ready to copy.
    change: str
    #: Whether every output was within rounding with the change.
    works: bool
    step_seconds: Number | None = None


class StepCheck(BaseModel):
    """A compiled step held against a plain and a wide run. It is true only if it is unaffected."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True, defer_build=True)

    schema_version: int = Field(default=SCHEMA_VERSION, alias="schema")
    logwatch: str
    name: str
    #: Whether the compiled step's outputs are wrong by more than rounding explains.
    affected: Risk
    #: One sentence that says why.
    reason: str
    #: ``plain`` means that a primitive is wrong when run by itself, and the compiled step right.
    wrong_side: WrongSide
    jax_version: str
    backend: str
    device: str
    device_count: int
    leaves: list[LeafResult]
    #: At most three of the user's lines as ``file:line``, the likeliest first.
    source_lines: list[str] = []
    place: Place | None = None
    #: Those that work come first, the cheapest at the front.
    cures: list[Cure] = []
    #: The time of one call of the original step, to set beside the cures'.
    step_seconds: Number | None = None
    #: Opaque operations, such as Pallas kernels. A fault inside one would be in all three runs.
    trusted: list[Operation] = []
    #: Primitives that are wrong even when run by themselves.
    wrong_alone: list[Operation] = []
    #: What could not be checked. With any of these, ``affected`` is never ``no``.
    unchecked: list[str] = []
    notes: list[str] = []

    #: Takes whether to include the user's data, and returns a script.
    _reproducer: Any = PrivateAttr(None)
    _text: str = PrivateAttr("")

    @property
    def off_leaves(self) -> list[LeafResult]:
        """The outputs that are wrong, the worst first."""
        off = [leaf for leaf in self.leaves if leaf.status == "off"]
        return sorted(off, key=lambda leaf: -leaf.worst_ratio)

    def reproducer(self, *, with_data: bool = False) -> str:
        """Return the reduced program as a stand-alone script, by default with made-up inputs."""
        if self._reproducer is None:
            raise LogwatchError("there is no reproducer, because no faulty place was found")
        return str(self._reproducer(with_data))

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, equal to the parsed output of ``--format json``."""
        return self.model_dump(mode="json")

    def __bool__(self) -> bool:
        return self.affected == "no"

    def __str__(self) -> str:
        return self._text or super().__str__()

    def __repr__(self) -> str:
        return self._text or super().__repr__()
