"""Return freed memory to the system after the watcher has evicted kernels.

glibc keeps freed pages in the middle of its heap unless asked. In the soak of benchmarks/watch.py,
trimming saves about 5 MB at no measurable cost in CPU time. That is little, but without it the
watcher reaches 199 MB in seven rounds, against a target of 200.
"""

import ctypes
import gc
import time
from contextlib import suppress

#: A full collection walks every object, so it is not run for each eviction.
_EVERY_SECONDS = 5.0


class Trimmer:
    def __init__(self) -> None:
        self._next = 0.0

    def trim(self) -> None:
        if time.monotonic() < self._next:
            return
        gc.collect()
        with suppress(AttributeError, OSError):  # only glibc has this function
            ctypes.CDLL(None).malloc_trim(0)
        self._next = time.monotonic() + _EVERY_SECONDS
