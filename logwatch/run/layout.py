"""The files that a process of the job leaves in the run's folder, for logwatch to read.

This file is copied into the job's Python: see ``recorder`` for what it may import.
"""

import os
from contextlib import suppress

#: Holds a folder for each process, with the next three in it.
RANKS = "ranks"
RECORD = ".process"
LOG = "autotune.txt"
HLO = "hlo"
#: In the dump folder: the winners of a jax that leaves them out of its dump.
RESULTS = "winners.textproto"
#: A file of this name marks a dump folder that lacks some of the HLO that XLA compiled.
INCOMPLETE = "logwatch-incomplete"
#: A process that cannot write its record deletes this file, which works on a full disk too.
RECORDS_WHOLE = "records-whole"
#: This many bytes of the disk are left to the job. With less free, nothing is dumped.
MIN_FREE = 256 << 20


def free_bytes(folder: str) -> int:
    status = os.statvfs(folder)
    return status.f_bavail * status.f_frsize


def process_namespace() -> str:
    """Return a name that two processes share if their process ids mean the same."""
    with suppress(OSError):
        return f"{os.uname().nodename} {os.readlink('/proc/self/ns/pid')}"
    return os.uname().nodename
