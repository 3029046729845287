"""Find out whether a path lies on a network file system, which other hosts write to."""

import os
import re
from functools import lru_cache

_TABLE = "/proc/self/mounts"
_SHARED = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "wekafs", "fuse.")


def network_file_system(path: str) -> str | None:
    """Return the type of the path's file system if it is a network one. This needs Linux."""
    path = os.path.join(os.path.realpath(path), "")
    try:
        mounts = _mounts(_TABLE, os.stat(path).st_dev if os.path.exists(path) else 0)
    except OSError:
        return None
    # Of several mounts at one point, the last hides the others.
    above = [(len(at), n, kind) for n, (at, kind) in enumerate(mounts) if path.startswith(at)]
    kind = max(above, default=(0, 0, ""))[2]
    return kind if kind.startswith(_SHARED) else None


@lru_cache(maxsize=16)
def _mounts(table: str, device: int) -> list[tuple[str, str]]:
    """Return the mount points and their types. They are read again for each new ``device``."""
    with open(table, errors="surrogateescape") as file:
        rows = [line.split() for line in file]
    spelled = re.compile(r"\\([0-7]{3})")
    return [
        (os.path.join(spelled.sub(lambda code: chr(int(code[1], 8)), row[1]), ""), row[2])
        for row in rows
        if len(row) > 2
    ]
