"""What an autotune log says, whichever jax wrote it."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from logwatch.model.autotune import MISMATCHES, Reason


class Config(NamedTuple):
    """One configuration that was tried."""

    backend: str | None
    #: As XLA's log messages print it: ``triton { block_m: 32 block_n: 64 }``.
    settings: str
    nanoseconds: int | None
    #: None if it passed.
    failure: Reason | None = None
    message: str = ""
    scratch_bytes: int = 0


class Header(NamedTuple):
    """The versions that the newest form of log states before its entries, which a pin repeats."""

    explicit_version: str = ""
    codegen_version: str = ""
    #: Each back end's name and version.
    backend_versions: tuple[tuple[str, str], ...] = ()


@dataclass(slots=True)
class AutotuneEntry:
    """The tuning of one fusion or library call."""

    line: int
    #: Whether the GEMM fusion autotuner wrote it, rather than the unified one.
    legacy: bool
    configs: list[Config]
    name: str | None = None
    #: The instruction. Where the file holds it as a message, its operands are not known.
    hlo: str | None = None
    shape: str | None = None
    op_name: str | None = None
    #: Tells instructions of one name apart: XLA's own, or a digest of what the file says of it.
    fingerprint: str | None = None
    device: str | None = None
    #: How many identical fusions the module has.
    count: int | None = None
    selected_backend: str | None = None
    header: Header = field(default_factory=Header)

    @property
    def mismatches(self) -> list[Config]:
        return [config for config in self.configs if config.failure in MISMATCHES]

    @property
    def passed(self) -> list[Config]:
        return [config for config in self.configs if config.failure is None]

    @property
    def identity(self) -> str:
        """A digest that is the same wherever and whenever the instruction is tuned."""
        return digest(self.name, self.fingerprint or self.hlo)


@dataclass(slots=True)
class AutotuneLog:
    """The entries in which a configuration failed, and what kept others from being read."""

    entries: list[AutotuneEntry] = field(default_factory=list)
    #: Whole entries, with or without a failure.
    total: int = 0
    #: Entries with a mismatch, and with other failures only, that came past the memory limits.
    omitted: int = 0
    omitted_others: int = 0
    #: Stretches that could not be read, and the line at which the first starts.
    damaged: int = 0
    damaged_at: int | None = None
    #: The line of the unfinished entry in which the file ends.
    cut_at: int | None = None
    #: Why the file could not be read to its end.
    error: str | None = None

    @property
    def complete(self) -> bool:
        """Whether every mismatch that XLA wrote is among the entries."""
        return not (self.omitted or self.damaged or self.cut_at or self.error)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
