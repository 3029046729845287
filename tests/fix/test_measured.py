"""``fix --replay``, on CPU workers that pose as a GPU with a fault in cuBLAS."""

import pytest

from tests.fix.support import CUBLAS, FAST, SLOW, autotune_entry, fixed, furnish
from tests.replay.conftest import _workers, fake_gpu  # noqa: F401
from tests.replay.support import NAME, FakeGpuWorker, matmul

HLO = matmul(32, 64, 48)
KEY = (
    r"{\n  tmp_0 = f32[32,64]{1,0} parameter(0)\n  tmp_1 = f32[64,48]{1,0} parameter(1)\n  "
    r"ROOT tmp_2 = f32[32,48]{1,0} dot(f32[32,64]{1,0} tmp_0, f32[64,48]{1,0} tmp_1), "
    r"lhs_contracting_dims={1}, rhs_contracting_dims={0}\n}"
)


@pytest.fixture
def gpu(fake_gpu, monkeypatch):  # noqa: F811
    """``tile_faults`` gives a fault to the tiles with some M."""
    fake_gpu.faults["cublas"], fake_gpu.texts["triton"] = "half_dropped", HLO
    fake_gpu.tile_faults = {}
    compile_side = FakeGpuWorker.compile

    def compile_tile(worker, source, options):
        if tile := options.get("xla_gpu_override_gemm_autotuner"):
            fake_gpu.faults["triton"] = fake_gpu.tile_faults.get(int(tile.split()[1]))
        return compile_side(worker, source, options)

    monkeypatch.setattr(FakeGpuWorker, "compile", compile_tile)
    return fake_gpu


def replayed(folder, form="unified", log="step 1\n"):
    """Fix a job whose logs have no values, as with jax 0.10.2."""
    entry = autotune_entry(form, [CUBLAS, SLOW, FAST], NAME)
    files = {
        "job.log": log,
        "autotune.txt": entry.replace("f32[64]{0}", "f32[32,48]{1,0}"),
        "fusion.hlo": HLO,
        "results.txt": f'version: 3 results {{ device: "d" hlo: "{KEY}" result {{ gemm {{}} }} }}',
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    status, report = fixed(folder / "job.log", "--dump", folder, "--replay", "-o", folder / "p.txt")
    assert (folder / "p.txt").exists() == bool(report["file"])
    return status, report["kernels"]


@pytest.mark.parametrize(("faults", "block_m"), [({}, 32), ({32: "one_zero"}, 16)])
def test_the_fastest_tile_that_is_right_everywhere_is_pinned(tmp_path, gpu, faults, block_m):
    gpu.tile_faults = faults
    status, [kernel] = replayed(tmp_path)
    [pin] = kernel["pins"]
    assert (status, pin["evidence"]) == (0, "replay")
    assert pin["config"].startswith(f"triton {{ block_m: {block_m} ")


def test_no_tile_is_right(tmp_path, gpu):
    gpu.tile_faults = {16: "one_zero", 32: "one_zero"}
    status, [kernel] = replayed(tmp_path)
    assert (status, kernel["why_not"][:35]) == (1, "No tile passed its replay (2 tried)")


def test_a_replay_that_clears_cublas_leaves_nothing_to_fix(tmp_path, gpu):
    gpu.faults["cublas"], gpu.tile_faults = None, {32: "half_dropped"}
    assert replayed(tmp_path) == (0, [])


def test_a_log_without_times_gets_those_of_the_replay(tmp_path, gpu):
    [pin] = replayed(tmp_path, "profiles")[1][0]["pins"]
    assert (pin["time_ns"], pin["time_gained_ns"], pin["choices"]) == (100_000, 50_000, 2)


def test_a_replay_on_another_gpu_proves_nothing(tmp_path, gpu):
    log = "StreamExecutor device (0): NVIDIA A10, Compute Capability 8.6\n"
    status, [kernel] = replayed(tmp_path, log=log)
    assert (status, "the job's is NVIDIA A10" in kernel["why_not"]) == (1, True)


def test_without_a_gpu_the_logged_values_do_not_stand_in(tmp_path):
    status, report = fixed(*furnish(tmp_path), "--replay", "--python", tmp_path / "python")
    assert (status, report["file"]) == (1, None)
    assert "could not be measured" in report["kernels"][0]["why_not"]
