"""Split an autotune log into its top-level fields, without parsing them.

One pattern matches a whole entry, so an entry without a failure costs almost no time.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Literal, NamedTuple

from logwatch.model import ansi
from logwatch.xla.autotune_log.textproto import GAP, MAX_DEPTH, STRING, WORD

#: A longer entry counts as damaged. One of 10,000 configurations takes about half of this.
MAX_ENTRY = 4 << 20
BOM = b"\xef\xbb\xbf"
ENTRY_START = rb"(?:logs|instruction_profiles)[ \t]*+:?\s*+\{"
ENTRY_FIELDS = (
    rb"(?:results|instr|fusion_name|fusion_count|selected_backend"
    rb"|hlo_fingerprint|config_profiles|failed_configs|hlo_text)\s*+[:{]"
)
_READ = (b"logs", b"instruction_profiles", b"device")
_LOOK_AHEAD = 256
_GAP = re.compile(rb"%b(?:%b%b)*+" % (GAP, BOM, GAP))
#: A writer that was killed leaves half a line, to which the next one appends.
_RESUME = re.compile(ENTRY_START + rb'|device: "')
#: What follows an entry that has lost an opening brace, and so seems to end early.
_REMAINS = re.compile(rb"%b(?:\}|%b)" % (GAP, ENTRY_FIELDS))
_UNFINISHED = re.compile(rb"\w++\s*+(?:[:{]|\Z)")


class Field(NamedTuple):
    line: int
    name: bytes
    #: With the name.
    text: bytes


class Gap(NamedTuple):
    """A stretch that cannot be read."""

    line: int
    cause: Literal["damaged", "cut"]


def cleaned(data: bytes) -> bytes:
    """Remove what terminals and web pages add. XLA escapes these bytes, so none is its own."""
    return ansi.plain_text(data).replace(b"\0", b"")


@cache
def _field_pattern() -> re.Pattern[bytes]:
    plain = rb"""[^{}"'#]++|%b|#[^\n]*+""" % STRING
    body = rb"(?:%b)*+" % plain
    for _ in range(MAX_DEPTH - 1):
        # Entries do not nest: one that seems to hold another was cut off.
        body = rb"(?:%b|\{(?<!logs \{)(?<!instruction_profiles \{)%b\})*+" % (plain, body)
    value = rb":?\s*+\{%b\}|:[ \t]*+(?:%b|%b(?![ \t]*+[^\s#]))" % (body, STRING, WORD)
    return re.compile(rb"(?!%b)(\w++)[ \t]*+(?:%b)" % (ENTRY_FIELDS, value))


class _Window:
    """The unread text: at least ``MAX_ENTRY`` bytes of it, so that chunking changes no result."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self.data = b""
        self.at = 0
        self.line = 1
        self.ended = False

    def fill(self) -> bool:
        """Read on if need be, and say whether any text is left."""
        while not self.ended and len(self.data) - self.at < MAX_ENTRY + _LOOK_AHEAD:
            data = bytearray(self.data[self.at :])
            while len(data) < 2 * MAX_ENTRY + _LOOK_AHEAD and not self.ended:
                chunk = next(self._chunks, None)
                self.ended = chunk is None
                data += chunk or b""
            # An escape sequence near the end may be unfinished. The next fill cleans it.
            escape = -1 if self.ended else data.rfind(b"\x1b", -_LOOK_AHEAD)
            whole = len(data) if escape < 0 else escape
            self.data, self.at = cleaned(bytes(data[:whole])) + data[whole:], 0
        return self.at < len(self.data)

    def advance(self, to: int) -> None:
        self.line += self.data.count(b"\n", self.at, to)
        self.at = to

    def skip_damage(self) -> bool:
        """Go to the next place at which reading can resume, and say whether there is one."""
        self.advance(self.at + 1)
        while self.fill():
            if found := _RESUME.search(self.data, self.at):
                self.advance(found.start())
                return True
            self.advance(len(self.data) - (0 if self.ended else _LOOK_AHEAD))
        return False


def top_level_fields(chunks: Iterable[bytes]) -> Iterator[Field | Gap]:
    """Yield every whole field of the file, and the stretches between them that are none."""
    window, pattern = _Window(chunks), _field_pattern()
    while window.fill():
        data, at, line = window.data, window.at, window.line
        if (gap := _GAP.match(data, at, at + MAX_ENTRY)) and gap.end() > at:
            window.advance(gap.end())
            continue
        found = pattern.match(data, at, at + MAX_ENTRY)
        if found and _is_whole(found, data):
            window.advance(found.end())
            yield Field(line, found[1], found[0])
            continue
        last = window.ended and len(data) - at < MAX_ENTRY
        unfinished = last and not found and _UNFINISHED.match(data, at)
        resumed = window.skip_damage()
        yield Gap(line, "cut" if unfinished and not resumed else "damaged")


def _is_whole(found: re.Match[bytes], data: bytes) -> bool:
    """Say whether a matched field is intact, and not a part of a damaged one."""
    name, text, end = found[1], found[0], found.end()
    if name not in _READ:
        # "log" and then "logs {" is a field glued to what a killed writer left.
        return not name.endswith(_READ)
    indented_as_whole = text.endswith(b"\n}") and b"\n " in text
    return (
        name == b"device" or indented_as_whole or not _REMAINS.match(data, end, end + _LOOK_AHEAD)
    )
