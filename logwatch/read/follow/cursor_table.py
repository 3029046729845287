"""All cursors: which have something to read, which have changed, and which hold a file open."""

import os
from collections.abc import Callable
from typing import Protocol

from logwatch.read.follow.content import OpenFile
from logwatch.read.follow.cursor import Cursor, Position
from logwatch.read.follow.listings import Listings

#: A file stays open this long after it last grew, as a job may write on after its rotation.
OPEN_SECONDS = 60.0
#: A quarter of the usual limit of 1,024 descriptors.
_MAX_OPEN = 256


class Owner(Protocol):
    """The rotation set that a cursor belongs to."""

    def remove(self, cursor: Cursor) -> None: ...


class CursorTable:
    """Every cursor, indexed by id and by inode, and the errors of the files that are followed."""

    def __init__(
        self, clock: Callable[[], float], on_trouble: Callable[[str, str], None], first_id: int
    ) -> None:
        self.clock = clock
        self._on_trouble = on_trouble
        self._next_id = first_id
        self._by_inode: dict[tuple[int, int], Cursor] = {}
        self._owners: dict[Cursor, Owner] = {}
        self.listings = Listings()
        self.by_id: dict[int, Cursor] = {}
        #: The cursors with unread bytes, in the order of their turns.
        self.due: dict[Cursor, None] = {}
        #: The cursors with an open file, each with the time of its last use.
        self.open: dict[Cursor, float] = {}
        #: The cursors to save, by id. None stands for one to delete.
        self.changed: dict[int, Cursor | None] = {}
        #: Why each path cannot be read.
        self.troubles: dict[str, str] = {}
        #: The damage that has been reported, by path.
        self.damage: dict[str, str] = {}
        #: Damage that is not reported yet, as the file may still be being written.
        self._unfinished: dict[str, tuple[float, str]] = {}
        #: When a watcher first followed these logs, and when it last looked for new files.
        self.first_start = self.known_since = 0.0
        #: Whether the first search for files is over.
        self.live = False

    def new(self, position: Position) -> Cursor:
        self._next_id += 1
        return Cursor(self._next_id - 1, position)

    def adopt(self, cursor: Cursor, owner: Owner) -> bool:
        """Give a cursor to an owner, and say whether it had another before."""
        previous = self._owners.get(cursor)
        if previous:
            previous.remove(cursor)
        self._owners[cursor], self.by_id[cursor.id] = owner, cursor
        self._by_inode[cursor.position.device, cursor.position.inode] = cursor
        return previous is not None

    def with_inode(self, status: os.stat_result) -> Cursor | None:
        return self._by_inode.get((status.st_dev, status.st_ino))

    def found(self, cursor: Cursor, path: str, file: OpenFile) -> None:
        """Record the file that holds a cursor's content."""
        position, status = cursor.position, file.status
        if (position.device, position.inode) != (status.st_dev, status.st_ino):
            self.close(cursor)
            self._unindex(cursor)
            position.device, position.inode = status.st_dev, status.st_ino
        self._by_inode[position.device, position.inode] = cursor
        position.path, position.lost_at = path, None
        self.touch(cursor)
        self.grew(cursor, status)

    def lost(self, cursor: Cursor) -> None:
        """Record that no followed file holds a cursor's content. An open file is still read."""
        cursor.position.lost_at = self.clock()
        self.touch(cursor)
        if cursor.descriptor is None:
            self.due.pop(cursor, None)
            cursor.behind = 0

    def grew(self, cursor: Cursor, status: os.stat_result) -> None:
        """Queue a cursor for reading if its file has changed."""
        if not cursor.position.is_unchanged(status):
            self.due[cursor] = None
            if not cursor.unpacking:
                cursor.behind = max(0, status.st_size - cursor.position.offset)
        elif cursor not in self.due and cursor.position.offset:
            cursor.live = True

    def touch(self, cursor: Cursor) -> None:
        """Have a cursor saved at the next commit."""
        self.changed[cursor.id] = cursor

    def keep_open(self, cursor: Cursor) -> None:
        """Record a use of a cursor's file. Past the limit, close the least recently used one."""
        self.open.pop(cursor, None)
        self.open[cursor] = self.clock()
        if len(self.open) > _MAX_OPEN:
            spare = (other for other in self.open if not other.unpacking)
            self.close(next(spare, next(iter(self.open))))

    def close(self, cursor: Cursor) -> None:
        self.open.pop(cursor, None)
        cursor.close()

    def forget(self, cursor: Cursor) -> None:
        self.close(cursor)
        self._owners.pop(cursor).remove(cursor)
        self._unindex(cursor)
        self.due.pop(cursor, None)
        del self.by_id[cursor.id]
        self.changed[cursor.id] = None

    def trouble(self, path: str, reason: str | None) -> None:
        """Record why a path cannot be read, or None if it can. Each reason is reported once."""
        if reason is None:
            self.troubles.pop(path, None)
        elif self.troubles.get(path) != reason:
            self.troubles[path] = reason
            self._on_trouble(path, reason)

    def note_damage(self, path: str, reason: str | None, written: float = 0.0) -> None:
        """Record what is wrong with a file's content, or None. ``report_damage`` reports it."""
        if reason is None:
            self.damage.pop(path, None)
            self._unfinished.pop(path, None)
        else:
            self._unfinished[path] = (written, reason)

    def report_damage(self, before: float) -> None:
        """Report the damage in the files that have not been written since some time."""
        for path, (written, reason) in list(self._unfinished.items()):
            if written <= before:
                del self._unfinished[path]
                if self.damage.get(path) != reason:
                    self.damage[path] = reason
                    self._on_trouble(path, reason)

    def _unindex(self, cursor: Cursor) -> None:
        if self._by_inode.get(key := (cursor.position.device, cursor.position.inode)) is cursor:
            del self._by_inode[key]
