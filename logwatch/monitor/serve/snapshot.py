"""What is published: a copy of the ledger that other threads can read while it goes on changing."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from logwatch.monitor.ingest.naming import label
from logwatch.monitor.records import Run, RunFacts, WatcherTotals
from logwatch.monitor.serve.series import OTHERS_AT_RISK, Series
from logwatch.xla.reporting import would_report

#: With no poll for this long the watcher hangs, on a dead mount for instance.
STALLED_SECONDS = 120.0
#: A run that still writes this long after its tests have ended is doing more than cleaning up.
_AFTER_TESTS_SECONDS = 600.0


class RunSeries(NamedTuple):
    run: str
    jax_version: str
    device: str
    reporting: str
    active: float
    unparsed_at: float | None


class Health(NamedTuple):
    behind_bytes: int = 0
    watched_files: int = 0
    unreadable_files: int = 0
    state_unsaved: bool = False
    judge_queue: int = 0
    last_poll: float = 0.0
    finished: bool = False
    #: Whether logs or dumps hold something that is not yet in the snapshot.
    catching_up: bool = False


class Snapshot(NamedTuple):
    series: Series
    runs: list[RunSeries]
    facts: list[RunFacts]
    totals: WatcherTotals
    health: Health


class RunViews:
    """Copies of the runs. There can be thousands, so only those that change are made again."""

    def __init__(self, limit: int, jax_version: str | None) -> None:
        self._limit = limit
        self._jax_version = jax_version
        self._views: dict[int, tuple[RunSeries, RunFacts]] = {}

    def update(self, changed: Mapping[int, Run | None]) -> bool:
        """Take in some runs, None for one that is gone. Return whether their order has changed."""
        reordered = False
        for number, run in changed.items():
            old = self._views.pop(number, None)
            if run:
                facts = _frozen(run.facts)
                if self._jax_version:
                    facts.environment.setdefault("jaxlib", self._jax_version)
                self._views[number] = (self._row(facts), facts)
            reordered |= _order(old[1] if old else None) != _order(run.facts if run else None)
        return reordered or None in changed.values()

    def rows(self, series: Series) -> list[RunSeries]:
        """Return the runs that wrote last, and any other whose kernels' alerts need its row."""
        latest_first = sorted((row for row, _ in self._views.values()), key=lambda row: -row.active)
        rows = {
            row.run: row
            for n, row in enumerate(latest_first)
            if n < self._limit or row.run in series.runs
        }
        if latest := next((row for row in latest_first if row.run in series.shared_runs), None):
            rows[OTHERS_AT_RISK] = RunSeries(
                OTHERS_AT_RISK, "unknown", "unknown", "yes", latest.active, None
            )
        return list(rows.values())

    def facts(self) -> list[RunFacts]:
        return [facts for _, (_, facts) in sorted(self._views.items())]

    @staticmethod
    def _row(facts: RunFacts) -> RunSeries:
        environment = facts.environment
        # A run of tests reports through its assertions, whatever its jax would print.
        reporting = "yes" if _is_only_tests(facts) else would_report(environment)
        return RunSeries(
            run=facts.name,
            jax_version=label(environment.get("jaxlib", "unknown")),
            device=label(environment.get("device", "unknown")),
            reporting=reporting,
            active=facts.active or facts.written,
            unparsed_at=facts.unparsed_at,
        )


def _is_only_tests(facts: RunFacts) -> bool:
    goes_on = facts.tests_ended and facts.active - facts.tests_ended > _AFTER_TESTS_SECONDS
    return "runner" in facts.environment and not goes_on


def _order(facts: RunFacts | None) -> tuple[str, float] | None:
    """Return a run's place among those of its workload."""
    return (facts.workload, facts.started) if facts and facts.workload else None


def _frozen(facts: RunFacts) -> RunFacts:
    return replace(
        facts,
        environment=dict(facts.environment),
        notices=dict(facts.notices),
        harmless_notices=list(facts.harmless_notices),
        forgotten=dict(facts.forgotten),
        unparsed_lines=list(facts.unparsed_lines),
    )
