"""Open and decode a file that was given as a dump."""

import gzip
import json
import zlib
from io import BufferedIOBase

from logwatch.model import ansi

#: What reading such a file can raise.
READ_ERRORS = (OSError, EOFError, zlib.error)


def open_dump_file(path: str) -> BufferedIOBase:
    """Open a file for reading bytes, through gzip if its name says so."""
    return gzip.open(path) if path.endswith(".gz") else open(path, "rb")


def decoded(data: bytes) -> str:
    """Return the text of a file, or of its start, without colours and with LF line ends."""
    # HLO and text protos start with ASCII as JSON does, so JSON's rule gives their encoding too.
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\x1b" in text or "\N{NO-BREAK SPACE}" in text:
        text = ansi.plain_text(text.encode()).decode()
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
