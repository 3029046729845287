"""Which tests ran is found in the one read, and only in logs that show a test runner."""

import json
import subprocess
import sys

import pytest

from logwatch.model.sessions import NamedTest
from logwatch.parse.catalog import load_catalog
from logwatch.parse.parser import Parser
from logwatch.parse.python.outcomes import SessionReader
from logwatch.parse.python.runners import outcome_in
from logwatch.parse.session_scan import NEAR_BYTES, SessionCollector
from tests.support import NOISE, cli, encode

PADDING = encode(NOISE) * (2 * NEAR_BYTES // len(encode(NOISE)))
PYTEST = b"t.py::test_a PASSED [100%]\n1 passed in 0.10s\n"
UNITTEST = b"test_a (t.Case.test_a) ... ok\nRan 1 test in 0.001s\n\nOK\n"


def sessions_in(data, size=1 << 16):
    collector = SessionCollector()
    parser = Parser(load_catalog(), lambda _: None, collector)
    for start in range(0, len(data), size):
        parser.feed(data[start : start + size])
    parser.close()
    return collector.finish()


@pytest.mark.parametrize(
    ("report", "before", "after"),
    [(PYTEST, 1, 1), (PYTEST, 0, 0), (UNITTEST, 0, 1), (UNITTEST, 1, 0), (UNITTEST, 0, 0)],
)
def test_a_session_is_found_amid_other_output(report, before, after):
    [session] = sessions_in(PADDING * before + report + PADDING * after)
    assert (len(session.passed), session.total) == (1, 1)


def test_once_a_session_is_found_all_later_ones_are():
    assert len(sessions_in(UNITTEST + PADDING + UNITTEST + PADDING)) == 2


def test_the_cuts_do_not_matter():
    assert sessions_in(PYTEST + UNITTEST, size=3) == sessions_in(PYTEST + UNITTEST)


def test_a_log_without_a_runner_is_not_searched(monkeypatch):
    monkeypatch.setattr(SessionReader, "feed", lambda *_: pytest.fail("it was searched"))
    assert sessions_in(PADDING * 2) == []


@pytest.mark.parametrize(
    ("line", "test", "word"),
    [
        ("[default0]:a/t.py::C::test_a[x y] PASSED [ 5%]", ("a/t.py", "C.test_a", "x y"), "PASSED"),
        ("[gw1] [ 5%] SKIPPED t.py::test_a[[1]] ", ("t.py", "test_a", "[1]"), "SKIPPED"),
        ("FAILED t.py::test_a[x y] - AssertionError", ("t.py", "test_a", "x y"), "FAIL"),
        ("gpu-07 python[8]: test_a (p.t.C.test_a) ... ok", ("p/t", "C.test_a", ""), "ok"),
        ("FAIL: test_a (__main__.C) (n=4)", ("", "C.test_a", "n=4"), "FAIL"),
    ],
)
def test_passes_and_failures_name_a_test_alike(line, test, word):
    assert outcome_in(line) == (NamedTest(*test), word)


def test_a_pass_that_comes_through_a_pipe_makes_a_test_flaky(tmp_path):
    (tmp_path / "test_x.py").write_text(
        "import os, numpy\n"
        "def test_a():\n"
        "    numpy.testing.assert_allclose(float(os.environ['VALUE']), 1.0)\n"
    )
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider"]
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    failing, passing = (
        subprocess.run(
            command, cwd=tmp_path, env=environment | {"VALUE": value}, capture_output=True
        ).stdout.decode()
        for value in "21"
    )
    (log := tmp_path / "failing.log").write_text(failing)
    report = json.loads(cli("explain", log, "-", "--format=json", input=passing).stdout)
    assert [(test["failed"], test["passed"]) for test in report["flaky"]] == [(1, 1)]
