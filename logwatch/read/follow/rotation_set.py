"""Match a log's files to cursors, as rotation, compression and copying move its content."""

import math
import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import NamedTuple

from logwatch.read.copies import TextRelation
from logwatch.read.follow.content import OpenFile
from logwatch.read.follow.cursor import Cursor, Position
from logwatch.read.follow.cursor_table import CursorTable
from logwatch.read.follow.identity import (
    continues,
    has_left,
    is_rewritten,
    is_still_there,
    overlap_of,
)
from logwatch.read.follow.names import (
    RelatedPair,
    earlier_names,
    plain_name,
    related_pairs,
    stem_of,
)
from logwatch.read.sources import describe

#: How many cursors are kept whose content is in no file, beyond one for each member. It may turn up
#: again, compressed or remounted.
_MAX_LOST = 64
#: A copier that empties or removes a file is assumed to write it again within this time.
_COPYING_SECONDS = 60.0

#: A file's inode, size and change time.
Signature = tuple[int, int, int]
#: No file has this signature, so a member that has it counts as changed.
_STALE = (0, 0, 0)
_IN_DOUBT = (
    "it is shorter than before and starts the same, so it is taken for an unfinished copy. If it "
    "is another job's log, its last lines are not counted"
)


@dataclass(slots=True, eq=False)
class Member:
    """One path of a rotation set, such as job.log, job.log.1 or job.log.gz."""

    path: str
    shown: str
    #: Whether a pattern names it. If not, it was found as a rotation of a file that one names.
    wanted: bool
    #: Whether it appeared while the files were being followed.
    live: bool
    signature: Signature | None = None
    cursor: Cursor | None = None
    #: Whether it is a copy of another member, which must not be read while that one is.
    is_copy: bool = False
    #: The member that it was found to repeat, and its own signature then. This saves comparing them
    #: again.
    repeats: "tuple[Member, Signature | None] | None" = None
    #: The cursor whose content this file is an unfinished copy of.
    awaits: Cursor | None = None
    #: Whether it appeared while the log stayed whole, so that it is another rank's file and no
    #: rotation. None until that is decided.
    is_foreign: bool | None = None


class _Copy(NamedTuple):
    """Two members, where the text of ``part`` is a prefix of that of ``whole``, or equal to it."""

    part: Member
    whole: Member
    is_equal: bool
    pair: RelatedPair


class RotationSet:
    """The files whose names derive from one log's, and the cursors of their contents.

    Each content has one cursor, and at most one member holds it. When anything but growth is seen,
    ``reconcile`` matches them again: by inode, then by checksums, and a file that only repeats
    another is left unread.
    """

    __slots__ = ("_all", "_base", "_shared", "cursors", "is_settled", "members")

    def __init__(self, base: str, shared: bool, cursors: CursorTable) -> None:
        self._base = base
        #: Whether other hosts write here.
        self._shared = shared
        self._all = cursors
        self.members: dict[str, Member] = {}
        self.cursors: list[Cursor] = []
        #: False while it is not known which file holds which content.
        self.is_settled = True

    def poll(self) -> bool:
        """Check for growth and rotation. Return whether anything has changed."""
        changed: dict[Member, os.stat_result | None] = {}
        for member in self.members.values():
            status = self._status(member)
            if (status and (status.st_ino, status.st_size, status.st_ctime_ns)) != member.signature:
                changed[member] = status
        if not changed and self.is_settled:
            return False
        settled = self.is_settled
        for member, status in changed.items():
            member.signature = status and (status.st_ino, status.st_size, status.st_ctime_ns)
            if status and member.cursor and status.st_ino == member.cursor.position.inode:
                self._all.grew(member.cursor, status)  # reading checks that it is the same content
            else:
                settled = False
        if not settled:
            self.reconcile()
        elif any(member.is_copy for member in self.members.values()):
            self.reconcile(relist=False)
        return True

    def _status(self, member: Member) -> os.stat_result | None:
        try:
            if not self._shared:
                return os.stat(member.path)
            # Opening makes NFS ask the server. A plain stat may be a minute old.
            descriptor = os.open(member.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                return os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            self._all.trouble(member.path, None)
        except OSError as error:
            self._all.trouble(member.path, describe(error))
        return None

    def reconcile(self, *, relist: bool = True) -> None:
        """Give every file the cursor of its content, or a new one."""
        # Even a log that was empty at the last poll may have been rotated since.
        listed = self._listing() if relist else None
        for name in listed or ():
            path = os.path.join(os.path.dirname(self._base), name)
            # Add only rotations of known members: job.log.1 is none of job.log.0.
            if path not in self.members and not self.members.keys().isdisjoint(earlier_names(path)):
                first = next(iter(self.members.values()))
                shown = self.cursors[0].position.shown if self.cursors else first.shown
                self.members[path] = Member(path, shown, False, self._all.live)
        with ExitStack() as stack:
            files = self._open(stack)
            try:
                self._match(files, stack)
                self.is_settled = self._is_listing_stable(listed)
                if self.is_settled:
                    self._start_new(files)
            except OSError as error:
                self._all.trouble(self._base, describe(error))
                self.is_settled = False
        lost = [cursor for cursor in self.cursors if cursor.position.lost_at is not None]
        lost.sort(key=lambda cursor: cursor.position.lost_at or 0)
        for cursor in lost[: -_MAX_LOST - len(self.members)]:
            if cursor.descriptor is None and not self.is_awaited(cursor):
                self._all.forget(cursor)

    def is_awaited(self, cursor: Cursor) -> bool:
        """Say whether a file is an unfinished copy of a cursor's content, which is then kept."""
        return any(member.awaits is cursor for member in self.members.values())

    def _listing(self) -> dict[str, int]:
        """Return the current names of the set's files, each with its inode."""
        folder, stem = os.path.split(self._base)
        found = self._all.listings.starting_with(folder, stem)
        return {name: inode for name, inode in found.items() if stem_of(name) == stem}

    def _is_listing_stable(self, listed: dict[str, int] | None) -> bool:
        """Say whether no rotation went on while the files were examined.

        During one, a content can be seen under two names, or before the content that preceded it.
        """
        if listed is not None:
            return listed == self._listing()
        # Without a listing, the result only stands if no member needed matching.
        return all(m.cursor or m.is_copy for m in self.members.values())

    def _open(self, stack: ExitStack) -> dict[Member, OpenFile]:
        """Open the files that may have changed: the oldest first, and the log itself last."""
        files = {}
        for member in list(self.members.values()):
            with suppress(OSError):
                if member.path != self._base and self._is_unchanged(member):
                    continue
            try:
                files[member] = OpenFile(member.path)
            except OSError as error:
                missing = isinstance(error, FileNotFoundError)
                self._all.trouble(member.path, None if missing else describe(error))
                # What was unreadable may be old when it can be read at last.
                member.live = member.live and missing
                if missing:
                    member.signature = member.awaits = None
                    self._all.note_damage(member.path, None)
                    self._release(member, None)
                if missing and member.path != self._base:
                    del self.members[member.path]
            else:
                stack.callback(files[member].close)
                self._all.trouble(member.path, None)
        order = sorted(files, key=lambda m: (m.path == self._base, files[m].status.st_mtime_ns))
        return {member: files[member] for member in order}

    @staticmethod
    def _is_unchanged(member: Member) -> bool:
        cursor = member.cursor
        return bool(
            cursor and not cursor.refused and cursor.position.is_unchanged(os.stat(member.path))
        )

    def _match(self, files: dict[Member, OpenFile], stack: ExitStack) -> None:
        """Detach the cursors whose content has moved, and attach each to the file that holds it."""
        # Copies first: if the original is truncated meanwhile, the next step notices.
        copies = self._copies(files, stack)
        for member, file in files.items():
            member.is_copy, member.awaits = False, None
            if member.cursor and not continues(member.cursor, file):
                self._release(member, file)
        base = self.members.get(self._base)
        for member in files:
            if member.is_foreign is None:
                member.is_foreign = bool(base and base.cursor and base.cursor.position.offset)
        for find in (self._by_inode, self._by_content):
            for member, file in files.items():
                if not member.cursor and file.head and (cursor := find(member, file)):
                    self._attach(member, file, cursor)
        for copy in copies:
            self._choose_between_copies(copy, files)
        for member, file in files.items():
            if not (member.cursor or member.is_copy):
                self._await_rest_of_copy(member, file)

    def _copies(self, files: dict[Member, OpenFile], stack: ExitStack) -> list[_Copy]:
        """Compare each file that has no cursor of its own yet with those of related names."""
        new = {
            member
            for member, file in files.items()
            if not (member.cursor and member.cursor.position.inode == file.status.st_ino)
        }
        opened, copies = dict(files), []
        for pair in related_pairs(self.members) if new else ():
            derived, original = self.members[pair.derived], self.members[pair.original]
            if derived not in new and original not in new:
                continue
            try:
                for member in (derived, original):
                    if member not in opened:
                        opened[member] = OpenFile(member.path)
                        stack.callback(opened[member].close)
            except OSError:
                continue
            overlap = self._overlap(derived, original, opened)
            if overlap is TextRelation.LONGER:
                copies.append(_Copy(original, derived, False, pair))
            elif overlap is not TextRelation.DIFFERENT:
                copies.append(_Copy(derived, original, overlap is not TextRelation.SHORTER, pair))
        return copies

    @staticmethod
    def _overlap(derived: Member, original: Member, files: dict[Member, OpenFile]) -> TextRelation:
        status = files[derived].status
        signature = (status.st_ino, status.st_size, status.st_ctime_ns)
        # A cursor checks its own content, so a file that only grows need not be compared again.
        is_intact = original.cursor and continues(original.cursor, files[original])
        if is_intact and derived.repeats == (original, signature):
            return TextRelation.SHORTER
        overlap = overlap_of(files[derived], files[original])
        if overlap is TextRelation.UNDECIDED:
            derived.signature = _STALE  # compared again at the next poll
        elif overlap in (TextRelation.SHORTER, TextRelation.EQUAL):
            derived.repeats = (original, signature)
        return overlap

    def _choose_between_copies(self, copy: _Copy, files: dict[Member, OpenFile]) -> None:
        """Of two files where one repeats the other, mark one as a copy so that it is not read."""
        part, whole, is_rotation = copy.part, copy.whole, copy.pair.is_rotation
        is_read = whole.wanted or bool(whole.cursor and not whole.cursor.position.unasked)
        if not part.cursor:
            if is_read or not part.wanted:
                part.is_copy = True
            elif not whole.cursor:
                whole.is_copy = True
        elif whole.cursor or whole not in files or part.cursor.position.ignored:
            return
        elif is_rotation and (part.path == copy.pair.derived or not whole.wanted):
            return  # after a rotation, the same text under the log's name is another job's
        elif copy.is_equal:
            whole.is_copy = True
        elif files[whole].holds(part.cursor.position):
            cursor, part.cursor, part.is_copy = part.cursor, None, True
            self._attach(whole, files[whole], cursor)

    def _await_rest_of_copy(self, member: Member, file: OpenFile) -> None:
        """Leave a file unread while it holds only a prefix of content that has been read."""
        for cursor in self._free(member, file):
            if file.holds_start_of(cursor.position):
                member.is_copy, member.awaits = True, cursor
                if member.path == self._base:
                    cursor.position.displaced = False
                    self._all.touch(cursor)
                # A rotation's copy lacks what was written between the copying and the truncation.
                in_doubt = member.path == cursor.position.path and file.may_hide_lines(
                    cursor.position
                )
                reason = _IN_DOUBT if in_doubt else None
                self._all.note_damage(member.path, reason, file.status.st_mtime)
                return

    def _start_new(self, files: dict[Member, OpenFile]) -> None:
        """Give a new cursor to each file that has text, no cursor, and is no copy."""
        for member, file in files.items():
            if not (member.cursor or member.awaits):
                if not member.is_copy and file.text_head():
                    self._attach(member, file, self._new_cursor(member, file))
                elif not member.is_copy and member.wanted and file.damage:
                    self._all.note_damage(member.path, str(file.damage), file.status.st_mtime)
                else:
                    self._all.note_damage(member.path, None)
            member.live = True  # whatever takes its place from now on is new

    def _release(self, member: Member, successor: OpenFile | None) -> None:
        """Detach a member's cursor. ``successor`` is the file that is at its path instead."""
        if cursor := member.cursor:
            member.cursor = None
            if member.path == self._base and has_left(cursor, successor):
                cursor.position.displaced = True
            self._all.lost(cursor)
            for other in self.members.values():
                other.repeats = None
                if member.path == self._base:
                    other.is_foreign = False

    def _free(self, member: Member, file: OpenFile) -> list[Cursor]:
        """Return the unattached cursors that a file could have, the furthest read first."""
        taken = {other.cursor for other in self.members.values()}
        free = [
            cursor
            for cursor in self.cursors
            if cursor not in taken
            and file.status.st_ino not in cursor.refused
            and not (member.path == self._base and self._is_superseded(cursor, file))
        ]
        return sorted(free, key=lambda cursor: -cursor.position.offset)

    def _is_superseded(self, cursor: Cursor, file: OpenFile) -> bool:
        """Say whether the cursor's text, found under the log's name again, is a new job's."""
        position = cursor.position
        if not position.displaced:
            return False
        if plain_name(position.path) != self._base:
            return True  # it was rotated away
        # Two runs can print the same to the last byte only if they print no time of day.
        gone_for = self._all.clock() - (position.lost_at or math.inf)
        is_back = position.is_unchanged(file.status)
        return gone_for > _COPYING_SECONDS and not (is_back or file.is_dated(file.status.st_size))

    def _by_inode(self, member: Member, file: OpenFile) -> Cursor | None:
        """Return the cursor whose file has been renamed to this member, if there is one."""
        for own in self._free(member, file):
            if continues(own, file):
                return own
        cursor = self._all.with_inode(file.status)
        if cursor is None or not continues(cursor, file):
            return None
        with suppress(OSError):
            if cursor.position.path != member.path and os.path.samestat(
                os.stat(cursor.position.path), file.status
            ):
                member.is_copy = True  # a hard link
                return None
        # Renamed from another log's name, unless the inode was reused for the very same text.
        if cursor.descriptor is not None or cursor.position.is_unchanged(file.status):
            return cursor
        is_reused = cursor in self.cursors or is_rewritten(cursor, file) or is_still_there(cursor)
        return None if is_reused or self._by_content(member, file) else cursor

    def _by_content(self, member: Member, file: OpenFile) -> Cursor | None:
        return next((c for c in self._free(member, file) if file.holds(c.position)), None)

    def _new_cursor(self, member: Member, file: OpenFile) -> Cursor:
        position = Position(member.path, member.shown, file.status.st_dev, file.status.st_ino)
        position.mark_head(file.text_head().partition(b"\0")[0])  # NULs may yet be filled in
        position.unread_since = self._all.known_since
        cursor = self._all.new(position)
        cursor.live = member.live
        if not member.wanted and member.is_foreign:
            position.unasked = position.ignored = True
            return cursor
        if not member.wanted and file.status.st_mtime < self._all.first_start:
            position.unasked = True
            file.skip_to_end(position)  # rotated away before anyone asked for this log
            return cursor
        # Until the log's own name has a cursor again, each file is the next that the job wrote.
        base = self.members.get(self._base)
        previous = next((other for other in self.cursors if other.position.latest), None)
        position.latest = not base.cursor if base else previous is not None
        if previous and position.latest:
            position.follows, position.shown = previous.id, previous.position.shown
            previous.position.latest = False
            self._all.touch(previous)
        return cursor

    def _attach(self, member: Member, file: OpenFile, cursor: Cursor) -> None:
        if cursor not in self.cursors:
            if self._all.adopt(cursor, self):
                cursor.position.shown, cursor.position.latest = (
                    member.shown,
                    member.path == self._base,
                )
            self.cursors.append(cursor)
        if plain_name(member.path) == self._base:
            cursor.position.displaced = False  # gunzip may bring it back
        if member.wanted:
            cursor.position.mark_requested()
        self._all.note_damage(member.path, None)
        self._all.found(cursor, member.path, file)
        member.cursor, member.is_copy = cursor, False

    def remove(self, cursor: Cursor) -> None:
        """Remove a cursor that is forgotten, or whose file has been given another log's name."""
        self.cursors.remove(cursor)
        for member in self.members.values():
            if member.cursor is cursor:
                member.cursor, member.signature = None, _STALE

    def retry(self, path: str) -> None:
        """Make the next poll treat a file as changed."""
        if member := self.members.get(path):
            member.signature = _STALE

    def note_missing(self, cursor: Cursor) -> None:
        """Record that a saved cursor's file is gone, or no longer matches a pattern."""
        gone = cursor.position.path == self._base and not os.path.lexists(self._base)
        cursor.position.displaced |= gone and has_left(cursor, None)
        self._all.lost(cursor)
