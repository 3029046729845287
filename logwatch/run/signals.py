"""Deliver each signal to the job exactly once, and end logwatch in the way that the job ended.

The job stays in logwatch's process group, so the terminal treats it as it would without logwatch.
A signal to the group, such as Ctrl-C, then reaches the job directly. Only a signal that was sent to
logwatch alone has to be forwarded.
"""

import os
import re
import resource
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_NAMES = "HUP INT QUIT ABRT TERM USR1 USR2 ALRM XCPU URG WINCH TSTP CONT PWR"
FORWARDED = {
    int(getattr(signal, f"SIG{name}")) for name in _NAMES.split() if hasattr(signal, f"SIG{name}")
} | set(range(getattr(signal, "SIGRTMIN", 1), getattr(signal, "SIGRTMAX", 0) + 1))
_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
#: Slurm and systemd signal a job's processes one after another. This long is allowed for that.
_DELIVERY_SECONDS = 0.05


class GroupSignalDetector:
    """Tells a signal to the whole process group from one to logwatch alone.

    It keeps a ``cat`` in the group with its signals blocked. A signal to the group stays pending on
    that process, which /proc shows.
    """

    def __init__(self) -> None:
        self._pid: int | None = None
        self._input = -1
        self._seen: set[int] = set()
        self._restart()

    def reached_group(self, number: int) -> bool:
        """Say whether a signal that logwatch has just received went to the whole group."""
        if self._pid is None:
            return number in _FROM_KEYS and _in_foreground()
        if number not in self._seen and number not in self._pending():
            time.sleep(_DELIVERY_SECONDS)
        if pending := self._pending():
            self._seen |= pending
            self._restart()
        seen = number in self._seen
        self._seen = (self._seen - {number}) & signal.sigpending()
        return seen

    def stop(self) -> None:
        if self._pid is not None:
            os.close(self._input)
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._pid = None

    def _pending(self) -> set[int]:
        with suppress(OSError):
            status = Path(f"/proc/{self._pid}/status").read_text()
            if found := re.search(r"^ShdPnd:\s*(\w+)", status, re.MULTILINE):
                return {number for number in FORWARDED if int(found[1], 16) >> (number - 1) & 1}
        return set()

    def _restart(self) -> None:
        """Replace the ``cat``, which is the only way to clear its pending signals."""
        pid = None
        # It ends with logwatch, as its input then closes.
        source, sink = os.pipe()
        with suppress(OSError):
            if "ShdPnd" in Path("/proc/self/status").read_text():
                actions = [
                    (os.POSIX_SPAWN_DUP2, source, 0),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ]
                pid = os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=actions)
        os.close(source)
        self.stop()
        self._pid, self._input = pid, sink


def _in_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def take_default_action(number: int) -> None:
    """Stop or die as a process without handlers would."""
    with suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def end_as(status: int) -> NoReturn:
    """End with the job's exit code, or by its signal if that is negative."""
    if status < 0:
        # A core file of logwatch would replace the job's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        take_default_action(-status)
    # The first process of a container is immune to its own signals.
    os._exit(status if status >= 0 else 128 - status)
