"""A position in one file's content, which stays with that content when it is renamed or copied."""

import os
from collections.abc import Generator
from dataclasses import dataclass, field
from zlib import crc32

from logwatch.read.follow.marks import reach

#: Of the start, this much is kept as it is, to recognise a copy that has only just begun.
_KEPT = 128


@dataclass(slots=True)
class Position:
    """The part of a cursor that is saved."""

    #: Where the content was last seen, and the name under which it was first asked for.
    path: str
    shown: str
    device: int
    inode: int
    offset: int = 0
    start: bytes = b""
    head_size: int = 0
    head_sum: int = 0
    tail_sum: int = 0
    #: The file's size and time when it was last read to its end.
    finished: tuple[int, int] | None = None
    #: What lies past the offset was written after this time.
    unread_since: float = 0.0
    #: The size and time of a start that was left unread for its age.
    old_part: tuple[int, int] | None = None
    #: The cursor of the content that this one took over from at a rotation.
    follows: int | None = None
    #: Whether the job last wrote to this content, of all that went by its name.
    latest: bool = False
    #: Whether it was seen to leave the log's name. Once it has been found under a rotated name,
    #: the same bytes under the log's name are new.
    displaced: bool = False
    #: Whether it is not read line by line: an autotune log, or another rank's file.
    ignored: bool = False
    is_autotune_log: bool = False
    #: Since when no followed file holds it.
    lost_at: float | None = None
    #: Checksums of what has been read: see ``logwatch.read.follow.marks``.
    marks: str = ""
    #: Whether nobody asked for its file, and only its name suggests a rotation of the log.
    unasked: bool = False
    #: Whether it is a notebook or another JSON document, which the watcher reads as plain text.
    is_document: bool = False

    def mark_head(self, head: bytes) -> None:
        self.start, self.head_size, self.head_sum = head[:_KEPT], len(head), crc32(head)

    def mark_requested(self) -> None:
        """Have the content read, now that it lies in a file that was asked for."""
        if self.unasked and self.ignored and not self.is_autotune_log:
            self.ignored, self.finished = False, None
        self.unasked = False

    def has_head(self, head: bytes) -> bool:
        return len(head) >= self.head_size and crc32(head[: self.head_size]) == self.head_sum

    def starts_like(self, head: bytes) -> bool:
        """Say whether a file with this head, even a shorter one, could hold this content."""
        if len(head) >= self.head_size:
            return self.has_head(head)
        return bool(head) and self.start.startswith(head[:_KEPT])

    def checked_of(self, length: int) -> int:
        """Return how much of a text of some length the head and the marks can check."""
        head = self.head_size if length >= self.head_size else min(length, len(self.start))
        return max(head, reach(self.marks, length))

    def is_unchanged(self, status: os.stat_result) -> bool:
        return status.st_ino == self.inode and self.finished == (status.st_size, status.st_mtime_ns)


@dataclass(slots=True, eq=False)
class Cursor:
    id: int
    position: Position
    #: Kept open for a while, to read what is written to a file after its renaming or deletion.
    descriptor: int | None = None
    #: Whether what is unread was written while the file was being followed.
    live: bool = False
    #: The time at which the file was last written, and its bytes that are still to be read.
    modified: float = 0.0
    behind: int = 0
    #: A compressed file's reader, between two turns.
    unpacking: Generator[bytes, None, None] | None = None
    #: The position of a run of NULs that may yet be filled in, and when it was first met.
    hole: tuple[int, float] | None = None
    #: Compressed files that begin as this content does, but proved to differ.
    refused: set[int] = field(default_factory=set)

    def close(self) -> None:
        if self.unpacking:
            self.unpacking.close()
            self.unpacking = None
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None
