"""A path for XLA's autotune log that can always be written.

XLA fails a compilation if it cannot write that log, and jax before 0.9.1 overwrites it with each
module. A pipe has neither problem: it needs no disk and no folder, and keeps every write.

This file is copied into the job's Python: see ``recorder`` for what it may import.
"""

from __future__ import annotations

import os
from collections.abc import Callable

#: Runs a function in a thread, and returns another that waits for it.
StartThread = Callable[[Callable[[], None]], Callable[[], object]]
#: This byte, which no text proto holds, tells the reader to stop. It cannot wait for the end of the
#: pipe, because a process that is forked meanwhile holds that open.
_END = b"\0"
_READ_BYTES = 1 << 16


class LogPipe:
    """A thread collects what is written to ``path`` until ``finish`` is called."""

    def __init__(self, start_thread: StartThread) -> None:
        self._source, self._sink = os.pipe()
        self.path = f"/dev/fd/{self._sink}"
        self._chunks: list[bytes] = []
        try:
            # Without /proc, the path leads nowhere.
            os.close(os.open(self.path, os.O_WRONLY))
            self._join = start_thread(self._read)
        except Exception:
            os.close(self._source)
            os.close(self._sink)
            raise

    def _read(self) -> None:
        try:
            while chunk := os.read(self._source, _READ_BYTES):
                self._chunks.append(chunk)
                if chunk.endswith(_END):
                    break
        finally:
            os.close(self._source)

    def finish(self) -> bytes:
        """Close the pipe, and return all that was written to it."""
        try:
            os.write(self._sink, _END)
        finally:
            os.close(self._sink)
        self._join()
        return b"".join(self._chunks).removesuffix(_END)
