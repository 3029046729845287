"""What a watcher has not read or judged. Any such gap keeps its report from clearing a job."""

import time
from collections.abc import Iterator, Sequence

from logwatch.monitor.records import Doubt, RunFacts
from logwatch.monitor.serve.snapshot import STALLED_SECONDS, Health, Snapshot
from logwatch.report.view.phrases import count

#: Why a verdict is not final, in words that can follow both "is" and "are".
DOUBTS: dict[Doubt, str] = {
    "provisional": "still being judged",
    "failed": "judged on the log alone, as the search for better evidence failed",
    "thinned": "judged on only some of the comparisons, which were too varied to keep",
}


def watcher_gaps(snapshot: Snapshot, runs: Sequence[RunFacts]) -> Iterator[str]:
    """Yield a sentence for each gap that concerns any of the given runs."""
    names = {run.name for run in runs}
    rows = [row for row in snapshot.series.reported if row.doubt and row.run in names]
    yield from health_gaps(snapshot.health)
    if unjudged := sum(snapshot.series.unjudged[run.name] for run in runs):
        yield f"No verdict has been given yet on {count(unjudged, 'comparison')}."
    for doubt, words in DOUBTS.items():
        if number := len({row.summary.ids[0] for row in rows if row.doubt == doubt}):
            yield f"{count(number, 'kernel')} {'is' if number == 1 else 'are'} {words}."


def health_gaps(health: Health) -> Iterator[str]:
    """Yield a sentence for each problem of the watcher itself.

    None holds a fast-changing figure, because the page is made again whenever a sentence changes.
    """
    if time.time() - health.last_poll >= STALLED_SECONDS:
        yield "The watcher has stalled, and does not know what the jobs have written since."
    if health.catching_up or health.behind_bytes:
        yield "The watcher is still reading what the jobs have written."
    if health.unreadable_files:
        yield f"{health.unreadable_files:,} of the watched files or folders cannot be read."
