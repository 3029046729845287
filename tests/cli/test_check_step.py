"""``logwatch check-step`` as a user runs it, and the assertion for test suites."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

import logwatch
from logwatch import testing
from logwatch.model.errors import LogwatchError
from logwatch.step.target import load_step
from tests.step import results
from tests.support import cli

JOB = """
import atexit, os
import jax, jax.numpy as jnp, numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

print("importing")
atexit.register(print, "leaving")
halved = Primitive("halved_when_compiled")
halved.def_impl(lambda x: x)
halved.def_abstract_eval(lambda x: x)
mlir.register_lowering(halved, mlir.lower_fun(lambda x: x / 2, multiple_results=False))
X = jnp.asarray(np.random.default_rng(0).standard_normal((32, 32)), jnp.float32)

def healthy():
    os.write(1, b"from C\\n")
    return jax.jit(lambda x, *, scale: print("tracing") or jnp.tanh(x) * scale), (X,), {"scale": 2}

def faulty():
    def step(x):
        y = halved.bind(x + 1)  # here
        return {"right": x * x, "wrong": y * y}
    return jax.jit(step), (X,)
"""
FAULTY_LINE = next(n for n, line in enumerate(JOB.splitlines(), 1) if line.endswith("# here"))
MISTAKES = """
import os, signal
number = 3
step = lambda x: x
only_step = lambda: step
bare_argument = lambda: (step, 1.0)
bad_keywords = lambda: (step, (), [1])
raises = lambda: 1 / 0
killed = lambda: os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "mistakes.py").write_text(MISTAKES)
    return tmp_path


def status_in(file):
    families = text_string_to_metric_families(file.read_text())
    [statuses] = [family for family in families if family.name == "logwatch_step_status"]
    [current] = [sample.labels for sample in statuses.samples if sample.value]
    return current["step"], current["status"]


def test_a_healthy_step_passes_and_what_it_prints_stays_out_of_the_json(folder):
    options = ("--format=json", "--textfile=step.prom", "--repro=repro.py")
    ran = cli("check-step", "job:healthy", *options, cwd=folder)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["affected"] == "no"
    assert all(text in ran.stderr for text in ("importing", "from C", "tracing", "leaving"))
    assert "repro.py was not written" in ran.stderr
    assert not (folder / "repro.py").exists()
    assert status_in(folder / "step.prom") == ("job:healthy", "passed")


def test_a_fault_fails_with_its_line_and_shows_progress_on_a_terminal(folder):
    options = ("--textfile=step.prom", "--name=nightly", "--repro=repro.py", "--no-cures")
    command = [sys.executable, "-m", "logwatch", "check-step", "job.py:faulty", *options]
    ours, terminal = pty.openpty()
    drawn = b""
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=terminal,
        text=True,
    ) as process:
        os.close(terminal)
        with suppress(OSError):  # how Linux ends a terminal's output
            while part := os.read(ours, 1 << 16):
                drawn += part
        text = process.stdout.read()
    os.close(ours)
    assert process.returncode == 1, drawn
    assert text.startswith("Affected: yes.")
    assert "out['wrong']" in text
    assert "out['right']" not in text
    assert f"job.py:{FAULTY_LINE}" in text
    assert b"0:00:0" in drawn
    compile((folder / "repro.py").read_text(), "repro.py", "exec")
    assert status_in(folder / "step.prom") == ("nightly", "affected")


@pytest.mark.parametrize(
    ("name", "status", "code"), [("raises", "error", 2), ("killed", "running", -signal.SIGKILL)]
)
def test_a_check_that_fails_does_not_leave_the_last_pass(folder, name, status, code):
    (file := folder / "step.prom").write_text('logwatch_step_status{step="a",status="passed"} 1\n')
    ran = cli("check-step", f"mistakes.py:{name}", "--textfile", file, "--name=a", cwd=folder)
    assert (ran.returncode, ran.stdout, status_in(file)) == (code, "", ("a", status))
    assert "Traceback" not in ran.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "expected MODULE:NAME"),
        ("stop", "did you mean step"),
        ("number", "is of type int"),
        ("step", "may be the step itself"),
        ("only_step", r"did not return \(step, args\)"),
        ("bare_argument", "must be a tuple"),
        ("bad_keywords", "no dict of keywords"),
        ("raises", r"raised ZeroDivisionError.*mistakes.py:\d"),
    ],
)
def test_a_wrong_target_is_explained(folder, monkeypatch, name, message):
    monkeypatch.setattr(sys, "path", [*sys.path])
    with pytest.raises(LogwatchError, match=message):
        load_step(f"{folder / 'mistakes.py'}:{name}")


def test_without_jax_it_says_where_logwatch_belongs(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(LogwatchError, match="install logwatch in the job's own"):
        load_step(f"{folder / 'job.py'}:healthy")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--repro job.py", "is among the inputs"),
        ("--repro a.py -o a.py", "the same file"),
        ("--repro-data", "needs --repro"),
        ("--textfile absent/a.prom", "a folder that exists"),
        ("--push ftp://me:secret@127.0.0.1", "not an address"),
    ],
)
def test_a_wrong_option_ends_it_before_the_job_is_imported(folder, options, message):
    ran = cli("check-step", "job:healthy", *options.split(), cwd=folder)
    assert (ran.returncode, message in ran.stderr) == (2, True), ran.stderr
    assert "importing" not in ran.stderr
    assert "secret" not in ran.stderr


def test_the_assertion_returns_a_result_that_prints_as_the_report():
    import jax

    step = jax.jit(lambda x, step: x * step)
    result = logwatch.assert_step_unaffected(step, jax.numpy.arange(8.0), step=2)
    assert str(result).startswith("Affected: no.")


@pytest.mark.parametrize(("answer", "message"), [("yes", "wrong results"), ("unknown", "cleared")])
def test_the_assertion_fails_unless_the_answer_is_no(monkeypatch, answer, message):
    monkeypatch.setattr(testing, "check_step", lambda _: results.affected(affected=answer))
    with pytest.raises(AssertionError, match=message):
        logwatch.assert_step_unaffected(print)
