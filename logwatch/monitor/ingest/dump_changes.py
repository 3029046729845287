"""Notice when a run's dump changes, and find the autotune logs in it."""

import os
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from logwatch.monitor.ingest.ledger import Ledger
from logwatch.monitor.records import Run
from logwatch.xla.autotune_log.find import candidates

#: Each poll checks the dumps of the runs that wrote within this time, up to a limit, and those of a
#: few older runs in rotation. That bounds the file system calls of one poll.
_ACTIVE_SECONDS = 3600.0
_MAX_ACTIVE, _OTHERS = 200, 20
#: XLA writes a dump file by file. A change counts once two polls agree, or else after this long.
_MAX_CHANGING_SECONDS = 15.0

Stamp = tuple[int, int, int]


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(slots=True)
class _Seen:
    """One dump path. Its files are listed again only when a folder's time has changed."""

    files: list[str] = field(default_factory=list)
    folders: dict[str, Stamp | None] = field(default_factory=dict)
    checksum: int = 0
    #: The last checksum on which two polls agreed, and since when it has been changing.
    settled: int = 0
    changing_since: float | None = None


class DumpPoller:
    def __init__(
        self,
        patterns: list[str],
        ledger: Ledger,
        on_change: Callable[[Run], None],
        on_file: Callable[[str, Stamp, Run | None], None],
    ) -> None:
        """``on_file`` gets each possible autotune log, with its run if the path names one."""
        self._patterns = patterns
        self._ledger = ledger
        self._on_change = on_change
        self._on_file = on_file
        self._seen: dict[str, _Seen] = {}
        self._turn = 0

    @property
    def is_settled(self) -> bool:
        return all(seen.changing_since is None for seen in self._seen.values())

    def paths_of(self, run: Run) -> list[str]:
        return [pattern.replace("{run}", run.facts.name) for pattern in self._patterns]

    def look(self, now: float) -> None:
        if not self._patterns:
            return
        looked = {p: self._look_at(p, None) for p in self._patterns if "{run}" not in p}
        for run in self._runs_in_turn(now):
            paths = self.paths_of(run)
            for path in paths:
                if path not in looked:
                    looked[path] = self._look_at(path, run)
            if all(self._seen[path].changing_since is None for path in paths):
                checksum = zlib.crc32(ascii([looked[path] for path in paths]).encode())
                if checksum != run.facts.dump_sum:
                    run.facts.dump_sum = checksum
                    self._ledger.unsaved.runs[run.id] = run
                    self._on_change(run)
        if len(self._seen) > len(self._patterns) * (len(self._ledger.runs) + 1):
            kept = {path for run in self._ledger.runs.values() for path in self.paths_of(run)}
            self._seen = {p: seen for p, seen in self._seen.items() if p in kept or p in looked}

    def _runs_in_turn(self, now: float) -> Iterator[Run]:
        runs = sorted(self._ledger.runs.values(), key=lambda run: -run.facts.written)
        active = sum(now - run.facts.written < _ACTIVE_SECONDS for run in runs[:_MAX_ACTIVE])
        yield from runs[:active]
        self._turn = self._turn + _OTHERS if active + self._turn + _OTHERS < len(runs) else 0
        yield from runs[active + self._turn :][:_OTHERS]

    def _look_at(self, path: str, run: Run | None) -> int:
        seen = self._seen.setdefault(path, _Seen())
        folders = {folder: stamp_of(folder) for folder in seen.folders or [path]}
        # A changing dump is always listed again, as a folder's time is too coarse to trust.
        if folders != seen.folders or seen.changing_since is not None:
            seen.files, listed = candidates(path)
            seen.folders = {folder: stamp_of(folder) for folder in listed or [path]}
        stamps = {file: stamp_of(file) for file in seen.files}
        for file, stamp in stamps.items():
            if stamp:
                self._on_file(file, stamp, run)
        before, seen.checksum = seen.checksum, zlib.crc32(ascii((seen.folders, stamps)).encode())
        now = time.monotonic()
        if seen.checksum == before or now - (seen.changing_since or now) > _MAX_CHANGING_SECONDS:
            seen.settled, seen.changing_since = seen.checksum, None
        else:
            seen.changing_since = seen.changing_since or now
        return seen.settled
