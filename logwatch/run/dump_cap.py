"""Keep the dumps under their size cap while the job runs, by deleting the least useful files."""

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
from logwatch.run.layout import HLO, INCOMPLETE, LOG, MIN_FREE, RESULTS, free_bytes
from logwatch.xla.results.module_files import RESULTS_SUFFIX

#: The autotuner's own files, and the module at the point where it holds every fusion.
_FUSIONS = re.compile(r"triton-gemm-rewriter\.before|(?:gemm_fusion|triton_fusion|autotuner)_")
_MODULE = re.compile(r"optimizations\.txt$|\.hlo$|triton-gemm-rewriter\.txt$")
#: Priorities, the lowest of which is deleted first. ``_OTHER`` is not HLO: LLVM IR, PTX and XLA's
#: reports.
_OTHER, _WHOLE_MODULE, _FUSION, _WINNERS, _AUTOTUNE_LOG = range(5)
#: Even a tiny file takes this much of the disk.
_DISK_BLOCK = 4096
#: The shortest pause between two sweeps.
_SWEEP_SECONDS = 1.0
#: A sweep of many files is followed by a pause of this many times its length, which limits
#: the sweeps to 5% of the time.
_PAUSE_FACTOR = 20
STOPPED_LOG = "autotune-stopped.txt"


class _DumpFile(NamedTuple):
    """Files sort in the order in which they are deleted."""

    priority: int
    #: XLA tunes a fusion once, so the earliest module that has it is the one to keep.
    negated_mtime: float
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
            time.sleep(max(_SWEEP_SECONDS, _PAUSE_FACTOR * (time.monotonic() - start)))

    def stop(self) -> None:
        """Sweep for the last time, so that no file goes while the report is being made."""
        with suppress(OSError):
            self.sweep()
        with self._sweeping:
            self._stopped = True

    def sweep(self) -> None:
        """Delete files until the dumps fit the cap, and the disk has ``MIN_FREE`` bytes left."""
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
                    if file.priority != _AUTOTUNE_LOG:
                        self._remove(file)
                        excess -= file.size
                        over_cap -= file.size
                    elif over_cap > 0:
                        self._stop_log(file.path)

    def _remove(self, file: _DumpFile) -> None:
        if file.priority == _OTHER:
            file.path.unlink()
            return
        # The file itself becomes the marker of an incomplete dump, as a full disk may have no room
        # for a new one.
        os.truncate(file.path.replace(file.process / HLO / INCOMPLETE), 0)
        self.hlo_removed += 1

    def _stop_log(self, log: Path) -> None:
        """Keep what an autotune log holds, and send what the process appends later to /dev/null."""
        if log.name == LOG:
            log.rename(log.with_name(STOPPED_LOG))
            self.logs_stopped += 1
            log.symlink_to(os.devnull)


def _files(process: Path) -> Iterator[_DumpFile]:
    """Yield the dump files and autotune logs in one process's folder."""
    # A link could lead to the user's own files.
    if process.is_symlink():
        return
    paths = [process / LOG, process / STOPPED_LOG]
    if not (process / HLO).is_symlink():
        paths += [Path(top, name) for top, _, names in os.walk(process / HLO) for name in names]
    # Each module's results repeat those of the earlier ones, so only the newest are needed.
    results = [path for path in paths if path.name.endswith(RESULTS_SUFFIX)]
    winners = {process / HLO / RESULTS, max(results, key=_written, default=None)}
    for path in paths:
        with suppress(OSError):
            status = path.lstat()
            if stat.S_ISREG(status.st_mode) and path.name != INCOMPLETE:
                priority = _AUTOTUNE_LOG if path.parent == process else _priority(path.name)
                priority = _WINNERS if path in winners else priority
                yield _DumpFile(
                    priority, -status.st_mtime, max(status.st_size, _DISK_BLOCK), path, process
                )


def _written(path: Path) -> float:
    with suppress(OSError):
        return path.lstat().st_mtime
    return 0.0


def _priority(name: str) -> int:
    if name.endswith((".txt", ".hlo")) and _FUSIONS.search(name):
        return _FUSION
    return _WHOLE_MODULE if _MODULE.search(name) else _OTHER
