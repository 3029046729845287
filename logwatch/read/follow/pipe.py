"""Read a pipe in a thread of its own, so that whoever writes to it never waits for the parser."""

import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from logwatch.read.sources import STDIN, describe

#: The unparsed bytes held in memory. Past this the writer has to wait.
_MAX_WAITING = 64 << 20
_READ = 1 << 20
#: How long a read waits before it checks for a request to stop.
_WAIT_SECONDS = 0.2
#: How long the last bytes may take to be copied, before the watcher exits without them.
_HAND_OVER_SECONDS = 2.0
#: A stored log fills a pipe at once, while a job writes as it goes. A writer that stays below this
#: many bytes a second for this many seconds is taken for a running job. The figures are a
#: judgement: cat is a thousand times as fast.
_JOB_RATE, _JOB_SECONDS = 1 << 20, 1.0


class Pipe:
    """Standard input, or a named pipe. With ``tee``, its bytes also go to standard output."""

    def __init__(
        self, path: str, *, tee: bool, wake: Callable[[], None], lasting: bool = False
    ) -> None:
        """A ``lasting`` named pipe does not end with its writer, but waits for the next."""
        self.path = path
        self._tee = tee
        # The pipe that a shell makes for <(command) never gets another writer.
        self._lasting = lasting and not path.startswith(("/dev/fd/", "/dev/stdin", "/proc/"))
        self._stopping = False
        #: Whether the reading ended before the writing did.
        self.was_stopped = False
        self._wake = wake
        self._pieces: deque[bytes] = deque()
        self._room = threading.Condition()
        self._closed = False
        self._keeping = True
        self.behind = 0
        self._is_job = False
        #: The bytes that were already waiting when the writer was found to be a job.
        self._backlog = 0
        #: When the present measurement of the rate began, and the bytes since.
        self._measured: tuple[float, int] | None = None
        #: Why reading or copying failed, for whoever reports it.
        self.troubles: deque[str] = deque()
        self._thread = threading.Thread(target=self._run, name="logwatch-pipe", daemon=True)
        self._thread.start()

    @property
    def has_ended(self) -> bool:
        return self._closed and not self._pieces

    @property
    def is_live(self) -> bool:
        """Whether the next bytes come from a running job, and not from a stored log."""
        return self._is_job and self._backlog <= 0

    def take(self, limit: int) -> Iterator[bytes]:
        """Yield what has arrived, up to about so many bytes."""
        while limit > 0 and self._pieces:
            with self._room:
                piece = self._pieces.popleft()
                self.behind -= len(piece)
                self._backlog -= len(piece)
                self._room.notify()
            limit -= len(piece)
            yield piece

    def only_copy(self) -> None:
        """Stop keeping the bytes, copy the rest to standard output, and return at the end."""
        with self._room:
            self._keeping = False
            self._room.notify()
        self._thread.join()

    def stop(self) -> None:
        """End the reading after what has already arrived."""
        self._stopping = True

    def hand_over(self) -> None:
        """Leave the copying to ``cat``, so that the job's writes still succeed after our exit."""
        with self._room:
            self._keeping, self._stopping = False, True
            self._room.notify()
        if self._tee:
            self._thread.join(_HAND_OVER_SECONDS)
        if self._tee and self.was_stopped:
            with suppress(OSError):
                quiet = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
                os.posix_spawnp("cat", ["cat"], os.environ, file_actions=quiet)

    def _pieces_of(self, descriptor: int) -> Iterator[bytes]:
        while True:
            is_last = self._stopping
            if select.select([descriptor], [], [], 0 if is_last else _WAIT_SECONDS)[0]:
                with suppress(BlockingIOError):
                    if not (piece := os.read(descriptor, _READ)):
                        return
                    yield piece
            if is_last:
                self.was_stopped = True
                return

    def _open(self) -> int:
        if self.path == STDIN:
            return 0
        if self._lasting and os.access(self.path, os.W_OK):
            return os.open(self.path, os.O_RDWR)  # being a writer too, we never see its end
        return os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)

    def _run(self) -> None:
        try:
            for piece in self._pieces_of(self._open()):
                if self._tee:
                    self._copy(piece)
                with self._room:
                    self._measure(len(piece))
                    self._room.wait_for(lambda: self.behind < _MAX_WAITING or not self._keeping)
                    if self._keeping:
                        self._pieces.append(piece)
                        self.behind += len(piece)
                self._wake()
        except OSError as error:
            self.troubles.append(describe(error))
        self._closed = True
        self._wake()

    def _measure(self, size: int) -> None:
        """Measure the writer's rate, to tell a running job from a stored log."""
        now = time.monotonic()
        began, total = self._measured or (now, 0)
        if now - began >= _JOB_SECONDS:
            if not self._is_job and total < _JOB_RATE * (now - began):
                self._is_job, self._backlog = True, self.behind
            began, total = now, 0
        # A writer that is held up here says nothing of its own pace.
        self._measured = (began, total + size) if self.behind < _MAX_WAITING else None

    def _copy(self, piece: bytes) -> None:
        rest = memoryview(piece)
        while rest:
            try:
                rest = rest[os.write(1, rest) :]
            except BlockingIOError:
                select.select([], [1], [])
            except OSError as error:
                # Reading goes on: a job must not die because its output cannot be shown.
                self._tee = False
                self.troubles.append(f"no longer copied to standard output: {describe(error)}")
                return
