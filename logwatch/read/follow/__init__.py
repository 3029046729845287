"""Follow growing files, so that every byte is read once.

``follower`` is the entry point. ``finder`` lists the files, a ``RotationSet`` decides which of a
log's files holds which content, and a ``Cursor`` records how far one content has been read.

Files are polled, because inotify misses what other hosts write to NFS or Lustre. A file is
identified by its content as well as its inode, since truncation keeps the inode and deletion frees
it for reuse.

What can be missed: bytes that are written and then destroyed between two polls or while nothing
follows the file, and bytes that a rotation copies to another folder before it truncates. The same
text under the same name counts as the same log, unless the old text was rotated away, or it shows
no time of day and the file was gone or empty for over a minute.
"""
