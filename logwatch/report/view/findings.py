"""The findings as the text report gives them: the worst in full, and the others in a table."""

from logwatch.model.report import KernelReport, Report
from logwatch.report.view import phrases
from logwatch.report.view.kernels import text_rows
from logwatch.report.view.model import Entry, Omission, Row, Section, Table, rows_of
from logwatch.report.view.options import ViewOptions
from logwatch.report.view.phrases import count, place

#: A report with up to this many findings describes them all. One with more describes only the
#: worst few. Both numbers are chosen to keep the text within about two screens.
_MAX_ALL_IN_FULL = 6
_WORST_IN_FULL = 3
_MAX_TABLE_ROWS = 30
#: Names in the table are cut at these lengths. A test's name has its parameters, so it gets more.
_MAX_KERNEL_NAME, _MAX_TEST_NAME = 32, 40
_HEADING = ("#", "kernel", "at risk", "verdict", "error", "failed", "first seen")


def entries_and_table(report: Report, options: ViewOptions) -> tuple[list[Entry], Section | None]:
    """Return the findings that are described in full, and a table of the others, if any."""
    by_id = {kernel.id: kernel for kernel in report.kernels}
    findings = [[by_id[id_] for id_ in finding.kernels] for finding in report.findings]
    is_short = len(findings) <= _MAX_ALL_IN_FULL
    in_full = findings if is_short or options.everything else findings[:_WORST_IN_FULL]
    entries = [_entry(kernels, report, options) for kernels in in_full]
    if not (rest := findings[len(in_full) :]):
        return entries, None
    numbered = enumerate(rest[:_MAX_TABLE_ROWS], len(in_full) + 1)
    rows = [_table_row(number, kernels) for number, kernels in numbered]
    advice = "--all tells every kernel in full."
    if hidden := len(rest) - len(rows):
        advice = f"{count(hidden, 'more finding')}, none worse. {advice}"
    return entries, Section("", [Table(_HEADING, rows), Omission(advice)])


def _entry(kernels: list[KernelReport], report: Report, options: ViewOptions) -> Entry:
    rows = []
    for kernel in kernels[: options.limit(1)]:
        if len(kernels) > 1:
            label = "Kernel" if options.everything else "Worst"
            which = f"{kernel.name} ({kernel.id})" if kernel.assertion else kernel.id
            rows.append(Row(label, f"{which} at {place(kernel.first_seen)}", "strong"))
        rows += text_rows(kernel, report, options)
    if not options.everything:
        rows.append(Row("Others", _others(kernels)))
    return Entry(phrases.title(kernels), [rows_of(*rows)])


def _others(kernels: list[KernelReport]) -> str:
    """List a finding's other kernels by verdict. They are all in the same file as the first."""
    if kernels[0].assertion:
        return phrases.variants(kernels[1:])
    by_verdict: dict[str, list[str]] = {}
    for kernel in sorted(kernels[1:], key=lambda kernel: kernel.first_seen.line):
        seen, verdict = kernel.first_seen, kernel.verdict
        where = f"{seen.part} line {seen.line}" if seen.part else str(seen.line)
        name = f"{phrases.verdict(verdict)} ({phrases.patterns(sorted(verdict.patterns))})"
        by_verdict.setdefault(name, []).append(where)
    lead = "" if kernels[0].first_seen.part else "line "
    return "; ".join(f"{name}: {lead}{', '.join(lines)}" for name, lines in by_verdict.items())


def _table_row(number: int, kernels: list[KernelReport]) -> list[str]:
    worst = kernels[0]
    name = phrases.short_name(worst)[: _MAX_TEST_NAME if worst.assertion else _MAX_KERNEL_NAME]
    return [
        str(number),
        f"{name} +{len(kernels) - 1}" if len(kernels) > 1 else name,
        worst.at_risk,
        phrases.verdict(worst.verdict),
        phrases.brief_size(worst.error),
        f"{sum(kernel.comparisons for kernel in kernels):,}",
        place(worst.first_seen),
    ]
