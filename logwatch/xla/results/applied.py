"""Say whether the final modules of a dump run an operation with a given configuration.

A dump's ``autotune_results.pbtxt`` cannot show that: it repeats every entry that XLA loaded, used
or not. The optimised HLO does. A tile or an algorithm is in the instruction's ``backend_config``,
and a fusion that went to cuBLAS is gone.
"""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from logwatch.xla.hlo import Operation
from logwatch.xla.results.configs import config_key
from logwatch.xla.results.module_files import MODULE_FILE
from logwatch.xla.results.operations import Outline, backend_config, outline, same_operation
from logwatch.xla.results.records import StoredResult

_FINAL = re.compile(r"after_optimizations\.txt(?:\.gz)?$")
_BLOCK_K = re.compile(r' dot\(.*backend_config=\{"sizes":\["(\d+)"\]')
_TILE_SETTINGS = ("block_m", "block_n", "block_k", "split_k", "num_stages", "num_warps", "num_ctas")


@dataclass(slots=True)
class CompiledModule:
    """The operations of one module whose final form is in the dump, by their outlines."""

    final_file: str = ""
    final: dict[Outline, list[Operation]] = field(default_factory=dict)
    earlier: dict[Outline, list[Operation]] = field(default_factory=dict)

    def operations(self) -> Iterator[Operation]:
        for stage in (self.final, self.earlier):
            for alike in stage.values():
                yield from alike


class Outcome(NamedTuple):
    """What became of an operation in one module."""

    file: str
    #: Whether it has the configuration. None if the module does not show that.
    is_applied: bool | None


def compiled_modules(files: Mapping[str, Sequence[Operation]]) -> list[CompiledModule]:
    """Sort the operations of a dump's files into modules."""
    modules: defaultdict[tuple[str, str], CompiledModule] = defaultdict(CompiledModule)
    for path, operations in files.items():
        folder, name = os.path.split(path)
        if not (number := MODULE_FILE.match(name)):
            continue
        module = modules[folder, number[0]]
        is_final = bool(_FINAL.search(name))
        module.final_file = path if is_final else module.final_file
        stage = module.final if is_final else module.earlier
        for one in operations:
            if one.role != "bare" and one.contracts:
                stage.setdefault(outline(one), []).append(one)
    return [module for module in modules.values() if module.final_file]


def outcomes(
    operation: Operation, result: StoredResult, modules: Sequence[CompiledModule]
) -> Iterator[Outcome]:
    """Yield what each module that holds an operation made of it."""
    key = outline(operation)
    for module in modules:
        final = [one for one in module.final.get(key, ()) if same_operation(one, operation)]
        if final:
            yield from (Outcome(module.final_file, _has_config(one, result)) for one in final)
        elif any(same_operation(one, operation) for one in module.earlier.get(key, ())):
            yield Outcome(module.final_file, _when_gone(key, result, module))


def _when_gone(key: Outline, result: StoredResult, module: CompiledModule) -> bool | None:
    """Judge a fusion that is not in the final module: it went to cuBLAS, or its K was split."""
    final = [one for alike in module.final.values() for one in alike]
    split = [one for one in final if one.role == "fusion" and outline(one).inputs == key.inputs]
    calls = [one for one in final if one.role == "gemm"]
    if not key.is_fusion or not (split or calls):
        return None
    if result.backend == "cuBLAS":
        # Which of the calls is the fusion's is not known. Old releases name no algorithm in it.
        return None if split else any(_has_config(one, result) is not False for one in calls)
    if not split:
        return False
    is_split = "split_k" in _wanted(result)
    return True if is_split and all(_has_config(one, result) for one in split) else None


def _wanted(result: StoredResult) -> dict[str, str]:
    key = config_key(result.settings)
    return dict(key[1]) if key else {}


def _has_config(operation: Operation, result: StoredResult) -> bool | None:
    config, wanted = backend_config(operation), _wanted(result)
    try:
        if operation.role == "conv":
            return _has_engine(config.get("cudnn_conv_backend_config", config), result)
        if operation.role == "gemm":
            chosen = config.get("gemm_backend_config", config).get("selected_algorithm")
            return None if chosen is None else str(chosen) == wanted.get("algorithm", "0")
        if result.backend == "Triton":
            return _has_tile(operation, config.get("fusion_backend_config", config), wanted)
    except (AttributeError, KeyError, TypeError, ValueError):  # settings in a form not yet known
        return None
    return False if result.backend == "cuBLAS" else None


def _has_engine(config: Mapping[str, Any], result: StoredResult) -> bool | None:
    if not (algorithm := config.get("algorithm")):
        return None
    knobs = ",".join(f"k{k}={value}" for k, value in algorithm.get("tuning_knobs", {}).items())
    used = config_key(f"eng{algorithm.get('algo_id', 0)}{{{knobs}}}")
    return used == config_key(result.settings)


def _has_tile(fusion: Operation, config: Mapping[str, Any], wanted: dict[str, str]) -> bool | None:
    def number(settings: Mapping[str, Any], name: str) -> int:
        return int(settings.get(name, 0)) or 1

    if tile := config.get("triton_gemm_config"):
        return all(number(tile, name) == number(wanted, name) for name in _TILE_SETTINGS)
    if not (nested := config.get("block_level_fusion_config")):
        return None
    # Here the tile is that of the output, whose dimensions may be in any order, or split further.
    sizes = [int(size) for size in nested["output_tiles"][0]["sizes"]]
    rows, columns = number(wanted, "block_m"), number(wanted, "block_n")
    wide = sorted(size for size in sizes if size > 1)
    depth = _BLOCK_K.search(fusion.text)
    return (
        (wide == sorted([rows, columns]) if len(wide) == 2 else math.prod(sizes) == rows * columns)
        and (not depth or int(depth[1]) == number(wanted, "block_k"))
        and all(number(nested, n) == number(wanted, n) for n in ("num_warps", "num_stages"))
    )
