"""The compiler settings that are worth trying as a cure, by back end and version of jax.

They are given to one compilation as ``compiler_options``, where an unknown name raises an error.
In ``XLA_FLAGS`` it would end the process. So would turning off a pass that later ones rely on,
such as ``algsimp``: list a pass here only if the compiler is known to work without it.
"""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from logwatch.xla.remedies import Version, Versions

_PASSES = "xla_disable_hlo_passes"
#: Older versions take that list only from ``XLA_FLAGS``.
_TAKES_PASSES = Versions(first=(0, 6, 2))


class Setting(NamedTuple):
    name: str
    value: str | int | bool
    description: str
    versions: Versions = Versions()
    #: Whether XLA has this value anyway, so that it only undoes a choice of the job's.
    is_default: bool = False

    def is_in(self, version: Version) -> bool:
        return self.versions.meets(Versions(version, version))

    def can_change(self, options: Mapping[str, Any]) -> bool:
        """Say whether this setting makes a difference to a job with these ``options``."""
        chosen = {**xla_flags(), **options}
        if self.name not in chosen:
            return not self.is_default
        if self.name == _PASSES:
            return self.value not in _disabled_passes(options)
        return str(chosen[self.name]).lower() != str(self.value).lower()

    def added_to(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the job's ``options`` with this one. Passes that the job turns off stay off."""
        if self.name != _PASSES:
            return {**options, self.name: self.value}
        return {**options, _PASSES: ",".join([*_disabled_passes(options), str(self.value)])}


def xla_flags() -> dict[str, str]:
    """Return the settings in this process's ``XLA_FLAGS``."""
    found = re.findall(r"--(\w+)(=\S*)?", os.environ.get("XLA_FLAGS", ""))
    return {name: value[1:].strip("'\"") if value else "true" for name, value in found}


def _disabled_passes(options: Mapping[str, Any]) -> list[str]:
    # Repeats of this flag add up.
    lists = re.findall(rf"--{_PASSES}=['\"]?([\w,-]+)", os.environ.get("XLA_FLAGS", ""))
    return [name for names in (*lists, options.get(_PASSES)) if names for name in names.split(",")]


#: The CPU back end removes barriers before it hands operations to a library such as YNNPACK.
KEEP_BARRIERS = Setting(
    _PASSES, "cse_barrier_expander", "and keep XLA from removing it.", _TAKES_PASSES
)

_ANY = (Setting("xla_allow_excess_precision", False, "Round every value to its stated type."),)
_BY_BACKEND = {
    "cpu": (
        Setting("xla_cpu_experimental_ynn_fusion_type", "", "Turn off YNNPACK's fusions."),
        Setting(
            "xla_cpu_experimental_xnn_fusion_type",
            "",
            "Turn off XNNPACK's fusions.",
            is_default=True,
        ),
        Setting(
            "xla_cpu_use_xnnpack", False, "Do not use XNNPACK.", Versions((0, 7, 0), (0, 9, 2))
        ),
        Setting("xla_cpu_use_onednn", False, "Do not use oneDNN.", is_default=True),
        Setting("xla_cpu_use_fusion_emitters", False, "Use the older code generator for fusions."),
        Setting("xla_cpu_enable_fast_math", False, "Turn off fast math.", is_default=True),
        Setting("xla_backend_optimization_level", 0, "Turn off LLVM's optimisations."),
        Setting(_PASSES, "fusion", "Turn off XLA's loop fusion.", _TAKES_PASSES),
    ),
    "gpu": (
        Setting("xla_gpu_enable_triton_gemm", False, "Use no Triton kernel for matmuls."),
        Setting(
            _PASSES,
            "triton-softmax-rewriter",
            "Use no Triton kernel for normalisations.",
            _TAKES_PASSES,
        ),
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
        Setting(
            _PASSES, "multi_output_fusion", "Turn off fusions with several outputs.", _TAKES_PASSES
        ),
    ),
}


def settings_for(backend: str, version: Version) -> list[Setting]:
    """Return the settings that can have an effect on this back end and version of jax."""
    family = "gpu" if backend in ("cuda", "rocm") else backend
    return [s for s in (*_BY_BACKEND.get(family, ()), *_ANY) if s.is_in(version)]
