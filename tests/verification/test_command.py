"""``logwatch verify``."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

from logwatch.model.errors import LogwatchError
from logwatch.verification.target import load
from tests.support import ROOT, cli

MODULE = """
import os, time, types
import numpy as np
print("importing")

def make_inputs(rng):
    return rng.standard_normal((4, 16)).astype(np.float32)

def reference(x):
    return np.maximum(x, 0)

def noisy(x):
    print("from Python")
    os.write(1, b"from below Python")
    return np.where(x > 0, x, 0)

def slow(x):
    time.sleep(0.004)
    return reference(x)

def broken(x):
    raise RuntimeError("no \\x1b[31mluck")

def factory():
    return triple

triple = reference, reference, make_inputs
options = dict(candidate=reference, reference=reference, make_inputs=make_inputs, seeds=3)
skipping = dict(options, skip="res-01", rtol=1)
holder = types.SimpleNamespace(**options)
misspelt = dict(options, rtoll=1)
partial = {"candidate": reference}
number = 3
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "kernels.py").write_text(MODULE)
    (tmp_path / "package" / "unsound.py").write_text("import no_such_thing\n")
    (tmp_path / "package" / "unfinished.py").write_text("def f(:\n")
    (tmp_path / "package" / "leaves.py").write_text("raise SystemExit(3)\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name in ("package", "package.kernels", "kernels", "unsound", "unfinished", "leaves"):
        sys.modules.pop(name, None)


def test_the_docs_show_the_real_report():
    done = cli("verify", "examples/softmax.py:naive", cwd=ROOT)
    assert (done.returncode, done.stderr) == (1, "")
    page = (ROOT / "docs" / "verify.md").read_text()
    assert "".join(done.stdout.splitlines(keepends=True)[:6]) in page


def test_the_python_example_runs(capsys):
    page = (ROOT / "docs" / "verify.md").read_text()
    exec(page.partition("```python\n")[2].partition("```")[0], {})
    assert capsys.readouterr().out == "False k_tail_dropped\n"


def test_a_right_kernel_exits_with_0():
    done = cli("verify", "examples.softmax:online", "--seeds", 3, cwd=ROOT)
    assert (done.returncode, done.stdout.split(":")[0]) == (0, "No gate failed")


def test_json_stays_clean_and_inputs_are_saved(folder):
    done = cli(
        "verify", "package.kernels:noisy", "--format", "json", "--save", "out", "--rtol", 0.5
    )
    report = json.loads(done.stdout, parse_constant=pytest.fail)
    assert (done.returncode, report["schema"], report["passed"]) == (1, 1, False)
    assert report["search"]["tolerance"] == {"rtol": 0.5, "atol": 1e-8}
    gate = report["gates"]["EXC-01"]
    assert gate["worst"]["reference"] == "nan"
    with np.load(folder / gate["saved_as"]) as saved:
        assert np.isnan(saved["arr_0"][tuple(gate["worst"]["index"])])
    assert all(text in done.stderr for text in ("importing", "from Python", "from below"))


def test_a_reference_that_raises_is_a_wrong_call(folder):
    done = cli("verify", "package/kernels.py:reference", "--reference", "broken")
    assert (done.returncode, done.stdout) == (2, "")
    told = (
        "logwatch: on seed 0, the reference raised RuntimeError: no \\x1b[31mluck (kernels.py:22)"
    )
    assert done.stderr == f"importing\n{told}\n"


def test_a_terminal_gets_a_progress_bar(folder):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "logwatch", "verify", "package.kernels:slow"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment) as child:
        os.close(theirs)
        drawn = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                drawn += chunk
        os.close(ours)
        assert b"\x1b" not in child.stdout.read()
    assert b"Seeds" in drawn


@pytest.mark.parametrize("name", ["reference", "triple", "options", "holder", "factory"])
@pytest.mark.parametrize("module", ["package.kernels", "package/kernels.py"])
def test_what_a_name_may_be(folder, module, name):
    case = load(f"{module}:{name}", {})
    assert (case.candidate, case.make_inputs.__name__) == (case.reference, "make_inputs")
    assert case.seeds == (3 if name in ("options", "holder") else 100)


def test_options_override_the_targets_and_skips_add_up(folder):
    request = load("package.kernels:skipping", {"reference": None}, ["exc-01"], seeds=7, rtol=None)
    assert (request.seeds, request.rtol, request.skip) == (7, 1, ("RES-01", "EXC-01"))


@pytest.mark.parametrize(
    ("target", "told"),
    [
        ("package.kernels", "expected MODULE:NAME"),
        ("nowhere.py:f", "nowhere.py: no such file"),
        ("nowhere:f", "cannot import nowhere: ModuleNotFoundError"),
        ("package/unsound.py:f", "No module named 'no_such_thing' (unsound.py:1)"),
        ("package/unfinished.py:f", "SyntaxError"),
        ("package/leaves.py:f", "SystemExit"),
        ("package.kernels:noisey", "has no 'noisey': did you mean noisy"),
        ("package.kernels:number", "is of type int. NAME is"),
        ("package.kernels:misspelt", "has 'rtoll', not one of"),
        ("package.kernels:partial", "has no reference and no make_inputs"),
    ],
)
def test_a_wrong_target_names_its_cause(folder, target, told):
    with pytest.raises(LogwatchError) as raised:
        load(target, {})
    assert told in str(raised.value)
