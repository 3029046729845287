"""Find the tests that fail in some logs and pass in others.

The absence of a failure does not show that a test ran, so a pass needs evidence: the test's own
line, its file's progress marks, or a closing line that equals that of a failing session.
"""

from collections import defaultdict
from collections.abc import Sequence

from logwatch.group.subject import module_at
from logwatch.model.kernel import Kernel
from logwatch.model.report import Flaky, KernelReport, Outcomes
from logwatch.model.sessions import NamedTest, RunnerSession

#: A report names at most this many logs for each outcome, to stay readable. It counts them all.
MAX_LOGS_NAMED = 20


class _IndexedSession:
    """A session, indexed by the tests and the files that it names."""

    def __init__(self, session: RunnerSession) -> None:
        self.session = session
        self.progress = {module_at(file): marks for file, marks in session.progress.items()}
        self._outcomes: defaultdict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
        by_outcome = {
            "passed": session.passed,
            "failed": session.failed,
            "skipped": session.skipped,
        }
        for outcome, names in by_outcome.items():
            for file, test, parameters in names:
                self._outcomes[test, parameters].append((module_at(file), outcome))
        self.owners = {test.rpartition(".")[0] for test, _ in self._outcomes}
        self.modules = {
            module for outcomes in self._outcomes.values() for module, _ in outcomes
        } - {""}
        #: Whether it ran to its end, and named every test that failed.
        failed = len({name[1:] for name in session.failed})
        self.is_whole = bool(session.total) and not session.is_cut and failed >= session.failures

    def outcomes(self, test: NamedTest) -> set[str]:
        """Return the outcomes that lines state for a test. A subtest falls back on its test's."""
        words = test.parameters.split(" ")
        for count in range(len(words), -1, -1):
            outcomes = self._outcomes.get((test.test, " ".join(words[:count])), ())
            if found := {outcome for module, outcome in outcomes if _same(module, test.file)}:
                return found
        return set()

    def shows_pass(self, test: NamedTest, failing: Sequence["_IndexedSession"]) -> bool:
        """Say whether the test passed here. ``failing`` are the sessions in which it failed."""
        if outcomes := self.outcomes(test):
            return outcomes == {"passed"}
        if self.progress:
            return self._file_ran(test, failing)
        # If the runner names the passed tests, one that it does not name did not run.
        return self.is_whole and not self.session.passed and any(map(self._ran_same_tests, failing))

    def _file_ran(self, test: NamedTest, failing: Sequence["_IndexedSession"]) -> bool:
        """Say whether the progress marks show that all of the test's file ran here."""
        marks = self.progress.get(test.file)
        if not marks or (not self.is_whole and marks.strip(".")):
            return False
        known = [(run, run.progress[test.file]) for run in failing if test.file in run.progress]
        if not known:
            is_all = self.is_whole and not self.session.deselected and not _skips(marks)
            return is_all and all(self._ran_same_tests(run) for run in failing if run.is_whole)
        return any(self._covers(marks, run.session, theirs) for run, theirs in known)

    def _covers(self, marks: str, other: RunnerSession, theirs: str) -> bool:
        """Say whether a file's marks include every test that ran of it in another session."""
        if self.session.deselected not in (0, other.deselected) or _skips(marks) > _skips(theirs):
            return False
        return len(marks) >= len(theirs) if self.is_whole else marks == "." * len(theirs)

    def _ran_same_tests(self, other: "_IndexedSession") -> bool:
        """Say whether two sessions ran the same tests, as far as their closing lines show."""
        ours, theirs = self.session, other.session
        return (
            not theirs.is_cut
            and (ours.total, ours.deselected) == (theirs.total, theirs.deselected)
            and ours.skips <= theirs.skips
            and self.owners <= other.owners
            and self.modules <= other.modules | other.progress.keys()
        )


def _same(one: str, other: str) -> bool:
    """Say whether two modules may be the same. A module that the log does not name is ""."""
    return not one or not other or one == other


def _skips(marks: str) -> int:
    return marks.count("s") + marks.count("x")


def add_outcomes(
    judged: Sequence[tuple[Kernel, KernelReport]], logs: Sequence[tuple[str, list[RunnerSession]]]
) -> list[Flaky]:
    """Set each test's outcomes over the logs, and return the flaky ones, the worst first.

    The logs are in the order of their inputs.
    """
    runs = [list(map(_IndexedSession, sessions)) for _, sessions in logs]
    flaky = []
    for kernel, report in judged:
        if not (found := report.assertion) or not found.test:
            continue
        test = NamedTest(found.file or "", found.test, found.parameters or "")
        failed = [
            n for n in range(len(logs)) if any(b.inputs >> n & 1 for b in kernel.assertion_blocks)
        ]
        own = [run for n in failed for run in runs[n]]
        failing = [run for run in own if "failed" in run.outcomes(test)][:MAX_LOGS_NAMED]
        passed = [
            n
            for n in sorted(set(range(len(logs))).difference(failed))
            if not any("failed" in run.outcomes(test) for run in runs[n])
            and any(run.shows_pass(test, failing) for run in runs[n])
        ]
        names = ([logs[n][0] for n in some[:MAX_LOGS_NAMED]] for some in (failed, passed))
        not_shown = len(logs) - len(failed) - len(passed)
        report.outcomes = Outcomes(len(failed), len(passed), not_shown, *names)
        if passed:
            flaky.append(Flaky(report.id, report.name, len(failed), len(passed)))
    return sorted(flaky, key=lambda test: (-test.failed / (test.failed + test.passed), test.kernel))
