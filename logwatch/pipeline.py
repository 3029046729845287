"""Read, parse, group and judge: the whole of ``logwatch explain``."""

import glob
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from zlib import crc32

from logwatch.analysis import Analysis
from logwatch.group.tally import MAX_BLOCKS, Tally
from logwatch.judge.build_report import build_report
from logwatch.judge.findings import probable_operations
from logwatch.judge.gaps import is_gap, silent_jobs
from logwatch.model.comparison import Comparison
from logwatch.model.errors import InputError
from logwatch.model.kernel import Kernel
from logwatch.model.report import (
    Input,
    KernelReport,
    Location,
    Notice,
    Report,
    Totals,
    UnparsedLine,
)
from logwatch.model.sessions import RunnerSession
from logwatch.parse.catalog import Catalog, load_catalog
from logwatch.parse.diagnostics import Diagnostics
from logwatch.parse.parser import Parser
from logwatch.parse.session_scan import SessionCollector
from logwatch.read.chunks import peek
from logwatch.read.copies import ALIKE, copies_among
from logwatch.read.documents import Document, Parts
from logwatch.read.log import open_log
from logwatch.read.sources import STDIN, Source, expand, is_special, total_size
from logwatch.replay.options import ReplayOptions
from logwatch.xla.autotune_log.find import HEAD, autotune_logs_in, opens_autotune_log
from logwatch.xla.reporting import is_heard

if TYPE_CHECKING:
    from logwatch.parse.xla.autotune_entries import Tuned

PathLike = str | os.PathLike[str]
#: Told the bytes read so far, and the bytes in all, or None for a pipe.
Progress = Callable[[int, int | None], None]
_Judged = list[tuple[Kernel, KernelReport]]

_DUMP_UNUSED = "The dump was not read, as a quick report keeps to the evidence of the log."
_COPY = "This file only repeats one of a related name beside it, so it is not counted again."


@dataclass
class _Log:
    """What is kept of a log once it has been read."""

    entry: Input
    parts: Parts = field(default_factory=Parts)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    #: Of an autotune log: its entries with a mismatch, and whether none was damaged or cut off.
    tuned: list["Tuned"] = field(default_factory=list)
    is_whole: bool = True
    #: A checksum of its start, if it has a mismatch.
    head_sum: int | None = None
    #: The runs of pytest or unittest in it. They are collected only to compare several logs.
    sessions: list[RunnerSession] = field(default_factory=list)

    def locate(self, line: int) -> Location:
        return Location(self.entry.file, *self.parts.locate(line))


def explain(
    paths: PathLike | Iterable[PathLike],
    *,
    dump: PathLike | Iterable[PathLike] = (),
    quick: bool = False,
    replay: bool | ReplayOptions = False,
    parsers: PathLike | Iterable[PathLike] = (),
    progress: Progress | None = None,
    search_progress: Progress | None = None,
    on_head: Callable[[str], object] | None = None,
) -> Report:
    """Explain the mismatches in some logs: an autotuner's, or those of failed tests.

    A log that cannot be read does not raise: the others are still reported, and it is listed in
    ``Report.failed_inputs``.

    Args:
        paths: files, folders or globs, or one of them. ``"-"`` is standard input.
        dump: ``--xla_dump_to`` folders, HLO text files or autotune logs.
        quick: keep to the evidence ``log``: no search, no HLO and no replay.
        replay: run the failing GEMM fusions again on a GPU. What prevents that gives a notice.
        parsers: folders with further format files.
        progress: called while reading, with the bytes read and the bytes in all (None if unknown).
        search_progress: called while matmuls are searched for, with the work done and in all.
        on_head: called with the first 64 KiB of each log, from which redaction learns names.

    Raises:
        FormatError: a format file in ``parsers`` cannot be used.
        InputError: a path in ``dump`` does not exist.
    """
    dumps = _existing(_listed(dump))
    catalog = load_catalog(_listed(parsers))
    autotune_logs = [file for path in dumps for file in autotune_logs_in(path)]
    dumps = [path for path in dumps if path not in autotune_logs]
    sources = expand([*_listed(paths), *autotune_logs])
    copies = copies_among(s.path for s in sources if not s.error and s.path != STDIN)
    sources = [source for source in sources if source.path not in copies]
    size = total_size(sources) if progress else None
    done = 0

    def on_read(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, size)

    tally = Tally()
    logs = []
    for number, source in enumerate(sources):
        tally.input, before = number, done
        collector = SessionCollector() if len(sources) > 1 else None
        logs.append(_read(source, catalog, tally, collector, on_read, on_head))
        logs[-1].entry.bytes = done - before
    options = ReplayOptions() if replay is True else replay or None
    analysis = Analysis(dumps, quick=quick, replay=options, progress=search_progress)
    entries = {number: log.tuned for number, log in enumerate(logs) if log.tuned}
    result = analysis.run(tally.take_blocks(), entries, tally, lambda n, line: logs[n].locate(line))
    judged = [(one.kernel, one.report) for one in result.kernels]
    notices = result.join_notices + result.stage_notices
    if copies:
        notices.append(Notice(_COPY, len(copies), Location(Source(min(copies)).shown, 1)))
    report = _report(logs, tally, judged, notices)
    if len(sources) > 1 and any(k.assertion and k.assertion.test for k in report.kernels):
        from logwatch.judge.assertions.flaky import add_outcomes

        report.flaky = add_outcomes(judged, [(log.entry.file, log.sessions) for log in logs])
    if quick and dumps:
        report.notices.append(Notice(_DUMP_UNUSED, 1, None))
    return report


def _existing(dumps: list[str]) -> list[str]:
    """Expand globs. A dump that is not there is found out before a long read."""
    found = []
    for path in dumps:
        matches = [path]
        if not os.path.exists(path):
            matches = sorted(match for match in glob.glob(path) if not is_special(match))
        if not matches:
            raise InputError(f"{path}: no such dump folder or file")
        found += matches
    return found


def _listed(paths: PathLike | Iterable[PathLike]) -> list[str]:
    many = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    return [os.fsdecode(path) for path in many]


def _read(
    source: Source,
    catalog: Catalog,
    tally: Tally,
    collector: SessionCollector | None,
    on_read: Callable[[int], None],
    on_head: Callable[[str], object] | None,
) -> _Log:
    log = _Log(Input(source.shown, 0, source.error, {}))
    if source.error:
        return log
    try:
        with open_log(source.path, on_read, source.writer_wait) as document:
            head, document.chunks = peek(document.chunks, HEAD)
            if on_head:
                on_head(head[:HEAD].decode(errors="ignore"))
            if opens_autotune_log(head):
                _read_entries(log, document, catalog)
            else:
                before, head_sum = tally.comparisons, crc32(head)
                _read_lines(log, document, catalog, tally, collector)
                log.head_sum = head_sum if tally.comparisons > before else None
    except InputError as error:
        log.entry.error = log.entry.error or str(error)
    return log


def _read_lines(
    log: _Log,
    document: Document,
    catalog: Catalog,
    tally: Tally,
    collector: SessionCollector | None,
) -> None:
    log.parts, locate = document.parts, log.locate

    def count(comparison: Comparison) -> None:
        if "heard" not in log.entry.environment and is_heard(comparison.fields):
            log.entry.environment["heard"] = "yes"
        tally.add(comparison, locate)

    parser = Parser(catalog, count, collector)
    log.diagnostics, log.entry.environment = parser.diagnostics, parser.diagnostics.environment
    if document.notice:
        log.diagnostics.add_notice(1, document.notice)
    try:
        parser.read(document.chunks)
    except InputError as error:
        log.entry.error = str(error)
    else:  # a damaged log shows no pass, as the lost part may hold the test's failure
        log.sessions = collector.finish() if collector else []


def _read_entries(log: _Log, document: Document, catalog: Catalog) -> None:
    from logwatch.parse.xla.autotune_entries import parse_entries
    from logwatch.xla.autotune_log.reader import read_autotune_log

    found = read_autotune_log(document.chunks)
    log.tuned = parse_entries(found, catalog, log.diagnostics)
    log.entry.error, log.is_whole = found.error, found.complete
    if found.total:
        log.entry.environment["autotune_log"] = "yes"


def _report(logs: list[_Log], tally: Tally, judged: _Judged, notices: list[Notice]) -> Report:
    unparsed = sum(log.diagnostics.unparsed for log in logs)
    shown = (
        UnparsedLine(log.locate(line), text)
        for log in logs
        for line, text in log.diagnostics.unparsed_lines
    )
    return build_report(
        probable_operations(judged),
        Totals(tally.comparisons, tally.samples, len(judged), unparsed, tally.omitted),
        [log.entry for log in logs],
        shown,
        _notices(logs, tally.omitted) + silent_jobs([log.entry for log in logs]) + notices,
        is_whole=all(log.is_whole and not log.entry.error for log in logs),
    )


def _notices(logs: list[_Log], omitted: int) -> list[Notice]:
    notices: dict[str, Notice] = {}
    for log in logs:
        for message, (count, line) in log.diagnostics.notices.items():
            first = Notice(message, 0, log.locate(line), gap=is_gap(message))
            notices.setdefault(message, first).count += count
    seen = set()
    for log in logs:
        if log.head_sum is not None and (log.entry.bytes, log.head_sum) in seen:
            notices.setdefault(ALIKE, Notice(ALIKE, 0, Location(log.entry.file, 1))).count += 1
        seen.add((log.entry.bytes, log.head_sum))
    if omitted:
        message = (
            f"The logs hold more distinct blocks than logwatch keeps ({MAX_BLOCKS:,}), so "
            f"{omitted:,} comparisons are counted but not explained. Explain fewer logs at a time."
        )
        notices[message] = Notice(message, 1, None, gap=True)
    return list(notices.values())
