"""Decide whether a dump holds every operation that XLA's autotuners tested.

The right result of an operation that the dump lacks can look like a faulty result of one that it
has. So an incomplete dump supports fewer verdicts.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from logwatch.xla.hlo import Operation

#: A dump folder holds a file of this name if some of its files were deleted or never written.
INCOMPLETE_MARKER = "logwatch-incomplete"

#: "fused": the module just after GEMM fusions are formed, which has them all. "optimised": the
#: final module, which has the library calls but not the fusions that lost to cuBLAS. "loose":
#: fusions in a file that XLA did not name, of which nothing is known.
Stage = Literal["fused", "optimised", "loose", "other"]

_NUMBERED = re.compile(r"module_\d+\.")
_HEADER = re.compile(r"^HloModule ([\w.\-]+)(.*)", re.MULTILINE)
_HEADER_CHARACTERS = 4096


class Coverage(NamedTuple):
    """Whether a dump is complete. With neither field set, that is not known."""

    #: Why operations may be missing, as a clause that follows "as".
    gap: str | None = None
    is_complete: bool = False


class DumpFile(NamedTuple):
    """Which module one file holds, and at which stage of compilation."""

    module: tuple[str, str]
    stage: Stage
    #: Whether it holds a dot or a convolution.
    contracts: bool


def header_of(text: str) -> tuple[str, bool]:
    """Return a module's name, and whether it is scheduled, as only an optimised one is."""
    header = _HEADER.search(text, 0, _HEADER_CHARACTERS)
    return (header[1], "is_scheduled=true" in header[2]) if header else ("", False)


def classify_file(path: str, header: tuple[str, bool], operations: Sequence[Operation]) -> DumpFile:
    folder, name = os.path.split(path)
    module_name, is_scheduled = header
    number = _NUMBERED.match(name)
    stage: Stage = "other"
    if "after_triton-gemm-rewriter" in name:
        stage = "fused"
    elif is_scheduled or "after_optimizations" in name:
        stage = "optimised"
    elif not number and any(one.role == "fusion" and one.contracts for one in operations):
        stage = "loose"
    module = folder, number[0] if number else module_name
    return DumpFile(module, stage, any(one.contracts for one in operations))


def coverage(files: Iterable[DumpFile], *, of_fusions: bool, whole_folders: bool) -> Coverage:
    """Say whether a fully read dump has all GEMM fusions (``of_fusions``) or all library calls.

    Files that were named one by one are a selection, so only ``whole_folders`` can be complete.
    """
    stages: defaultdict[tuple[str, str], set[Stage]] = defaultdict(set)
    relevant = set()
    for one in files:
        stages[one.module].add(one.stage)
        if one.contracts:
            relevant.add(one.module)
    needed: Stage = "fused" if of_fusions else "optimised"
    lacking = [module for module in relevant if needed not in stages[module]]
    if not lacking:
        return Coverage(is_complete=whole_folders)
    # HLO that was put together by hand shows no gap: only XLA's own files do.
    if not any(
        "loose" not in stages[module]
        and (_NUMBERED.match(module[1]) or stages[module] != {"other"})
        for module in lacking
    ):
        return Coverage()
    if of_fusions:
        return Coverage("a module in it lacks the file with the fusions that lost to cuBLAS")
    return Coverage("a module in it lacks its optimised form, which has the library calls")
