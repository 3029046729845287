"""Undo the line wrapping and numbering that a terminal or an editor has put into a pasted log."""

import re
from itertools import pairwise

from logwatch.parse.catalog import Catalog
from logwatch.parse.lines import read_line
from logwatch.parse.scrub import SIGNS

#: A paste is short. A longer log was written by the job itself, and is never wrapped.
MAX_PASTE = 256 << 10
#: The widths of terminals and editors at which a paste may have been wrapped.
_WIDTHS = range(30, 220)
_LOG_START = re.compile(r"[IWEF]\d{4} \d\d:\d\d:\d|\d-\d\d-\d\d \d\d:\d\d:[\d.]+: [IWEF] ")
_QUOTING = re.compile(r"^(?:> ?)+")
_ENDS_IN_VALUE = re.compile(r" (?:expected|vs) [-+\dni][-+.\denaif]*\s*$")
_REST_OF_VALUE = re.compile(r"[-+.\denaif]+\s*")
#: A line number in a form that is also a rank's label.
_NUMBERED = re.compile(rb"^[ \t>]*+(?:(\d{1,9}): |\[(\d{1,9})\] )", re.MULTILINE)
#: Fewer rising numbers may well be ranks that printed one line each.
_MIN_NUMBERED = 3


def _unnumbered(data: bytes) -> bytes:
    """Remove line numbers that would pass for rank labels.

    They are line numbers if they start above 0 and rise with every line, as a rank prints many.
    """
    numbers = [int(plain or bracketed) for plain, bracketed in _NUMBERED.findall(data)]
    is_rising = all(before < after for before, after in pairwise([0, *numbers]))
    return _NUMBERED.sub(b"", data) if len(numbers) >= _MIN_NUMBERED and is_rising else data


def reflowed(data: bytes, catalog: Catalog) -> bytes:
    """Return the text with wrapped lines joined, if the patterns then match more of it.

    Each joined line is followed by empty ones, so that line numbers stay as they are.
    """
    data = _unnumbered(data)
    lines = data.decode(errors="ignore").replace("\r\n", "\n").split("\n")
    from_xla = (line for line in lines if _LOG_START.search(line) or catalog.mentioned_in(line))
    width = max(map(len, from_xla), default=0)
    # A container runtime cuts lines in a way of its own.
    if width not in _WIDTHS or any(sign in data for sign in SIGNS):
        return data
    best, most = None, (0, 0)
    for by_words in (False, True):
        joined = _joined(lines, width, by_words=by_words)
        messages = characters = 0
        for old, new in zip(lines, joined, strict=True):
            if old != new:
                before, after = _matched(old, catalog), _matched(new, catalog)
                messages += after[0] - before[0]
                characters += after[1] - before[1]
        # A field that runs to the end of its line grows with any join, so more matched characters
        # alone are no evidence.
        if messages > 0 and (messages, characters) > most:
            best, most = joined, (messages, characters)
    return data if best is None else "\n".join(best).encode()


def _joined(lines: list[str], width: int, *, by_words: bool) -> list[str]:
    """Join each full line to the next. ``by_words`` means that lines were wrapped at spaces."""
    joined = lines[:1]
    start = 0
    for before, line in pairwise(lines):
        rest = _QUOTING.sub("", line)
        if by_words:
            full = len(before.rstrip()) + 1 + len(rest.lstrip().partition(" ")[0]) > width
        else:
            full = width - 1 <= len(before) <= width  # a space at the end may have been trimmed
        # The next line of a log may well start with a digit, but it will not stop after a number.
        finished = _ENDS_IN_VALUE.search(joined[start]) and not _REST_OF_VALUE.fullmatch(rest)
        if not (full and before and rest) or finished or _LOG_START.search(rest):
            start = len(joined)
            joined.append(line)
            continue
        if by_words:
            joined[start] = f"{joined[start].rstrip()} {rest.lstrip()}"
        else:
            joined[start] += " " * (width - len(before)) + rest
        joined.append("")
    return joined


def _matched(line: str, catalog: Catalog) -> tuple[int, int]:
    """Score a line by its matches, with a sample weighted by its length, and by matched text."""
    matches = [match for record in read_line(line.encode(), catalog) for match in record.matches]
    weight = sum(len(match.text) if match.element else 1 for match in matches)
    return weight, sum(len(match.text.replace(" ", "")) for match in matches)
