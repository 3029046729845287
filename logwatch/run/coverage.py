"""Add to a report whether XLA's check ran in the job, and whether it could print a mismatch."""

import os

from logwatch.judge.build_report import overall_risk
from logwatch.judge.gaps import is_about_silence, silent_jobs
from logwatch.judge.next_steps import UserPaths, advise
from logwatch.model.report import Input, Notice, Report
from logwatch.run.evidence import RunEvidence
from logwatch.xla.flags import WHOLE_LOG_FROM, release

_NO_SIGN = "XLA's autotuner left no record, so it may have had nothing to compare."
_NO_OUTPUT = (
    "None of XLA's messages came through, and this version's autotune log does not hold "
    "every mismatch. If the job writes its output to files, give those to logwatch explain."
)


def annotate(report: Report, evidence: RunEvidence, *, is_kept: bool = False) -> None:
    """Add the run's gaps and limits to the report, and decide its risk and next steps again.

    ``is_kept`` says that the run's folder, which is the working one, outlives the report.
    """
    report.notices = [notice for notice in report.notices if not is_about_silence(notice)]
    report.notices += silent_jobs(_with_hook_settings(report, evidence))
    doubts = evidence.doubts
    if not (doubts or evidence.gaps or report.kernels):
        doubts = _doubts_about_silence(report, evidence)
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
    logs, dumps = ([*map(os.path.abspath, paths)] for paths in (evidence.logs, evidence.dumps))
    kept = UserPaths(logs, dumps, is_run=True, has_hlo=any(map(os.path.isdir, dumps)))
    advise(report, kept if is_kept else UserPaths(is_run=True))


def _with_hook_settings(report: Report, evidence: RunEvidence) -> list[Input]:
    """Return the job's output as one input, with the logging settings that the hook gave its jax.

    Those override any that the job printed. They do not override its XLA_FLAGS, and do not apply if
    it printed another version of jax, which must have run without the hook.
    """
    logs = [entry for entry in report.inputs if entry.file in evidence.logs]
    if not logs:
        return []
    shown = {name: value for entry in logs for name, value in entry.environment.items()}
    if evidence.versions and shown.setdefault("jaxlib", evidence.versions[-1]) in evidence.versions:
        shown["verbose"] = "yes"
    return [Input(logs[0].file, 0, None, shown)]


def _doubts_about_silence(report: Report, evidence: RunEvidence) -> list[str]:
    """Return why a log without mismatches proves nothing, or else an empty list.

    It proves something only if the autotuner ran, and its mismatches would have reached logwatch.
    """
    printed = {
        name for entry in report.inputs if entry.file in evidence.logs for name in entry.environment
    }
    if "verbose" in printed:
        return []
    if not evidence.has_autotune_log:
        return [_NO_SIGN]
    whole = all(release(version) >= WHOLE_LOG_FROM for version in evidence.versions)
    return [] if "device" in printed or (whole and evidence.versions) else [_NO_OUTPUT]
