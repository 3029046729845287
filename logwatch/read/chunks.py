"""Streams of byte chunks that can be looked into before they are read."""

import re
from collections.abc import Iterable, Iterator

from logwatch.model.errors import InputError

CHUNK = 1 << 20
#: Wide text has a NUL this near to its start, as a line's end or any ASCII character gives one.
_MARKED_HEAD = 128
_BYTE_ORDER_MARK = re.compile(rb"\A(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)")


def peek(chunks: Iterable[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """Return at least ``size`` bytes from the start, if there are as many, and the whole stream.

    A read error is put off until the stream reaches it, so that what came before is not lost.
    """
    source = iter(chunks)
    taken: list[bytes] = []
    length = 0
    failure: InputError | None = None
    try:
        while length < size and (chunk := next(source, None)) is not None:
            taken.append(chunk)
            length += len(chunk)
    except InputError as error:
        failure = error
    head = b"".join(taken)
    return head, _resume([head], failure, source)


def _resume(
    head: list[bytes], failure: InputError | None, rest: Iterator[bytes]
) -> Iterator[bytes]:
    # In a list, so that a large head is let go once it has been read.
    yield from sliced(head.pop())
    if failure:
        raise failure
    yield from rest


def wide_codec(head: bytes) -> str | None:
    """Return the codec of UTF-16 or UTF-32 text that opens with its byte-order mark."""
    # Stray bytes before UTF-8 can look like a mark, but no NULs follow them.
    codecs = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
    marked = (codec for codec in codecs if head.startswith("\ufeff".encode(codec)))
    return next(marked, None) if b"\0" in head[:_MARKED_HEAD] else None


def as_utf8(codec: str | None, data: bytes, offset: int, before: bytes) -> bytes:
    """Convert a piece of text from an offset. It may start in a character begun ``before`` it."""
    if codec is None:
        return data
    begun = offset % len(" ".encode(codec))
    return (before[len(before) - begun :] + data).decode(codec, errors="ignore").encode()


def narrowed(head: bytes) -> bytes:
    """Return a text's start without NULs and a byte-order mark.

    That leaves the ASCII of unmarked UTF-16 and UTF-32 as it is in UTF-8, and every message is
    ASCII. The parser drops NULs too, so no encoding has to be guessed.
    """
    return _BYTE_ORDER_MARK.sub(b"", head.replace(b"\0", b""), 1)


def sliced(data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), CHUNK):
        yield data[start : start + CHUNK]


def gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Join small pieces, as pipes and decompressors give, into chunks worth scanning."""
    held: list[bytes] = []
    length = 0
    try:
        for piece in pieces:
            held.append(piece)
            length += len(piece)
            if length >= CHUNK // 2:
                yield b"".join(held)
                held, length = [], 0
    except InputError:
        yield b"".join(held)
        raise
    if held:
        yield b"".join(held)
