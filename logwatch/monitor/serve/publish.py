"""Write the metrics to a textfile or a Pushgateway, for a watcher that cannot be scraped.

Each delivery holds every total, so one that fails is made up for by the next.
"""

import threading
import time
from collections.abc import Callable

from logwatch.monitor.serve.destinations import Destination, destinations
from logwatch.monitor.serve.metrics import registry_of
from logwatch.monitor.serve.snapshot import Snapshot
from logwatch.monitor.settings import Settings

#: How often the snapshot is checked for a change to deliver.
_CHECK_SECONDS = 0.5
#: A delivery is repeated this often even without a change, since a gateway that restarts may have
#: lost everything. It is a usual scrape interval.
_REPEAT_SECONDS = 15.0
_RETRY_SECONDS = 2.0
#: Rendering thousands of series must not take more than this share of the time.
_MAX_SHARE = 0.1


class Publisher:
    """Delivers the latest snapshot to one place, from a thread of its own."""

    def __init__(
        self,
        destination: Destination,
        latest: Callable[[], Snapshot],
        warn: Callable[[str], None],
    ) -> None:
        self.where = destination.where
        self.failures = 0
        self._destination = destination
        self._latest = latest
        self._warn = warn
        self._problem: str | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="logwatch-publish", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self, attempts: int) -> bool:
        """Make the last delivery. Return whether it arrived."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        for attempt in range(attempts):
            time.sleep(min(attempt, 1))
            if self._attempt(self._latest()):
                return True
        return False

    def _run(self) -> None:
        sent: object = None
        due = pause = 0.0
        while not self._stopping.wait(pause):
            snapshot, started = self._latest(), time.thread_time()
            content = (snapshot.series, snapshot.runs, snapshot.health._replace(last_poll=0.0))
            if content != sent or time.monotonic() >= due:
                sent = content if self._attempt(snapshot) else None
                due = time.monotonic() + _REPEAT_SECONDS
            least = _CHECK_SECONDS if sent else _RETRY_SECONDS
            pause = max(least, (time.thread_time() - started) / _MAX_SHARE)

    def _attempt(self, snapshot: Snapshot) -> bool:
        """Deliver a snapshot, and return whether it arrived. Warn only when that changes."""
        problem = self._destination.send(registry_of(snapshot))
        if problem:
            self.failures += 1
        if problem != self._problem:
            message = f"cannot publish the metrics: {problem}" if problem else "publishing again"
            self._warn(f"{self.where}: {message}")
        self._problem = problem
        return problem is None


def publishers(
    settings: Settings, instance: str, latest: Callable[[], Snapshot], warn: Callable[[str], None]
) -> list[Publisher]:
    """Return a publisher for each place that the settings name. ``instance`` is the pushed group.

    Raises:
        LogwatchError: the textfile has no folder.
    """
    found = destinations(settings.textfile, settings.push, {"instance": instance}, warn)
    return [Publisher(destination, latest, warn) for destination in found]
