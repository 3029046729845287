"""Find the files that some names, folders and globs stand for, now and as they appear.

Only a folder whose time has changed is listed again, so an idle tree costs one stat for each.
"""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from logwatch.read.follow.names import earlier_names
from logwatch.read.sources import describe, is_skipped

#: A folder's change time can be this coarse, so a listing made so soon after one is repeated.
_SETTLE_SECONDS = 2.0
#: A folder is listed this often whatever its change time, as NFS caches that for up to a minute.
_RELIST_SECONDS = 10.0
#: Stands for every file under a folder but hidden ones and checkpoints. No file can have this name.
_ALL = "/"
#: XLA's dump files are skipped: there can be thousands, and none holds a message.
_XLA_DUMP = re.compile(r"module_\d{4,}\.")


class FoundFile(NamedTuple):
    #: The folder, with links resolved, and the name in it.
    folder: str
    name: str
    #: The path as it was asked for.
    shown: str
    #: False for a rotated file that matches no pattern itself, though its log's name does.
    wanted: bool


class _Key(NamedTuple):
    """A folder to list, with the parts of the pattern that are left to match in it."""

    path: str
    parts: tuple[str, ...]
    #: The link that led here, if any.
    alias: str | None = None


@dataclass(slots=True)
class _Listing:
    signature: tuple[int, int] | None = None
    #: When to list it again even if it looks unchanged.
    due: float = 0.0
    inodes: dict[str, int] = field(default_factory=dict)


class Finder:
    """Keeps a listing of each folder that the patterns reach."""

    def __init__(self, patterns: Iterable[str], on_error: Callable[[str, str | None], None]):
        """``on_error`` is given a folder with why it cannot be listed, or None once it can."""
        self._roots = {_root(pattern) for pattern in patterns}
        self._folders = {key: _Listing() for key in self._roots}
        self._on_error = on_error

    def scan(self, now: float) -> Iterator[FoundFile]:
        """Yield the files that have appeared since the last scan."""
        queue = list(self._folders)
        for key in queue:
            listing = self._folders[key]
            try:
                status = os.stat(key.path or ".")
                signature = (status.st_ino, status.st_ctime_ns)
                if signature == listing.signature and now < listing.due:
                    continue
                recent = abs(now - status.st_ctime) < _SETTLE_SECONDS
                listing.signature, listing.due = signature, 0 if recent else now + _RELIST_SECONDS
                entries = self._list(key)
            except (FileNotFoundError, NotADirectoryError):
                self._folders[key] = _Listing()
                if key not in self._roots:
                    del self._folders[key]
                self._on_error(key.path, None)
                continue
            except OSError as error:
                self._on_error(key.path, describe(error))
                continue
            self._on_error(key.path, None)
            known, listing.inodes = listing.inodes, {name: e[1] for name, e in entries.items()}
            real = os.path.realpath(key.path)
            for name, (kind, inode) in entries.items():
                if kind == "file" and known.get(name) == inode:
                    continue
                for item in _matches(key, real, name, kind):
                    if isinstance(item, FoundFile):
                        yield item
                    elif item not in self._folders:
                        self._folders[item] = _Listing()
                        queue.append(item)

    def start_over(self) -> None:
        """Report every file again at the next scan."""
        self._folders = {key: _Listing() for key in self._roots}

    @staticmethod
    def _list(key: _Key) -> dict[str, tuple[str, int]]:
        """Return each entry's kind and inode."""
        try:
            with os.scandir(key.path or ".") as entries:
                return {e.name: (kind, e.inode()) for e in entries if (kind := _kind(e))}
        except PermissionError:
            # A folder may let a name be opened, though not listed.
            path = os.path.join(key.path, key.parts[0])
            if key.parts[0] == _ALL or not os.path.exists(path):
                raise
            return {key.parts[0]: ("folder" if os.path.isdir(path) else "file", 0)}


def _kind(entry: os.DirEntry[str]) -> str | None:
    if entry.is_symlink():
        return "linked folder" if os.path.isdir(entry.path) else "link"
    return "folder" if entry.is_dir() else "file" if entry.is_file() else None


def _root(pattern: str) -> _Key:
    """Split a pattern into the folder where its search starts and the parts after that."""
    if os.path.isdir(pattern):
        return _Key(pattern, (_ALL,))
    if os.path.lexists(pattern) or not glob.has_magic(pattern):
        folder, name = os.path.split(pattern.rstrip("/"))
        return _Key(folder, (glob.escape(name),))
    folder = os.path.expanduser(pattern).rstrip("/")
    parts: list[str] = []
    while glob.has_magic(folder):
        folder, part = os.path.split(folder)
        parts.insert(0, part)
    return _Key(folder, (*parts[:-1], _ALL) if parts[-1] == "**" else tuple(parts))


def _matches(key: _Key, real: str, name: str, kind: str) -> Iterator[FoundFile | _Key]:
    """Yield the file that a folder's entry is, or the folder to list for it, if it matches."""
    part, rest = key.parts[0], key.parts[1:]
    path = os.path.join(key.path, name)
    hidden = name.startswith(".")
    if part in ("**", _ALL):
        if kind == "folder" and not is_skipped(name, folder=True):
            yield _Key(path, key.parts)
        if rest:
            yield from _matches(key._replace(parts=rest), real, name, kind)
        elif not ("folder" in kind or is_skipped(name) or _XLA_DUMP.match(name)):
            yield _file(FoundFile(real, name, path, True), kind)
    elif hidden and not part.startswith("."):
        return
    elif "folder" in kind:
        if fnmatchcase(name, part):
            yield _Key(path, rest or (_ALL,))
    elif not rest:
        wanted = fnmatchcase(name, part)
        if wanted or any(fnmatchcase(earlier, part) for earlier in earlier_names(name)):
            yield _file(FoundFile(real, name, key.alias or path, wanted), kind)


def _file(found: FoundFile, kind: str) -> FoundFile | _Key:
    """Return a file, or for a link its target's folder, since that is where the file is rotated."""
    if kind != "link":
        return found
    folder, name = os.path.split(os.path.realpath(os.path.join(found.folder, found.name)))
    return _Key(folder, (glob.escape(name),), found.shown)
