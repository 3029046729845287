"""UTF-16 and UTF-32 logs, which PowerShell's ``>`` writes.

Every message is ASCII, so dropping the NULs makes any wide text readable. Text that opens with a
byte-order mark is decoded as well, which keeps the other characters in the names of tests.
"""

import re
from collections.abc import Iterable, Iterator

#: UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_CODECS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
#: The bytes of the widest code unit.
_UNIT = 4
#: Wide text has no such run of ASCII bytes, except by a rare chance in Chinese or Japanese.
_ASCII_RUN = re.compile(rb"[ -~]{16}")
_BYTE_ORDER_MARK = re.compile(rb"\A(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)")


def wide_codec(head: bytes) -> str | None:
    """Return the codec that a text's byte-order mark names, if it is UTF-16 or UTF-32."""
    return next((codec for codec in _CODECS if head.startswith("\ufeff".encode(codec))), None)


def as_utf8(codec: str | None, data: bytes, offset: int, before: bytes) -> bytes:
    """Convert the piece of a text that lies at ``offset``, right after the bytes ``before``.

    Another program may have appended UTF-8 to the file. Decoding would hide its messages, and
    those of any wide text that it shifted by a byte. So a piece is returned unchanged if it holds
    a run of ASCII, or if decoding loses its line ends.
    """
    if codec is None or _ASCII_RUN.search(data):
        return data
    begun = offset % len(" ".encode(codec))
    text = (before[len(before) - begun :] + data).decode(codec, errors="ignore")
    return data if b"\n" in data[:-_UNIT] and "\n" not in text else text.encode()


def in_utf8(codec: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Convert a whole text, a chunk at a time."""
    offset, before = 0, b""
    for chunk in chunks:
        yield as_utf8(codec, chunk, offset, before)
        offset, before = offset + len(chunk), (before + chunk[-_UNIT:])[-_UNIT:]


def narrowed(head: bytes) -> bytes:
    """Return the start of a text without NULs and without a byte-order mark."""
    return _BYTE_ORDER_MARK.sub(b"", head.replace(b"\0", b""), 1)
