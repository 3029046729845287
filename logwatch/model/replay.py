"""What a replay measured. Every number is finite, or null where nothing finite shows it."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from logwatch.model.words import Kind, Side

GateStatus = Literal["pass", "fail", "undecided", "not_applicable"]


@dataclass(slots=True)
class Accuracy:
    """One side against float64, on one set of inputs.

    `rms` is the root mean square of the errors over that of the true values, and `effective_bits`
    is minus its logarithm, at most the bits of float64. `beyond_bound` elements are further off
    than a reordered sum can be, and `beyond_rounding` further than any rounding can take them.
    """

    inputs: str
    elements: int
    median_rel: float | None
    p99_rel: float | None
    max_rel: float | None
    median_ulps: float | None
    max_ulps: float | None
    rms: float | None
    effective_bits: float | None
    non_finite: int
    beyond_bound: int
    beyond_rounding: int


@dataclass(slots=True)
class Gate:
    """One check of one side."""

    name: str
    status: GateStatus
    reason: str


@dataclass(slots=True)
class ReplayedSide:
    """`backend` is what the compiled text shows: triton, cublas or cpu.

    `same_fusion` says whether XLA formed the fusion of the dump again, and `tile` is the tile
    configuration that was forced. `logged_values` says whether the log's values came back.
    """

    backend: str
    accuracy: list[Accuracy]
    gates: list[Gate]
    microseconds: float | None = None
    tile: str | None = None
    same_fusion: bool | None = None
    logged_values: bool | None = None


@dataclass(slots=True)
class Conclusion:
    """What a replay on a GPU shows. The candidate is Triton, and the reference is cuBLAS.

    `kind` is null if both sides are as precise as their types allow. `matters` says whether
    realistic inputs show the difference too.
    """

    kind: Kind | None
    wrong_side: Side
    fault: str | None
    less_precise: Side
    bits_lost: float | None
    matters: bool
    fallback_slowdown: float | None
    reason: str


@dataclass(slots=True)
class Replay:
    """One fusion. `error` says why it could not be replayed. A CPU gives no `conclusion`.

    `mismatches` counts the elements that fail XLA's own comparison on the autotuner's inputs.
    `sampled` is how many of the `elements` were held against float64, if not all.
    """

    name: str | None
    operation: str
    file: str | None = None
    source_line: str | None = None
    error: str | None = None
    platform: str | None = None
    device: str | None = None
    jax_version: str | None = None
    elements: int | None = None
    sampled: int | None = None
    mismatches: int | None = None
    candidate: ReplayedSide | None = None
    reference: ReplayedSide | None = None
    conclusion: Conclusion | None = None
    notes: list[str] = field(default_factory=list)
    library_line: str | None = None

    @property
    def sides(self) -> list[ReplayedSide]:
        return [side for side in (self.candidate, self.reference) if side]

    @property
    def fails_a_gate(self) -> bool:
        return any(gate.status == "fail" for side in self.sides for gate in side.gates)


class ReplayReport(BaseModel):
    """What ``logwatch replay --format json`` prints."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True, defer_build=True)

    schema_version: int = Field(alias="schema")
    logwatch: str
    replays: list[Replay]
    notices: list[str]
