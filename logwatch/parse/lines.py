"""One line of a file to the messages in it, each with its writer."""

import re
from collections.abc import Generator, Iterator
from typing import NamedTuple

from logwatch.parse.catalog import Catalog, LineMatch
from logwatch.parse.prefixes import LOG_PREFIX, like, writer_label
from logwatch.parse.unwrap import printed_lines

_RAY_REPEATS = re.compile(r" ?\[repeated \d+x across cluster\].*")
_NEXT_HEAD_ROOM = 500


class Writer(NamedTuple):
    """Who printed a message, as far as its line shows."""

    #: The launcher's label: one for each process.
    label: str
    thread: str
    #: False for a line without XLA's prefix: the rest of a record, or a trimmed paste.
    prefixed: bool


class Record(NamedTuple):
    """The text that follows one log prefix."""

    writer: Writer
    clock: str
    matches: tuple[LineMatch, ...]
    #: The text, if it holds an anchor that no pattern accounts for.
    unparsed: str | None
    #: Whether Ray says that it dropped lines like this one.
    thinned: bool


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
    """Yield the records of a printed line, and return the label at its start."""
    prefixes = LOG_PREFIX.finditer(line)
    prefix = next(prefixes, None)
    head = line[: prefix.start()] if prefix else line
    if prefix is None or catalog.mentioned_in(head):
        matches, unparsed, thinned = _match(head, catalog)
        label = writer_label(head[: matches[0].start] if matches else head) or inherited
        if matches or unparsed:
            yield Record(Writer(outer + label, "", False), "", matches, unparsed, thinned)
        head = head[: matches[0].start] if matches else ""
    else:
        label = writer_label(head) or inherited
    first_label = label
    while prefix:
        following = next(prefixes, None)
        end, next_label = following.start() if following else len(line), label
        if following and (form := like(head)):
            found = form.search(line, max(prefix.end(), end - _NEXT_HEAD_ROOM), end)
            if found:
                end, next_label = found.start(), writer_label(found[0]) or label
        matches, unparsed, thinned = _match(line[prefix.end() : end], catalog)
        if matches or unparsed:
            writer = Writer(outer + label, prefix[2] or "", True)
            shown = unparsed and prefix[0] + unparsed
            yield Record(writer, prefix[1], matches, shown, thinned)
        prefix, label = following, next_label
    return first_label


def _match(body: str, catalog: Catalog) -> tuple[tuple[LineMatch, ...], str | None, bool]:
    thinned = "across cluster]" in body
    if thinned:
        body = _RAY_REPEATS.sub("", body)
    matches, uncovered = catalog.find(body)
    return matches, body if uncovered else None, thinned
