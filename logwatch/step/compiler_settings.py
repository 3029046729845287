"""The compiler settings that are worth trying as a cure, by back end and version of jax.

They are given to one compilation as ``compiler_options``, where an unknown name raises an error.
In ``XLA_FLAGS`` it would end the process.
"""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from logwatch.xla.remedies import Version, Versions

_PASSES = "xla_disable_hlo_passes"


class Setting(NamedTuple):
    name: str
    value: str | int | bool
    description: str
    versions: Versions = Versions()

    def added_to(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the job's ``options`` with this one. Passes that the job turns off stay off."""
        if self.name != _PASSES:
            return {**options, self.name: self.value}
        flags = re.findall(rf"--{_PASSES}=([\w,-]+)", os.environ.get("XLA_FLAGS", ""))
        passes = filter(None, [*flags, options.get(_PASSES), self.value])
        return {**options, _PASSES: ",".join(map(str, passes))}


_ANY = (Setting("xla_allow_excess_precision", False, "Round every value to its stated type."),)
_BY_BACKEND = {
    "cpu": (
        Setting("xla_cpu_experimental_ynn_fusion_type", "", "Turn off YNNPACK's fusions."),
        Setting("xla_cpu_experimental_xnn_fusion_type", "", "Turn off XNNPACK's fusions."),
        Setting("xla_cpu_use_xnnpack", False, "Do not use XNNPACK."),
        Setting("xla_cpu_use_onednn", False, "Do not use oneDNN."),
        Setting("xla_cpu_use_fusion_emitters", False, "Use the older code generator for fusions."),
        Setting("xla_cpu_enable_fast_math", False, "Turn off fast math."),
        Setting("xla_backend_optimization_level", 0, "Turn off LLVM's optimisations."),
        Setting(_PASSES, "fusion", "Turn off XLA's loop fusion."),
        Setting(_PASSES, "algsimp", "Turn off XLA's algebraic simplifier."),
    ),
    "gpu": (
        Setting("xla_gpu_enable_triton_gemm", False, "Use no Triton kernel for matmuls."),
        Setting(_PASSES, "triton-softmax-rewriter", "Use no Triton kernel for normalisations."),
        Setting(
            "xla_gpu_experimental_enable_fusion_autotuner",
            False,
            "Use XLA's own code generator for fusions other than matmuls.",
            Versions(first=(0, 8, 1)),
        ),
        # In other versions this fails the compilation, or turns the autotuner's check off.
        Setting(
            "xla_gpu_cublas_fallback",
            False,
            "Do not fall back to cuBLAS for fused matmuls.",
            Versions((0, 10, 1), (0, 11, 0)),
        ),
        Setting("xla_gpu_enable_cublaslt", True, "Use cuBLASLt.", Versions(last=(0, 9, 1))),
        Setting(
            "xla_gpu_enable_cublaslt",
            False,
            "Do not use cuBLASLt.",
            Versions((0, 9, 2), (0, 10, 1)),
        ),
        Setting("xla_gpu_autotune_level", 0, "Turn off autotuning, and its check with it."),
        Setting("xla_gpu_deterministic_ops", True, "Use only deterministic kernels."),
        Setting("xla_gpu_enable_command_buffer", "", "Do not use CUDA or HIP graphs."),
        Setting(_PASSES, "multi_output_fusion", "Turn off fusions with several outputs."),
    ),
}


def settings_for(backend: str, version: Version) -> list[Setting]:
    """Return the settings that can have an effect on this back end and version of jax."""
    family = "gpu" if backend in ("cuda", "rocm") else backend
    exact = Versions(version, version)
    return [s for s in (*_BY_BACKEND.get(family, ()), *_ANY) if s.versions.meets(exact)]
