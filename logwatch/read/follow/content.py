"""Read on from a cursor, making sure that the file still holds what was read before."""

import errno
import os
import re
import stat
from bisect import bisect_left
from collections.abc import Generator, Iterator
from functools import partial
from zlib import crc32

from logwatch.model.errors import InputError
from logwatch.read.compression import decompressed, is_packed
from logwatch.read.copies import raw_chunks
from logwatch.read.follow import marks
from logwatch.read.follow.cursor import Cursor, Position
from logwatch.read.follow.marks import HOLE, SPAN
from logwatch.read.wide_text import as_utf8, wide_codec

#: NFS shows pages that another host has not yet sent as NULs. They get this long to be filled in.
HOLE_SECONDS = 3.0
_DATED_LINE = re.compile(rb"\d\d:\d\d:\d\d[^\n]{0,4096}+\n")
#: How much text is searched for a line with a time of day.
_DATE_SEARCH = 1 << 20


class OtherContentError(Exception):
    """The file does not hold the cursor's content, or no longer."""


class OpenFile:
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
        self._text_head = None if self.packed else self.head
        #: Why an archive's text ended within its head, once that has been read.
        self.damage: InputError | None = None

    def close(self) -> None:
        os.close(self.descriptor)

    def text_head(self) -> bytes:
        """Return the start of the content, or as much as a damaged or unfinished archive gives."""
        if self._text_head is None:
            head = b""
            try:
                for chunk in decompressed(raw_chunks(self.descriptor)):
                    head += chunk[:SPAN]
                    if len(head) >= SPAN:
                        break
            except InputError as error:
                self.damage = error
            self._text_head = head[:SPAN]
        return self._text_head

    def read(self, start: int, end: int) -> bytes:
        """Return some of the text. Of an archive there is only the head."""
        return self.text_head()[start:end] if self.packed else _read(self.descriptor, start, end)

    def holds(self, position: Position) -> bool:
        """Say whether the cursor's content is here. An archive's is only checked at its start."""
        if self.packed:
            return position.has_head(self.text_head())
        return (
            position.has_head(self.head)
            and _tail(self.descriptor, position) is not None
            and marks.agree(position.marks, 0, position.offset, self.read)
        )

    def holds_start_of(self, position: Position) -> bool:
        """Say whether this is an unfinished copy of the cursor's content, with nothing new."""
        size = self._written_size()
        if size >= max(position.offset, position.head_size) or (self.packed and size >= SPAN):
            return False
        head = self.text_head()[:size]
        if not (position.starts_like(head) and marks.agree(position.marks, 0, size, self.read)):
            return False
        # No mark covers the last bytes. Another job's log would have differed at its first time of
        # day, so they can only be another job's if nothing before them is dated.
        checked = position.checked_of(size)
        if self.is_dated(checked):
            return True
        rest = self.read(checked, min(size, checked + _DATE_SEARCH))
        return marks.are_complete(position.marks, size) and not _DATED_LINE.search(rest)

    def may_hide_lines(self, position: Position) -> bool:
        """Say whether a file that holds the start of some content may yet end in other lines."""
        size = self._written_size()
        checked = position.checked_of(size)
        rest = self.read(checked, min(size, checked + _DATE_SEARCH))
        return rest.count(b"\n") > 1 and not self.is_dated(checked)

    def is_dated(self, end: int) -> bool:
        """Say whether the text up to an offset shows a time of day, near its start or its end."""
        before = self.read(max(0, end - _DATE_SEARCH), end)
        return bool(_DATED_LINE.search(self.text_head()[:end]) or _DATED_LINE.search(before))

    def _written_size(self) -> int:
        """Return the length of the text, without NULs at its end that a copier has yet to fill."""
        if self.packed:
            return len(self.text_head())
        size = self.status.st_size
        if self.read(max(0, size - len(HOLE)), size) != HOLE:
            return size
        return bisect_left(range(size - len(HOLE)), True, key=self._is_hole)

    def _is_hole(self, at: int) -> bool:
        return self.read(at, at + len(HOLE)) == HOLE

    def skip_to_end(self, position: Position) -> None:
        """Make the position stand for all of this file, without reading it."""
        position.mark_head(self.text_head())
        position.offset = size = self.status.st_size
        position.tail_sum = crc32(os.pread(self.descriptor, min(size, SPAN), max(0, size - SPAN)))
        position.finished = (size, self.status.st_mtime_ns)


def _read(descriptor: int, start: int, end: int) -> bytes:
    return os.pread(descriptor, end - start, start)


def _tail(descriptor: int, position: Position) -> bytes | None:
    size = min(position.offset, SPAN)
    tail = os.pread(descriptor, size, position.offset - size)
    return tail if len(tail) == size and crc32(tail) == position.tail_sum else None


def next_piece(cursor: Cursor, descriptor: int, size: int, now: float) -> bytes:
    """Return a plain file's next bytes and move past them. There are none at its end or a hole."""
    position = cursor.position
    data = os.pread(descriptor, size, position.offset)
    # Some are missing if a part was skipped, or if the first release saved the position.
    known = marks.extended(position.marks, position.offset, partial(_read, descriptor))
    # Checked after the read: a truncation just before it must not go unnoticed.
    tail, head = _tail(descriptor, position), os.pread(descriptor, SPAN, 0)
    if tail is None or not position.has_head(head):
        raise OtherContentError
    position.marks, data = known, _up_to_hole(cursor, data, now)
    _advance(position, tail, data)
    if position.head_size < min(SPAN, position.offset):
        position.mark_head(head[: position.offset])
    return data


def text_of(piece: bytes, position: Position, descriptor: int) -> bytes:
    """Return the piece of a plain file that ends at a position, as UTF-8."""
    if not (codec := wide_codec(position.start)):
        return piece
    start = position.offset - len(piece)
    return as_utf8(codec, piece, start, _read(descriptor, max(0, start - SPAN), start))


def _up_to_hole(cursor: Cursor, data: bytes, now: float) -> bytes:
    start = data.find(b"\0")
    if start < 0 or now - cursor.modified > 20 * HOLE_SECONDS or data.find(HOLE, start) < 0:
        cursor.hole = None if data and cursor.hole and cursor.hole[1] else cursor.hole
        return data
    at = cursor.position.offset + data.find(HOLE, start)
    if cursor.hole and not cursor.hole[1] and at < cursor.hole[0]:
        return data
    if cursor.hole is None or cursor.hole[0] != at:
        cursor.hole = (at, now)
    if now - cursor.hole[1] < HOLE_SECONDS:
        return data[: at - cursor.position.offset]
    # These NULs are there to stay, and so are any others that the file holds by now.
    cursor.hole = (cursor.position.offset + max(cursor.behind, len(data)), 0.0)
    return data


def _reader(tail: bytes, data: bytes, offset: int) -> marks.Read:
    """Read from some data that lies at an offset, and from the bytes before it."""

    def read(start: int, end: int) -> bytes:
        before = tail[start - offset :] if start < offset else b""
        return before + data[max(0, start - offset) : end - offset]

    return read


def _advance(position: Position, tail: bytes, data: bytes) -> bytes:
    if marks.are_complete(position.marks, position.offset):
        read = _reader(tail, data, position.offset)
        position.marks = marks.extended(position.marks, position.offset + len(data), read)
    tail = data[-SPAN:] if len(data) >= SPAN else (tail + data)[-SPAN:]
    position.offset += len(data)
    position.tail_sum = crc32(tail)
    return tail


def unpacked(cursor: Cursor, descriptor: int) -> Generator[bytes, None, None]:
    """Yield an archive's text from the cursor on, and empty pieces on the way to the cursor."""
    position = cursor.position
    tail, at, codec = b"", 0, None
    for chunk in decompressed(_tracking_backlog(cursor, raw_chunks(descriptor))):
        if not at:
            codec = wide_codec(chunk)
        if at < position.offset:
            old, chunk = chunk[: position.offset - at], chunk[position.offset - at :]
            if not marks.agree(position.marks, at, at + len(old), _reader(tail, old, at)):
                raise OtherContentError
            tail, at = (tail + old[-SPAN:])[-SPAN:], at + len(old)
            if at == position.offset and crc32(tail) != position.tail_sum:
                raise OtherContentError
        text = as_utf8(codec, chunk, at, tail)
        if chunk:
            tail, at = _advance(position, tail, chunk), at + len(chunk)
        yield text
    # A copy can be shorter than what was read from the original, and the marks have checked it.
    if at < position.offset and not (position.displaced or marks.are_complete(position.marks, at)):
        raise OtherContentError


def _tracking_backlog(cursor: Cursor, chunks: Iterator[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        cursor.behind = max(0, cursor.behind - len(chunk))
        yield chunk
