"""Split one line of a file into log records, and find the writer and the messages of each."""

import re
from collections.abc import Generator, Iterator
from typing import NamedTuple

from logwatch.model.source import Writer
from logwatch.parse.catalog import Catalog, LineMatch
from logwatch.parse.prefixes import LOG_PREFIX, similar_label, writer_label, writer_with
from logwatch.parse.unwrap import printed_lines

_RAY_REPEATS = re.compile(r" ?\[repeated \d+x across cluster\].*")
#: The next record's label is looked for in this many characters before its log prefix.
_MAX_LABEL = 500


class Record(NamedTuple):
    """The text that follows one log prefix, or that stands before the first."""

    writer: Writer
    #: The time in the log prefix, or "" if there is no prefix.
    clock: str
    matches: tuple[LineMatch, ...]
    #: Whether the text holds an anchor that no pattern accounts for.
    is_unparsed: bool
    #: Whether Ray says that it dropped lines like this one.
    deduplicated: bool
    #: The text with its log prefix, and the length of that. Matches count from the prefix's end.
    text: str
    prefix_length: int
    #: Whether another record stands before it on the same printed line.
    continues_line: bool

    @property
    def prefixed(self) -> bool:
        """False for the later lines of a message, and for a paste whose prefixes were cut off."""
        return bool(self.prefix_length)

    @property
    def unparsed(self) -> str | None:
        """The text, if it holds an anchor that no pattern accounts for."""
        return _RAY_REPEATS.sub("", self.text) if self.is_unparsed else None


def read_line(raw: bytes, catalog: Catalog) -> Iterator[Record]:
    """Yield the records of a line that hold a match or an anchor.

    There can be many: a progress bar's line holds carriage returns, and a paste may have lost its
    line breaks.
    """
    text = raw.decode(errors="ignore").rstrip("\r\n")
    for outer, lines in printed_lines(text, catalog.mentioned_in):
        # Launchers label a line once, however many carriage returns it holds.
        inherited = None if len(lines) > 1 else ""
        for line in lines:
            if inherited is None or len(lines) == 1 or catalog.mentioned_in(line):
                label = yield from _records(line, catalog, outer, inherited or "")
                if inherited is None:
                    inherited = label


def _records(
    line: str, catalog: Catalog, outer: str, inherited: str
) -> Generator[Record, None, str]:
    """Yield the records of a printed line, and return the label at its start.

    Args:
        outer: the label that the line's JSON wrappers give.
        inherited: the label to use if the line has none.
    """
    prefixes = LOG_PREFIX.finditer(line)
    prefix = next(prefixes, None)
    head = line[: prefix.start()] if prefix else line
    continues = False
    if prefix is None or catalog.mentioned_in(head):
        matches, unparsed, deduplicated = _match(head, catalog)
        label = writer_label(head[: matches[0].start] if matches else head) or inherited
        if matches or unparsed:
            writer = writer_with(outer, label, "")
            yield Record(writer, "", matches, unparsed, deduplicated, head, 0, False)
            continues = True
        head = head[: matches[0].start] if matches else ""
    else:
        label = writer_label(head) or inherited
    first_label = label
    while prefix:
        following = next(prefixes, None)
        end, next_label = following.start() if following else len(line), label
        if following and (form := similar_label(head)):
            found = form.search(line, max(prefix.end(), end - _MAX_LABEL), end)
            if found:
                end, next_label = found.start(), writer_label(found[0]) or label
        start, body = prefix.span()
        matches, unparsed, deduplicated = _match(line[body:end], catalog)
        if matches or unparsed:
            writer, text = writer_with(outer, label, prefix[2] or ""), line[start:end]
            yield Record(
                writer, prefix[1], matches, unparsed, deduplicated, text, body - start, continues
            )
            continues = True
        prefix, label = following, next_label
    return first_label


def _match(body: str, catalog: Catalog) -> tuple[tuple[LineMatch, ...], bool, bool]:
    """Return the matches, whether an anchor is left over, and whether Ray dropped repeats."""
    deduplicated = "across cluster]" in body
    matches, uncovered = catalog.find(_RAY_REPEATS.sub("", body) if deduplicated else body)
    return matches, uncovered, deduplicated
