"""What has changed in a report since a baseline, and which of its kernels are accepted."""

import os
from collections.abc import Mapping

from logwatch.judge.acceptance import Acceptances, Subject, as_keys
from logwatch.judge.baseline import Baseline, Entry
from logwatch.judge.regression import FACTOR, trend
from logwatch.model.changes import Change, Changes
from logwatch.model.errors import LogwatchError
from logwatch.model.report import Acceptance, Notice, Report


def compare(
    report: Report,
    baseline: str | os.PathLike[str] | Baseline,
    *,
    factor: float = FACTOR,
    accepted: Mapping[str, str] | None = None,
) -> Changes:
    """Say which of a report's kernels are new, worse, better or gone.

    Args:
        baseline: the path of a report that ``--format json`` wrote.
        factor: how many times an error must have grown, or shrunk, to count.
        accepted: reasons by kernel id or name. Such a kernel is listed, but has not regressed,
            unless it is at risk or is worse than in the baseline.

    Raises:
        LogwatchError: the baseline cannot be read, or the factor is below 1.
    """
    if not factor >= 1:
        raise LogwatchError(f"the regression factor must be 1 or more, not {factor}")
    baseline = baseline if isinstance(baseline, Baseline) else Baseline(baseline)
    subjects = _subjects(report, baseline)
    decisions = Acceptances.from_reasons(accepted or {}).apply(subjects, baseline, factor, {})
    return _changes(subjects, decisions, baseline, factor)


def mark_changes(
    report: Report, baseline: Baseline | None, acceptances: Acceptances | None, factor: float
) -> None:
    """Fill in the report's ``changes``, and each kernel's ``acceptance``."""
    subjects, acceptances = _subjects(report, baseline), acceptances or Acceptances([])
    decisions = acceptances.apply(subjects, baseline, factor, {})
    for kernel, subject, decision in zip(report.kernels, subjects, decisions, strict=True):
        kernel.acceptance = decision
        if not decision or decision.lapsed or subject.before:
            continue
        entries = (e for e in acceptances.entries if e.key in (*subject.ids, subject.name))
        if any(e.key not in subject.ids or e.leaves_open(subject.standing) for e in entries):
            message = (
                f"The entry that covers {kernel.id} may have been meant for a milder kernel, or "
                "for another of the same name. If it means this one as it is now, state: "
                f'kernel = "{kernel.id}", {as_keys(subject.standing)}.'
            )
            report.notices.append(Notice(message, 1, None))
    if baseline:
        report.changes = _changes(subjects, decisions, baseline, factor)


def _subjects(report: Report, baseline: Baseline | None) -> list[Subject]:
    subjects = []
    for kernel in map(Entry.model_validate, report.kernels):
        before = baseline.find([kernel.traits()], kernel.name, kernel.hlo) if baseline else []
        subjects.append(Subject([kernel.id, *kernel.aliases], kernel.name, kernel.standing, before))
    return subjects


def _changes(
    subjects: list[Subject], decisions: list[Acceptance | None], baseline: Baseline, factor: float
) -> Changes:
    changes = Changes(baseline.path, factor, 0, [], [], [], [], [])
    for subject, decision in zip(subjects, decisions, strict=True):
        outcome, reason = trend(subject.standing, [old.standing for old in subject.before], factor)
        excuse = decision.reason if decision and not decision.lapsed else None
        regressed = outcome in ("new", "worse") and excuse is None
        changes.regressions += regressed
        old_ids = [entry.id for entry in subject.before]
        change = Change(subject.ids[0], subject.name, old_ids, reason, regressed, excuse)
        getattr(changes, outcome).append(change)
    matched = {id(entry) for subject in subjects for entry in subject.before}
    changes.gone = [
        Change(entry.id, entry.name, [entry.id], "not in these logs", False, None)
        for entry in baseline.entries
        if id(entry) not in matched
    ]
    return changes
