"""Hold the dumps under their cap while the job runs. The least useful files go first."""

import os
import re
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from logwatch.run.folder import RunFolder
from logwatch.run.layout import HLO, INCOMPLETE, LOG, MIN_FREE, free_bytes

#: The autotuner's own files, and the module at the point where it holds every fusion.
_FUSIONS = re.compile(r"triton-gemm-rewriter\.before|(?:gemm_fusion|triton_fusion|autotuner)_")
_MODULE = re.compile(r"optimizations\.txt$|\.hlo$|triton-gemm-rewriter\.txt$")
#: What a file is worth. ``_OTHER`` is no HLO: LLVM IR, PTX and XLA's reports.
_OTHER, _WHOLE_MODULE, _FUSION, _AUTOTUNE_LOG = range(4)
_BLOCK = 4096
_SECONDS = 1.0
#: A sweep of many files is followed by a pause of this many times its length.
_REST = 20
STOPPED_LOG = "autotune-stopped.txt"


class _File(NamedTuple):
    worth: int
    #: XLA tunes a fusion once, so the earliest module that has it is the one to keep.
    newness: float
    size: int
    path: Path
    process: Path


class DumpCap:
    def __init__(self, folder: RunFolder, cap: int) -> None:
        self._folder, self._cap = folder, cap
        self._sweeping = threading.Lock()
        self._stopped = False
        self.hlo_removed = 0
        self.logs_stopped = 0

    def keep_sweeping(self) -> None:
        while not self._stopped:
            start = time.monotonic()
            with suppress(OSError):
                self.sweep()
            time.sleep(max(_SECONDS, _REST * (time.monotonic() - start)))

    def stop(self) -> None:
        """Sweep for the last time, so that no file goes while the report is being made."""
        with suppress(OSError):
            self.sweep()
        with self._sweeping:
            self._stopped = True

    def sweep(self) -> None:
        with self._sweeping:
            if self._stopped:
                return
            files = sorted(file for process in self._folder.processes() for file in _files(process))
            over_cap = sum(file.size for file in files) - self._cap
            excess = max(over_cap, MIN_FREE - free_bytes(str(self._folder.path)))
            for file in files:
                if excess <= 0:
                    break
                with suppress(OSError):
                    if file.worth != _AUTOTUNE_LOG:
                        self._remove(file)
                        excess -= file.size
                        over_cap -= file.size
                    elif over_cap > 0:
                        self._stop_log(file.path)

    def _remove(self, file: _File) -> None:
        if file.worth == _OTHER:
            file.path.unlink()
            return
        # The file becomes the marker, as a full disk may have no room for a new one.
        os.truncate(file.path.replace(file.process / HLO / INCOMPLETE), 0)
        self.hlo_removed += 1

    def _stop_log(self, log: Path) -> None:
        """Keep what the log has, and lead what the process appends from now on to /dev/null."""
        if log.name == LOG:
            log.rename(log.with_name(STOPPED_LOG))
            self.logs_stopped += 1
            log.symlink_to(os.devnull)


def _files(process: Path) -> Iterator[_File]:
    # A link could lead to the user's own files.
    if process.is_symlink():
        return
    paths = [process / LOG, process / STOPPED_LOG]
    if not (process / HLO).is_symlink():
        paths += [Path(top, name) for top, _, names in os.walk(process / HLO) for name in names]
    for path in paths:
        with suppress(OSError):
            status = path.lstat()
            if stat.S_ISREG(status.st_mode) and path.name != INCOMPLETE:
                worth = _AUTOTUNE_LOG if path.parent == process else _worth(path.name)
                yield _File(worth, -status.st_mtime, max(status.st_size, _BLOCK), path, process)


def _worth(name: str) -> int:
    if name.endswith((".txt", ".hlo")) and _FUSIONS.search(name):
        return _FUSION
    return _WHOLE_MODULE if _MODULE.search(name) else _OTHER
