"""Where a comparison came from: the writer that printed it, and its lines of the log."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

#: Stands for text that is left out of a quoted line.
OMITTED = "[...]"
#: A span ends after this many lines or characters. No built-in format's message is longer, unless
#: it prints whole arrays.
MAX_SPAN_LINES = 60
MAX_SPAN_CHARACTERS = 16_000
#: Raw deflate with a 2 KiB window. Lines repeat their neighbours, and a small window starts faster.
_WINDOW_BITS = -11


class Writer(NamedTuple):
    """The thread that printed a message. What the log does not show is ""."""

    #: The launcher's label for the process, such as ``[rank3]:`` or ``gpu-07 python[812]:``.
    label: str = ""
    thread: str = ""
    #: The host name or address, where the label has one.
    host: str = ""


class Process(NamedTuple):
    """All the threads that write to one input under one label."""

    input: int
    label: str
    host: str


class SourceLine(NamedTuple):
    """One line of a message, without any text that stood beside it in the log."""

    number: int
    text: str


#: Returns a comparison's lines. It is a function because most comparisons are never quoted.
LineSource = Callable[[], list[SourceLine]]


@dataclass(frozen=True, slots=True)
class SourceSpan:
    """The recorded lines of one comparison, which reports quote."""

    #: Where the comparison starts, as in ``logwatch.model.report.Location``.
    file: str
    line: int
    part: str | None
    #: The lines, from ``pack_lines``. Empty for an entry, and if the memory for lines was full.
    packed: bytes
    #: Whether the comparison is part of an entry of an autotune log, which has no lines to quote.
    is_entry: bool
    #: The comparison's ``samples_checksum``, which shows whether a report lists the same samples.
    samples_checksum: int
    #: Whether the message prints the reference first, and whether it says which side is which.
    sides_swapped: bool
    sides_known: bool

    def lines(self) -> list[SourceLine]:
        """Return the lines. In a JSON export, each has the number of its entry."""
        if not self.packed:
            return []
        rows = zlib.decompress(self.packed, _WINDOW_BITS).decode().split("\n")
        pairs = (row.split(" ", 1) for row in rows)
        return [SourceLine(int(number), text) for number, text in pairs]


def pack_lines(lines: Iterable[tuple[int, str]]) -> bytes:
    """Compress numbered lines, to about a quarter. Those past the limits become one ``OMITTED``."""
    rows: list[str] = []
    size = 0
    for number, text in lines:
        size += len(text)
        if len(rows) == MAX_SPAN_LINES or size > MAX_SPAN_CHARACTERS:
            rows.append(f"{number} {OMITTED}")
            break
        rows.append(f"{number} {text}")
    # JSON can spell half of a surrogate pair, which has no encoding.
    data = "\n".join(rows).encode(errors="replace")
    return zlib.compress(data, 1, _WINDOW_BITS) if rows else b""


def samples_checksum(samples: Iterable[tuple[int, float, float]]) -> int:
    """Return a checksum of indices, candidate values and reference values. All NaNs count alike."""
    return zlib.crc32(repr(list(samples)).encode())
