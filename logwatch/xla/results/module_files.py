"""What one module's files in a dump say of its compilation: when, where and with what flags."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from logwatch.xla.autotune_log.textproto import ProtoMessage
from logwatch.xla.dump_files import READ_ERRORS, decoded, open_dump_file

MODULE_FILE = re.compile(r"module_\d+\.")
RESULTS_SUFFIX = ".autotune_results.pbtxt"
OPTIONS_SUFFIX = ".debug_options"
#: XLA writes this file before it tunes the module, and the results afterwards.
_FIRST_SUFFIX = ".before_optimizations.txt"
#: A module's first line lists its parameters' shapes before its device counts, and can be long.
_MAX_BYTES = 4 << 20
_SEVERAL_DEVICES = re.compile(r"\b(?:num_partitions|replica_count)=(?!1\b)\d")
_OPTION = re.compile(r'^(\w+): (?:"(.*)"|(\S+))$', re.MULTILINE)
#: XLA compares results from this autotune level on.
_CHECKING_LEVEL = 4


class Compilation(NamedTuple):
    """The times at which the module's first file and its results were written, in Unix seconds."""

    started: float
    ended: float
    spans_devices: bool


def compilation_of(results_file: str) -> Compilation | None:
    """Return the compilation that wrote a dump's results, if the module's first file is there."""
    stem, suffix, packing = results_file.rpartition(RESULTS_SUFFIX)
    first = f"{stem}{_FIRST_SUFFIX}{packing}"
    if suffix and os.path.isfile(first):
        with suppress(*READ_ERRORS), open_dump_file(first) as file:
            header = decoded(file.readline(_MAX_BYTES))
            times = os.path.getmtime(first), os.path.getmtime(results_file)
            return Compilation(*times, spans_devices=bool(_SEVERAL_DEVICES.search(header)))
    return None


def was_unchecked(results_file: str) -> bool:
    """Say whether the module that wrote a dump's results had XLA's comparison turned off."""
    stem, suffix, _ = results_file.rpartition(RESULTS_SUFFIX)
    options = read_options(stem + OPTIONS_SUFFIX) if suffix else None
    levels = options.integers("xla_gpu_autotune_level") if options else []
    return any(level < _CHECKING_LEVEL for level in levels)


def capability_in(final_file: str) -> str | None:
    """Return the compute capability in the name of a module's optimised HLO."""
    found = re.search(r"\.sm_(\d+\.\d+)[a-z]?_gpu_after_optimizations", final_file)
    return found[1] if found else None


def read_options(path: str) -> ProtoMessage | None:
    """Return the flags in a module's ``debug_options``, which has those that were changed.

    It only looks like a text proto: XLA puts quotes around a path, and escapes nothing in it.
    """
    if os.path.isfile(path):
        with suppress(*READ_ERRORS), open(path, "rb") as file:
            lines = _OPTION.findall(decoded(file.read(_MAX_BYTES)))
            return ProtoMessage([(name, word or quoted.encode()) for name, quoted, word in lines])
    return None
