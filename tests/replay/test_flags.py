"""Which of the job's XLA_FLAGS reach a worker."""

import pytest

from logwatch.replay.options import ReplayOptions, UnavailableError
from logwatch.replay.process import NO_SPLIT_K, WorkerProcess

KEPT = [
    "--xla_gpu_triton_gemm_disable_reduced_precision_reduction=true",
    "--xla_gpu_cuda_data_dir='/opt/my cuda'",
    "--xla_gpu_enable_fast_min_max=true",
]
DROPPED = [
    "--xla_dump_to=/dump",
    "--xla_gpu_autotune_level=0",
    "--xla_gpu_enable_triton_gemm=false",
    "--xla_gpu_cublas_fallback=false",
    "--xla_gpu_cudnn_gemm_fusion_level=2",
    "--xla_gpu_deterministic_ops",
    "--xla_gpu_exclude_nondeterministic_ops=true",
    '--xla_force_config="backend: TRITON"',
    "--xla_gpu_override_triton_config='block_m: 16 block_n: 16'",
    "--xla_gpu_override_triton_configs_file=a.txt",
    "--xla_candidate_configs_file=b.txt",
    "--xla_config_assigner_backends=cudnn",
    "--xla_disable_hlo_passes=triton-gemm-rewriter",
    "--xla_load_autotune_cache_from=c.txt",
]


@pytest.mark.parametrize("in_a_file", [False, True])
def test_only_flags_that_leave_the_side_open_are_kept(in_a_file, tmp_path, monkeypatch):
    python, flags = tmp_path / "python", tmp_path / "flags"
    python.write_text(f'#!/bin/sh\nprintf %s "$XLA_FLAGS" > {tmp_path}/seen\n')
    python.chmod(0o755)
    flags.write_text("\n".join([*DROPPED, *KEPT]))
    monkeypatch.setenv("XLA_FLAGS", str(flags) if in_a_file else " ".join([*DROPPED, *KEPT]))
    with pytest.raises(UnavailableError):
        WorkerProcess(ReplayOptions(python=str(python))).start()
    assert (tmp_path / "seen").read_text() == " ".join([*KEPT, NO_SPLIT_K])


def test_a_missing_file_of_flags_is_said_plainly(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", str(tmp_path / "absent"))
    with pytest.raises(UnavailableError, match="XLA_FLAGS names cannot be read"):
        WorkerProcess(ReplayOptions())
