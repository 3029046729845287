"""Find the fusions to replay in a dump, and what autotune logs say of them."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from logwatch.model.errors import InputError
from logwatch.model.kernel import Trial
from logwatch.parse.catalog import load_catalog
from logwatch.parse.diagnostics import Diagnostics
from logwatch.parse.xla.autotune_entries import ParsedEntry, parse_entries
from logwatch.read.log import open_log
from logwatch.replay.options import ReplayError
from logwatch.replay.sides import tile_of
from logwatch.xla.autotune_log.find import autotune_logs_in
from logwatch.xla.autotune_log.reader import read_autotune_log
from logwatch.xla.dumps import Dump
from logwatch.xla.hlo import Operation, UnsupportedError

#: Files that hold fusions as the autotuner was given them.
_UNTUNED = re.compile(r"after_triton-gemm-rewriter|\.before\.txt|gemm_fusion_\d+\.(?!.*optimized)")
_MODULE = re.compile(r"module_\d+")
#: A message lists at most this many names or files.
_MAX_LISTED = 12
_MAKE_A_DUMP = (
    "Make a dump with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_pass_re=triton-gemm-rewriter'"
)
_ONLY_MATMULS = "replay runs only matmuls, through Triton and cuBLAS"
_USE_EXPLAIN = "logwatch explain LOG --dump DUMP judges the others from their logged values"
_LOG_IS_NO_DUMP = (
    "replay takes a dump folder or an HLO file. To replay the kernels of a job's log, run "
    "logwatch explain LOG --dump DUMP --replay"
)


class ReplayTarget(NamedTuple):
    """A fusion to replay, with the arguments that ``PreparedFusion`` takes for it."""

    operation: Operation
    tile: str | None = None
    logged: Sequence[Trial] = ()


class FusionIndex:
    """The matmuls of some dumps, and the entries of some autotune logs, read on first use."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        #: The files that could not be used, each with its cause.
        self.skipped: list[str] = []

    @cached_property
    def operations(self) -> list[Operation]:
        dump = Dump([path for path in self._paths if path not in self._tuning_files])
        dump.refresh()
        self.skipped += [
            f"{f}: {cause}" for f, cause in dump.skipped if f not in self._tuning_files
        ]
        return dump.operations

    @cached_property
    def matmuls(self) -> list[Operation]:
        return [one for one in self.operations if _is_matmul(one)]

    @cached_property
    def convolutions(self) -> list[Operation]:
        """The convolutions, which cannot be replayed, as cuDNN's calls where a dump has those."""
        found = [one for one in self.operations if one.contracts and not _is_matmul(one)]
        return [one for one in found if one.role == "conv"] or found

    def named(self, name: str) -> list[Operation]:
        """Return the distinct computations of one name. Each module may have its own."""
        namesakes = _nearest_to_tuning(
            [one for one in self.matmuls if one.name == name.removeprefix("%")]
        )
        return list({_identity(one): one for one in reversed(namesakes)}.values())[::-1]

    def fusions(self, name: str, shape: str | None) -> list[Operation]:
        return [one for one in self.named(name) if one.role == "fusion" and _has_shape(one, shape)]

    def with_tuning(self, operation: Operation) -> ReplayTarget:
        """Add the fastest Triton configuration that mismatched, and the values that were logged."""
        namesakes = self._entries.get(operation.name, ())
        own = [parsed for parsed in namesakes if _has_shape(operation, parsed.entry.shape)]
        configs = [config for parsed in own for config in parsed.entry.mismatches]
        configs.sort(key=lambda config: config.nanoseconds or math.inf)
        tile = next(filter(None, (tile_of(config.settings) for config in configs)), None)
        compared = (one for parsed in own for one in parsed.comparisons.values())
        logged = [Trial(one.indices, one.candidate, one.reference) for one in compared]
        return ReplayTarget(operation, tile, logged)

    @cached_property
    def _tuning_files(self) -> list[str]:
        return [file for path in self._paths for file in autotune_logs_in(path)]

    @cached_property
    def _entries(self) -> dict[str | None, list[ParsedEntry]]:
        by_name = defaultdict(list)
        for file in self._tuning_files:
            try:
                with open_log(file, lambda _: None) as document:
                    log = read_autotune_log(document.chunks)
            except InputError as error:
                self.skipped.append(f"{file}: {error}")
                continue
            if not log.complete:
                self.skipped.append(f"part of {file}: it is damaged, cut off or too large")
            for parsed in parse_entries(log, load_catalog([]), Diagnostics()):
                by_name[parsed.entry.name].append(parsed)
        return by_name


def find_fusions(paths: Sequence[str], name: str | None) -> tuple[list[ReplayTarget], list[str]]:
    """Return the fusions of some name, or else all that hold a matmul, and some notices.

    Raises:
        ReplayError: there is none.
    """
    for path in paths:
        if not os.path.exists(path):
            raise ReplayError(f"{path}: no such dump folder or HLO file")
    index = FusionIndex(paths)
    chosen = index.named(name) if name else _nearest_to_tuning(index.matmuls)
    if not chosen:
        raise ReplayError(_why_none(index, ", ".join(paths), name))
    # Identical fusions are replayed once, under the name that failed if one did.
    found: dict[str, ReplayTarget] = {}
    for one in sorted(map(index.with_tuning, chosen), key=lambda one: not one.tile):
        found.setdefault(_identity(one.operation), one)
    notices = [f"Skipped {what}." for what in index.skipped[:_MAX_LISTED]]
    if index.convolutions and not name:
        listed = short_list(one.name for one in index.convolutions)
        notices.append(f"No convolution was run ({listed}): {_ONLY_MATMULS}. {_USE_EXPLAIN}.")
    return list(found.values()), notices


def _why_none(index: FusionIndex, where: str, name: str | None) -> str:
    """Say why there is nothing to replay, and what to do instead."""
    bare_name = (name or "").removeprefix("%")
    if named := next((one for one in index.operations if one.name == bare_name), None):
        what = "a convolution" if named.contracts else "a fusion without a matmul"
        return f"{name} is {what}, and {_ONLY_MATMULS}. {_USE_EXPLAIN}"
    if index.matmuls:
        listed = short_list(one.name for one in _nearest_to_tuning(index.matmuls))
        return f"no matmul in {where} is named {name}. There are: {listed}"
    if index.convolutions:
        return f"{where}: it holds convolutions but no matmul, and {_ONLY_MATMULS}. {_USE_EXPLAIN}"
    if index.skipped:
        cause = index.skipped[0]
        return f"{cause}. {_LOG_IS_NO_DUMP}" if cause.endswith("is not HLO") else cause
    if index.operations:
        return f"{where}: no matmul in it, and {_ONLY_MATMULS}. {_USE_EXPLAIN}"
    return f"{where}: no matmul in it. {_MAKE_A_DUMP}"


def _is_matmul(operation: Operation) -> bool:
    return operation.role == "gemm" or " dot(" in operation.text


def short_list(names: Iterable[str | None]) -> str:
    """Join the first few distinct names for a message."""
    distinct = list(dict.fromkeys(name or "?" for name in names))
    return ", ".join(distinct[:_MAX_LISTED]) + (", and more" if distinct[_MAX_LISTED:] else "")


def _has_shape(operation: Operation, printed: str | None) -> bool:
    """Compare a result's type and sizes with those that a log gives, if it does."""
    return not printed or printed.partition("{")[0] == str(operation.result).partition("{")[0]


def _nearest_to_tuning(operations: Sequence[Operation]) -> list[Operation]:
    """Keep each module at the stage nearest to tuning, of the several that a dump shows."""
    modules: defaultdict[object, list[Operation]] = defaultdict(list)
    for one in operations:
        folder, file = os.path.split(one.file or "")
        module = _MODULE.match(file)
        modules[folder, module[0] if module else file].append(one)
    kept = []
    for members in modules.values():
        best = min(map(_distance_from_tuning, members))
        kept += [one for one in members if _distance_from_tuning(one) == best]
    return kept


def _distance_from_tuning(operation: Operation) -> int:
    """Rank an operation by how like the fusion that was tuned it is, the best being 0."""
    if operation.role == "fusion":
        return 0 if _UNTUNED.search(os.path.basename(operation.file or "")) else 1
    # After tuning, a fusion that failed has become a cuBLAS call.
    if operation.role == "gemm":
        return 1
    # A whole program with one dot is better than the bare dot, as it has what XLA would fuse.
    return 2 if operation.text.endswith("\n}") and operation.text.count(" dot(") == 1 else 3


def _identity(operation: Operation) -> str:
    """Return a key that is equal for operations which compute the same in the same precision."""
    try:
        program = operation.program()
    except UnsupportedError:
        return operation.text
    return program.key + "".join(node.precision for r in program.buffers for node in r.sums)
