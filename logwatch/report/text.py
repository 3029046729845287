"""The report for people: the answer first, then the worst findings, then what to do."""

from logwatch.model.report import KernelReport, Report
from logwatch.model.words import Risk
from logwatch.report.terminal import Page, Style
from logwatch.report.view import overview, phrases
from logwatch.report.view.phrases import count, place
from logwatch.report.view.replay import add_replay
from logwatch.report.view.tunings import add_tunings
from logwatch.xla.autotuners import VERBOSE_ENVIRONMENT

WIDTH = 88
#: Up to ALL_IN_FULL findings are all told in full. Of more, the worst are, and a table follows.
ALL_IN_FULL = 6
WORST_IN_FULL = 3
TABLE_ROWS = 30
TOLERANCE_ROWS = 10
UNPARSED_ROWS = 5

_RISK_STYLE: dict[Risk, Style] = {"yes": "red", "unknown": "yellow", "no": "green"}
_SILENCE = (
    "jax 0.9 and later print no mismatches by default, 0.8 prints only some, and a hit in the "
    "compilation cache skips the check. To make every version report, set these before jax is "
    "imported:"
)


def lay_out_text(
    report: Report, *, width: int = WIDTH, colour: bool = False, everything: bool = False
) -> str:
    """Return the report as text. ``everything`` tells every kernel in full, however many."""
    page = Page(width, colour)
    page.paragraph(overview.headline(report), _RISK_STYLE[report.at_risk])
    if report.kernels:
        page.paragraph(overview.scope(report))
        _flaky(page, report, everything)
        _findings(page, report, everything)
        _next_steps(page, report, everything)
    elif len(report.failed_inputs) < len(report.inputs):
        page.paragraph(_SILENCE)
        for name, value in VERBOSE_ENVIRONMENT.items():
            page.line(f"   export {name}={value}")
        page.line("Or let logwatch set them: logwatch run -- python train.py")
        page.paragraph(overview.NO_FAILED_TEST)
    _gaps(page, report, everything)
    return str(page)


def _flaky(page: Page, report: Report, everything: bool) -> None:
    if not report.flaky:
        return
    page.blank()
    page.line("Tests that fail only sometimes", "bold")
    kinds = {kernel.id: kernel.verdict.kind for kernel in report.kernels}
    shown = report.flaky if everything else report.flaky[:TABLE_ROWS]
    for test in shown:
        page.paragraph(f"{phrases.flaky(test)} ({kinds[test.kernel]})", lead=" - ")
    if hidden := len(report.flaky) - len(shown):
        page.line(f"   and {hidden:,} more, which --all lists")


def _findings(page: Page, report: Report, everything: bool) -> None:
    by_id = {kernel.id: kernel for kernel in report.kernels}
    findings = [[by_id[id_] for id_ in finding.kernels] for finding in report.findings]
    in_full = len(findings) if everything or len(findings) <= ALL_IN_FULL else WORST_IN_FULL
    for number, kernels in enumerate(findings[:in_full], 1):
        page.blank()
        page.paragraph(phrases.title(kernels), "bold", lead=f"{number}. ")
        for kernel in kernels if everything else kernels[:1]:
            if len(kernels) > 1:
                lead = "Kernel" if everything else "Worst"
                which = f"{kernel.name} ({kernel.id})" if kernel.assertion else kernel.id
                page.row(lead, f"{which} at {place(kernel.first_seen)}", "bold")
            _kernel(page, kernel, report, everything)
        if not everything:
            page.row("Others", _others(kernels))
    rest = findings[in_full:]
    if rest:
        page.blank()
        rows = [_row(n, kernels) for n, kernels in enumerate(rest[:TABLE_ROWS], in_full + 1)]
        page.table([["#", "kernel", "at risk", "verdict", "error", "failed", "first seen"], *rows])
        hidden = f"{count(len(rest) - TABLE_ROWS, 'more finding')}, none worse. "
        page.line(f"   {hidden if len(rest) > TABLE_ROWS else ''}--all tells every kernel in full.")


def _kernel(page: Page, kernel: KernelReport, report: Report, everything: bool) -> None:
    verdict = kernel.verdict
    page.row("Op", phrases.operation(kernel))
    page.row("Source", phrases.source(kernel))
    said = f"{phrases.verdict(verdict)}{phrases.fault(verdict)} (evidence: {verdict.evidence})"
    page.row("Verdict", said, "bold")
    # True values say more than the patterns of the log do.
    seen = verdict.patterns[1:] if verdict.evidence == "log" else []
    also = phrases.patterns([name for name in seen if name != "no_pattern"])
    page.row("Why", f"{verdict.reason} Also seen: {also}." if also else verdict.reason)
    if not phrases.is_test(kernel) or kernel.detail("aborted"):
        risk = f"{kernel.at_risk}. {kernel.risk_reason}"
        page.row("At risk", risk, "red" if kernel.at_risk == "yes" else None)
    page.row(*phrases.acceptance(kernel))
    page.row("Vs truth", phrases.truth(kernel))
    page.row("Error", phrases.size(kernel))
    page.row("Largest", phrases.worst_element(kernel.error))
    page.row("First", phrases.first_element(kernel))
    page.row("Failing", phrases.failing(kernel.error.failing))
    page.row("Allowed", phrases.tolerances(kernel))
    page.row("Runs", phrases.outcomes(kernel))
    add_tunings(page, kernel.tunings, everything=everything)
    add_replay(page, kernel.replay)
    page.row("Details", phrases.details(kernel))
    page.row("Ran on", phrases.environment(kernel, report))


def _others(kernels: list[KernelReport]) -> str:
    """List a finding's other kernels by verdict. They are all in the file of the first."""
    if kernels[0].assertion:
        return phrases.variants(kernels[1:])
    by_verdict: dict[str, list[str]] = {}
    for kernel in sorted(kernels[1:], key=lambda kernel: kernel.first_seen.line):
        seen = kernel.first_seen
        where = f"{seen.part} line {seen.line}" if seen.part else str(seen.line)
        found = kernel.verdict
        name = f"{phrases.verdict(found)} ({phrases.patterns(sorted(found.patterns))})"
        by_verdict.setdefault(name, []).append(where)
    lead = "" if kernels[0].first_seen.part else "line "
    return "; ".join(f"{name}: {lead}{', '.join(lines)}" for name, lines in by_verdict.items())


def _row(number: int, kernels: list[KernelReport]) -> list[str]:
    kernel = kernels[0]
    return [
        str(number),
        phrases.short_name(kernels)[: 40 if kernel.assertion else 32]
        + (f" +{len(kernels) - 1}" if kernels[1:] else ""),
        kernel.at_risk,
        phrases.verdict(kernel.verdict),
        phrases.brief_size(kernel.error),
        f"{sum(kernel.comparisons for kernel in kernels):,}",
        place(kernel.first_seen),
    ]


def _next_steps(page: Page, report: Report, everything: bool) -> None:
    page.blank()
    page.line("Next", "bold")
    steps = overview.next_steps(report)
    # Each test has a tolerance of its own, and there can be thousands.
    own = [step for step in steps if overview.is_tolerance_step(step)]
    hidden = set() if everything else set(own[TOLERANCE_ROWS:])
    for step in steps:
        if step not in hidden:
            page.paragraph(step, lead=" - ")
    if hidden:
        page.paragraph(f"--all suggests {count(len(hidden), 'more tolerance')}.", lead=" - ")
    if caveat := overview.caveat(report):
        page.blank()
        page.paragraph(caveat)


def _gaps(page: Page, report: Report, everything: bool) -> None:
    """Say what the report could not take in."""
    if unparsed := report.totals.unparsed:
        shown = report.unparsed if everything else report.unparsed[:UNPARSED_ROWS]
        page.blank()
        lines = count(unparsed, "line")
        page.paragraph(f"Unparsed: {lines} with a mismatch's words but no known form.", "yellow")
        for line in shown:
            page.line(f"   {place(line.location)}: {line.text}")
        if unparsed > len(shown):
            page.line(f"   and {unparsed - len(shown):,} more")
    if report.notices or report.failed_inputs:
        page.blank()
    for notice in report.notices:
        times = f", {notice.count:,} times" if notice.count > 1 else ""
        where = f" ({place(notice.location)}{times})" if notice.location else ""
        page.paragraph(notice.message + where, lead="Note: ")
    if failed := len(report.failed_inputs):
        page.line(f"Incomplete: {count(failed, 'input')} could not be read to the end.", "yellow")
