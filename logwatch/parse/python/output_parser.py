"""Read what Python programs print: tracebacks, test reports, and the messages inside them.

The scan still finds only the first line of each. From there on every line is needed, until the
traceback or the message ends. ``needs`` tells the parser so.
"""

from collections.abc import Callable

from logwatch.model.comparison import Comparison
from logwatch.parse.catalog import Catalog
from logwatch.parse.python.failures import FailureCollector
from logwatch.parse.python.margins import Printed, printed
from logwatch.parse.python.matching import matcher_for
from logwatch.parse.python.runner_parser import RunnerParser
from logwatch.parse.python.stream_state import StreamState
from logwatch.parse.scan import scanner_for
from logwatch.parse.xla.pairing import WINDOW_LINES

_MAX_WRITERS = 20_000
#: Each writer that is in a traceback may put this many more lines between two of another's.
_LINES_FOR_EACH_WRITER = 20
_CROWDED_NOTICE = (
    "More writers were printing test failures at once than logwatch can follow, so some failures "
    "may lack figures or names, or count twice. Give each rank or host a file."
)
_MAX_UNLABELLED = 3


class PythonOutputParser:
    """Hands each line to the narrator of its writer."""

    def __init__(
        self,
        catalog: Catalog,
        send: Callable[[Comparison], object],
        unparsed: Callable[[int, str], None],
        notice: Callable[[int, str], None],
    ) -> None:
        self._notice = notice
        self._catalog, self._send, self._unparsed = catalog, send, unparsed
        self._mentioned_in = matcher_for(catalog).mentioned_in
        self._has_mark = scanner_for(catalog).search_report
        #: All writers with something to remember, the longest silent first; those that need every
        #: line; and those inside a report of pytest.
        self._runners: dict[str, RunnerParser] = {}
        self._following: dict[str, StreamState] = {}
        self._reporting: dict[str, StreamState] = {}
        #: The writer of the latest line that was needed.
        self._latest = ""
        #: Whether any line has named a test.
        self.has_seen_test = False

    def needs(self) -> tuple[int, int]:
        """Return the last line needed in any case, and the last that is if it may be a heading."""
        follow = watch = 0
        if self._following:
            follow = next(reversed(self._following.values())).line + self._patience()
        if self._reporting:
            watch = next(reversed(self._reporting.values())).session.until
        return follow, max(follow, watch)

    def add_line(self, number: int, raw: bytes, *, cued: bool) -> bool:
        """Take a line, and return whether it may have meant anything.

        What becomes of it does not depend on which other writer needed it.
        """
        self._expire(number)
        meant = False
        for piece in printed(raw, self._mentioned_in):
            key = self._key(number, piece)
            if cued or key in self._following or (key in self._reporting and self._has_mark(raw)):
                runner = self._runners.pop(key, None) or self._new_runner(
                    StreamState(piece.writer.label, piece.writer.host)
                )
                until = runner.state.session.until
                runner.take(number, piece.lines)
                self.has_seen_test |= bool(runner.state.test)
                self._file(key, runner, moved=runner.state.session.until != until)
                if not runner.is_untouched:
                    self._latest, meant = key, True
        return meant

    def _patience(self) -> int:
        """Return how many lines of others may stand between two lines of a traceback."""
        return max(WINDOW_LINES, _LINES_FOR_EACH_WRITER * len(self._following))

    def _key(self, number: int, piece: Printed) -> str:
        """Some launchers label only the first line of a message that has several."""
        key = f"{piece.writer.label}\n{piece.stream}"
        latest = self._following.get(self._latest)
        if piece.writer.label or key in self._following or not latest:
            return key
        goes_on = number - latest.line <= _MAX_UNLABELLED and self._latest.endswith(key)
        return self._latest if goes_on else key

    def _new_runner(self, state: StreamState) -> RunnerParser:
        if len(self._runners) >= _MAX_WRITERS:
            key, oldest = next(iter(self._runners.items()))
            if oldest.state.follows or oldest.state.session.part:
                self._notice(oldest.state.line, _CROWDED_NOTICE)
            oldest.finish()
            oldest.state.contexts.clear()
            self._file(key, oldest)
        return RunnerParser(
            state, FailureCollector(state, self._catalog, self._send, self._unparsed, self._notice)
        )

    def _file(self, key: str, runner: RunnerParser, *, moved: bool = False) -> None:
        """Put a writer where its state belongs. Each table stays in the order of expiry."""
        state = runner.state
        self._following.pop(key, None)
        if state.follows:
            self._following[key] = state
        if moved or not state.session.part:
            self._reporting.pop(key, None)
        if state.session.part:
            self._reporting[key] = state
        if state.is_blank:
            self._runners.pop(key, None)
        else:
            self._runners[key] = runner

    def _expire(self, line: int) -> None:
        while self._following:
            key, state = next(iter(self._following.items()))
            if line <= state.line + self._patience():
                break
            self._runners[key].pause()
            self._file(key, self._runners[key])
        while self._reporting:
            key, state = next(iter(self._reporting.items()))
            if line <= state.session.until:
                break
            self._runners[key].leave_report()
            self._file(key, self._runners[key])

    def flush(self) -> None:
        for key, runner in list(self._runners.items()):
            runner.finish()
            self._file(key, runner)

    def first_lines(self, line: int) -> list[int]:
        """Send what nothing from this line on can add to. Return where the rest may start."""
        self._expire(line)
        return [n for runner in self._runners.values() for n in runner.state.first_lines()]

    def dump(self) -> str:
        from logwatch.parse.python.stream_rows import dump_states  # only the watcher saves

        states = {key: runner.state for key, runner in self._runners.items()}
        return dump_states(self._latest, states) if states else ""

    def load(self, saved: str) -> None:
        from logwatch.parse.python.stream_rows import load_states

        self._latest, states = load_states(saved)
        for key, state in states.items():
            self._file(key, self._new_runner(state))
        by_end = sorted(self._reporting.items(), key=lambda item: item[1].session.until)
        self._reporting = dict(by_end)
