"""The operations in ``--xla_dump_to`` folders and HLO files, kept up to date as they change."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from logwatch.xla.coverage import INCOMPLETE_MARKER, Coverage, classify_file, coverage, header_of
from logwatch.xla.dump_files import READ_ERRORS, decoded, open_dump_file
from logwatch.xla.hlo import HloError, Operation, operations_in
from logwatch.xla.results.reader import holds_results

#: These two bound the memory and the time that a dump can take. What is past them is named.
MAX_FILE_BYTES = 96 << 20
MAX_FILES = 200_000
#: The HLO text held in memory. Half of it is kept for operations with a dot or a convolution.
MAX_TEXT = 96 << 20
#: About the bytes that an operation takes besides its text.
_OVERHEAD = 600
#: The bytes that decide whether a file is HLO.
_HEAD_BYTES = 4096

#: What XLA and JAX write beside HLO: files of a module that are not text, and some others.
_OTHER_NAME = re.compile(
    r"module_\d+\..*(?<!\.txt)(?<!\.hlo)(?<!\.txt\.gz)$|\.(?:mlir|mlirbc|ll|ptx|pbtxt|textproto)$"
)
#: Reports in text. A pass may have such a word in its name too, so the content decides.
_REPORT_NAME = re.compile(
    r"module_\d+\..*(?:thunk|buffer-assignment|memory|live-range|report|options|config|_dump"
    r"|flagfile|passes)[\w\-]*\.txt"
)
_HLO_START = re.compile(
    r"(?:\s*+//[^\n]*+)*+\s*+"
    r"(?:HloModule|ENTRY |%|[\w.\-]+ (?:= |\(|\{\s+(?:ROOT )?\S+ = )|\(?\w+\[[\d,]*\])",
    re.ASCII,
)
#: Autotune logs and results have a reader of their own.
_AUTOTUNE_START = re.compile(
    r"(?:\s|#[^\n]*+)*+(?:logs|results|entries|instruction_profiles|device|version)\b"
)
#: XLA leaves its autotune log empty if it tunes nothing, as when every kernel is pinned. Only the
#: name then tells it from HLO that was lost, and XLA numbers the files that it writes HLO to.
_TUNING_NAME = re.compile(r"(?!module_\d|autotuner_\d|\w*fusion_\d).*tun(?:e|ing)(?!.*\.hlo)", re.I)
#: A job's log is often kept in its dump's folder, and is no sign that any HLO is missing.
_LOG_NAME = re.compile(r"\.(?:log|out|err)(?:\.gz)?$")


class Skipped(NamedTuple):
    file: str
    #: The rest of a sentence, such as "it is not HLO".
    cause: str


class _File(NamedTuple):
    stamp: tuple[int, int, int]
    operations: tuple[Operation, ...]
    problem: str | None
    header: tuple[str, bool] = ("", False)


class Dump:
    """Some folders and files. ``refresh`` reads those that are new or have changed."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = list(paths)
        self._files: dict[str, _File] = {}
        #: A dump repeats each operation after every pass, and one copy is enough.
        self._distinct: dict[tuple[str, str | None, str | None], Operation] = {}
        self._held = 0
        self.skipped: list[Skipped] = []
        self._is_marked = False
        #: Whether the dump holds every GEMM fusion that was tested, and every library call.
        self.of_fusions = self.of_calls = Coverage()

    @property
    def operations(self) -> list[Operation]:
        return list(self._distinct.values())

    def operations_by_file(self) -> dict[str, tuple[Operation, ...]]:
        return {path: file.operations for path, file in self._files.items()}

    @property
    def is_whole(self) -> bool:
        """Whether no file is known to be missing or unread."""
        return not (self._is_marked or self.skipped)

    def refresh(self) -> bool:
        """Read the changed files. Return whether the operations or the coverage have changed."""
        self.skipped, self._is_marked = [], False
        stamps = dict(self._listing())
        before = self.operations, self.of_fusions, self.of_calls
        self._files = {p: file for p, file in self._files.items() if stamps.get(p) == file.stamp}
        self._distinct, self._held = {}, 0
        files = {}
        seen: dict[bytes, _File] = {}
        for path, stamp in stamps.items():
            if file := self._files.get(path):
                file = file._replace(operations=self._kept(file.operations))
            files[path] = file or self._read(path, stamp, seen)
        self._files = files
        self.skipped += [Skipped(p, file.problem) for p, file in files.items() if file.problem]
        self.of_fusions, self.of_calls = self._coverage(True), self._coverage(False)
        return before != (self.operations, self.of_fusions, self.of_calls)

    def _coverage(self, of_fusions: bool) -> Coverage:
        if self._is_marked:
            return Coverage(f"it is marked with a file named {INCOMPLETE_MARKER}")
        if self.skipped:
            return Coverage("some of its files were skipped")
        files = (classify_file(p, file.header, file.operations) for p, file in self._files.items())
        whole_folders = any(map(os.path.isdir, self._paths))
        return coverage(files, of_fusions=of_fusions, whole_folders=whole_folders)

    def _listing(self) -> Iterator[tuple[str, tuple[int, int, int]]]:
        for number, path in enumerate(path for top in self._paths for path in self._walk(top)):
            if number == MAX_FILES:
                self.skipped.append(Skipped(path, f"it and the rest are past {MAX_FILES:,} files"))
                return
            if os.path.basename(path) == INCOMPLETE_MARKER:
                self._is_marked = True
                continue
            try:
                status = os.stat(path)
            except (OSError, ValueError) as error:
                self._unreadable(path, error)
                continue
            if stat.S_ISREG(status.st_mode):
                yield path, (status.st_ino, status.st_size, status.st_mtime_ns)
            else:
                self.skipped.append(Skipped(path, "it is not a regular file"))

    def _walk(self, top: str) -> Iterator[str]:
        if not os.path.isdir(top):
            yield top
            return
        for folder, folders, names in os.walk(
            top, onerror=lambda e: self._unreadable(e.filename, e)
        ):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                if not (name.startswith(".") or _OTHER_NAME.search(name)):
                    yield os.path.join(folder, name)

    def _unreadable(self, path: str, error: Exception) -> None:
        self.skipped.append(Skipped(path, _cause(error)))

    def _read(self, path: str, stamp: tuple[int, int, int], seen: dict[bytes, _File]) -> _File:
        """Read one file. ``seen`` has the files just read by digest, as all hosts dump the same."""
        try:
            text = _text(path, named=path in self._paths)
            digest = hashlib.sha1(text.encode(), usedforsecurity=False).digest() if text else b""
            if twin := seen.get(digest):
                return twin._replace(stamp=stamp)
            found = operations_in(text, path) if text else []
        except (HloError, *READ_ERRORS) as error:
            return _File(stamp, (), _cause(error))
        kept = self._kept(found)
        full = f"part of it is past the {MAX_TEXT >> 20} MB of HLO that logwatch holds"
        problem = full if len(kept) < len(found) else None
        seen[digest] = _File(stamp, kept, problem, header_of(text or ""))
        return seen[digest]

    def _kept(self, operations: Sequence[Operation]) -> tuple[Operation, ...]:
        """Return the one stored copy of each operation, for as many as fit in ``MAX_TEXT``."""
        kept = []
        for operation in operations:
            key = operation.text, operation.source_line, operation.library_line
            if key not in self._distinct:
                if self._held > (MAX_TEXT if operation.contracts else MAX_TEXT // 2):
                    continue
                self._distinct[key] = operation
                self._held += len(operation.text) + _OVERHEAD
            kept.append(self._distinct[key])
        return tuple(kept)


def _text(path: str, *, named: bool) -> str | None:
    """Return a file's HLO, or None for what belongs in a dump but is not HLO."""
    is_report = _REPORT_NAME.search(os.path.basename(path))
    with open_dump_file(path) as stream:
        head = stream.read(_HEAD_BYTES)
        start = decoded(head)
        if not (start.startswith("HloModule") if is_report else _HLO_START.match(start)):
            is_tuning = _AUTOTUNE_START.match(start) or holds_results(path, head)
            if not head and _TUNING_NAME.match(os.path.basename(path)):
                return None
            if ((is_report or _LOG_NAME.search(path)) and not named) or is_tuning:
                return None
            raise HloError("it is not HLO" if head else "it is empty")
        data = head + stream.read(MAX_FILE_BYTES) if len(head) == _HEAD_BYTES else head
    if len(data) > MAX_FILE_BYTES:
        raise HloError(f"it is larger than {MAX_FILE_BYTES >> 20} MB")
    text = decoded(data)
    if "\0" in text:  # a crash leaves NULs where the lost operations were
        raise HloError("it is damaged, as it holds NUL bytes")
    return text


def _cause(error: Exception) -> str:
    if isinstance(error, HloError):
        return str(error)
    return f"it cannot be read ({getattr(error, 'strerror', None) or error})"
