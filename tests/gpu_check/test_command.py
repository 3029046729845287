"""``scripts/gpu-check`` from end to end: on the CPU, and on a synthetic GPU."""

import hashlib
import json
import os
import subprocess
import sys
import tarfile

import pytest

from tests.gpu_check import synthetic_gpu
from tests.support import ROOT

SCRIPT = ROOT / "scripts" / "gpu-check"


def check(folder, *arguments):
    """Run the script in a Python that has only the standard library."""
    command = [sys.executable, "-S", SCRIPT, *arguments]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TMPDIR": str(folder)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def unpacked(archive):
    with tarfile.open(archive) as files:
        return {one.name.removeprefix("gpu-check/"): files.extractfile(one).read() for one in files}


def statuses(manifest):
    return {row["step"]: row["status"] for row in manifest["steps"]}


def test_a_rehearsal_on_the_cpu_is_never_gpu_evidence(tmp_path):
    ran = check(tmp_path, "--python", sys.executable, "--device", "cpu", "--program", "bf16")
    assert (ran.returncode, ran.stderr) == (3, ""), ran.stdout
    assert "NOT GPU EVIDENCE" in ran.stdout
    assert "held" not in ran.stdout
    (archive,) = tmp_path.iterdir()
    files = unpacked(archive)
    manifest = json.loads(files.pop("manifest.json"))
    assert (archive.name, manifest["gpu_evidence"]) == ("gpu-check-rehearsal.tar.gz", False)
    passed = {step for step, status in statuses(manifest).items() if status == "rehearsed"}
    assert passed == {"device", "capture", "logwatch", "check-step", "replay"}
    assert {one["path"]: one["sha256"] for one in manifest["files"]} == {
        name: hashlib.sha256(data).hexdigest() for name, data in files.items()
    }
    assert files["job.py"] == (ROOT / "gpu_check" / "job.py").read_bytes()
    for private in (tmp_path, ROOT, sys.prefix):
        assert not [name for name, data in files.items() if str(private).encode() in data]


def test_mismatches_go_through_to_a_pin_and_a_failed_step_stops_nothing(tmp_path):
    python = synthetic_gpu.install(tmp_path, unknown=["xla_gpu_autotune_gemm_rtol"])
    ran = check(tmp_path, "--python", python, "--program", "tf32")
    assert (ran.returncode, ran.stderr) == (1, ""), ran.stdout
    files = unpacked(tmp_path / "gpu-check.tar.gz")
    manifest = json.loads(files["manifest.json"])
    found = statuses(manifest)
    for step in ("capture", "mismatch", "explain", "values", "fix", "pin", "confirm"):
        assert found[step] == "held", ran.stdout
    assert (found["check-step"], found["replay"]) == ("failed", "failed")
    assert b"--xla_autotune_rtol=1e-05" in files["commands.txt"]
    synthetic = {one["path"].split("/")[0] for one in manifest["files"] if one["synthetic"]}
    assert synthetic == {"tf32-planted"}
    assert f"on {os.uname().nodename}\n".encode() not in files["tf32/job.log"]
    assert not [name for name in files if name.endswith(".ptx")]


def test_it_ends_with_an_archive_even_if_everything_hangs(tmp_path):
    (python := tmp_path / "python").write_text("#!/bin/sh\ntrap '' TERM\nsleep 600 &\nsleep 600\n")
    python.chmod(0o755)
    ran = check(tmp_path, "--python", python, "--seconds", "28")
    manifest = json.loads(unpacked(tmp_path / "gpu-check.tar.gz")["manifest.json"])
    assert (ran.returncode, manifest["gpu_evidence"]) == (1, False)
    assert "it was stopped after" in manifest["steps"][0]["detail"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--python", "absent"], "is not a program"),
        (["-o", "gone/a.tar.gz"], "cannot be written"),
        (["-o", "earlier.tar.gz"], "exists"),
        (["--wheels", "."], "--prepare"),
        (["--target", "absent"], "is not a file"),
        (["--seconds", "0"], "more than 25"),
    ],
)
def test_a_wrong_call_is_refused_at_once(tmp_path, arguments, message):
    (tmp_path / "earlier.tar.gz").write_text("kept")
    ran = check(tmp_path, *arguments)
    assert (ran.returncode, ran.stdout, message in ran.stderr) == (2, "", True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["kept"]
