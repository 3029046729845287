"""Read on from a cursor, making sure that the file still holds what was read before."""

import errno
import os
import stat
from collections.abc import Generator, Iterator
from contextlib import suppress
from zlib import crc32

from logwatch.model.errors import InputError
from logwatch.read.compression import decompressed, is_packed
from logwatch.read.follow.cursor import SPAN, Cursor, Place

#: NFS shows pages that another host has not yet sent as NULs. They get this long to be filled in.
HOLE_SECONDS = 3.0
_HOLE = b"\0" * 16
_PACKED_READ = 64 << 10


class OtherContentError(Exception):
    """The file does not hold the cursor's content, or no longer."""


class Opened:
    """A regular file, open for reading."""

    def __init__(self, path: str) -> None:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            self.status = os.fstat(self.descriptor)
            if not stat.S_ISREG(self.status.st_mode):
                raise OSError(errno.EINVAL, "not a regular file")
            self.head = os.pread(self.descriptor, SPAN, 0)
            self.packed = is_packed(self.head)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        os.close(self.descriptor)

    def text_head(self) -> bytes:
        """Return the start of the content, or as much as a damaged or unfinished archive gives."""
        if not self.packed:
            return self.head
        head = b""
        with suppress(InputError):
            for chunk in decompressed(_raw_chunks(self.descriptor)):
                head += chunk[:SPAN]
                if len(head) >= SPAN:
                    break
        return head[:SPAN]

    def holds(self, place: Place) -> bool:
        """Say whether the cursor's content is here. An archive's is only checked at its start."""
        if self.packed:
            return place.has_head(self.text_head())
        return place.has_head(self.head) and _tail(self.descriptor, place) is not None

    def is_start_of(self, other: "Opened") -> bool:
        """Say whether this file is a copy, perhaps unfinished, of the other."""
        if self.packed or other.packed:
            return other.text_head().startswith(self.text_head())
        size = self.status.st_size
        start = max(0, size - SPAN)
        ours, theirs = (os.pread(f.descriptor, size - start, start) for f in (self, other))
        return ours == theirs and os.pread(other.descriptor, SPAN, 0).startswith(self.head)

    def skip_to_end(self, place: Place) -> None:
        """Make the place stand for all of this file, without reading it."""
        place.mark_head(self.text_head())
        place.offset = size = self.status.st_size
        place.tail_sum = crc32(os.pread(self.descriptor, min(size, SPAN), max(0, size - SPAN)))
        place.finished = (size, self.status.st_mtime_ns)


def _tail(descriptor: int, place: Place) -> bytes | None:
    size = min(place.offset, SPAN)
    tail = os.pread(descriptor, size, place.offset - size)
    return tail if len(tail) == size and crc32(tail) == place.tail_sum else None


def next_piece(cursor: Cursor, descriptor: int, size: int, now: float) -> bytes:
    """Return a plain file's next bytes and move past them. There are none at its end or a hole."""
    place = cursor.place
    data = os.pread(descriptor, size, place.offset)
    # Checked after the read: a truncation just before it must not go unnoticed.
    tail, head = _tail(descriptor, place), os.pread(descriptor, SPAN, 0)
    if tail is None or not place.has_head(head):
        raise OtherContentError
    data = _before_hole(cursor, data, now)
    _advance(place, tail, data)
    if place.head_size < min(SPAN, place.offset):
        place.mark_head(head[: place.offset])
    return data


def _before_hole(cursor: Cursor, data: bytes, now: float) -> bytes:
    start = data.find(b"\0")
    if start < 0 or now - cursor.modified > 20 * HOLE_SECONDS or data.find(_HOLE, start) < 0:
        cursor.hole = None if data and cursor.hole and cursor.hole[1] else cursor.hole
        return data
    at = cursor.place.offset + data.find(_HOLE, start)
    if cursor.hole and not cursor.hole[1] and at < cursor.hole[0]:
        return data
    if cursor.hole is None or cursor.hole[0] != at:
        cursor.hole = (at, now)
    if now - cursor.hole[1] < HOLE_SECONDS:
        return data[: at - cursor.place.offset]
    # These NULs are there to stay, and so are any others that the file holds by now.
    cursor.hole = (cursor.place.offset + max(cursor.behind, len(data)), 0.0)
    return data


def _advance(place: Place, tail: bytes, data: bytes) -> bytes:
    tail = data[-SPAN:] if len(data) >= SPAN else (tail + data)[-SPAN:]
    place.offset += len(data)
    place.tail_sum = crc32(tail)
    return tail


def unpacked(cursor: Cursor, descriptor: int) -> Generator[bytes, None, None]:
    """Yield an archive's text from the cursor on, and empty pieces on the way to the cursor."""
    place = cursor.place
    tail, to_skip = b"", place.offset
    for chunk in decompressed(_raw_chunks(descriptor, cursor)):
        if to_skip:
            tail = (tail + chunk[:to_skip][-SPAN:])[-SPAN:]
            chunk, to_skip = chunk[to_skip:], max(0, to_skip - len(chunk))
            if not to_skip and crc32(tail) != place.tail_sum:
                raise OtherContentError
        tail = _advance(place, tail, chunk) if chunk else tail
        yield chunk
    # A copy can be shorter than what was read from the original before its truncation.
    if to_skip and not place.displaced:
        raise OtherContentError


def _raw_chunks(descriptor: int, cursor: Cursor | None = None) -> Iterator[bytes]:
    at = 0
    while chunk := os.pread(descriptor, _PACKED_READ, at):
        at += len(chunk)
        if cursor:
            cursor.behind = max(0, cursor.behind - len(chunk))
        yield chunk
