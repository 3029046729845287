"""Find the autotune logs among the files and folders that are given as dumps."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from logwatch.xla.dump_files import READ_ERRORS, decoded, open_dump_file

#: Hidden files, and those that XLA itself names. An autotune log has a name that the user chose.
_DUMPED = re.compile(r"\.|module_\d+\.|(?:triton_|gemm_)fusion_|autotuner_\d")
#: These two bound the search of a large folder. Paths that hold "tun" are tried first.
_MAX_DEPTH = 2
_MAX_CANDIDATES = 256
#: The bytes that decide whether a file is an autotune log.
HEAD = 64 << 10
_SIGN = re.compile(rb"logs\W{0,16}\{|instruction_profiles|codegen_")


def candidates(path: str) -> tuple[list[str], list[str]]:
    """Return the files at a path that could be autotune logs, and the folders that were listed."""
    if not os.path.isdir(path):
        return [path], []
    files: list[str] = []
    folders = list(_walk(path, _MAX_DEPTH, files))
    return sorted(files, key=lambda file: ("tun" not in file.lower(), file))[
        :_MAX_CANDIDATES
    ], folders


def autotune_logs_in(path: str) -> list[str]:
    return list(filter(holds_autotune_log, candidates(path)[0]))


def opens_autotune_log(head: bytes) -> bool:
    """Say whether a text starts as an autotune log. A quick test spares most texts the import."""
    if not _SIGN.search(head, 0, HEAD):
        return False
    from logwatch.xla.autotune_log.reader import is_autotune_log

    return is_autotune_log(head)


def holds_autotune_log(path: str) -> bool:
    with suppress(ValueError, *READ_ERRORS):
        if os.path.isfile(path):
            with open_dump_file(path) as file:
                return opens_autotune_log(decoded(file.read(HEAD)).encode())
    return False


def _walk(folder: str, depth: int, files: list[str]) -> Iterator[str]:
    yield folder
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if _DUMPED.match(entry.name):
                continue
            if entry.is_file():
                files.append(entry.path)
            elif depth and entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path, depth - 1, files)
