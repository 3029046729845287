"""Follow growing files, so that every byte is read once.

Files are polled, because inotify misses what other hosts write to NFS or Lustre. A file is known by
its content as well as its inode, since truncation keeps the inode and deletion frees it for reuse.

What can be missed: bytes that are written and then destroyed between two polls or while nothing
follows the file, and bytes that a rotation copies to another folder before it truncates. A file
that is written again with the same content is taken for the same file, unless it was rotated.
"""
