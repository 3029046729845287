"""Say how to start a job that XLA could not compile, for another reason than a mismatch."""

from logwatch.model.report import Report

#: How the notices start that show an operation for which XLA had no configuration left.
_ALL_FAILED = ("Every configuration", "XLA found no configuration")
#: And the notice of an operation that XLA was not allowed to tune. No configuration failed there.
_CACHE_MISS = "XLA was told to take its configurations from a cache"

_AFTER_FAILURES = [
    "XLA's message gives each configuration's reason. If that is RESOURCE_EXHAUSTED, the tuning "
    "lacked memory: free the GPU or make the batch smaller.",
    "If it is a gemm_fusion that did not compile or run, leave matmuls to cuBLAS with "
    "XLA_FLAGS=--xla_gpu_enable_triton_gemm=false, which can slow them all.",
    "Otherwise, check that the driver, CUDA and cuDNN suit this build and this GPU.",
]
_AFTER_CACHE_MISS = (
    "Let XLA tune what its stored results lack: take "
    "--xla_gpu_require_complete_aot_autotune_results or --xla_fail_on_autotune_cache_miss out of "
    "XLA_FLAGS. That costs compile time. Or store them again, for this GPU, version and shape."
)


def restart_steps(report: Report) -> list[str]:
    """Return the steps. After a mismatch there is a kernel, which has steps of its own."""
    messages = [notice.message for notice in report.notices]
    steps = [_AFTER_CACHE_MISS] if any(text.startswith(_CACHE_MISS) for text in messages) else []
    is_explained = any(kernel.detail("gave_up") for kernel in report.kernels)
    if not is_explained and any(text.startswith(_ALL_FAILED) for text in messages):
        steps += _AFTER_FAILURES
    return steps
