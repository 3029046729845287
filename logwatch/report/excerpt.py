"""The lines of the log behind each kernel.

A report holds only where a kernel was first seen, so that reading stays quick. The formats that
quote a log read it again here. What lies at that place is parsed anew, and is quoted only if it
is the kernel's message.
"""

import glob
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from logwatch.model.errors import InputError
from logwatch.model.report import KernelReport, Location
from logwatch.parse.catalog import Catalog
from logwatch.parse.reflow import MAX_PASTE, reflowed
from logwatch.parse.xla.pairing import WINDOW_LINES
from logwatch.read.chunks import peek
from logwatch.read.documents import Parts
from logwatch.read.log import open_log
from logwatch.read.sources import STDIN
from logwatch.report.quoting import Quote, quote
from logwatch.report.quoting_checks import AFTER, BEFORE, quote_check
from logwatch.report.reread import MAX_SPOOLED, Lines, rewind
from logwatch.xla.autotune_log.find import opens_autotune_log

#: The lines that are parsed for one message: more only where writers interleave.
_WINDOWS = (32, 400, WINDOW_LINES)
#: Past so many lines for one report, only the first window is tried.
_MAX_PARSED = 200_000
_MAX_ROTATED = 4
_HEAD = 64 << 10

_PIPE = "The lines came through a pipe, and cannot be read again."
_CHANGED = (
    "The lines are gone: what stands there now cannot be shown to be this kernel's message. The "
    "log may have been rotated, cut or overwritten."
)
_DELETED = "The lines are gone: the log is no longer there."
_AUTOTUNE_LOG = "This kernel is an entry of an autotune log, which has no lines of messages."
_UNSPOOLED = (
    f"The lines are not in the part of standard input that could be kept ({MAX_SPOOLED >> 30} GiB "
    "at most). Pass the log as a file."
)


@dataclass(slots=True)
class Excerpt:
    """A kernel's first message, as lines with their numbers, or else why it is ``missing``."""

    location: Location
    lines: list[tuple[int, str]] = field(default_factory=list)
    missing: str | None = None
    #: Whether these lines hold the kernel's samples, which are those of its worst comparison.
    has_the_samples: bool = False
    #: "swapped" where the message prints the reference first, "unknown" where it does not say.
    sides: str | None = None


@dataclass
class Quoter:
    """Reads the logs of one report again.

    Args:
        read_at: when the logs were first read. One that has not changed since is trusted.
        spool: a copy of standard input.
        max_bytes: how much text may be read in all.
    """

    catalog: Catalog
    read_at: float = -math.inf
    spool: str | None = None
    max_bytes: float = math.inf
    _read: int = 0
    _parsed: int = 0

    def excerpts(self, kernels: Iterable[KernelReport]) -> dict[str, Excerpt]:
        """Return an excerpt for each kernel's id, reading each log once, and only so far."""
        by_file: defaultdict[str, list[KernelReport]] = defaultdict(list)
        for kernel in kernels:
            by_file[kernel.first_seen.file].append(kernel)
        found: dict[str, Excerpt] = {}
        for file, members in by_file.items():
            missing = self._read_log(file, members, found)
            for rotated in _rotated(file) if missing in (_CHANGED, _DELETED) else ():
                if rest := [kernel for kernel in members if kernel.id not in found]:
                    self._read_log(rotated, rest, found, trust=False)
            for kernel in members:
                found.setdefault(kernel.id, Excerpt(kernel.first_seen, missing=missing))
        return found

    def head(self, file: str) -> str:
        """Return the start of a log, or nothing if it cannot be read again."""
        with suppress(InputError):
            if path := self._path(file):
                with open_log(path, lambda _: None) as document:
                    return peek(document.chunks, _HEAD)[0][:_HEAD].decode(errors="ignore")
        return ""

    def _path(self, file: str) -> str | None:
        if file == STDIN:
            if self.spool:
                rewind(self.spool)
            return self.spool
        # A name that is not UTF-8 is shown with its stray bytes spelled out.
        unspelled = file
        with suppress(UnicodeError):
            unspelled = os.fsdecode(file.encode().decode("unicode_escape").encode("latin-1"))
        # Opening a named pipe would wait for a writer, and take what it writes.
        return next(filter(os.path.isfile, (file, unspelled)), None)

    def _read_log(
        self, file: str, kernels: list[KernelReport], found: dict[str, Excerpt], trust: bool = True
    ) -> str:
        """Add what can be quoted. Return why the rest cannot."""
        if (path := self._path(file)) is None:
            return _PIPE if file == STDIN or os.path.exists(file) else _DELETED
        try:
            trusted = trust and (file == STDIN or os.stat(path).st_ctime <= self.read_at)
            with open_log(path, lambda _: None) as document:
                head, chunks = peek(self._metered(document.chunks), MAX_PASTE)
                if opens_autotune_log(head):
                    return _AUTOTUNE_LOG
                if 0 < len(head) < MAX_PASTE:
                    chunks = chain([reflowed(head, self.catalog)], islice(chunks, 1, None))
                lines, parts = Lines(_until_error(chunks)), document.parts
                places = [(_lines_of(k.first_seen, parts), k) for k in kernels]
                for span, kernel in sorted(places, key=lambda place: _window_start(*place)):
                    if span and (said := self._quote(lines, span, kernel, trusted)):
                        found[kernel.id] = _excerpt(said, kernel, file, span.start, parts)
        except (InputError, OSError) as error:
            return f"The log could not be read again: {error}."
        if self._read > self.max_bytes:
            limit = f"{self.max_bytes / (1 << 20):,.0f} MiB"
            return f"The lines lie past the {limit} that are read for a page. Use logwatch explain."
        return _UNSPOOLED if file == STDIN else _CHANGED

    def _metered(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._read += len(chunk)
            if self._read > self.max_bytes:
                return
            yield chunk

    def _quote(
        self, lines: Lines, span: range, kernel: KernelReport, trusted: bool
    ) -> Quote | None:
        lines.skip_to(start := _window_start(span, kernel))
        said, starts = None, min(len(span), WINDOW_LINES)
        if kernel.assertion:
            first = span.start - start + 1
            window = lines.window(first + starts + AFTER)[0]
            return quote_check(window, first, kernel, self.catalog, starts=starts, trusted=trusted)
        for size in _WINDOWS:
            window, has_more = lines.window(size + starts - 1)
            self._parsed += size
            said = quote(window, kernel, self.catalog, starts=starts, trusted=trusted) or said
            if (said and said.is_whole) or not has_more or self._parsed > _MAX_PARSED:
                break
        return said


def _window_start(span: range, kernel: KernelReport) -> int:
    return max(1, span.start - BEFORE) if kernel.assertion else span.start


def _until_error(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """What comes before the damage in a log was reported, and so can be quoted."""
    with suppress(InputError):
        yield from chunks


def _rotated(file: str) -> list[str]:
    """Return the newest of the files that are named as rotated copies of this one are."""
    with suppress(OSError, ValueError):
        names = glob.glob(f"{glob.escape(file)}[-._]*")
        return sorted(names, key=os.path.getmtime, reverse=True)[:_MAX_ROTATED]
    return []


def _lines_of(place: Location, parts: Parts) -> range:
    """Return the lines of a document's text that a location can mean. An entry can have many."""
    if not place.part:
        return range(place.line, place.line + 1)
    name, _, number = place.part.rpartition(" ")
    pairs = zip(parts.starts, parts.numbers, strict=True)
    starts = [start for start, n in pairs if n == int(number)] if name == parts.name else []
    return range(starts[0] + place.line - 1, starts[-1] + place.line) if starts else range(0)


def _excerpt(said: Quote, kernel: KernelReport, file: str, start: int, parts: Parts) -> Excerpt:
    def number(line: int) -> int:
        within, part = parts.locate(start + line - 1)
        return int(part.split()[1]) if part and parts.name == "entry" else within

    comparison = said.comparison
    printed = zip(comparison.indices, comparison.candidate, comparison.reference, strict=True)
    reported = ((s.index, s.candidate, s.reference) for s in kernel.samples)
    return Excerpt(
        location=replace(kernel.first_seen, file=file),
        lines=[(number(line), text) for line, text in said.lines],
        has_the_samples=repr(list(printed)) == repr(list(reported)),
        sides=comparison.fields.printed.get("sides"),
    )
