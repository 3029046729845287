"""A kernel's rows from its autotune log: what failed, what won, and what that costs."""

import re
from collections import Counter
from collections.abc import Sequence

from logwatch.model.autotune import MISMATCHES, Basis, FailedConfig, Reason, Tuning
from logwatch.model.report import Location
from logwatch.report.terminal import Page
from logwatch.report.view.phrases import count, place

FAILED_ROWS = 3
_REASONS: dict[Reason, str] = {
    "wrong_results": "gave wrong results",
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
_OUTER = re.compile(r"\w+ \{(.*)\}")
_TILE = re.compile(r"block_m=(\d+) block_n=(\d+) block_k=(\d+)")
_USUAL = re.compile(r" (?:split_k|num_ctas)=1\b")
_MAX_CONFIG = 120


def add_tunings(page: Page, tunings: Sequence[Tuning], *, everything: bool = False) -> None:
    """Add the rows of a kernel's first entry, or with ``everything``, all there is of each."""
    for tuning in tunings if everything else tunings[:1]:
        page.row("Tuning", _summary(tuning))
        shown = tuning.failed if everything else tuning.failed[:FAILED_ROWS]
        for number, failed in enumerate(shown):
            page.row("" if number else "Failed", _failed(failed, everything))
        if hidden := len(tuning.failed) - len(shown):
            page.row("", f"and {hidden:,} more, which --all lists")
        page.row("Winner", _winner(tuning))
        page.row("Lost", _lost(tuning))
    if len(tunings) > 1 and not everything:
        page.row("Tuning", f"{count(len(tunings) - 1, 'more time')}, which --all lists")


def _summary(tuning: Tuning) -> str:
    reasons = Counter(failed.reason for failed in tuning.failed)
    parts = ", ".join(f"{reasons[r]:,} {words}" for r, words in _REASONS.items() if reasons[r])
    where = place(Location(tuning.file, tuning.line))
    return f"of {count(tuning.tried, 'configuration')}, {parts or 'none failed'} ({where})"


def _failed(failed: FailedConfig, everything: bool) -> str:
    text = f"{_config(failed.backend, failed.config)}: {_REASONS[failed.reason]}"
    if failed.time_ns:
        text += f", {_time(failed.time_ns)}"
    # A mismatch's message is what the rest of the report explains.
    if everything and failed.message and failed.reason not in MISMATCHES:
        text += f" ({failed.message})"
    return text


def _winner(tuning: Tuning) -> str:
    if (winner := tuning.winner) is None:
        none_left = len(tuning.failed) == tuning.tried
        return "none: every configuration failed" if none_left else "the file does not show it"
    time = f", {_time(winner.time_ns)}" if winner.time_ns else ""
    return f"{_config(winner.backend, winner.config)}{time} ({_BASES[winner.basis]})"


def _lost(tuning: Tuning) -> str | None:
    if tuning.winner is None or not any(f.reason in MISMATCHES for f in tuning.failed):
        return None
    if tuning.time_lost_ns is None:
        whose = "the winner" if tuning.fastest_dropped else "what mismatched"
        return f"unknown: the file gives no time for {whose}"
    if not tuning.time_lost_ns:
        return "no time: the winner is as fast as any that mismatched"
    fusions = tuning.identical_fusions or 1
    each = f", in each of {fusions:,} identical fusions" if fusions > 1 else ""
    return (
        f"up to {_time(tuning.time_lost_ns)} a call{each}: the winner takes "
        f"{tuning.slowdown:.2f}x the time of the fastest that mismatched"
    )


def _config(backend: str | None, settings: str | None) -> str:
    """Shorten ``triton { block_m: 32 block_n: 64 block_k: 16 split_k: 1 }`` to ``32x64x16``."""
    text = settings or ""
    if backend and (inner := _OUTER.fullmatch(text)):
        text = inner[1].strip()
    text = _USUAL.sub("", _TILE.sub(r"\1x\2x\3", text.replace(": ", "=")))
    text = text if len(text) <= _MAX_CONFIG else f"{text[:_MAX_CONFIG]}..."
    return f"{backend or ''} {text}".strip() or "an unnamed configuration"


def _time(nanoseconds: int) -> str:
    for unit, size in (("s", 10**9), ("ms", 10**6), ("us", 10**3)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.4g} {unit}"
    return f"{nanoseconds} ns"
