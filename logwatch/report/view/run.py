"""What ``logwatch run`` adds to a report: whether silence means anything."""

from logwatch.judge.build_report import overall_risk
from logwatch.judge.gaps import is_about_silence, silent_jobs
from logwatch.judge.next_steps import fit_to_versions
from logwatch.model.report import Input, Notice, Report
from logwatch.report.forms import render_text
from logwatch.report.terminal import Page
from logwatch.report.text import WIDTH
from logwatch.report.view.changes import render_changes
from logwatch.report.view.explain import Opening
from logwatch.run.evidence import RunEvidence
from logwatch.xla.flags import WHOLE_LOG_FROM, release

_NO_SIGN = "XLA's autotuner left no record, so it may have had nothing to compare."
_NO_OUTPUT = (
    "None of XLA's messages came through, and this version's autotune log does not hold "
    "every mismatch. If the job writes its output to files, give those to logwatch explain."
)


def annotate(report: Report, evidence: RunEvidence) -> None:
    """Put what is known of the run into the report's notices and its inputs' environments."""
    report.notices = [notice for notice in report.notices if not is_about_silence(notice)]
    report.notices += silent_jobs(_as_set_up(report, evidence))
    doubts = evidence.doubts
    if not (doubts or evidence.gaps or report.kernels):
        doubts = _unheard(report, evidence)
    report.notices[:0] = [
        *(Notice(message, 1, None, gap=True) for message in evidence.gaps),
        *(Notice(message, 1, None) for message in (*doubts, *evidence.limits)),
    ]
    checked = not (doubts or any(notice.gap for notice in report.notices))
    for entry in report.inputs:
        if entry.file in evidence.logs:
            entry.bytes = evidence.logs[entry.file]
            entry.environment["checked"] = "yes" if checked else "unknown"
            if evidence.versions:
                entry.environment["jaxlib"] = ", ".join(evidence.versions)
    report.at_risk = overall_risk(report)
    fit_to_versions(report)


def _as_set_up(report: Report, evidence: RunEvidence) -> list[Input]:
    """Return the job's output, with the logging settings that the hook gave its jax.

    They override any that the job printed. But they do nothing about its XLA_FLAGS, or for a jax of
    another version, which ran where the hook did not.
    """
    logs = [entry for entry in report.inputs if entry.file in evidence.logs]
    if not logs:
        return []
    shown = {name: value for entry in logs for name, value in entry.environment.items()}
    if evidence.versions and shown.setdefault("jaxlib", evidence.versions[-1]) in evidence.versions:
        shown["verbose"] = "yes"
    return [Input(logs[0].file, 0, None, shown)]


def _unheard(report: Report, evidence: RunEvidence) -> list[str]:
    """Silence counts only with a sign that the autotuner ran, and that it would have been heard."""
    printed = {
        name for entry in report.inputs if entry.file in evidence.logs for name in entry.environment
    }
    if "verbose" in printed:
        return []
    if not evidence.has_autotune_log:
        return [_NO_SIGN]
    whole = all(release(version) >= WHOLE_LOG_FROM for version in evidence.versions)
    return [] if "device" in printed or (whole and evidence.versions) else [_NO_OUTPUT]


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
