"""The tuning results among the files and folders that are given as dumps, kept up to date."""

import base64
import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from logwatch.model.errors import InputError
from logwatch.xla.dump_files import READ_ERRORS, open_dump_file
from logwatch.xla.results.module_files import MODULE_FILE, RESULTS_SUFFIX
from logwatch.xla.results.reader import Known, holds_results, read_results
from logwatch.xla.results.records import StoredResult

#: Enough for the start of a results file, behind a page of comments.
_HEAD_BYTES = 4096
#: As for a dump's HLO. What is past it counts as unread.
MAX_FILES = 200_000


class _File(NamedTuple):
    stamp: tuple[int, int, int]
    results: tuple[StoredResult, ...] = ()
    problem: str | None = None


class ResultStore:
    """Some folders and files. ``refresh`` reads those that are new or have changed."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._files: dict[str, _File] = {}
        #: The files that hold each result. A dump's modules each repeat those of the earlier ones.
        self.files_of: dict[StoredResult, list[str]] = {}
        #: The files that may hold results but could not be read, each with the cause.
        self.unread: dict[str, str] = {}

    @property
    def has_module_results(self) -> bool:
        """Whether a dump has a module's results, even if they are empty."""
        return any(RESULTS_SUFFIX in os.path.basename(path) for path in self._files)

    def refresh(self) -> None:
        known: Known = {}
        before, self._files, self.unread = self._files, {}, {}
        for number, path in enumerate(self._listing()):
            if number == MAX_FILES:
                self.unread[path] = f"it and the rest are past {MAX_FILES:,} files"
                break
            with suppress(OSError, ValueError):  # it has gone since it was listed
                status = os.stat(path)
                stamp = status.st_ino, status.st_size, status.st_mtime_ns
                if path in before and before[path].stamp == stamp:
                    self._files[path] = before[path]
                elif stat.S_ISREG(status.st_mode):
                    self._files[path] = _read(path, stamp, known)
        self.unread |= {path: file.problem for path, file in self._files.items() if file.problem}
        self.files_of = {}
        for path, file in self._files.items():
            for result in file.results:
                self.files_of.setdefault(result, []).append(path)

    def keyed(self, texts: Sequence[str] = ()) -> dict[StoredResult, list[str]]:
        """Return the results with their files, leaving out those whose key is not known.

        A file of an old cache folder has only a digest of its key. It is tried against the keys of
        the other files, and against their devices with each of some canonical ``texts``.
        """
        keyed = {one: files for one, files in self.files_of.items() if not one.key_digest}
        if len(keyed) == len(self.files_of):
            return keyed
        settings = {(one.device, one.version) for one in keyed if one.hlo}
        hlos = {one.hlo for one in keyed if one.hlo}.union(texts)
        tried = ((device, hlo, version) for device, version in settings for hlo in hlos)
        keys = {digest: key for key in tried for digest in _digests(*key)}
        for one, files in self.files_of.items():
            if one.key_digest in keys:
                device, hlo, version = keys[one.key_digest]
                keyed[replace(one, device=device, hlo=hlo, version=version)] = files
        return keyed

    def _listing(self) -> Iterator[str]:
        for top in self._paths:
            if not os.path.isdir(top):
                yield top
            for folder, folders, names in os.walk(top):
                folders[:] = sorted(name for name in folders if not name.startswith("."))
                for name in sorted(names):
                    if RESULTS_SUFFIX in name or not (name[0] == "." or MODULE_FILE.match(name)):
                        yield os.path.join(folder, name)


def _digests(device: str, hlo: str, version: int) -> Iterator[str]:
    """Yield the names that an old cache folder may give to a key. Before 0, keys had no version."""
    for end in (f", version={version}>", *([] if version else [">"])):
        key = f"<key model='{device}', hlo='{hlo}'{end}"
        digest = hashlib.sha256(key.encode(errors="replace")).digest()
        yield base64.urlsafe_b64encode(digest).decode().rstrip("=")


def _read(path: str, stamp: tuple[int, int, int], known: Known) -> _File:
    if RESULTS_SUFFIX not in os.path.basename(path):
        try:
            with open_dump_file(path) as file:
                head = file.read(_HEAD_BYTES)
        except READ_ERRORS:
            head = b""  # the reader of HLO names such a file
        if not holds_results(path, head):
            return _File(stamp)
    try:
        return _File(stamp, read_results(path, known).results)
    except InputError as error:
        return _File(stamp, problem=str(error))
