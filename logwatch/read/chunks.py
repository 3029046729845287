"""Peek into, split and join streams of byte chunks."""

from collections.abc import Iterable, Iterator

from logwatch.model.errors import InputError

#: The bytes read and searched at once: enough to make Python's overhead negligible.
CHUNK = 1 << 20


def peek(chunks: Iterable[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """Return at least ``size`` bytes from the start, if there are as many, and the whole stream.

    A read error is delayed until the stream reaches it, so that what came before is not lost.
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
    # The head is popped from a list, so that its memory is freed once it has been read.
    yield from sliced(head.pop())
    if failure:
        raise failure
    yield from rest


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
