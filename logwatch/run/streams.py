"""Copy the job's standard output and error to logwatch's own, without changing a byte."""

import fcntl
import os
import select
import termios
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from logwatch.read.sources import describe

#: Linux's default limit for a pipe's buffer. A large one lets the job write on while we are busy.
_PIPE_BYTES = 1 << 20
_READ_BYTES = 256 << 10
#: After a read of fewer bytes than this, the pump sleeps this long to let more gather.
_FEW_BYTES = 16 << 10
_BATCH_SECONDS = 0.001
#: How long output is awaited after the job's end, from a tee that it started or from a daemon.
_GRACE_SECONDS = 0.5


@dataclass
class JobStream:
    """A pipe or a pseudo-terminal that the job writes to in place of logwatch's output."""

    name: str
    #: The job's descriptors that lead here. The first is also where the bytes go on to.
    numbers: tuple[int, ...]
    #: The end that logwatch reads, and the end that the job writes.
    source: int
    job_end: int
    is_terminal: bool

    def copy_size(self) -> None:
        """Give the pseudo-terminal the real terminal's window size."""
        if self.is_terminal:
            with suppress(OSError, termios.error):
                termios.tcsetwinsize(self.source, termios.tcgetwinsize(self.numbers[0]))


def open_streams() -> list[JobStream]:
    """Open the job's streams. Output and error share one if they go to the same place.

    That keeps the order of their bytes.
    """
    closed = []
    # Fill each closed standard descriptor, so that no pipe gets its number. These close on exec.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        closed.append(spare)
    os.close(spare)
    if not {1, 2} & set(closed) and os.path.sameopenfile(1, 2):
        return [_open("output", (1, 2))]
    return [_open(name, (n,)) for name, n in (("stdout", 1), ("stderr", 2)) if n not in closed]


def _open(name: str, numbers: tuple[int, ...]) -> JobStream:
    if not os.isatty(numbers[0]):
        source, job_end = os.pipe()
        with suppress(OSError, AttributeError):
            fcntl.fcntl(source, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return JobStream(name, numbers, source, job_end, False)
    source, job_end = os.openpty()
    settings = termios.tcgetattr(numbers[0])
    # The real terminal translates line ends, so this one must not do that too.
    settings[1] &= ~termios.OPOST
    termios.tcsetattr(job_end, termios.TCSANOW, settings)
    stream = JobStream(name, numbers, source, job_end, True)
    stream.copy_size()
    return stream


class Pump:
    """Copies a stream on a thread of its own, so that a slow reader of one holds up no other."""

    def __init__(
        self, stream: JobStream, listener: Callable[[bytes], None], on_broken: Callable[[], None]
    ) -> None:
        self.stream = stream
        #: Why some output could not be passed on.
        self.failure: str | None = None
        self.ends_a_line = True
        #: Whether all that could write to the stream have closed it, or its reader has left.
        self.at_end = False
        self._listener, self._on_broken = listener, on_broken
        self._deadline: float | None = None
        self._caught_up = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def job_ended(self) -> None:
        self._deadline = time.monotonic() + _GRACE_SECONDS

    def catch_up(self) -> None:
        """Wait for what the job wrote, but not for a daemon that it left behind."""
        self._caught_up.wait()

    def join(self) -> None:
        self._thread.join()

    def _work(self) -> None:
        try:
            self._copy()
        except BrokenPipeError:
            # The job's next write fails, as it would have without logwatch.
            os.close(self.stream.source)
            self._on_broken()
        finally:
            self.at_end = True
            self._caught_up.set()

    def _copy(self) -> None:
        poll = select.poll()
        poll.register(self.stream.source, select.POLLIN)
        since_end = 0
        while True:
            deadline = self._deadline
            late = deadline is not None and time.monotonic() > deadline
            data = self._read() if poll.poll(_GRACE_SECONDS * 1000 / 2) else None
            if data == b"":
                return
            if data:
                try:
                    self._write(data)
                finally:
                    self._listener(data)
                since_end += len(data) if deadline else 0
                if len(data) < _FEW_BYTES and not self.stream.is_terminal:
                    # Waking for each line would cost a core, and slow the job's writes.
                    time.sleep(_BATCH_SECONDS)
            # Once a whole pipe's worth has come since the job's end, the rest is a daemon's.
            if late and (not data or since_end >= _PIPE_BYTES or self._is_empty()):
                self._caught_up.set()

    def _is_empty(self) -> bool:
        return not select.select([self.stream.source], [], [], 0)[0]

    def _read(self) -> bytes:
        try:
            return os.read(self.stream.source, _READ_BYTES)
        except OSError:  # how a terminal says that all writers have gone
            return b""

    def _write(self, data: bytes) -> None:
        self.ends_a_line = data.endswith(b"\n")
        target, rest = self.stream.numbers[0], memoryview(data)
        while rest:
            try:
                rest = rest[os.write(target, rest) :]
            except BlockingIOError:
                select.select([], [target], [])
            except (BrokenPipeError, ConnectionResetError) as error:
                raise BrokenPipeError from error
            except OSError as error:
                self.failure = describe(error)
                return
