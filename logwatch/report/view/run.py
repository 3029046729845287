"""What ``logwatch run`` adds to a report: whether silence means anything."""

from logwatch.model.report import Report
from logwatch.report.forms import render_text
from logwatch.report.terminal import Page
from logwatch.report.text import WIDTH
from logwatch.report.view.changes import render_changes
from logwatch.report.view.explain import Opening
from logwatch.run.evidence import RunEvidence


def silence(report: Report, evidence: RunEvidence) -> Opening | None:
    """The usual report of a silent log advises the settings that this run has had."""
    if report.kernels or report.totals.unparsed or report.failed_inputs:
        return None
    used = ""
    if evidence.versions:
        others = f", in {evidence.processes:,} processes" if evidence.processes > 1 else ""
        used = f"The job used jaxlib {', '.join(evidence.versions)}{others}."
    if any(entry.environment.get("checked") == "yes" for entry in report.inputs):
        return Opening("No mismatch: XLA's autotuner ran, and reported none.", "no", used)
    return Opening(
        "No mismatch was reported, but that shows nothing for this run.", "unknown", used
    )


def render_run(report: Report, evidence: RunEvidence, *, colour: bool, everything: bool) -> str:
    if (opening := silence(report, evidence)) is None:
        return render_text(report, everything=everything, colour=colour)
    page = Page(WIDTH, colour)
    page.paragraph(opening.headline, "green" if opening.tone == "no" else "yellow")
    page.paragraph(opening.lead)
    for notice in report.notices:
        page.paragraph(notice.message, lead=" - ")
    text = str(page)
    if report.changes:
        text += render_changes(report.changes, width=WIDTH, colour=colour, everything=everything)
    return text
