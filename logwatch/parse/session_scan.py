"""Pick out the parts of a log that may show which tests ran, while the parser reads it.

Finding every passed test takes a slow search for common words. A log without a test runner must
not pay for that, so the search starts only when the log shows one. The parser's own scan notices
pytest and any failed test. A run of unittest in which all tests pass has no line that the scan
looks for, so it is noticed only near the start or the end of a log.
"""

from collections import deque
from functools import cache
from typing import TYPE_CHECKING

from logwatch.model.sessions import RunnerSession
from logwatch.parse.search import Search, searcher

if TYPE_CHECKING:
    from logwatch.parse.python.outcomes import SessionReader

#: How far from each end of a log a runner is looked for, and how far back the search goes when the
#: parser notices one. A quiet runner's progress, or 10,000 lines of a verbose one, fit in this.
NEAR_BYTES = 1 << 20
#: Every session that shows a passed test holds one of these.
_SIGNS = (b".py::", b"%]", b" ... ok", b"Ran ", b" passed", b" skipped", b" failed in")


class SessionCollector:
    """Collects the sessions of test runners in one log."""

    def __init__(self) -> None:
        self._reader: SessionReader | None = None
        #: The latest chunks that have not been searched, and their size.
        self._recent: deque[bytes] = deque()
        self._recent_size = 0
        #: How many bytes of the log came before those.
        self._offset = 0

    def add(self, chunk: bytes, *, has_runner: bool) -> None:
        """Take the next chunk. ``has_runner`` says whether the parser has seen a test runner."""
        self._recent.append(chunk)
        self._recent_size += len(chunk)
        if has_runner or (self._reader and self._reader.has_sessions):
            self._search_recent()
        while self._recent and self._recent_size - len(self._recent[0]) >= NEAR_BYTES:
            if self._offset < NEAR_BYTES and _sign_search()(self._recent[0]):
                self._search_recent()
            else:
                size = len(self._recent.popleft())
                self._offset += size
                self._recent_size -= size

    def finish(self) -> list[RunnerSession]:
        """End the log, and return its sessions."""
        if any(map(_sign_search(), self._recent)):
            self._search_recent()
        self._recent.clear()
        return self._reader.finish() if self._reader else []

    def _search_recent(self) -> None:
        if self._reader is None:
            from logwatch.parse.python.outcomes import SessionReader

            self._reader = SessionReader()
        while self._recent:
            self._reader.feed(self._recent.popleft())
        self._offset += self._recent_size
        self._recent_size = 0


@cache
def _sign_search() -> Search:
    return searcher(_SIGNS)
