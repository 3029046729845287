"""Which tests a log shows to have run: a second pass, made only to compare several logs."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from ahocorasick_rs import BytesAhoCorasick

from logwatch.model.sessions import NamedTest, RunnerSession
from logwatch.parse.python import runners
from logwatch.parse.scrub import scrubbed
from logwatch.parse.unwrap import printed_lines

_CUES = (
    *(
        ".py::",
        ".py ",
        "%]",
        " ... ",
        "FAIL: ",
        "ERROR: ",
        "___",
        "!!!",
        "= PASSES =",
        "test session starts",
    ),
    *(" passed", " failed", " skipped", " error", "deselected", "Ran ", "OK (", "FAILED ("),
)
_MAX_LINE = 4096
#: Past these, the rest of a log shows nothing.
_MAX_SESSIONS, _MAX_NAMES = 1000, 200_000

_NODE = (
    r"(?<![^\s\"'])(?P<file>[^\s\"']+?\.py)::(?P<test>[\w:]+)(?:\[(?P<parameters>.*?)\](?= |$))?"
)
_WORD = r"(?P<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN)"
_NAMING = [
    re.compile(rf"\b{_WORD} (?:\[[\d.]+s\] )?{_NODE}"),
    re.compile(rf"{_NODE}(?: <- \S+)? {_WORD}"),
]
_VERBOSE = re.compile(
    r"\b(?P<function>\w+) \((?P<path>[\w.]+)\) \.\.\. "
    r"(?P<word>ok|FAIL|ERROR|skipped|expected failure)"
)
_PROGRESS = re.compile(
    r"(?<!\S)(?:(?P<file>\S+\.py) )?(?P<marks>[.FEsxXRu,-]+)(?: *(?P<share>\[ *\d+%\]))? *$"
)
_COUNT = r"\d{1,9} (?:subtests )?[a-z]+"
_CLOSING = re.compile(rf"\b({_COUNT}(?:, {_COUNT})*) in \d[\d.]*(?:s| seconds)\b")
_RAN = re.compile(r"\bRan (\d{1,9}) tests? in \d")
_RESULT = re.compile(r"\b(?:OK|FAILED) \(((?:[a-z ]+=\d{1,9},? ?)+)\)")
_STOPPED = re.compile(r"!!! (?:stopping after|Interrupted|KeyboardInterrupt|xdist)")
_FAILED = ("FAIL", "ERROR", "RERUN")
_RUN = ("passed", "failed", "skipped", "xfailed", "xpassed", "error", "errors")


def read_sessions(chunks: Iterable[bytes]) -> list[RunnerSession]:
    reader = _Reader()
    for line in _lines(chunks):
        reader.take(line)
        if len(reader.sessions) > _MAX_SESSIONS or reader.names > _MAX_NAMES:
            break
    return [session for session in reader.sessions if session != RunnerSession()]


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    """Yield the lines with a cue, out of their colours and wrappers."""
    search = BytesAhoCorasick([cue.encode() for cue in _CUES])
    held = b""
    for piece in chain(chunks, [b"\n"]):
        whole, _, rest = (held + piece).rpartition(b"\n")
        held, done = rest[-_MAX_LINE:], 0
        whole = scrubbed(whole)
        for _, start, _ in search.find_matches_as_indexes(whole):
            if start < done:
                continue
            end = whole.find(b"\n", start)
            done = len(whole) if end < 0 else end
            text = whole[whole.rfind(b"\n", 0, start) + 1 : done].decode(errors="replace")
            for _, lines in printed_lines(text, _has_cue):
                yield from (line for line in lines if len(line) <= _MAX_LINE)


def _has_cue(text: str) -> bool:
    return any(cue in text for cue in _CUES)


class _Reader:
    def __init__(self) -> None:
        self.sessions = [RunnerSession()]
        self.names = 0
        #: The file whose progress a line without a name goes on with.
        self._file = ""
        self._has_others = False
        #: pytest counts a failed subtest as one more test.
        self._subtests: set[NamedTest] = set()

    def take(self, line: str) -> None:
        if "test session starts" in line:
            self._begin()
        elif "= PASSES =" in line:
            self._has_others = True
        elif found := _RESULT.search(line):
            counts = {word.strip(): int(n) for word, n in re.findall(r"([a-z ]+)=(\d+)", found[1])}
            self.sessions[-1].failures = counts.get("failures", 0) + counts.get("errors", 0)
            self.sessions[-1].skips = counts.get("skipped", 0) + counts.get("expected failures", 0)
        elif _STOPPED.search(line):
            self._open().is_cut = True
        elif not self._name(line):
            self._count(line)

    def _begin(self) -> None:
        self.sessions.append(RunnerSession())
        self._file, self._has_others, self._subtests = "", False, set()

    def _open(self) -> RunnerSession:
        """Return the session that is going on. Quiet runners print no opening line."""
        if self.sessions[-1].total is not None:
            self._begin()
        return self.sessions[-1]

    def _name(self, line: str) -> bool:
        if (said := _failure_in(line) or _outcome_in(line)) is None:
            return False
        session, (test, word) = self._open(), said
        if self._has_others and ".py::" not in line:  # a heading over a passing test's output
            return True
        if "SUBFAIL" in line and test.parameters:
            self._subtests.add(test)
        others = session.failed if word.startswith(_FAILED) else session.skipped
        (session.passed if word in ("PASSED", "ok") else others).add(test)
        self.names += 1
        return True

    def _count(self, line: str) -> None:
        if found := _RAN.search(line):
            self._open().total = int(found[1])
        elif found := _CLOSING.search(line):
            counts = {word: int(n) for n, word in re.findall(r"(\d+) ([a-z]+)", found[1])}
            if counts.keys() & _RUN:
                session = self._open()
                session.total = sum(counts.get(word, 0) for word in _RUN) - len(self._subtests)
                session.failures = sum(counts.get(w, 0) for w in ("failed", "error", "errors"))
                session.skips = counts.get("skipped", 0) + counts.get("xfailed", 0)
                session.deselected = counts.get("deselected", 0)
        elif (found := _PROGRESS.search(line)) and (found["file"] or found["share"]):
            progress = self._open().progress
            if file := found["file"] or self._file:
                # Subtests and reruns add marks of their own.
                progress[file] = progress.get(file, "") + re.sub("[Ru,-]", "", found["marks"])
                self._file = file
                self.names += 1


def _failure_in(line: str) -> tuple[NamedTest, str] | None:
    """Read a failure's heading as the first pass does, so that both name a subtest alike."""
    mark = runners.mark_of(line.rstrip())
    if mark is None or mark.kind not in ("heading", "summary", "unittest"):
        return None
    if mark.kind == "heading":
        fields = runners.pytest_heading(mark.found["title"])
    elif mark.kind == "summary":
        fields = runners.pytest_summary(mark.found)
    else:
        fields = runners.unittest_heading(mark.found)
        fields["test_file"] = _case(mark.found).file
    if not fields:
        return None
    return NamedTest(
        fields.get("test_file", ""), fields["test"], fields.get("parameters", "")
    ), "FAIL"


def _outcome_in(line: str) -> tuple[NamedTest, str] | None:
    for pattern in _NAMING if ".py::" in line else ():
        if found := pattern.search(line):
            test = found["test"].replace("::", ".")
            return NamedTest(found["file"], test, found["parameters"] or ""), found["word"]
    found = _VERBOSE.search(line) if " ... " in line else None
    return (_case(found), found["word"]) if found else None


def _case(found: re.Match[str]) -> NamedTest:
    """The path ends with the class, or since Python 3.11 with the function."""
    function = found["function"]
    module, _, owner = found["path"].removesuffix(f".{function}").rpartition(".")
    return NamedTest(
        "" if module == "__main__" else module.replace(".", "/"), f"{owner}.{function}", ""
    )
