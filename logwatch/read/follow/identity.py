"""Tests of whether a file holds the same content as another, or as it did before."""

import os
import time
from contextlib import closing, suppress

from logwatch.read.copies import TextRelation, compare
from logwatch.read.follow.content import OpenFile
from logwatch.read.follow.cursor import Cursor
from logwatch.read.follow.marks import SPAN

#: Polling stops during a comparison, so after this many bytes cheaper tests are tried.
_QUICK_COMPARISON = 16 << 20
#: An archive that has changed this recently may still be being written.
_PACKING_SECONDS = 2.0


def overlap_of(copy: OpenFile, original: OpenFile) -> TextRelation:
    """Say how the text of a file that is named like a copy relates to its original's."""
    shorter, longer = sorted((copy.text_head(), original.text_head()), key=len)
    if not longer.startswith(shorter):
        return TextRelation.DIFFERENT
    overlap = compare(copy.descriptor, original.descriptor, _QUICK_COMPARISON)
    if overlap is not TextRelation.UNDECIDED:
        return overlap
    if not (copy.packed or original.packed):
        ours, theirs = copy.status.st_size, original.status.st_size
        end = min(ours, theirs)
        if copy.read(end - SPAN, end) != original.read(end - SPAN, end):
            return TextRelation.DIFFERENT
        if ours == theirs:
            return TextRelation.EQUAL
        return TextRelation.SHORTER if ours < theirs else TextRelation.LONGER
    if copy.status.st_mtime_ns == original.status.st_mtime_ns:
        return TextRelation.EQUAL  # compressors give an archive its original's time
    changed = max(file.status.st_ctime for file in (copy, original) if file.packed)
    if 0 <= time.time() - changed < _PACKING_SECONDS:
        return TextRelation.UNDECIDED
    return compare(copy.descriptor, original.descriptor)


def is_still_there(cursor: Cursor) -> bool:
    """Say whether the cursor's content is at its last path, if only as a copy."""
    with suppress(OSError), closing(OpenFile(cursor.position.path)) as file:
        return file.holds(cursor.position)
    return False


def has_left(cursor: Cursor, successor: OpenFile | None) -> bool:
    """Say whether the content was rotated or deleted. ``successor`` is the file now at its path.

    A lost mount is neither, and nor is a longer copy that rsync has put there.
    """
    try:
        if successor is None:
            return os.stat(os.path.dirname(cursor.position.path)).st_dev == cursor.position.device
        elsewhere = cursor.descriptor is not None and os.fstat(cursor.descriptor).st_nlink > 0
    except OSError:
        return False
    return elsewhere or successor.status.st_ino == cursor.position.inode


def is_rewritten(cursor: Cursor, file: OpenFile) -> bool:
    """Say whether a file has the size that the cursor last saw, but another modification time."""
    size, modified = cursor.position.finished or (-1, 0)
    return size == file.status.st_size and modified != file.status.st_mtime_ns


def continues(cursor: Cursor, file: OpenFile) -> bool:
    """Say whether a file has both the cursor's inode and its content."""
    position = cursor.position
    if file.status.st_ino != position.inode or position.inode in cursor.refused:
        return False
    return position.is_unchanged(file.status) or file.holds(position)
