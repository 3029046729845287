"""Prepare the log lines that the parser recorded for a kernel, for the forms that quote them."""

from dataclasses import dataclass, field

from logwatch.model.report import KernelReport, Location
from logwatch.model.source import SourceLine, samples_checksum

_AUTOTUNE_LOG = "This kernel is an entry of an autotune log, which has no lines of messages."
_NOT_RECORDED = (
    "The lines were not recorded: an earlier release of logwatch read this kernel's messages."
)
_PAST_THE_CAP = (
    "The lines were not recorded: earlier messages had filled the memory that logwatch keeps for "
    "them. Explain this part of the log alone."
)


@dataclass(slots=True)
class Excerpt:
    """The lines of a kernel's first message, or else the reason why they are ``missing``."""

    location: Location
    lines: list[SourceLine] = field(default_factory=list)
    missing: str | None = None
    #: Whether these lines hold the kernel's samples, which are those of its worst comparison.
    has_the_samples: bool = False
    #: "swapped" where the message prints the reference first, "unknown" where it does not say.
    sides: str | None = None


def excerpt_of(kernel: KernelReport) -> Excerpt:
    """Return a kernel's excerpt. Call this before redaction, which cannot see compressed lines."""
    span = kernel.source_span
    if span is None:
        return Excerpt(kernel.first_seen, missing=_NOT_RECORDED)
    location = Location(span.file, span.line, span.part)
    if not span.packed:
        return Excerpt(location, missing=_AUTOTUNE_LOG if span.is_entry else _PAST_THE_CAP)
    samples = ((sample.index, sample.candidate, sample.reference) for sample in kernel.samples)
    return Excerpt(
        location=location,
        lines=span.lines(),
        has_the_samples=span.samples_checksum == samples_checksum(samples),
        sides="swapped" if span.sides_swapped else None if span.sides_known else "unknown",
    )
