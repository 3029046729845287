"""Poll the files, and hand out what is new in each, a short turn at a time."""

import os
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from logwatch.model.errors import InputError
from logwatch.read.follow.content import OpenFile, OtherContentError, next_piece, text_of, unpacked
from logwatch.read.follow.cursor import Cursor, Position
from logwatch.read.follow.cursor_table import OPEN_SECONDS, CursorTable
from logwatch.read.follow.finder import Finder, FoundFile
from logwatch.read.follow.identity import is_rewritten
from logwatch.read.follow.mounts import network_file_system
from logwatch.read.follow.names import stem_of
from logwatch.read.follow.rotation_set import Member, RotationSet
from logwatch.read.sources import describe

#: Every file is looked at this often, unless that would take more than this share of a core.
SWEEP_SECONDS = 0.6
_SWEEP_SHARE = 0.02
_SLOWEST_SWEEP = 30.0
#: A log that has changed this recently is looked at on every step, up to this many of them.
_BUSY_SECONDS = 10.0
_MAX_BUSY = 200
#: One file's turn. Its pieces start small and grow while they prove quick to parse.
TURN_SECONDS = 0.05
_PIECES = (32 << 10, 1 << 20)
#: The first piece shows what kind of file this is, and holds the whole of a paste.
FIRST_PIECE = 256 << 10
#: A file waits for the one that it took over from, unless that has more than this left to read.
_MAX_AWAITED = 64 << 20
#: An unreadable file is tried again when it changes, and else only so often.
_RETRY_SECONDS, _RETRIES_A_SECOND = 2.0, 20


class Follower:
    def __init__(
        self,
        patterns: Iterable[str],
        saved: Mapping[int, Position],
        cursors: CursorTable,
        skipped: Iterable[str] = (),
        since: float = 0.0,
    ) -> None:
        """Take up the ``saved`` positions.

        A path that starts like a ``skipped`` one is never read, and a file that was last written
        before ``since`` is not read unless it grows.
        """
        self._since = since
        self.cursors = cursors
        self._finder = Finder(patterns, cursors.trouble)
        self._skipped = tuple(skipped)
        self._rotation_sets: dict[str, RotationSet] = {}
        self._busy: dict[RotationSet, float] = {}
        self._next_sweep = self._sweep_cost = self._retried = 0.0
        self._piece: dict[int, int] = {}
        for number, position in saved.items():
            if position.ignored and not (position.is_autotune_log or position.unasked):
                position.ignored, position.finished = (
                    False,
                    None,
                )  # the first release took it for binary
            cursor = Cursor(number, position)
            rotation_set = self._rotation_set(position.path)
            rotation_set.cursors.append(cursor)
            cursors.adopt(cursor, rotation_set)
        #: Saved cursors wait for their files to be found: the patterns may have changed.
        self._unclaimed = {
            c.position.path: c for c in cursors.by_id.values() if not c.position.lost_at
        }

    @property
    def file_count(self) -> int:
        members = (
            m
            for rotation_set in self._rotation_sets.values()
            for m in rotation_set.members.values()
        )
        return sum(member.wanted and member.signature is not None for member in members)

    def poll(self, now: float, *, everywhere: bool = False) -> bool:
        """Notice new files, growth and rotation. Return whether every file was looked at."""
        sweeping = everywhere or time.monotonic() >= self._next_sweep
        started: float | None = time.thread_time()
        if sweeping:
            for found in self._finder.scan(now):
                self._add(found)
            self._mark_unclaimed_missing()
            self._retry_troubled(now)
        for rotation_set in list(self._rotation_sets.values() if sweeping else self._busy):
            if rotation_set.poll():
                started = None  # meeting a file costs far more than looking at it again
                if self.cursors.live:
                    self._busy.pop(rotation_set, None)
                    self._busy[rotation_set] = now
        self._close_idle(now)
        if sweeping:
            self.cursors.live, self.cursors.known_since = True, now
            if started is not None:
                self._sweep_cost = time.thread_time() - started
            pause = max(SWEEP_SECONDS, self._sweep_cost / _SWEEP_SHARE)
            self._next_sweep = time.monotonic() + min(pause, _SLOWEST_SWEEP)
        return sweeping

    def is_ready(self, cursor: Cursor) -> bool:
        """Say whether a due cursor may be read: not before the content that it took over from."""
        previous = self.cursors.by_id.get(cursor.position.follows or 0)
        if previous is None or cursor.position.offset or previous.behind > _MAX_AWAITED:
            return True
        return (
            previous not in self.cursors.due and self._rotation_set(cursor.position.path).is_settled
        )

    def turn(self, cursor: Cursor, now: float) -> Iterator[bytes]:
        """Yield a due cursor's next bytes for a moment. It moves on with each piece."""
        position, cursors = cursor.position, self.cursors
        del cursors.due[cursor]
        path = position.path
        try:
            status = self._open(cursor)
            cursor.modified = min(status.st_mtime, now)
            # A file that is seen to grow is read, whatever its server's clock says.
            has_grown = position.finished and status.st_size > position.finished[0]
            if cursor.modified < self._since and (cursor.unpacking or not has_grown):
                position.finished = (status.st_size, status.st_mtime_ns)
                position.old_part = None if cursor.unpacking else position.finished
                cursors.close(cursor)
                return
            if position.old_part and status.st_size < position.old_part[0]:
                position.old_part, position.finished, cursor.live = (
                    None,
                    None,
                    False,
                )  # written anew
            if position.old_part:
                yield from self._old_part(cursor, *position.old_part, now)
                return
            at_end = yield from self._pieces(cursor, status.st_size, now)
        except OtherContentError:
            self._relocate(cursor, now)
        except InputError as error:
            cursors.close(cursor)
            cursors.note_damage(path, str(error), cursor.modified)
        except OSError as error:
            cursors.close(cursor)
            if position.lost_at is None:
                cursors.trouble(path, describe(error))
        else:
            cursors.trouble(path, None)
            if at_end:
                cursors.note_damage(path, None)
                position.finished, position.unread_since = (status.st_size, status.st_mtime_ns), now
                cursor.live = True
            else:
                cursors.due[cursor] = None
        finally:
            if cursor not in cursors.due:
                cursor.behind = 0
                self._piece.pop(cursor.id, None)
            if cursor.id in cursors.by_id:
                cursors.touch(cursor)

    def expire(self, before: float) -> None:
        """Forget content that has been gone since some time, and logs of which nothing is left."""
        for cursor in list(self.cursors.by_id.values()):
            is_gone = cursor.position.lost_at is not None and cursor.position.lost_at < before
            if is_gone and not self._rotation_set(cursor.position.path).is_awaited(cursor):
                self.cursors.forget(cursor)
        for base, rotation_set in list(self._rotation_sets.items()):
            if not rotation_set.cursors and not any(
                m.signature for m in rotation_set.members.values()
            ):
                self._finder.start_over()  # in case one of its names has just come back
                self._busy.pop(rotation_set, None)
                del self._rotation_sets[base]

    def close(self) -> None:
        for cursor in list(self.cursors.open):
            self.cursors.close(cursor)

    def _rotation_set(self, path: str) -> RotationSet:
        folder, name = os.path.split(path)
        base = os.path.join(folder, stem_of(name))
        if base not in self._rotation_sets:
            self._rotation_sets[base] = RotationSet(base, _is_shared(folder), self.cursors)
        return self._rotation_sets[base]

    def _add(self, found: FoundFile) -> None:
        path = os.path.join(found.folder, found.name)
        if path.startswith(self._skipped):
            return
        new = Member(path, found.shown, found.wanted, self.cursors.live)
        member = self._rotation_set(path).members.setdefault(path, new)
        if found.wanted and not member.wanted:
            member.wanted, member.shown = True, found.shown
        member.cursor = member.cursor or self._unclaimed.pop(path, None)
        if member.wanted and member.cursor:
            member.cursor.position.mark_requested()

    def _mark_unclaimed_missing(self) -> None:
        for cursor in self._unclaimed.values():
            self._rotation_set(cursor.position.path).note_missing(cursor)
        self._unclaimed.clear()

    def _retry_troubled(self, now: float) -> None:
        troubles = self.cursors.troubles
        if abs(now - self._retried) >= max(_RETRY_SECONDS, len(troubles) / _RETRIES_A_SECOND):
            self._retried = now
            for path in troubles:
                folder, name = os.path.split(path)
                if rotation_set := self._rotation_sets.get(os.path.join(folder, stem_of(name))):
                    rotation_set.retry(path)

    def _close_idle(self, now: float) -> None:
        """Read on in open files that have lost their names, and close what has gone quiet."""
        for cursor, used in list(self.cursors.open.items()):
            if cursor.position.lost_at is not None and cursor.descriptor is not None:
                with suppress(OSError):
                    self.cursors.grew(cursor, os.fstat(cursor.descriptor))
            if now - used > OPEN_SECONDS and cursor not in self.cursors.due:
                self.cursors.close(cursor)
        for number, (rotation_set, changed) in enumerate(reversed(list(self._busy.items()))):
            if number >= _MAX_BUSY or now - changed > _BUSY_SECONDS:
                del self._busy[rotation_set]

    def _open(self, cursor: Cursor) -> os.stat_result:
        """Open the file anew for each turn, which is what makes NFS show another host's writes."""
        if cursor.descriptor is None or not (cursor.unpacking or cursor.position.lost_at):
            if cursor.position.lost_at:
                raise OtherContentError
            try:
                file = OpenFile(cursor.position.path)
            except FileNotFoundError as error:
                raise OtherContentError from error
            # Reading checks the two ends, which other text of the same length may share.
            is_other = is_rewritten(cursor, file) and not file.holds(cursor.position)
            if is_other or file.status.st_ino != cursor.position.inode:
                file.close()
                raise OtherContentError
            cursor.close()
            cursor.descriptor = file.descriptor
            if file.packed:
                cursor.unpacking = unpacked(cursor, file.descriptor)
                cursor.behind = file.status.st_size
        self.cursors.keep_open(cursor)
        return os.fstat(cursor.descriptor)

    def _old_part(self, cursor: Cursor, size: int, modified: int, now: float) -> Iterator[bytes]:
        """Read the start of a file that has grown after all, as of the time that it had then."""
        cursor.modified, cursor.live = modified / 1e9, False
        if (yield from self._pieces(cursor, size, now)):
            cursor.position.old_part, cursor.live = None, True
        self.cursors.due[cursor] = None

    def _pieces(self, cursor: Cursor, end: int, now: float) -> Generator[bytes, None, bool]:
        """Yield pieces, and return whether the end was reached."""
        assert cursor.descriptor is not None
        size = self._piece.get(cursor.id, _PIECES[0])
        began = last = time.monotonic()
        while last - began < TURN_SECONDS:
            if cursor.unpacking:
                piece = None if cursor.position.ignored else next(cursor.unpacking, None)
                if piece is None:
                    self.cursors.close(cursor)
                    return True
            else:
                cursor.behind = max(0, end - cursor.position.offset)
                # Only up to the size that was seen, so that `finished` describes what was read.
                most = size if cursor.position.offset else FIRST_PIECE
                wanted = 0 if cursor.position.ignored else min(most, cursor.behind)
                piece = next_piece(cursor, cursor.descriptor, wanted, now)
                cursor.behind -= len(piece)
                if not piece:
                    return not wanted
                piece = text_of(piece, cursor.position, cursor.descriptor)
            yield piece
            took, last = time.monotonic() - last, time.monotonic()
            size = (
                min(size * 2, _PIECES[1]) if took < TURN_SECONDS / 4 else max(size // 2, _PIECES[0])
            )
            self._piece[cursor.id] = size
        return False

    def _relocate(self, cursor: Cursor, now: float) -> None:
        """Find out where a cursor's content has gone."""
        rotation_set = self._rotation_set(cursor.position.path)
        if cursor.unpacking:
            cursor.refused.add(cursor.position.inode)
        if cursor.unpacking or cursor.position.lost_at:
            self.cursors.close(cursor)
        rotation_set.reconcile()
        rotation_set.retry(cursor.position.path)
        self._busy[rotation_set] = now


@lru_cache(maxsize=1024)
def _is_shared(folder: str) -> bool:
    return network_file_system(folder) is not None
