"""The options and errors of a replay. This module imports no NumPy, so any command can use it."""

import sys
from typing import Literal, NamedTuple

from logwatch.model.errors import LogwatchError

#: Seconds. It is generous, because tuning a large fusion can take minutes.
TIMEOUT = 300.0


class ReplayError(LogwatchError):
    """A fusion cannot be replayed. The message is a clause that says why."""


class UnavailableError(ReplayError):
    """No fusion can be replayed: there is no such Python, no jax, or no GPU."""


class ReplayOptions(NamedTuple):
    python: str = sys.executable
    device: Literal["gpu", "cpu"] = "gpu"
    #: Seconds for each step of a worker: starting, compiling, one run.
    timeout: float = TIMEOUT
    #: A ``GpuTargetConfigProto`` as text, to compile for a GPU that this machine does not have.
    target: str | None = None
