"""What an autotune log says of a kernel. Times are XLA's own, for one call, in nanoseconds."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from pydantic import WithJsonSchema

Reason = Literal["wrong_results", "out_of_bounds_write", "did_not_compile", "did_not_run", "other"]
#: The other reasons say nothing about the results.
MISMATCHES: tuple[Reason, ...] = ("wrong_results", "out_of_bounds_write")
Basis = Literal["stated", "fastest_of_stated_backend", "fastest_passed"]


@dataclass(slots=True)
class FailedConfig:
    """A configuration that XLA dropped. `message` is the first line of XLA's reason."""

    backend: str | None
    config: str
    reason: Annotated[Reason, WithJsonSchema({"type": "string", "examples": [*get_args(Reason)]})]
    message: str
    time_ns: int | None


@dataclass(slots=True)
class Winner:
    """The configuration that XLA kept. `basis` says how much of that is inferred."""

    backend: str | None
    config: str | None
    time_ns: int | None
    basis: Annotated[Basis, WithJsonSchema({"type": "string", "examples": [*get_args(Basis)]})]


@dataclass(slots=True)
class Tuning:
    """One entry of an autotune log; null where the file does not show it.

    `failed` lists mismatches first, the fastest first. `time_lost_ns` is how much slower the winner
    is than `fastest_dropped`, the fastest that mismatched, and `slowdown` is the same as a ratio:
    0 and 1 if the winner is the faster.
    """

    file: str
    line: int
    name: str | None
    shape: str | None
    op_name: str | None
    device: str | None
    identical_fusions: int | None
    tried: int
    failed: list[FailedConfig]
    winner: Winner | None
    fastest_dropped: FailedConfig | None
    time_lost_ns: int | None
    slowdown: float | None
