"""What XLA's tuning files say of a kernel. Times are its own, for one call, in nanoseconds."""

from dataclasses import dataclass
from typing import Annotated, Literal

from logwatch.model.open_list import open_list
from logwatch.model.words import Risk

Reason = Literal["wrong_results", "out_of_bounds_write", "did_not_compile", "did_not_run", "other"]
#: The other reasons say nothing about the results.
MISMATCHES: tuple[Reason, ...] = ("wrong_results", "out_of_bounds_write")
Basis = Literal["stated", "fastest_of_stated_backend", "fastest_passed"]
WinnerSide = Literal["candidate", "reference", "unknown"]
#: A "spare" pin is for another GPU or jax, in a file whose other pin for that kernel took effect.
PinState = Literal["took_effect", "stale", "unconfirmed", "spare"]


@dataclass(slots=True)
class FailedConfig:
    """A configuration that XLA dropped. `message` is the first line of XLA's reason."""

    backend: str | None
    config: str
    reason: Annotated[Reason, open_list(Reason)]
    message: str
    time_ns: int | None


@dataclass(slots=True)
class Winner:
    """The configuration that XLA kept. `basis` says how much of that is inferred."""

    backend: str | None
    config: str | None
    time_ns: int | None
    basis: Annotated[Basis, open_list(Basis)]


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


@dataclass(slots=True)
class Kept:
    """The winner that XLA stored for a kernel; of several, the worst.

    It is `believed` if it is shown to come from the compilation in the log. If not, `runs_faulty`
    is unknown, and `reason` says why. The `side` of a configuration that passed XLA's comparison
    is that of the reference.
    """

    backend: str | None
    config: str
    time_ns: int | None
    file: str
    side: Annotated[WinnerSide, open_list(WinnerSide)]
    runs_faulty: Annotated[Risk, open_list(Risk)]
    believed: bool
    reason: str


@dataclass(slots=True)
class Pin:
    """An entry of a results file that the job loaded, and whether XLA obeyed it.

    `kernels` are the ids that its kernel has in reports. Its key is `device` with `hlo` in XLA's
    old format, and with `fingerprint` in the new one.
    """

    file: str
    name: str | None
    kernels: list[str]
    backend: str | None
    config: str
    hlo: str | None
    fingerprint: str | None
    device: str
    state: Annotated[PinState, open_list(PinState)]
    reason: str
