"""The view of a job that ``logwatch run`` started, and that reported no mismatch."""

from typing import TYPE_CHECKING

from logwatch.model.report import Report
from logwatch.report.forms import Form
from logwatch.report.view.changes import changes_section
from logwatch.report.view.explain import explain_view
from logwatch.report.view.kept import pins_section
from logwatch.report.view.model import Bullets, ReportView
from logwatch.report.view.options import Opening, ViewOptions

if TYPE_CHECKING:
    from logwatch.run.evidence import RunEvidence


def silent_run_opening(report: Report, evidence: "RunEvidence") -> Opening | None:
    """Say whether a run's silence means anything, or return None if the run was not silent.

    The usual opening for a silent log would advise the settings that this run already had.
    """
    if report.kernels or report.next_steps or report.totals.unparsed or report.failed_inputs:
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


def silent_run_view(report: Report, options: ViewOptions) -> ReportView:
    """Return the view of a run that reported no mismatch. ``options`` has its opening."""
    view = explain_view(report, options)
    if options.form is not Form.TEXT or not view.answer:
        return view
    # The notices are the reasons for the answer, so the text lists them right under it.
    reasons = Bullets([notice.message for notice in report.notices])
    after = pins_section(report, options), changes_section(report.changes, options)
    answer = view.answer._replace(blocks=[*view.answer.blocks, reasons])
    return ReportView(answer, after_entries=list(filter(None, after)))
