"""ANSI escape sequences: the colours and cursor moves in text that was written for a terminal."""

import re

#: A pattern for what follows the escape character in a colour code or a cursor move. Use it where
#: a logger has spelled that character out, as in ``\u001b[31m``.
CODE = r"\[[0-?]*[A-Za-z]"
#: The bytes that common sequences consist of.
COMMON_BYTES = b"\x1b[(?;0123456789mKABCDGHJhl"

#: A control sequence, a window title or link, a choice of character set, or a two-byte sequence.
_SEQUENCE = re.compile(
    rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)|[()][0-9A-B]|[78=>M])?"
)
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()


def plain_text(data: bytes) -> bytes:
    """Remove escape sequences, and turn the no-break spaces of web pages into spaces.

    No line is added or lost.
    """
    if b"\x1b" in data:
        data = _SEQUENCE.sub(b"", data)
    if NO_BREAK_SPACE[:1] in data:  # a search for one byte is far faster than for two
        data = data.replace(NO_BREAK_SPACE, b" ")
    return data
