"""Read autotune logs and join them to the jobs' logs. This runs in the watcher's child process."""

import os
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from logwatch.group.tally import Tally
from logwatch.judge.describe import describe
from logwatch.judge.gaps import is_gap
from logwatch.judge.stages import Ladder
from logwatch.model.comparison import Comparison
from logwatch.model.kernel import Block, Kernel
from logwatch.model.report import KernelReport, Location, Notice
from logwatch.monitor.judging.jobs import Result, input_of, read_tuning
from logwatch.read.copies import copies_among

if TYPE_CHECKING:
    from logwatch.parse.xla.autotune_entries import Tuned


class Failure(NamedTuple):
    """One configuration's mismatch in an autotune log."""

    comparison: Comparison
    #: A digest of its entry's run times, which no two tunings share.
    timing: str
    #: Whether a job's log reports it too.
    is_logged: bool


@dataclass(slots=True)
class FileResult:
    #: By keys that stay the same when the file is written again.
    failures: dict[str, Failure]
    #: What was not read or not understood.
    gaps: list[str]
    unparsed: int
    error: str | None


@dataclass(slots=True)
class JoinResult(Result):
    #: By path, without the files that only repeat another.
    files: dict[str, FileResult] = field(default_factory=dict)
    doubts: list[Notice] = field(default_factory=list)


class JoinTunings(NamedTuple):
    """Say which failures of some autotune logs are not among the blocks of the jobs' logs."""

    paths: list[str]
    blocks: list[Block]
    dumps: list[str]
    parsers: list[str]

    def run(self) -> Result:
        from logwatch.group.autotune_join import join

        copies = copies_among(self.paths)
        read = {path: read_tuning(path, self.parsers) for path in self.paths if path not in copies}
        entries = {input_of(path): tuned for path, (tuned, _, _) in read.items()}
        dumps = tuple(path for path in self.dumps if os.path.exists(path) and path not in read)
        failures = (c for file in entries.values() for t in file for c in t.comparisons.values())
        # Only a failure without values needs the names that HLO gives to the logs' kernels.
        needs_hlo = dumps and self.blocks and not all(one.indices for one in failures)

        def judge(kernels: list[Kernel]) -> list[tuple[Kernel, KernelReport]]:
            if needs_hlo:
                return _ladder(dumps).climb(kernels, _nowhere)
            return [(kernel, describe(kernel, _nowhere())) for kernel in kernels]

        joined = join(self.blocks, entries, Tally(bounded=False), judge, _nowhere)
        result = JoinResult(doubts=joined.notices)
        for path, (tuned, remarks, error) in read.items():
            found = {}
            for one in tuned:
                timing = _timing(one)
                for key, comparison in one.comparisons.items():
                    is_logged = (input_of(path), key) not in joined.counted
                    found[key] = Failure(comparison, timing, is_logged)
            gaps = list(filter(is_gap, remarks.notices))
            result.files[path] = FileResult(found, gaps, remarks.unparsed, error)
        return result


def _timing(tuned: "Tuned") -> str:
    from logwatch.xla.autotune_log.records import digest

    return digest(*(config.nanoseconds for config in tuned.entry.configs))[:8]


def _nowhere(*_: object) -> Location:
    """Only the counts are wanted here. The reports, and so their places, are thrown away."""
    return Location("", 1)


@lru_cache(maxsize=1)
def _ladder(dumps: tuple[str, ...]) -> Ladder:
    return Ladder(dumps, search=False)
