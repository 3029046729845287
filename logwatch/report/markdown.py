"""The report as GitHub's Markdown, for an issue or the summary of a CI run."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from logwatch.model.report import KernelReport, Report
from logwatch.report import reproducer
from logwatch.report.markdown_syntax import bullets, code, fenced, folded, prose, table
from logwatch.report.view import explain as told
from logwatch.report.view import overview, phrases
from logwatch.report.view.explain import Dossier, Rows
from logwatch.report.view.phrases import count, place
from logwatch.report.view.samples import sample_table

#: The most that GitHub takes in an issue. Bytes are counted, which are never fewer.
LIMIT = 65_536
#: No more kernels than this fit in full.
MAX_IN_FULL = 40
_ROWS = 30
_MAX_HLO = 16_000
#: Kept free for the last lines.
_RESERVED = 1000
_NO_VERSIONS = (
    "logwatch did not find {} in the log. Add the output of "
    "`python -c 'import jax; jax.print_environment_info()'` from the job's environment."
)


class _Sheet:
    """Takes sections, the most important first, while they fit, and counts what does not."""

    def __init__(self, everything: bool) -> None:
        self.everything = everything
        self.left_out: Counter[str] = Counter()
        self._room = math.inf if everything else LIMIT - _RESERVED
        self._sections: list[tuple[bool, str]] = []

    def add(self, noun: str, *paragraphs: str, last: bool = False) -> bool:
        text = "\n\n".join(filter(None, paragraphs))
        size = len(text.encode()) + 2
        if size > self._room:
            self.left_out[noun] += 1
            return False
        self._room -= size
        self._sections.append((last, text))
        return True

    def some(self, noun: str, rows: Sequence[list[str]]) -> list[list[str]]:
        """Return the first rows of a list, and no more than a fifth of what the sheet can hold."""
        kept: list[list[str]] = []
        room = LIMIT // 5
        for row in rows:
            room -= sum(len(cell.encode()) + 8 for cell in row)
            if not self.everything and kept and (room < 0 or len(kept) == _ROWS):
                self.left_out[noun] += len(rows) - len(kept)
                break
            kept.append(row)
        return kept

    def sections(self) -> list[str]:
        return [text for _, text in sorted(self._sections, key=lambda pair: pair[0]) if text]


def render_markdown(dossier: Dossier, *, everything: bool = False) -> str:
    """Return the report within GitHub's limit, or with ``everything``, all of it."""
    report, opening, sheet = dossier.report, dossier.opening, _Sheet(everything)
    sheet.add("opening", f"## {prose(opening.headline)}", prose(opening.lead))
    if opening.advise:
        commands = (fenced(text, "sh") for text in (told.SETTINGS, told.RUN_COMMAND))
        sheet.add("setting", *commands, prose(overview.NO_FAILED_TEST))
    _gaps(sheet, report)
    _versions(sheet, report)
    _overview(sheet, report)
    kernels = told.leaders_first(report)
    for number, kernel in enumerate(kernels, 1):
        is_past = number > MAX_IN_FULL and not everything
        if is_past or not _kernel(sheet, number, kernel, dossier):
            sheet.left_out["full kernel description"] = len(kernels) - number + 1
            break
    return "\n\n".join([*sheet.sections(), *_footer(sheet, dossier)]) + "\n"


def _versions(sheet: _Sheet, report: Report) -> None:
    autotuned = [kernel for kernel in report.kernels if not kernel.assertion]
    places = dict.fromkeys(phrases.environment(kernel, report) for kernel in report.kernels)
    stated = {name for entry in report.inputs for name in entry.environment}
    stated.update(name for kernel in autotuned for name in kernel.details)
    wanted = {"jaxlib": "the version of jax", "device": "the device"}
    lacking = " or ".join(what for name, what in wanted.items() if name not in stated)
    shown = sheet.some("list of versions", [[text] for text in places if text])
    sheet.add(
        "list of versions",
        *(f"**Ran on:** {prose(text)}" for (text,) in shown),
        _NO_VERSIONS.format(lacking) if lacking and autotuned else "",
    )


def _overview(sheet: _Sheet, report: Report) -> None:
    if report.kernels[1:]:
        heading = [
            "No.",
            "Kernel",
            "At risk",
            "Verdict",
            "Evidence",
            "Error",
            "Failed",
            "First seen",
        ]
        rows = [_row(n, kernel) for n, kernel in enumerate(told.leaders_first(report), 1)]
        sheet.add("table", table([heading, *sheet.some("table row", rows)]))
    if changes := report.changes:
        summary, warning = told.changes_told(changes)
        rows = [
            [word, "yes" if c.regressed else "no", c.name or c.id, c.reason, c.accepted or "-"]
            for word, c in told.changes_listed(changes)
        ]
        heading = ["Change", "Regression", "Kernel", "Why", "Accepted"]
        listed = table([heading, *sheet.some("change", rows)]) if rows else ""
        sheet.add("table", "### Changes", prose(summary), listed, prose(warning))
    if flaky := sheet.some("flaky test", [[phrases.flaky(test)] for test in report.flaky]):
        sheet.add("table", "### Fail only sometimes", bullets(prose(text) for (text,) in flaky))


def _row(number: int, kernel: KernelReport) -> list[str]:
    return [
        str(number),
        kernel.name or kernel.id,
        kernel.at_risk,
        told.verdict(kernel),
        kernel.verdict.evidence,
        phrases.brief_size(kernel.error),
        f"{kernel.comparisons:,}",
        place(kernel.first_seen),
    ]


def _kernel(sheet: _Sheet, number: int, kernel: KernelReport, dossier: Dossier) -> bool:
    rows = [
        ("Verdict", f"{told.verdict(kernel)} (evidence: {kernel.verdict.evidence})"),
        ("Why", kernel.verdict.reason),
        ("At risk", f"{kernel.at_risk}. {kernel.risk_reason}"),
        *told.facts(kernel, dossier.report),
    ]
    samples = sample_table(kernel)
    fits = sheet.add(
        "full kernel description",
        f"### {number}. {prose(phrases.title([kernel]))}",
        _labelled(rows),
        table(samples) if samples[1:] else "",
        "**Next**" if kernel.next_steps else "",
        bullets(prose("".join(told.typed_parts(step))) for step in kernel.next_steps),
    )
    for noun, text in _attachments(sheet, kernel, dossier) if fits else ():
        sheet.add(noun, text)
    return fits


def _attachments(
    sheet: _Sheet, kernel: KernelReport, dossier: Dossier
) -> Iterator[tuple[str, str]]:
    if (excerpt := dossier.excerpts.get(kernel.id)) and excerpt.lines:
        lead = f"From {code(place(excerpt.location))}. {told.about_excerpt(excerpt, kernel)}"
        lines = fenced("\n".join(text for _, text in excerpt.lines))
        yield "log excerpt", folded("Log lines", f"{lead.strip()}\n\n{lines}")
    elif excerpt and excerpt.missing:
        yield "log excerpt", prose(excerpt.missing)
    if hlo := kernel.hlo:
        if len(hlo) > _MAX_HLO and not sheet.everything:
            sheet.left_out["HLO ending"] += 1
            hlo = f"{hlo[:_MAX_HLO]}\n[{len(hlo) - _MAX_HLO:,} more characters]"
        yield "HLO text", folded("HLO", fenced(hlo))
    if script := dossier.reproducers.get(kernel.id):
        yield (
            "reproducer",
            folded("Reproducer", f"{reproducer.ABOUT}\n\n{fenced(script, 'python')}"),
        )
    if kernel.replay:
        measured = told.replay_table(kernel.replay)
        parts = [_labelled(told.replay_rows(kernel.replay)), table(measured) * bool(measured[1:])]
        yield "replay", folded("Replay", "\n\n".join(parts))
    for tuning in kernel.tunings:
        heading, *failed = told.tuning_table(tuning)
        listed = table([heading, *sheet.some("failed configuration", failed)]) * bool(failed)
        text = f"{_labelled(told.tuning_rows(tuning))}\n\n{listed}"
        yield "autotune-log table", folded("Autotune log", text)


def _labelled(rows: Rows) -> str:
    return bullets(f"**{prose(label)}:** {prose(text)}" for label, text in rows)


def _gaps(sheet: _Sheet, report: Report) -> None:
    """These come last, but are the first to be given room: they limit what the rest means."""
    failed = [[f"Not read to its end: {e.file}: {e.error}"] for e in report.failed_inputs]
    notices = [[told.notice_text(notice)] for notice in report.notices]
    notes = [*sheet.some("unreadable input", failed), *sheet.some("note", notices)]
    if caveat := overview.caveat(report):
        notes.append([caveat])
    if notes or report.totals.unparsed:
        sheet.add("list of notes", "### Notes", bullets(prose(t) for (t,) in notes), last=True)
    if report.totals.unparsed:
        lines = "\n".join(f"{place(line.location)}: {line.text}" for line in report.unparsed)
        total = count(report.totals.unparsed, "line")
        lead = f"Unparsed: {total} with a mismatch's words but no known form."
        sheet.add("list of unparsed lines", lead, lines and fenced(lines), last=True)


def _footer(sheet: _Sheet, dossier: Dossier) -> Iterator[str]:
    if left_out := [count(n, noun) for noun, n in sheet.left_out.items() if n]:
        yield (
            f"**Left out**, to stay within GitHub's {LIMIT:,} characters: {', '.join(left_out)}. "
            "`logwatch explain --all` includes everything."
        )
    redacted = " Home folders and host names were replaced." * dossier.is_redacted
    yield f"Written by logwatch {dossier.report.logwatch}.{redacted}"
