"""Poll the files, and hand out what is new in each, a short turn at a time."""

import os
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from logwatch.model.errors import InputError
from logwatch.read.follow.content import OpenFile, OtherContentError, next_piece, text_of, unpacked
from logwatch.read.follow.cursor import Cursor, Position
from logwatch.read.follow.cursors import OPEN_SECONDS, Cursors
from logwatch.read.follow.finder import Finder, FoundFile
from logwatch.read.follow.mounts import network_file_system
from logwatch.read.follow.names import stem_of
from logwatch.read.follow.rotation_set import Member, RotationSet
from logwatch.read.follow.sameness import is_rewritten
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
        cursors: Cursors,
        skipped: Iterable[str] = (),
        since: float = 0.0,
    ) -> None:
        """Take up the ``saved`` places.

        A path that starts like a ``skipped`` one is never read, and a file that was last written
        before ``since`` is not read unless it grows.
        """
        self._since = since
        self.cursors = cursors
        self._finder = Finder(patterns, cursors.trouble)
        self._skipped = tuple(skipped)
        self._families: dict[str, RotationSet] = {}
        self._busy: dict[RotationSet, float] = {}
        self._next_sweep = self._sweep_cost = self._retried = 0.0
        self._piece: dict[int, int] = {}
        for number, place in saved.items():
            if place.ignored and not (place.is_autotune_log or place.unasked):
                place.ignored, place.finished = False, None  # the first release took it for binary
            cursor = Cursor(number, place)
            family = self._family(place.path)
            family.cursors.append(cursor)
            cursors.adopt(cursor, family)
        #: Saved cursors wait for their files to be found: the patterns may have changed.
        self._unclaimed = {c.place.path: c for c in cursors.by_id.values() if not c.place.lost_at}

    @property
    def file_count(self) -> int:
        members = (m for family in self._families.values() for m in family.members.values())
        return sum(member.wanted and member.signature is not None for member in members)

    def look(self, now: float, *, everywhere: bool = False) -> bool:
        """Notice new files, growth and rotation. Return whether every file was looked at."""
        sweeping = everywhere or time.monotonic() >= self._next_sweep
        started: float | None = time.thread_time()
        if sweeping:
            for found in self._finder.scan(now):
                self._add(found)
            self._settle_unclaimed()
            self._retry_troubled(now)
        for family in list(self._families.values() if sweeping else self._busy):
            if family.look():
                started = None  # meeting a file costs far more than looking at it again
                if self.cursors.live:
                    self._busy.pop(family, None)
                    self._busy[family] = now
        self._let_go(now)
        if sweeping:
            self.cursors.live, self.cursors.known_since = True, now
            if started is not None:
                self._sweep_cost = time.thread_time() - started
            pause = max(SWEEP_SECONDS, self._sweep_cost / _SWEEP_SHARE)
            self._next_sweep = time.monotonic() + min(pause, _SLOWEST_SWEEP)
        return sweeping

    def is_ready(self, cursor: Cursor) -> bool:
        """Say whether a due cursor may be read: not before the content that it took over from."""
        previous = self.cursors.by_id.get(cursor.place.follows or 0)
        if previous is None or cursor.place.offset or previous.behind > _MAX_AWAITED:
            return True
        return previous not in self.cursors.due and self._family(cursor.place.path).is_settled

    def turn(self, cursor: Cursor, now: float) -> Iterator[bytes]:
        """Yield a due cursor's next bytes for a moment. It moves on with each piece."""
        place, cursors = cursor.place, self.cursors
        del cursors.due[cursor]
        path = place.path
        try:
            status = self._open(cursor)
            cursor.modified = min(status.st_mtime, now)
            # A file that is seen to grow is read, whatever its server's clock says.
            has_grown = place.finished and status.st_size > place.finished[0]
            if cursor.modified < self._since and (cursor.unpacking or not has_grown):
                place.finished = (status.st_size, status.st_mtime_ns)
                place.old_part = None if cursor.unpacking else place.finished
                cursors.close(cursor)
                return
            if place.old_part and status.st_size < place.old_part[0]:
                place.old_part, place.finished, cursor.live = None, None, False  # written anew
            if place.old_part:
                yield from self._old_part(cursor, *place.old_part, now)
                return
            at_end = yield from self._pieces(cursor, status.st_size, now)
        except OtherContentError:
            self._doubt(cursor, now)
        except InputError as error:
            cursors.close(cursor)
            cursors.note_damage(path, str(error), cursor.modified)
        except OSError as error:
            cursors.close(cursor)
            if place.lost_at is None:
                cursors.trouble(path, describe(error))
        else:
            cursors.trouble(path, None)
            if at_end:
                cursors.note_damage(path, None)
                place.finished, place.unread_since = (status.st_size, status.st_mtime_ns), now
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
            is_gone = cursor.place.lost_at is not None and cursor.place.lost_at < before
            if is_gone and not self._family(cursor.place.path).is_awaited(cursor):
                self.cursors.forget(cursor)
        for base, family in list(self._families.items()):
            if not family.cursors and not any(m.signature for m in family.members.values()):
                self._finder.start_over()  # in case one of its names has just come back
                self._busy.pop(family, None)
                del self._families[base]

    def close(self) -> None:
        for cursor in list(self.cursors.open):
            self.cursors.close(cursor)

    def _family(self, path: str) -> RotationSet:
        folder, name = os.path.split(path)
        base = os.path.join(folder, stem_of(name))
        if base not in self._families:
            self._families[base] = RotationSet(base, _is_shared(folder), self.cursors)
        return self._families[base]

    def _add(self, found: FoundFile) -> None:
        path = os.path.join(found.folder, found.name)
        if path.startswith(self._skipped):
            return
        new = Member(path, found.shown, found.wanted, self.cursors.live)
        member = self._family(path).members.setdefault(path, new)
        if found.wanted and not member.wanted:
            member.wanted, member.shown = True, found.shown
        member.cursor = member.cursor or self._unclaimed.pop(path, None)
        if member.wanted and member.cursor:
            member.cursor.place.ask()

    def _settle_unclaimed(self) -> None:
        for cursor in self._unclaimed.values():
            self._family(cursor.place.path).note_missing(cursor)
        self._unclaimed.clear()

    def _retry_troubled(self, now: float) -> None:
        troubles = self.cursors.troubles
        if abs(now - self._retried) >= max(_RETRY_SECONDS, len(troubles) / _RETRIES_A_SECOND):
            self._retried = now
            for path in troubles:
                folder, name = os.path.split(path)
                if family := self._families.get(os.path.join(folder, stem_of(name))):
                    family.retry(path)

    def _let_go(self, now: float) -> None:
        """Read on in open files that have lost their names, and close what has gone quiet."""
        for cursor, used in list(self.cursors.open.items()):
            if cursor.place.lost_at is not None and cursor.descriptor is not None:
                with suppress(OSError):
                    self.cursors.grew(cursor, os.fstat(cursor.descriptor))
            if now - used > OPEN_SECONDS and cursor not in self.cursors.due:
                self.cursors.close(cursor)
        for number, (family, changed) in enumerate(reversed(list(self._busy.items()))):
            if number >= _MAX_BUSY or now - changed > _BUSY_SECONDS:
                del self._busy[family]

    def _open(self, cursor: Cursor) -> os.stat_result:
        """Open the file anew for each turn, which is what makes NFS show another host's writes."""
        if cursor.descriptor is None or not (cursor.unpacking or cursor.place.lost_at):
            if cursor.place.lost_at:
                raise OtherContentError
            try:
                file = OpenFile(cursor.place.path)
            except FileNotFoundError as error:
                raise OtherContentError from error
            # Reading checks the two ends, which other text of the same length may share.
            is_other = is_rewritten(cursor, file) and not file.holds(cursor.place)
            if is_other or file.status.st_ino != cursor.place.inode:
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
            cursor.place.old_part, cursor.live = None, True
        self.cursors.due[cursor] = None

    def _pieces(self, cursor: Cursor, end: int, now: float) -> Generator[bytes, None, bool]:
        """Yield pieces, and return whether the end was reached."""
        assert cursor.descriptor is not None
        size = self._piece.get(cursor.id, _PIECES[0])
        began = last = time.monotonic()
        while last - began < TURN_SECONDS:
            if cursor.unpacking:
                piece = None if cursor.place.ignored else next(cursor.unpacking, None)
                if piece is None:
                    self.cursors.close(cursor)
                    return True
            else:
                cursor.behind = max(0, end - cursor.place.offset)
                # Only up to the size that was seen, so that `finished` describes what was read.
                most = size if cursor.place.offset else FIRST_PIECE
                wanted = 0 if cursor.place.ignored else min(most, cursor.behind)
                piece = next_piece(cursor, cursor.descriptor, wanted, now)
                cursor.behind -= len(piece)
                if not piece:
                    return not wanted
                piece = text_of(piece, cursor.place, cursor.descriptor)
            yield piece
            took, last = time.monotonic() - last, time.monotonic()
            size = (
                min(size * 2, _PIECES[1]) if took < TURN_SECONDS / 4 else max(size // 2, _PIECES[0])
            )
            self._piece[cursor.id] = size
        return False

    def _doubt(self, cursor: Cursor, now: float) -> None:
        """Find out where a cursor's content has gone."""
        family = self._family(cursor.place.path)
        if cursor.unpacking:
            cursor.refused.add(cursor.place.inode)
        if cursor.unpacking or cursor.place.lost_at:
            self.cursors.close(cursor)
        family.reconcile()
        family.retry(cursor.place.path)
        self._busy[family] = now


@lru_cache(maxsize=1024)
def _is_shared(folder: str) -> bool:
    return network_file_system(folder) is not None
