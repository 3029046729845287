"""A report with all else that the HTML and Markdown forms show, and the words that they share."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from logwatch.model.autotune import Tuning
from logwatch.model.changes import Change, Changes
from logwatch.model.replay import Replay
from logwatch.model.report import KernelReport, Notice, Report
from logwatch.model.words import Risk
from logwatch.report.excerpt import Excerpt
from logwatch.report.terminal import Page, Style
from logwatch.report.view import overview, phrases
from logwatch.report.view.changes import render_changes
from logwatch.report.view.replay import add_replay
from logwatch.report.view.tunings import add_tunings
from logwatch.xla.autotuners import VERBOSE_ENVIRONMENT

Rows = list[tuple[str, str]]

SETTINGS = "\n".join(f"export {name}={value}" for name, value in VERBOSE_ENVIRONMENT.items())
RUN_COMMAND = "logwatch run -- python train.py"
_SILENCE = (
    "jax 0.9 and later print no mismatches by default, and a hit in the compilation cache "
    "skips the check. Set these before jax is imported, or let logwatch run set them."
)
_VALUE = r"""(?:'[^']*'|[^\s)]*[^\s).,:;])?"""
#: What a step asks the reader to type: variables, keyword arguments and options.
_TYPED = re.compile(
    rf"((?<![\w-])(?:[A-Z][A-Z_0-9]{{3,}}={_VALUE}(?: [A-Z][A-Z_0-9]{{3,}}={_VALUE})*"
    rf"|[a-z_]{{4,}}=[\w.+-]*\w(?:, [a-z_]{{4,}}=[\w.+-]*\w)*"
    r"|logwatch verify [A-Z]+:[A-Z]+|(?:np|torch)\.[\w.]+\([^()]*\)|--[a-z-]+ [A-Z]{3,}\b))"
)
_QUOTED = re.compile(r"`(logwatch [\w :]+)`")


class Opening(NamedTuple):
    """The answer at the top."""

    headline: str
    tone: Risk
    lead: str
    #: Whether to advise the settings that make jax report.
    advise: bool = False


@dataclass
class Dossier:
    report: Report
    opening: Opening
    #: Both by kernel id.
    excerpts: dict[str, Excerpt] = field(default_factory=dict)
    reproducers: dict[str, str] = field(default_factory=dict)
    is_redacted: bool = False


def opening_of(report: Report) -> Opening:
    headline = overview.headline(report)
    if report.kernels:
        return Opening(headline, report.at_risk, overview.scope(report))
    was_read = len(report.failed_inputs) < len(report.inputs)
    return Opening(headline, report.at_risk, _SILENCE * was_read, was_read)


def leaders_first(report: Report) -> list[KernelReport]:
    """Return the worst kernel of each finding, and then the others."""
    leaders = {finding.kernels[0] for finding in report.findings}
    return sorted(report.kernels, key=lambda kernel: kernel.id not in leaders)


def verdict(kernel: KernelReport) -> str:
    return phrases.verdict(kernel.verdict) + phrases.fault(kernel.verdict)


def facts(kernel: KernelReport, report: Report) -> Rows:
    """Return what is known of a kernel besides its verdict."""
    # True values say more than the patterns of the log do.
    seen = kernel.verdict.patterns[1:] if kernel.verdict.evidence == "log" else []
    rows = [
        ("Operation", phrases.operation(kernel)),
        ("Source", phrases.source(kernel) or ", ".join(kernel.detail("test_file")[:3])),
        ("Also seen", phrases.patterns([name for name in seen if name != "no_pattern"])),
        phrases.acceptance(kernel),
        ("Against truth", phrases.truth(kernel)),
        ("Error", phrases.size(kernel)),
        ("Largest", phrases.worst_element(kernel.error)),
        ("First", phrases.first_element(kernel)),
        ("Failing", phrases.failing(kernel.error.failing)),
        ("Tolerance", phrases.tolerances(kernel)),
        ("Outcomes", phrases.outcomes(kernel)),
        ("Details", phrases.details(kernel)),
        ("Ran on", phrases.environment(kernel, report)),
    ]
    return [(label, text) for label, text in rows if text]


def typed_parts(step: str) -> list[str]:
    """Cut a step into prose and what is to be typed, by turns."""
    return _TYPED.split(_QUOTED.sub(r"\1", step))


def about_excerpt(excerpt: Excerpt, kernel: KernelReport) -> str:
    parts = []
    if kernel.comparisons > 1:
        which = "the first" if excerpt.location == kernel.first_seen else "one"
        parts.append(f"This is {which} of {kernel.comparisons:,} comparisons.")
        if kernel.samples and not excerpt.has_the_samples:
            parts.append("The samples above are those of the worst.")
    if excerpt.sides == "swapped":
        parts.append("This message prints the reference first, and calls the candidate expected.")
    elif excerpt.sides == "unknown":
        parts.append("It does not say which value is the candidate: the sides may be swapped.")
    return " ".join(parts)


def notice_text(notice: Notice) -> str:
    times = f", {notice.count:,} times" if notice.count > 1 else ""
    where = f" ({phrases.place(notice.location)}{times})" if notice.location else ""
    return notice.message + where


def changes_told(changes: Changes) -> tuple[str, str]:
    """Return the text report's summary of the changes, and its warning on those that are gone."""
    text = render_changes(changes, width=1 << 30, colour=False, everything=False)
    lines = text.strip().split("\n")
    return lines[0], lines[-1] if changes.gone else ""


def changes_listed(changes: Changes) -> list[tuple[str, Change]]:
    """Return all but the unchanged, regressions first."""
    words = ("new", "worse", "better", "gone")
    listed = [(word, change) for word in words for change in getattr(changes, word)]
    return sorted(listed, key=lambda pair: not pair[1].regressed)


class _Recorder(Page):
    """Keeps the rows that would be printed, so that every form words them alike."""

    def __init__(self) -> None:
        super().__init__(0, False)
        self.rows: Rows = []

    def row(self, label: str, text: str | None, style: Style | None = None) -> None:
        if text:
            self.rows.append((label, text))


def tuning_rows(tuning: Tuning) -> Rows:
    """Return all but the failed configurations, which get a table."""
    add_tunings(page := _Recorder(), [tuning])
    return [(label, text) for label, text in page.rows if label not in ("Failed", "")]


def tuning_table(tuning: Tuning) -> list[list[str]]:
    rows = [
        [
            one.backend or "-",
            one.config or "-",
            one.reason.replace("_", " "),
            f"{one.time_ns / 1000:,.1f}" if one.time_ns else "-",
            one.message,
        ]
        for one in tuning.failed
    ]
    return [["Back end", "Configuration", "Failure", "Microseconds", "Message"], *rows]


def replay_rows(replay: Replay) -> Rows:
    add_replay(page := _Recorder(), replay)
    if not replay.conclusion:
        why = replay.error or "it ran on a CPU, which says nothing about Triton or cuBLAS"
        return [("Replay", f"No result: {why}."), *(("Note", note) for note in replay.notes)]
    gates = [
        (f"Gate {gate.name}", f"{side.backend}: {gate.status}. {gate.reason}")
        for side in replay.sides
        for gate in side.gates
        if gate.status in ("fail", "undecided")
    ]
    return [("Result", replay.conclusion.reason), *page.rows, *gates]


def replay_table(replay: Replay) -> list[list[str]]:
    """Return each side's relative error against float64."""
    rows = [
        [
            one.inputs,
            side.backend,
            *(number(value, 2) for value in (one.median_rel, one.p99_rel, one.max_rel)),
            "exact" if one.rms == 0 else number(one.effective_bits, 3),
            f"{one.beyond_bound:,} of {one.elements:,}",
        ]
        for side in replay.sides
        for one in side.accuracy
    ]
    heading = ["Inputs", "Side", "Median error", "99%", "Largest", "Bits right", "Elements off"]
    return [heading, *rows]


def number(value: float | None, digits: int = 6) -> str:
    return "-" if value is None else f"{value:.{digits}g}"
