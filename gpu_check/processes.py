"""Run commands under one deadline, so that the test ends in time whatever hangs."""

import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

#: Only this much of any file is read or archived. A job's log is about a hundredth of it.
MAX_FILE_BYTES = 8 << 20
#: A process that is stuck in the GPU's driver outlives SIGKILL, and is left after this long.
_KILL_SECONDS = 2
_MAX_QUOTED = 200
#: XLA's fatal message, a Python exception, or logwatch's complaint.
_CAUSE = re.compile(
    r"^(?:F\d{4} |\S+ \S+ F |[\w.]*(?:Error|Exception): |logwatch: ).*", re.MULTILINE
)


class OutOfTimeError(Exception):
    """The test's time is used up, so a command was not started."""


class Finished(NamedTuple):
    #: None if it was stopped at its time limit, or could not be started.
    status: int | None
    #: How it ended, as a clause, with the last error that it printed.
    ending: str


class Runner:
    """Runs commands in a folder, one at a time, until ``seconds`` have passed."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder = folder
        #: Each command as a line of shell, with the variables that were set for it.
        self.history: list[str] = []
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds

    def share_left(self) -> float:
        return (self._deadline - time.monotonic()) / self._seconds

    def run(
        self,
        command: Sequence[str],
        settings: Mapping[str, str],
        *,
        share: float,
        log: Path,
        output: Path | None = None,
    ) -> Finished:
        """Run a command for at most a ``share`` of the test's time.

        Its standard error goes to ``log``, and its standard output to ``output`` or else there too.

        Raises:
            OutOfTimeError: no time is left.
        """
        limit = min(share, self.share_left()) * self._seconds
        if limit <= 0:
            raise OutOfTimeError
        assignments = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
        self.history.append(" ".join([*assignments, shlex.join(command)]))
        log.parent.mkdir(parents=True, exist_ok=True)
        # Files, not pipes: a child that outlives the command cannot hold up their reading.
        with log.open("ab") as errors, (output or log).open("ab") as printed:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env=_inherited() | dict(settings),
                    stdin=subprocess.DEVNULL,
                    stdout=printed,
                    stderr=errors,
                    start_new_session=True,
                )
            except OSError as error:
                return Finished(None, f"{command[0]} cannot be run: {error.strerror}")
        try:
            status = process.wait(limit)
        except subprocess.TimeoutExpired:
            return Finished(None, f"it was stopped after {limit:.0f} s")
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_KILL_SECONDS)
        how = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        text = read_text(log).strip()
        cause = (_CAUSE.findall(text) or text.splitlines() or [""])[-1][:_MAX_QUOTED]
        return Finished(status, f"it {how}: {cause}" if cause else f"it {how}")


def read_text(file: Path) -> str:
    """Return the start of a file, or nothing if it was never written."""
    if not file.is_file():
        return ""
    with file.open("rb") as stream:
        return stream.read(MAX_FILE_BYTES).decode(errors="replace")


def _inherited() -> dict[str, str]:
    """Return the environment without the settings that would change or hide what XLA does."""
    dropped = ("JAX_", "XLA_", "TF_CPP_", "LOGWATCH_", "NVIDIA_TF32_OVERRIDE")
    # A machine may need this one for jax to start at all.
    needed = "JAX_SKIP_CUDA_CONSTRAINTS_CHECK"
    return {k: v for k, v in os.environ.items() if k == needed or not k.startswith(dropped)}
