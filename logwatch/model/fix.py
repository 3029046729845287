"""What ``logwatch fix`` did. Times are for one call, in nanoseconds, and null where not known."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from logwatch.model.report import Location, Verdict
from logwatch.model.words import Risk

#: "unknown" means that no kernel is left at risk, but part of the job went unread or unchecked.
Outcome = Literal["fixed", "nothing_to_fix", "unfixed", "unknown"]


@dataclass(slots=True)
class PinnedConfig:
    """A configuration that was pinned, and what shows it to be right.

    `replaces` is the back end that XLA had kept. `time_gained_ns` is negative if the pin is slower.
    """

    backend: str | None
    config: str
    #: As the pin's key names it.
    device: str
    evidence: Literal["logged_values", "replay"]
    reason: str
    #: How many configurations are shown to be right. This is the fastest, if they have times.
    choices: int
    time_ns: int | None
    replaces: str | None
    replaced_time_ns: int | None
    time_gained_ns: int | None
    identical_fusions: int | None


@dataclass(slots=True)
class KernelFix:
    """A kernel that is or may be at risk. It is fixed if `why_not` is null."""

    id: str
    name: str | None
    first_seen: Location
    source_line: str | None
    at_risk: Risk
    verdict: Verdict
    #: One for each GPU, and for each form in which XLA tuned the operation.
    pins: list[PinnedConfig] = field(default_factory=list)
    why_not: str | None = None
    #: What to do instead, the best first.
    next_steps: list[str] = field(default_factory=list)


@dataclass(slots=True)
class PinFile:
    """The file of pins. `kept` and `superseded` count the entries that the user already had."""

    path: str
    format: Literal["old", "new"]
    kept: int
    superseded: int
    #: The other files whose entries were copied in.
    merged: list[str]
    #: A sentence for each file that the job loaded, and whose pins could not be copied in.
    not_merged: list[str]
    #: What to add to XLA_FLAGS, other variables to set, and both as lines for a POSIX shell.
    xla_flags: list[str]
    environment: dict[str, str]
    commands: list[str]
    #: What to do about jax's compilation cache.
    cache_step: str


class FixReport(BaseModel):
    """What ``logwatch fix --format json`` prints. `file` is null if nothing was written."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True, defer_build=True)

    schema_version: int = Field(alias="schema")
    logwatch: str
    outcome: Outcome
    file: PinFile | None
    kernels: list[KernelFix]
    #: How many kernels had a mismatch and are not at risk.
    cleared: int
    #: The risk before the pins, as ``explain`` gives it.
    job_at_risk: Risk
    #: How to start a job again that died because every configuration of an operation failed.
    restart: list[str]
    #: What went unread or unchecked.
    gaps: list[str]
    notices: list[str]

    @property
    def is_done(self) -> bool:
        """Whether nothing that the logs show is left at risk or in doubt."""
        return self.outcome in ("fixed", "nothing_to_fix")
