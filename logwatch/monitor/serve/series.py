"""The kernels as they are published: a series for each, or one for all that are past the cap."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from logwatch.judge.regression import RegressionStatus
from logwatch.model.source import SourceSpan
from logwatch.model.words import KIND_ORDER, RISK_ORDER
from logwatch.monitor.records import Doubt, KernelSummary, Run, RunFacts, TrackedKernel

#: The label of the kernels, and of the runs, that are past the cap.
OTHER = "other"
#: Runs past the cap that are at risk share another label, so that only their own writing pages.
OTHERS_AT_RISK = "other-at-risk"
#: An overflow series has the figures of the kernels that mismatched this close to the latest of
#: them. It is the alerts' window, so that an old NaN raises no ticket with a new mismatch.
_RECENT_SECONDS = 1800.0
_UNKNOWN = KernelSummary(None, "undetermined", "unknown", "log", "unknown", ())


class Judged(NamedTuple):
    kernel: TrackedKernel
    outcome: RegressionStatus
    doubt: Doubt | None


class KernelSeries(NamedTuple):
    run: str
    kernel: str
    #: By source.
    comparisons: dict[str, int]
    #: None for an overflow series with nothing left but its count.
    last_mismatch: float | None
    max_rel: float | None
    non_finite: int
    out_of_bounds: bool
    regressed: bool
    accepted: bool
    summary: KernelSummary


class ReportRow(NamedTuple):
    run: str
    kernel: str
    comparisons: int
    summary: KernelSummary
    outcome: RegressionStatus
    report: bytes
    doubt: Doubt | None
    span: SourceSpan | None


@dataclass(slots=True, eq=False)
class Series:
    """The part of a snapshot that changes only with a kernel."""

    kernels: list[KernelSeries] = field(default_factory=list)
    pages: list[ReportRow] = field(default_factory=list)
    folded: int = 0
    #: By run, the comparisons of the kernels that have no verdict yet.
    unjudged: Counter[str] = field(default_factory=Counter)
    #: The runs that have a kernel's own series or one at risk, and those behind OTHERS_AT_RISK.
    runs: set[str] = field(default_factory=set)
    shared_runs: set[str] = field(default_factory=set)


def series_of(runs: Collection[Run], kernels: Iterable[Judged], limit: int) -> Series:
    """Return what is published. Up to ``limit`` runs get an overflow series for being at risk."""
    series = Series()
    folded: defaultdict[Run, list[Judged]] = defaultdict(list)
    for judged in kernels:
        kernel, name = judged.kernel, judged.kernel.run.facts.name
        if kernel.folded:
            folded[kernel.run].append(judged)
            series.folded += 1
        else:
            series.kernels.append(_own_row(judged))
            series.runs.add(name)
        if kernel.summary:
            told = (kernel.comparisons, kernel.summary, judged.outcome, kernel.report, judged.doubt)
            series.pages.append(ReportRow(name, kernel.label, *told, kernel.span))
        else:
            series.unjudged[name] += kernel.comparisons
    for run in runs:
        if example := run.facts.remnant.example:
            told = (
                example.comparisons,
                example.summary,
                RegressionStatus(None, "", None),
                example.report,
                None,
            )
            series.pages.append(ReportRow(run.facts.name, example.label, *told, example.span))
    overflowing = {
        run: folded[run] for run in runs if run in folded or any(run.facts.forgotten.values())
    }
    for name, members in _share_out(overflowing, limit, series).items():
        judged_ones = [judged for run in members for judged in folded[run]]
        series.kernels.append(_overflow_row(name, judged_ones, [run.facts for run in members]))
    return series


def gravity(summary: KernelSummary) -> tuple[int, int]:
    """Lower is worse."""
    return RISK_ORDER[summary.at_risk], KIND_ORDER[summary.kind]


def _share_out(folded: dict[Run, list[Judged]], limit: int, series: Series) -> dict[str, list[Run]]:
    """Return the runs behind each overflow series, and note in ``series`` which are at risk."""
    names = {run: run.facts.name if run.facts.own_overflow else OTHER for run in folded}
    at_risk = {
        run: when for run in folded if (when := _at_risk_since(run, folded[run])) is not None
    }
    sharing = sorted(
        (run for run in at_risk if not run.facts.own_overflow), key=lambda run: -at_risk[run]
    )
    for run in sharing[:limit]:
        names[run] = run.facts.name
    for run in sharing[limit:]:
        if _at_risk_since(run, _unaccepted(folded[run])) is not None:
            names[run] = OTHERS_AT_RISK
            series.shared_runs.add(run.facts.name)
    series.runs.update(run.facts.name for run in at_risk if names[run] == run.facts.name)
    members: defaultdict[str, list[Run]] = defaultdict(list)
    for run, name in names.items():
        members[name].append(run)
    return members


def _at_risk_since(run: Run, members: list[Judged]) -> float | None:
    """Return the latest mismatch that puts a run at risk, among these and its forgotten kernels."""
    times = [member.kernel.last_mismatch for member in members if member.kernel.is_at_risk]
    if run.facts.remnant.example:
        times.append(run.facts.remnant.last_mismatch)
    return max(times, default=None)


def _unaccepted(members: list[Judged]) -> list[Judged]:
    return [member for member in members if member.outcome.accepted is None]


def _summary(member: Judged) -> KernelSummary:
    """Return a kernel's verdict. One that left out some of its blocks does not clear it."""
    summary = member.kernel.summary or _UNKNOWN
    is_partial = member.kernel.thinned and summary.at_risk == "no"
    return summary._replace(at_risk="unknown") if is_partial else summary


def _own_row(judged: Judged) -> KernelSeries:
    kernel = judged.kernel
    return KernelSeries(
        kernel.run.facts.name,
        kernel.label,
        {kernel.source: kernel.comparisons},
        kernel.last_mismatch,
        *_figures([judged]),
        accepted=judged.outcome.accepted is not None,
        summary=_summary(judged),
    )


def _overflow_row(run: str, members: list[Judged], facts: list[RunFacts]) -> KernelSeries:
    """It has the worst verdict of any age. A forgotten kernel is not harmless, nor accepted."""
    forgetful = [one for one in facts if any(one.forgotten.values())]
    counts: Counter[str] = Counter()
    for one in forgetful:
        counts.update(one.forgotten)
    for member in members:
        counts[member.kernel.source] += member.kernel.comparisons
    remnants, unaccepted = [one.remnant for one in forgetful], _unaccepted(members)
    accepted = not (unaccepted or remnants)
    heard = members if accepted else unaccepted
    summaries = [*map(_summary, heard)]
    summaries += [r.example.summary if r.example else _UNKNOWN for r in remnants]
    times = [m.kernel.last_mismatch for m in heard] + [r.last_mismatch for r in remnants]
    recent = max(times, default=0.0) - _RECENT_SECONDS
    max_rel, non_finite, out_of_bounds, regressed = _figures(
        [member for member in heard if member.kernel.last_mismatch >= recent]
    )
    return KernelSeries(
        run=run,
        kernel=OTHER,
        comparisons=dict(counts),
        last_mismatch=max(times, default=0.0) or None,
        max_rel=max_rel,
        non_finite=non_finite + sum(r.non_finite_at > max(recent, 0) for r in remnants),
        out_of_bounds=out_of_bounds or any(r.out_of_bounds_at > max(recent, 0) for r in remnants),
        regressed=regressed,
        accepted=accepted,
        summary=min(summaries, key=gravity, default=_UNKNOWN)._replace(name=None),
    )


def _figures(members: list[Judged]) -> tuple[float | None, int, bool, bool]:
    """Return the largest relative error, the non-finite samples, out of bounds, and regressed."""
    blocks = [block for member in members for block in member.kernel.blocks.values()]
    max_rel = max((block.max_rel for block in blocks), default=-1.0)
    return (
        max_rel if max_rel >= 0 else None,
        sum(block.non_finite for block in blocks),
        any(block.check == "bounds" for block in blocks),
        any(member.outcome.regressed for member in members),
    )
