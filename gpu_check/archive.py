"""Pack the test's files, with a manifest, into one archive that names no machine and no person."""

import hashlib
import io
import json
import re
import sys
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpu_check import wheels
from gpu_check.anonymous import Anonymizer, own_names
from gpu_check.outcomes import Results
from gpu_check.plant import PLANTED
from gpu_check.processes import MAX_FILE_BYTES, read_text
from logwatch.version import VERSION

FORMAT_VERSION = 1
_TOP = "gpu-check"
#: Files past this much text are left out, which bounds the time for packing. Text packs twentyfold.
_MAX_BYTES = 32 << 20
#: What logwatch reads of a dump. The rest is machine code, graphs and buffer assignments.
_WANTED_IN_DUMP = re.compile(
    r"(?:_optimizations|after_triton-gemm-rewriter.*|(?:gemm_fusion|autotuner)_\d+\..*)\.txt$"
    r"|autotune_results\.pbtxt$|gpu_target_config\.pbtxt$|\.debug_options$"
)
#: Files of XLA's that hold no name. Their binary fields state their own lengths, so stay untouched.
_AS_WRITTEN = ("autotune.txt", "results.txt")


def write_archive(target: Path, folder: Path, results: Results, commands: Sequence[str]) -> None:
    """Write the archive atomically. It can be written again as the test goes on."""
    texts, left_out = _texts(folder)
    folders = [folder, folder.parent, wheels.ROOT, Path.home(), Path(sys.prefix), target.parent]
    xla_files = (text for name, text in texts.items() if _is_by_xla(name))
    clean = Anonymizer(folders, own_names(), "\n".join(xla_files))
    texts |= {"table.txt": results.table(), "commands.txt": "\n".join([*commands, ""])}
    files = {
        name: (
            text if name.endswith(_AS_WRITTEN) and not clean.has_folder(text) else clean(text)
        ).encode()
        for name, text in texts.items()
    }
    manifest = {
        "version": FORMAT_VERSION,
        "logwatch": VERSION,
        "gpu_evidence": results.is_gpu_evidence,
        "machine": results.machine and results.machine._asdict(),
        "steps": [row._replace(detail=clean(row.detail))._asdict() for row in results.rows],
        "files": [
            {
                "path": name,
                "sha256": hashlib.sha256(data).hexdigest(),
                "synthetic": name.partition("/")[0].endswith(PLANTED),
            }
            for name, data in files.items()
        ],
        "cut_or_left_out": left_out,
    }
    unfinished = target.with_name(f".{target.name}.partial")
    with tarfile.open(unfinished, "w:gz") as archive:
        for name, data in {
            "manifest.json": json.dumps(manifest, indent=1).encode(),
            **files,
        }.items():
            # A fresh header has no owner and no time.
            header = tarfile.TarInfo(f"{_TOP}/{name}")
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    unfinished.replace(target)


def _is_by_xla(name: str) -> bool:
    return "/dump/" in name or name.endswith(_AS_WRITTEN)


def _texts(folder: Path) -> tuple[dict[str, str], list[str]]:
    """Return the files to keep by name, and the names of those that did not fit whole."""
    texts, left_out, room = {}, [], _MAX_BYTES
    for file in sorted(_wanted_files(folder), key=lambda file: file.stat().st_size):
        name, size = str(file.relative_to(folder)), file.stat().st_size
        if size > min(room, MAX_FILE_BYTES):
            left_out.append(name)
        if size and min(size, MAX_FILE_BYTES) <= room:
            texts[name] = read_text(file)
            room -= min(size, MAX_FILE_BYTES)
    return dict(sorted(texts.items())), left_out


def _wanted_files(folder: Path) -> Iterator[Path]:
    for file in folder.rglob("*"):
        parts = file.relative_to(folder).parts
        is_unread = "dump" in parts and not _WANTED_IN_DUMP.search(file.name)
        # The dump of the first small addition is of no use, and a core file may hold anything.
        is_litter = "__pycache__" in parts or parts[:2] == ("device", "dump")
        if file.is_file() and not (is_unread or is_litter or file.name.startswith("core")):
            yield file
