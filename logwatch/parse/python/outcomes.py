"""Read which tests ran, and how they ended, from a test runner's progress and closing lines."""

import re
from collections.abc import Iterator

from logwatch.model.sessions import NamedTest, RunnerSession
from logwatch.parse.python import runners
from logwatch.parse.scrub import scrubbed
from logwatch.parse.search import searcher
from logwatch.parse.unwrap import printed_lines

#: Every line that is of use holds one of these.
_CUES = (
    ".py::", ".py ", "%]", " ... ", "FAIL: ", "ERROR: ", "___", "!!!", "= PASSES =",
    "test session starts", " passed", " failed", " skipped", " error", "deselected", "Ran ",
    "OK (", "FAILED (",
)  # fmt: skip
_SEARCH = searcher([cue.encode() for cue in _CUES])
#: A longer line is no runner's.
_MAX_LINE = 4096
#: The rest of a log is ignored after this many sessions or test names, which take some 60 MB.
_MAX_SESSIONS, _MAX_NAMES = 1000, 200_000

_PROGRESS = re.compile(
    r"(?<!\S)(?:(?P<file>\S+\.py) )?(?P<marks>[.FEsxXRu,-]+)(?: *(?P<share>\[ *\d+%\]))? *$"
)
_COUNT = r"\d{1,9} (?:subtests )?[a-z]+"
_CLOSING = re.compile(rf"\b({_COUNT}(?:, {_COUNT})*) in \d[\d.]*(?:s| seconds)\b")
_RAN = re.compile(r"\bRan (\d{1,9}) tests? in \d")
_RESULT = re.compile(r"\b(?:OK|FAILED) \(((?:[a-z ]+=\d{1,9},? ?)+)\)")
_STOPPED = re.compile(r"!!! (?:stopping after|Interrupted|KeyboardInterrupt|xdist)")
_FAILED = ("FAIL", "ERROR", "RERUN")
#: The counts in pytest's closing line that add up to its tests.
_RUN = ("passed", "failed", "skipped", "xfailed", "xpassed", "error", "errors")


class SessionReader:
    """Builds the sessions of one log from its bytes, which may be cut anywhere."""

    def __init__(self) -> None:
        self._sessions = [RunnerSession()]
        self._names = 0
        self._unfinished_line = b""
        #: The file that a line of progress without a file's name continues.
        self._file = ""
        #: Whether pytest has started on the output of tests that passed.
        self._in_passes = False
        #: pytest counts a failed subtest as one more test.
        self._subtests: set[NamedTest] = set()

    @property
    def has_sessions(self) -> bool:
        return len(self._sessions) > 1 or self._sessions[0] != RunnerSession()

    @property
    def _is_full(self) -> bool:
        return len(self._sessions) > _MAX_SESSIONS or self._names > _MAX_NAMES

    def feed(self, chunk: bytes) -> None:
        if self._is_full:
            return
        lines, _, rest = (self._unfinished_line + chunk).rpartition(b"\n")
        self._unfinished_line = rest[-_MAX_LINE:]
        for line in _cued_lines(lines):
            self._take(line)
            if self._is_full:
                return

    def finish(self) -> list[RunnerSession]:
        self.feed(b"\n")
        return [session for session in self._sessions if session != RunnerSession()]

    def _take(self, line: str) -> None:
        if "test session starts" in line:
            self._begin()
        elif "= PASSES =" in line:
            self._in_passes = True
        elif found := _RESULT.search(line):
            counts = {word.strip(): int(n) for word, n in re.findall(r"([a-z ]+)=(\d+)", found[1])}
            self._sessions[-1].failures = counts.get("failures", 0) + counts.get("errors", 0)
            self._sessions[-1].skips = counts.get("skipped", 0) + counts.get("expected failures", 0)
        elif _STOPPED.search(line):
            self._current().is_cut = True
        elif outcome := runners.outcome_in(line):
            self._add_outcome(line, *outcome)
        else:
            self._add_counts(line)

    def _begin(self) -> None:
        self._sessions.append(RunnerSession())
        self._file, self._in_passes, self._subtests = "", False, set()

    def _current(self) -> RunnerSession:
        """Return the open session, or start one: quiet runners print no opening line."""
        if self._sessions[-1].total is not None:
            self._begin()
        return self._sessions[-1]

    def _add_outcome(self, line: str, test: NamedTest, word: str) -> None:
        session = self._current()
        if self._in_passes and ".py::" not in line:  # a heading over a passing test's output
            return
        if "SUBFAIL" in line and test.parameters:
            self._subtests.add(test)
        others = session.failed if word.startswith(_FAILED) else session.skipped
        (session.passed if word in ("PASSED", "ok") else others).add(test)
        self._names += 1

    def _add_counts(self, line: str) -> None:
        if found := _RAN.search(line):
            self._current().total = int(found[1])
        elif found := _CLOSING.search(line):
            counts = {word: int(n) for n, word in re.findall(r"(\d+) ([a-z]+)", found[1])}
            if counts.keys() & _RUN:
                session = self._current()
                session.total = sum(counts.get(word, 0) for word in _RUN) - len(self._subtests)
                session.failures = sum(counts.get(w, 0) for w in ("failed", "error", "errors"))
                session.skips = counts.get("skipped", 0) + counts.get("xfailed", 0)
                session.deselected = counts.get("deselected", 0)
        elif (found := _PROGRESS.search(line)) and (found["file"] or found["share"]):
            progress = self._current().progress
            if file := found["file"] or self._file:
                # Subtests and reruns add marks of their own.
                progress[file] = progress.get(file, "") + re.sub("[Ru,-]", "", found["marks"])
                self._file = file
                self._names += 1


def _cued_lines(lines: bytes) -> Iterator[str]:
    """Yield the printed lines that hold a cue, without their colours and wrappers."""
    lines, done = scrubbed(lines), 0
    for _, start, _ in _SEARCH(lines):
        if start < done:
            continue
        end = lines.find(b"\n", start)
        done = len(lines) if end < 0 else end
        text = lines[lines.rfind(b"\n", 0, start) + 1 : done].decode(errors="replace")
        for _, printed in printed_lines(text, _has_cue):
            yield from (line for line in printed if len(line) <= _MAX_LINE)


def _has_cue(text: str) -> bool:
    return any(cue in text for cue in _CUES)
