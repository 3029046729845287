"""How to replay, and what can go wrong. This module is light enough for any command to import."""

import sys
from typing import Literal, NamedTuple

from logwatch.model.errors import LogwatchError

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
    #: The description of a GPU that is not there, to compile for.
    target: str | None = None
