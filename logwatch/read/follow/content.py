"""Read a file from a cursor on, and check that it still holds what was read before."""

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
#: In a file that has not been written for this long, NULs are taken as its real content.
_SETTLED_SECONDS = 20 * HOLE_SECONDS
_DATED_LINE = re.compile(rb"\d\d:\d\d:\d\d[^\n]{0,4096}+\n")
#: The bytes searched for a line with a time of day: thousands of ordinary lines.
_DATE_SEARCH = 1 << 20


class OtherContentError(Exception):
    """The file holds something other than the cursor's content."""


class OpenFile:
    """A regular file, plain or compressed, that is open for reading."""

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
        #: The error, if an archive is cut or damaged within its head. ``text_head`` sets it.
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
        """Return the text between two offsets. For an archive, only its head is available."""
        return self.text_head()[start:end] if self.packed else _read(self.descriptor, start, end)

    def holds(self, position: Position) -> bool:
        """Say whether the file holds all that was read. Only an archive's head is checked."""
        if self.packed:
            return position.has_head(self.text_head())
        return (
            position.has_head(self.head)
            and _tail(self.descriptor, position) is not None
            and marks.agree(position.marks, 0, position.offset, self.read)
        )

    def holds_start_of(self, position: Position) -> bool:
        """Say whether this is an unfinished copy of what was read, with nothing new in it."""
        size = self._written_size()
        if size >= max(position.offset, position.head_size) or (self.packed and size >= SPAN):
            return False
        head = self.text_head()[:size]
        if not (position.starts_like(head) and marks.agree(position.marks, 0, size, self.read)):
            return False
        # No mark covers the last bytes. Two jobs' logs differ at their first time of day, so if the
        # checked part holds one, this is the same job's log.
        checked = position.checked_of(size)
        if self.is_dated(checked):
            return True
        rest = self.read(checked, min(size, checked + _DATE_SEARCH))
        return marks.are_complete(position.marks, size) and not _DATED_LINE.search(rest)

    def may_hide_lines(self, position: Position) -> bool:
        """Say whether a seeming unfinished copy has last lines that could be another job's."""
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
        """Move a position to the end of this file, as if all of it had been read."""
        position.mark_head(self.text_head())
        position.offset = size = self.status.st_size
        position.tail_sum = crc32(os.pread(self.descriptor, min(size, SPAN), max(0, size - SPAN)))
        position.finished = (size, self.status.st_mtime_ns)


def _read(descriptor: int, start: int, end: int) -> bytes:
    return os.pread(descriptor, end - start, start)


def _tail(descriptor: int, position: Position) -> bytes | None:
    """Return the last bytes that were read, or None if the file has others there by now."""
    size = min(position.offset, SPAN)
    tail = os.pread(descriptor, size, position.offset - size)
    return tail if len(tail) == size and crc32(tail) == position.tail_sum else None


def next_piece(cursor: Cursor, descriptor: int, size: int, now: float) -> bytes:
    """Return a plain file's next bytes, and move the cursor past them.

    The result is empty at the end of the file, and at a run of NULs that may yet be filled in.

    Raises:
        OtherContentError: the file was truncated or replaced.
    """
    position = cursor.position
    data = os.pread(descriptor, size, position.offset)
    # Marks are missing if a part was skipped, or if the state is from a version without them.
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
    """Convert the piece that was just read from a plain file to UTF-8."""
    if not (codec := wide_codec(position.start)):
        return piece
    start = position.offset - len(piece)
    return as_utf8(codec, piece, start, _read(descriptor, max(0, start - SPAN), start))


def _up_to_hole(cursor: Cursor, data: bytes, now: float) -> bytes:
    """Cut the data at a run of NULs, until that run has lasted for ``HOLE_SECONDS``."""
    start = data.find(b"\0")
    if start < 0 or now - cursor.modified > _SETTLED_SECONDS or data.find(HOLE, start) < 0:
        cursor.hole = None if data and cursor.hole and cursor.hole[1] else cursor.hole
        return data
    at = cursor.position.offset + data.find(HOLE, start)
    if cursor.hole and not cursor.hole[1] and at < cursor.hole[0]:
        return data
    if cursor.hole is None or cursor.hole[0] != at:
        cursor.hole = (at, now)
    if now - cursor.hole[1] < HOLE_SECONDS:
        return data[: at - cursor.position.offset]
    # The wait is over. Accept these NULs, and all others that the file holds by now.
    cursor.hole = (cursor.position.offset + max(cursor.behind, len(data)), 0.0)
    return data


def _reader(tail: bytes, data: bytes, offset: int) -> marks.Read:
    """Return a reader of ``data``, which lies at ``offset``, and of the ``tail`` before it."""

    def read(start: int, end: int) -> bytes:
        before = tail[start - offset :] if start < offset else b""
        return before + data[max(0, start - offset) : end - offset]

    return read


def _advance(position: Position, tail: bytes, data: bytes) -> bytes:
    """Move a position past some data, update its checksums, and return the new tail."""
    if marks.are_complete(position.marks, position.offset):
        read = _reader(tail, data, position.offset)
        position.marks = marks.extended(position.marks, position.offset + len(data), read)
    tail = data[-SPAN:] if len(data) >= SPAN else (tail + data)[-SPAN:]
    position.offset += len(data)
    position.tail_sum = crc32(tail)
    return tail


def unpacked(cursor: Cursor, descriptor: int) -> Generator[bytes, None, None]:
    """Yield an archive's text from the cursor on.

    The text before the cursor is decompressed and checked too. Empty pieces are yielded meanwhile,
    so that the caller can end its turn.
    """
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
