"""What an autotune log says about a kernel: what failed, what won, and how much time that costs."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from logwatch.model.autotune import MISMATCHES, Basis, FailedConfig, Reason, Tuning
from logwatch.model.report import KernelReport, Location
from logwatch.report.view.model import Block, Fold, Row, Table, rows_of
from logwatch.report.view.options import ViewOptions
from logwatch.report.view.phrases import count, more_with_all, place

#: How many failed configurations the text lists without --all. Dozens can fail alike.
_MAX_FAILED_ROWS = 3
_REASONS: dict[Reason, str] = {
    # XLA calls these wrong results, but it may be the reference that is wrong.
    "wrong_results": "mismatched",
    "out_of_bounds_write": "wrote out of bounds",
    "did_not_compile": "did not compile",
    "did_not_run": "did not run",
    "other": "failed otherwise",
}
_BASES: dict[Basis, str] = {
    "stated": "stated in the file",
    "fastest_of_stated_backend": "inferred: the fastest that passed, of the stated back end",
    "fastest_passed": "inferred: the fastest that passed",
}
_WRAPPED = re.compile(r"\w+ \{(.*)\}")
_TILE = re.compile(r"block_m=(\d+) block_n=(\d+) block_k=(\d+)")
_DEFAULT_SETTINGS = re.compile(r" (?:split_k|num_ctas)=1\b")
#: A configuration is cut at this length, which is about two lines of text.
_MAX_CONFIG = 120


def tuning_rows(tunings: Sequence[Tuning], options: ViewOptions) -> Iterator[Row]:
    """Yield the text's rows on a kernel's first entry, or with --all on every entry in full."""
    for tuning in tunings[: options.limit(1)]:
        yield Row("Tuning", _summary(tuning))
        shown = tuning.failed[: options.limit(_MAX_FAILED_ROWS)]
        for number, failed in enumerate(shown):
            yield Row("" if number else "Failed", _failed(failed, options.everything))
        if hidden := len(tuning.failed) - len(shown):
            yield Row("", more_with_all(hidden))
        yield from _outcome_rows(tuning)
    if len(tunings) > 1 and not options.everything:
        yield Row("Tuning", f"{count(len(tunings) - 1, 'more time')}, which --all lists")


def brief_tuning_rows(kernel: KernelReport) -> Iterator[Row]:
    """Yield what failed in a kernel's first entry, and at what cost.

    The winner follows only if no stored result has shown what XLA kept.
    """
    for tuning in kernel.tunings[:1]:
        parts = [_failures(tuning)]
        if tuning.time_lost_ns:
            parts.append(f"up to {short_time(tuning.time_lost_ns)} lost a call")
        if again := len(kernel.tunings) - 1:
            parts.append(f"tuned {count(again, 'more time')}")
        yield Row("Tuning", "; ".join(parts))
        if not (kernel.kept and kernel.kept.believed):
            yield Row("Winner", _winner(tuning))


def tuning_folds(tunings: Sequence[Tuning]) -> list[Fold]:
    """Return each entry with a table of its failed configurations, for Markdown and the page."""
    folds = []
    for number, tuning in enumerate(tunings, 1):
        rows = rows_of(Row("Tuning", _summary(tuning)), *_outcome_rows(tuning))
        blocks: list[Block] = [rows, _failed_table(tuning)]
        key, origin = f"tuning-{number}", f"{tuning.file}:{tuning.line}"
        folds.append(Fold(key, "Autotune log", blocks, "autotune-log table", origin, number == 1))
    return folds


def _outcome_rows(tuning: Tuning) -> list[Row]:
    return [Row("Winner", _winner(tuning)), Row("Lost", _time_lost(tuning))]


def _failed_table(tuning: Tuning) -> Table:
    rows = [
        [
            failed.backend or "-",
            failed.config or "-",
            failed.reason.replace("_", " "),
            f"{failed.time_ns / 1000:,.1f}" if failed.time_ns else "-",
            failed.message,
        ]
        for failed in tuning.failed
    ]
    heading = ["Back end", "Configuration", "Failure", "Microseconds", "Message"]
    return Table(heading, rows, "failed configuration")


def _summary(tuning: Tuning) -> str:
    return f"{_failures(tuning)} ({place(Location(tuning.file, tuning.line))})"


def _failures(tuning: Tuning) -> str:
    reasons = Counter(failed.reason for failed in tuning.failed)
    parts = ", ".join(f"{reasons[r]:,} {words}" for r, words in _REASONS.items() if reasons[r])
    return f"of {count(tuning.tried, 'configuration')}, {parts or 'none failed'}"


def _failed(failed: FailedConfig, everything: bool) -> str:
    text = f"{short_config(failed.backend, failed.config)}: {_REASONS[failed.reason]}"
    if failed.time_ns:
        text += f", {short_time(failed.time_ns)}"
    # The rest of the report already explains the message of a mismatch.
    if everything and failed.message and failed.reason not in MISMATCHES:
        text += f" ({failed.message})"
    return text


def _winner(tuning: Tuning) -> str:
    if (winner := tuning.winner) is None:
        none_left = len(tuning.failed) == tuning.tried
        return "none: every configuration failed" if none_left else "the file does not show it"
    time = f", {short_time(winner.time_ns)}" if winner.time_ns else ""
    return f"{short_config(winner.backend, winner.config)}{time} ({_BASES[winner.basis]})"


def _time_lost(tuning: Tuning) -> str:
    if tuning.winner is None or not any(f.reason in MISMATCHES for f in tuning.failed):
        return ""
    if tuning.time_lost_ns is None:
        whose = "the winner" if tuning.fastest_dropped else "what mismatched"
        return f"unknown: the file gives no time for {whose}"
    if not tuning.time_lost_ns:
        return "no time: the winner is as fast as any that mismatched"
    fusions = tuning.identical_fusions or 1
    each = f", in each of {fusions:,} identical fusions" if fusions > 1 else ""
    return (
        f"up to {short_time(tuning.time_lost_ns)} a call{each}: the winner takes "
        f"{tuning.slowdown:.2f}x the time of the fastest that mismatched"
    )


def short_config(backend: str | None, settings: str | None) -> str:
    """Shorten ``triton { block_m: 32 block_n: 64 block_k: 16 split_k: 1 }`` to ``32x64x16``."""
    text = settings or ""
    if backend and (inner := _WRAPPED.fullmatch(text)):
        text = inner[1].strip()
    text = _DEFAULT_SETTINGS.sub("", _TILE.sub(r"\1x\2x\3", text.replace(": ", "=")))
    text = text if len(text) <= _MAX_CONFIG else f"{text[:_MAX_CONFIG]}..."
    return f"{backend or ''} {text}".strip() or "an unnamed configuration"


def short_time(nanoseconds: int) -> str:
    for unit, size in (("s", 10**9), ("ms", 10**6), ("us", 10**3)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.4g} {unit}"
    return f"{nanoseconds} ns"
