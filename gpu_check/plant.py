"""Make a copy of a capture in which cuBLAS is wrong, so that ``fix`` has something to pin.

A sound GPU puts no kernel at risk. Only the reference's printed values are changed: the keys, the
tiles and the times stay XLA's own.
"""

import re
import shutil
from dataclasses import replace

from gpu_check.capture import Capture
from gpu_check.processes import read_text

#: A folder whose name ends so is marked as synthetic in the manifest.
PLANTED = "-planted"
_REFERENCE = re.compile(r"(?<=, expected )-?\d[\d.e+\-]*")


def with_wrong_reference(capture: Capture) -> Capture:
    copy = replace(capture, folder=capture.folder.with_name(capture.folder.name + PLANTED))
    shutil.copytree(capture.folder, copy.folder, ignore=shutil.ignore_patterns("*.json", "*.err"))
    for file in (copy.log, copy.autotune_log):
        if file.exists():
            file.write_text(_REFERENCE.sub("nan", read_text(file)), encoding="utf-8")
    return copy
