"""``logwatch replay`` from end to end, and workers that go wrong."""

import ast
import json
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from typer.testing import CliRunner

from logwatch.cli import make_app
from logwatch.replay.fusion import PreparedFusion
from logwatch.replay.fusion_index import find_fusions
from logwatch.replay.options import ReplayError, ReplayOptions, UnavailableError
from logwatch.replay.process import WORKER_SCRIPT, WorkerProcess
from logwatch.replay.reproducer import script_of
from logwatch.xla.hlo.evaluator import Evaluator
from tests.replay.support import NAME, fusion, matmul
from tests.support import CONV_HLO, ROOT, cli

A100 = ROOT / "examples" / "a100-gemm.hlo"
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


def invoke(*arguments):
    return CliRunner().invoke(make_app(), ["replay", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def hlo(tmp_path):
    path = tmp_path / "fusion.hlo"
    path.write_text(matmul(8, 128, 16, "bf16"))
    return path


def stand_in(folder, code):
    """Return a program to pass as the job's Python."""
    path = folder / "python"
    path.write_text(f"#!/bin/sh\n{code}\n")
    path.chmod(0o755)
    return str(path)


def test_on_the_cpu_with_own_inputs(hlo, tmp_path):
    x, w = np.ones((8, 128), ml_dtypes.bfloat16), np.full((128, 16), 0.5)
    np.savez(tmp_path / "own.npz", x=x, w=w)
    environment = os.environ | {"XLA_FLAGS": f"--xla_dump_to={tmp_path}/dump", "TMPDIR": tmp_path}
    options = ["--device", "cpu", "--format", "json", "--inputs", tmp_path / "own.npz"]
    result = cli("replay", hlo, *options, env=environment)
    assert (result.returncode, result.stderr) == (0, "")
    (replay,) = json.loads(result.stdout)["replays"]
    assert (replay["name"], replay["platform"], replay["conclusion"]) == (NAME, "cpu", None)
    own = replay["candidate"]["accuracy"][1]
    assert (own["inputs"], own["elements"], own["max_rel"]) == ("own", 128, 0)
    assert replay["reference"]["microseconds"] > 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fusion.hlo", "own.npz"]


def test_no_gpu_is_said_plainly_and_the_script_is_still_written(tmp_path):
    result = cli("replay", A100, "--repro", tmp_path / "bug.py", env=NO_GPU)
    assert (result.returncode, result.stdout) == (2, "")
    assert "there is no NVIDIA GPU" in result.stderr
    assert "--device cpu" in result.stderr
    script = [sys.executable, tmp_path / "bug.py"]
    ran = subprocess.run(script, capture_output=True, text=True, env=NO_GPU, timeout=300)
    assert (ran.returncode, "Traceback" in ran.stderr) == (2, False), ran.stderr
    assert "There is no NVIDIA GPU" in ran.stderr
    assert "triton" not in ran.stdout
    true = Evaluator(fusion(A100.read_text()).program().buffers[0].root).output([2])
    assert float(ran.stdout.split()[-1]) == pytest.approx(true[0], rel=1e-5)


def test_the_script_compares_as_xla_does_and_refuses_a_wrong_side(tmp_path):
    (tmp_path / "bug.py").write_text(script_of(PreparedFusion(fusion(matmul(8, 16, 8, "f16")))))
    code = """
import bug, jax, numpy as np
def compare(a, b):
    return bug.compare(None, np.array([a]), np.array([b]))
assert (compare(np.inf, 65000.0), compare(1.0, 2.0), compare(np.nan, 1.0)) == (0, 1, 1)
cpus = jax.devices("cpu")
jax.devices = lambda _: cpus
print(bug.run("triton", "unused.npy"))
"""
    command = [sys.executable, "-c", code]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=NO_GPU)
    assert "The triton side was compiled to something else" in ran.stdout, ran.stderr


def test_a_failed_gate_sets_the_status(fake_gpu, hlo):
    assert invoke(hlo).exit_code == 0
    fake_gpu.faults["cublas"] = "half_dropped"
    result = invoke(hlo, "--kernel", f"%{NAME}")
    assert result.exit_code == 1
    assert "cuBLAS gives values that no rounding explains" in " ".join(result.stdout.split())


def test_one_fusion_that_cannot_run_does_not_stop_the_others(fake_gpu, hlo, tmp_path):
    (tmp_path / "a.hlo").write_text(matmul(1 << 16, 1 << 16, 8, name="huge"))
    (tmp_path / "b.hlo").write_text(matmul(dtype="c64", name="complex"))
    result = invoke(tmp_path, "--device", "cpu")
    assert result.exit_code == 2
    assert "huge: its buffers hold more than" in result.stderr
    assert "complex: it holds an operand of type c64" in result.stderr
    assert "the CPU, not a GPU" in result.stdout
    assert "name one with --kernel" in invoke(tmp_path, "--repro", tmp_path / "x.py").stderr


def test_wrong_calls(fake_gpu, hlo, tmp_path):
    (tmp_path / "notes.txt").write_text("hello\n")
    (tmp_path / "empty").mkdir()
    np.savez(tmp_path / "small.npz", np.ones(3))
    np.savez(tmp_path / "objects.npz", np.array([{}]))
    for arguments, message in [
        ([tmp_path / "gone"], "gone: no such dump folder"),
        ([tmp_path / "notes.txt"], "notes.txt: it is not HLO"),
        ([tmp_path / "empty"], "no matmul in it"),
        ([hlo, "--kernel", "other"], f"There are: {NAME}"),
        ([hlo, "--timeout", "nan"], "--timeout must be"),
        ([hlo, "--inputs", hlo], "this is not an .npz file"),
        ([hlo, "--inputs", tmp_path / "objects.npz"], "this is not an .npz file"),
        ([hlo, "--inputs", tmp_path / "small.npz"], "but it takes [8, 128], [128, 16]"),
        ([hlo, "--repro", tmp_path / "gone" / "x.py"], "x.py: "),
    ]:
        result = invoke(*arguments)
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (f'exec "{sys.executable}" -S "$@"', "cannot import jax and numpy"),
        ("echo 'F0105 fatal' >&2; echo trace >&2; kill -SEGV $$", r"crashed \(Seg.*F0105 fatal"),
        ("kill -KILL $$", "killed, perhaps for lack of memory"),
        ("echo hello; exit 3", "ended with status 3"),
    ],
)
def test_a_worker_that_cannot_start(tmp_path, code, message):
    worker = WorkerProcess(ReplayOptions(stand_in(tmp_path, code)))
    with pytest.raises(UnavailableError, match=message):
        worker.start()
    assert worker.is_closed


def test_a_missing_python_and_a_hang(hlo, tmp_path):
    assert "cannot be run" in invoke(hlo, "--python", tmp_path / "none").stderr
    assert "it is a folder" in invoke(hlo, "--python", tmp_path).stderr
    result = invoke(hlo, "--python", stand_in(tmp_path, "sleep 600"), "--timeout", "0.2")
    assert (result.exit_code, "stopped after 0.2 s" in result.stderr) == (2, True)


def test_a_hung_worker_behind_a_wrapper_ends_when_logwatch_is_gone(tmp_path):
    worker = WorkerProcess(
        ReplayOptions(stand_in(tmp_path, f'"{sys.executable}" "$@"; exit 7'), "cpu")
    )
    try:
        worker.start()
        (tmp_path / "hang.py").write_text("import time; time.sleep(3600)")
        request = {"do": "compile", "source": str(tmp_path / "hang.py"), "options": {}, "text": ""}
        worker._process.stdin.write(json.dumps(request).encode() + b"\n")
        worker._process.stdin.close()
        assert worker._process.wait(120) == 7
    finally:
        worker.close()


def test_a_worker_that_runs_out_of_memory():
    worker = WorkerProcess(ReplayOptions(device="cpu"))
    worker.start()
    with pytest.raises(ReplayError, match="ran out of memory while compiling"):
        worker.compile("raise RuntimeError('RESOURCE_EXHAUSTED: Out of memory')", {})


def test_unknown_options_are_left_out(fake_gpu):
    source = "OPERANDS = [((2,), 'float32')]\nfusion = lambda x: x + 1"
    _, unknown = fake_gpu.worker("triton").compile(
        source, {"xla_new": 1, "xla_gpu_autotune_level": 3}
    )
    assert unknown == ["xla_new"]


def test_the_worker_stands_alone():
    tree = ast.parse(WORKER_SCRIPT.read_text(), feature_version=(3, 10))
    names = {n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    names |= {a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names}
    assert {name.split(".")[0] for name in names} - sys.stdlib_module_names == {"jax", "numpy"}
    # Its folder comes first on its import path.
    assert not {path.stem for path in WORKER_SCRIPT.parent.glob("*.py")} & sys.stdlib_module_names


def test_the_script_has_a_help_that_needs_no_jax(tmp_path):
    (tmp_path / "bug.py").write_text(script_of(PreparedFusion(fusion(matmul()))))

    def run(*arguments):
        command = [sys.executable, "-I", "-S", tmp_path / "bug.py", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    helped, wrong, without_jax = run("--help"), run("triton"), run()
    assert (helped.returncode, wrong.returncode, without_jax.returncode) == (0, 2, 2)
    assert "1 if they mismatch" in helped.stdout
    assert "unrecognized arguments" in wrong.stderr
    assert "with jax" in without_jax.stderr


def test_what_cannot_be_run_is_named(hlo, tmp_path):
    conv = tmp_path / "conv.hlo"
    conv.write_text(
        f"%conv.1 = {CONV_HLO.format(n=8)}, dim_labels=bf01_oi01->bf01",
    )
    for arguments, message in [
        ([conv], "convolutions but no matmul"),
        ([tmp_path, "--kernel", "conv.1"], "conv.1 is a convolution"),
        ([A100.with_suffix(".log")], "explain LOG --dump DUMP --replay"),
    ]:
        result = invoke(*arguments)
        assert (result.exit_code, message in " ".join(result.stderr.split())) == (2, True)
    (notice,) = find_fusions([str(tmp_path)], None)[1]
    assert notice.startswith("No convolution was run (conv.1)")
