"""Force a fusion onto one side, and check in the compiled text that it went there."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from logwatch.model.autotune import MISMATCHES
from logwatch.model.report import KernelReport
from logwatch.replay.options import ReplayError
from logwatch.replay.process import WorkerProcess
from logwatch.xla.hlo import HloError, UnsupportedError, operations_in
from logwatch.xla.hlo.graph import MOVES, Node, below

#: How each backend shows in compiled HLO.
BACKEND_PATTERNS = {
    "triton": re.compile(r'"kind\\?":\\?"__triton_(?:nested_)?gemm|backend_config="__triton_gemm'),
    "cublas": re.compile(r'custom_call_target="__cublas\$'),
    "cudnn": re.compile(r"__cudnn\$fusion"),
}
_COMPARING_AUTOTUNERS = {"gemm_fusion", "unified"}
BACKEND_NAMES = {"triton": "Triton", "cublas": "cuBLAS", "cudnn": "cuDNN", "cpu": "CPU"}
#: Without this, a small dot goes to neither side.
_COMMON_OPTIONS: dict[str, Any] = {"xla_gpu_gemm_rewrite_size_threshold": 0}
_FORCING_OPTIONS: dict[str, dict[str, Any]] = {
    "cublas": {"xla_gpu_enable_triton_gemm": False},
    "triton": {
        "xla_gpu_enable_triton_gemm": True,
        "xla_gpu_triton_gemm_any": True,
        # Some releases heed triton_gemm_any only from Hopper on.
        "xla_gpu_unsupported_force_triton_gemm": True,
        "xla_gpu_cublas_fallback": False,
        # Tune, but do not check: the check would drop the very kernel that is wanted.
        "xla_gpu_autotune_level": 3,
    },
}
#: The option that forces a tile, under its old name and its new one.
_TILE_OPTIONS = ("xla_gpu_override_gemm_autotuner", "xla_gpu_override_triton_config")
_SPLIT_K = re.compile(r'"split_k":"?(?:[2-9]|\d\d)')
_REGROUPING = MOVES - {"concatenate", "dynamic-slice"}
_SETTING = re.compile(r"\b([a-z][a-z_]{0,39}): ?(\d{1,9}|true|false)\b")


class CompiledSide(NamedTuple):
    backend: str
    #: The tile configuration that was forced.
    tile: str | None = None
    same_fusion: bool | None = None
    notes: Sequence[str] = ()


def tile_of(config: str) -> str | None:
    """Return a Triton configuration in the form that XLA's override takes, or None if it is none.

    Only plain names with numbers or booleans are kept, so no other text of a log reaches XLA.
    """
    settings = dict(_SETTING.findall(config))
    if not {"block_m", "block_n", "block_k"} <= settings.keys():
        return None
    return " ".join(f"{name}: {value}" for name, value in settings.items())


def failed_tile(report: KernelReport) -> str | None:
    """Return the first Triton configuration that is known to mismatch."""
    failed = [one for tuning in report.tunings for one in tuning.failed]
    configs = [one.config for one in failed if one.reason in MISMATCHES]
    return next(filter(None, map(tile_of, [*configs, *report.detail("config")])), None)


def has_two_sides(report: KernelReport) -> bool:
    """Say whether a kernel may come from an autotuner that compares Triton with cuBLAS."""
    components = set(report.components)
    return report.source == "xla" and bool(not components or components & _COMPARING_AUTOTUNERS)


def options_for(backend: str, tile: str | None) -> dict[str, Any]:
    forced = dict.fromkeys(_TILE_OPTIONS, tile) if tile and backend == "triton" else {}
    return _COMMON_OPTIONS | _FORCING_OPTIONS[backend] | forced


def compile_side(
    worker: WorkerProcess, backend: str, source: str, root: Node, tile: str | None = None
) -> CompiledSide:
    """Compile a fusion for one backend. Raises ``ReplayError`` if XLA chose another."""
    if backend == "cpu":
        worker.compile(source, {})
        return CompiledSide(backend)
    text, unknown = worker.compile(source, options_for(backend, tile))
    if not text:
        raise ReplayError("this jax gives no compiled text, so the side cannot be checked")
    found = [name for name, pattern in BACKEND_PATTERNS.items() if pattern.search(text)]
    if found != [backend]:
        made = " and ".join(BACKEND_NAMES[name] for name in found) or "neither Triton nor cuBLAS"
        raise ReplayError(
            f"XLA compiled it to {made}, so the two sides would not be Triton and cuBLAS"
        )
    if backend != "triton":
        return CompiledSide(backend)
    notes = []
    if tile and (set(_TILE_OPTIONS) <= set(unknown) or not _has_tile(text, tile)):
        notes.append(f"This jax did not apply the tile configuration ({tile}), but chose its own.")
        tile = None
    same = _has_same_fusion(text, root)
    if not same:
        notes.append(
            "XLA fused the operations otherwise than in the dump, so this is not quite the kernel "
            "that the job tuned. The job's own jax is the most likely to form that again."
        )
    return CompiledSide(backend, tile, same, notes)


def _has_tile(text: str, tile: str) -> bool:
    """Say whether compiled text shows a tile configuration.

    Old releases print the configuration itself, and new ones only the tile sizes derived from it.
    """
    asked = dict(_SETTING.findall(tile))
    printed = dict(re.findall(r'"(block_[mnk]|split_k|num_warps|num_stages)":"?(\d+)', text))
    if any(asked.get(name, value) != value for name, value in printed.items()):
        return False
    if "block_m" in printed:
        return True
    sizes = set(re.findall(r"\d+", " ".join(re.findall(r'"sizes":\[([^\]]*)', text))))
    return {asked["block_m"], asked["block_n"], asked["block_k"]} <= sizes


def _has_same_fusion(text: str, root: Node) -> bool:
    """Say whether compiled text holds a fusion like the one in the dump."""
    # Old releases split K after tuning, which changes what a fusion computes but not what it reads.
    counts = _operand_counts if _SPLIT_K.search(text) else _operation_counts
    with suppress(HloError, UnsupportedError):
        formed = [one for one in operations_in(text) if one.contracts and one.role == "fusion"]
        return any(counts(one.program().buffers[0].root) == counts(root) for one in formed)
    return False


def _operand_counts(root: Node) -> Counter[object]:
    return Counter((n.shape.dtype, n.shape.size) for n in below(root) if n.opcode == "parameter")


def _operation_counts(root: Node) -> Counter[object]:
    """Count a fusion's operands and operations, ignoring how dimensions are ordered and grouped."""
    steps = (node for node in below(root) if node.operands and node.opcode not in _REGROUPING)
    return _operand_counts(root) + Counter(
        (node.opcode, node.shape.dtype, node.terms) for node in steps
    )
