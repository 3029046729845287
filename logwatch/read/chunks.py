"""Streams of byte chunks that can be looked into before they are read."""

import re
from collections.abc import Iterable, Iterator

from logwatch.model.errors import InputError

CHUNK = 1 << 20
#: As much of its start as the watcher keeps of a file.
_MARKED_HEAD = 128
_WORD = re.compile(r"[ -~]{4}")
#: Wide text has no such run of ASCII bytes, but by a rare chance in Chinese or Japanese.
_NARROW_TEXT = re.compile(rb"[ -~]{16}")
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
    head = head[:_MARKED_HEAD]
    for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        if head.startswith("\ufeff".encode(codec)):
            # Binary bytes can open like a mark, but they do not go on with a word.
            return codec if _WORD.search(head.decode(codec, errors="ignore")) else None
    return None


def as_utf8(codec: str | None, data: bytes, offset: int, before: bytes) -> bytes:
    """Convert a piece of text from an offset. It may start in a character begun ``before`` it.

    Another program may have appended UTF-8, which would turn into nonsense, as would wide text that
    it puts out of step. Such a piece stays as it is, for the parser to drop its NULs.
    """
    if codec is None or _NARROW_TEXT.search(data):
        return data
    begun = offset % len(" ".encode(codec))
    text = (before[len(before) - begun :] + data).decode(codec, errors="ignore")
    return data if b"\n" in data[:-4] and "\n" not in text else text.encode()


def in_utf8(codec: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    offset, before = 0, b""
    for chunk in chunks:
        yield as_utf8(codec, chunk, offset, before)
        offset, before = offset + len(chunk), (before + chunk[-4:])[-4:]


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
