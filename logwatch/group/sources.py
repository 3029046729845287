"""Record who printed a block's comparisons, and the lines of the first one."""

from collections.abc import Callable, Iterable

from logwatch.model.comparison import Comparison
from logwatch.model.kernel import Block
from logwatch.model.report import Location
from logwatch.model.source import Process, SourceLine, SourceSpan, pack_lines, samples_checksum

#: Turns a line number of the parser into a place in the log.
Locate = Callable[[int], Location]

#: A block names this many processes: four hosts of eight ranks, in about 3 kB. A block that more
#: of them print is not peculiar to one host.
MAX_WRITERS = 32
#: The compressed lines that one tally keeps. An XLA block takes about 350 bytes, so this is enough
#: for all the blocks that a tally holds.
MAX_SPAN_BYTES = 8 << 20


def add_writer(block: Block, process: tuple[int, str, str]) -> None:
    """Count a comparison of a process that the block does not name yet.

    The block names the processes that sort first, so the result does not depend on the order of
    the comparisons, and the count of each named process is complete.
    """
    writers = block.writers
    if len(writers) < MAX_WRITERS or process < next(reversed(writers)):
        block.writers = dict(sorted([*writers.items(), (Process(*process), 1)])[:MAX_WRITERS])


def remove_writer(block: Block, process: Process) -> None:
    """Take back one comparison of a process, if the block names it."""
    if block.writers.get(process, 0) > 1:
        block.writers[process] -= 1
    else:
        block.writers.pop(process, None)


def span_of(comparison: Comparison, locate: Locate, *, with_lines: bool) -> SourceSpan:
    """Return the span of a comparison that the parser has just sent."""
    start = locate(comparison.line)
    lines = comparison.source_lines() if with_lines and comparison.source_lines else []
    # Only in a JSON document, or after a rotation, do the parser's numbers differ from the file's.
    if start.part or start.line != comparison.line:
        lines = [SourceLine(_shown_number(locate(number)), text) for number, text in lines]
    samples = zip(comparison.indices, comparison.candidate, comparison.reference, strict=True)
    return SourceSpan(
        file=start.file,
        line=start.line,
        part=start.part,
        packed=pack_lines(lines),
        is_entry=comparison.source_lines is None,
        samples_checksum=samples_checksum(samples),
        sides_swapped=comparison.fields.sides_swapped,
        sides_known=comparison.fields.sides_known,
    )


def first_span(blocks: Iterable[Block], first_seen: Location) -> SourceSpan | None:
    """Return the span at a kernel's first sighting.

    If the watcher has dropped that block, return the span of the first block that has one.
    """
    spans = [block.span for block in blocks if block.span]
    here = (span for span in spans if Location(span.file, span.line, span.part) == first_seen)
    return next(here, spans[0] if spans else None)


def _shown_number(place: Location) -> int:
    """Return the number to show beside a quoted line.

    In a JSON export every message is line 1 of its entry, so the entry's number says more.
    """
    kind, _, number = (place.part or "").partition(" ")
    return int(number) if kind == "entry" else place.line
