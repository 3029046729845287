"""Write the metrics to a textfile or a Pushgateway, for a watcher that cannot be scraped.

Each delivery holds every total, so one that fails is made up for by the next.
"""

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

from prometheus_client import push_to_gateway, write_to_textfile
from prometheus_client.exposition import basic_auth_handler

from logwatch.model.errors import LogwatchError
from logwatch.monitor.serve.metrics import registry_of
from logwatch.monitor.serve.snapshot import Snapshot
from logwatch.monitor.settings import Settings
from logwatch.read.sources import describe

#: How often the snapshot is checked for a change to deliver.
_CHECK_SECONDS = 0.5
#: A delivery is repeated this often even without a change, since a gateway that restarts may have
#: lost everything. It is a usual scrape interval.
_REPEAT_SECONDS = 15.0
_RETRY_SECONDS = 2.0
#: Short, because a watcher that ends waits for its last delivery.
_PUSH_TIMEOUT = 3.0
#: Rendering thousands of series must not take more than this share of the time.
_MAX_SHARE = 0.1


class Publisher:
    """Delivers the latest snapshot to one place, from a thread of its own."""

    def __init__(
        self,
        where: str,
        deliver: Callable[[Snapshot], None],
        latest: Callable[[], Snapshot],
        warn: Callable[[str], None],
    ) -> None:
        self.where = where
        self.failures = 0
        self._deliver = deliver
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
        problem = None
        try:
            self._deliver(snapshot)
        except (OSError, HTTPException, ValueError) as error:
            problem = _reason(error)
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
    found = []
    if path := settings.textfile:
        if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
            raise LogwatchError(f"{path}: --textfile must name a file in a folder that exists")
        if not path.endswith(".prom"):
            warn(f"{path}: node_exporter reads only files that end in .prom")
        found.append(Publisher(path, partial(_write, path), latest, warn))
    if settings.push:
        url = urlsplit(settings.push)
        address = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
        login = [text and unquote(text) for text in (url.username, url.password)]
        handler = partial(basic_auth_handler, username=login[0], password=login[1])
        group = {"instance": instance}

        def push(snapshot: Snapshot) -> None:
            registry = registry_of(snapshot)
            push_to_gateway(address, "logwatch", registry, group, _PUSH_TIMEOUT, handler)

        found.append(Publisher(address, push, latest, warn))
    return found


def _write(path: str, snapshot: Snapshot) -> None:
    write_to_textfile(path, registry_of(snapshot))


def _reason(error: BaseException) -> str:
    if isinstance(error, HTTPError):
        error.close()
        return f"HTTP status {error.code}"
    if isinstance(error, URLError) and isinstance(error.reason, OSError):
        error = error.reason
    return describe(error) if isinstance(error, OSError) else str(error) or type(error).__name__
