"""What a session makes of a synthetic GPU that misbehaves."""

import platform
import sys
import zipfile

import pytest

import logwatch
from gpu_check import criteria, wheels
from gpu_check.analysis import Analyst
from gpu_check.capture import Capturer
from gpu_check.processes import Runner
from gpu_check.session import Session
from tests.gpu_check import synthetic_gpu


def captured(folder, programs=("tf32",), seconds=600, python=None, **behaviour):
    """Return a session after its captures, and its analyst."""
    (folder / "files").mkdir()
    runner = Runner(folder / "files", seconds)
    capturer = Capturer(runner, python or synthetic_gpu.install(folder, **behaviour), "gpu")
    analyst = Analyst(runner, capturer, folder)
    session = Session(runner, capturer, analyst, lambda _: None)
    session.capture(list(programs))
    return session, analyst


def explained(capture):
    return logwatch.explain(capture.log, dump=capture.evidence).to_dict()


def row(session, step, program="tf32"):
    (found,) = (one for one in session.results.rows if (one.step, one.program) == (step, program))
    return found.status, found.detail


def test_a_crash_spares_the_next_program(tmp_path):
    session, _ = captured(tmp_path, ["bf16", "tf32"], crashes=["device", "bf16"])
    assert "crashed" in row(session, "capture", "bf16")[1]
    assert row(session, "mismatch") == ("held", "2 at the tolerance 1e-05")


def test_the_tolerance_is_tightened_if_nothing_mismatches(tmp_path):
    session, _ = captured(tmp_path, below=1e-6)
    assert row(session, "mismatch") == ("held", "2 at the tolerance 1e-08")


def test_an_xla_without_a_tolerance_flag_fails_and_says_so(tmp_path):
    session, _ = captured(tmp_path, unknown=["xla_gpu_autotune_gemm_rtol", "xla_autotune_rtol"])
    assert row(session, "capture")[0] == "held"
    assert row(session, "mismatch")[0] == "failed"


def test_without_jax_nothing_more_is_tried(tmp_path):
    (python := tmp_path / "bare").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    session, _ = captured(tmp_path, python=str(python))
    assert "No module named 'jax'" in row(session, "device", "")[1]
    assert row(session, "capture") == ("not shown", "there is no device")


@pytest.mark.parametrize(
    ("behaviour", "status", "detail"),
    [
        ({"jax": "0.5.3"}, "held", "20 values are within"),
        ({"jax": "0.10.2"}, "not shown", "jax 0.10.2 printed no values"),
        ({"scale": 1.37}, "failed", "gemm_fusion_dot."),
    ],
)
def test_values_hold_only_if_they_were_printed_and_are_right(tmp_path, behaviour, status, detail):
    capture = captured(tmp_path, **behaviour)[0].captures["tf32"]
    found = criteria.values_outcome(explained(capture), capture)
    assert (found.status, detail in found.detail) == (status, True), found


@pytest.mark.parametrize(("program", "jax"), [("bf16", "0.5.3"), ("fp8", "0.11.2")])
def test_a_slight_shortfall_is_not_taken_for_dropped_terms(tmp_path, program, jax):
    capture = captured(tmp_path, [program], jax=jax)[0].captures[program]
    found = criteria.explain_outcome(explained(capture), capture.mismatches())
    assert found.status == "held", found


def test_a_pin_that_xla_ignores_fails(tmp_path):
    capture = captured(tmp_path)[0].captures["tf32"]
    tile, library = {"config": "block_m: 32"}, {"config": "algorithm: 1"}
    assert "0 of 1 tiles" in criteria.rerun_outcome([tile], capture, capture).detail
    assert criteria.rerun_outcome([library], capture, capture).status == "failed"


def test_carried_wheels_are_imported_without_being_installed(tmp_path):
    _, analyst = captured(tmp_path, programs=[])
    version = "{}.{}".format(*sys.version_info)
    folder = wheels.subfolder(tmp_path / "wheels", version, platform.machine())
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / "stringzilla-0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("stringzilla.py", "open('imported', 'w').close(); raise ImportError('no')")
    outcome = analyst.set_up(tmp_path / "wheels")
    assert (tmp_path / "files" / "imported").exists()
    assert (outcome.status, "--prepare" in outcome.detail) == ("not shown", True)


def test_wheels_are_chosen_for_the_other_machines_python():
    old, new = (" ".join(wheels.requirements(version)) for version in ("3.12", "3.14"))
    assert ("backports.zstd" in old, "backports.zstd" in new) == (True, False)
    assert ("pydantic" in new, "numpy" in old) == (True, False)
