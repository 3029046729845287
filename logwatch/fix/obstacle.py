"""The reason that a kernel gets no pin."""

from enum import Enum, auto


class Need(Enum):
    """The evidence that could remove the obstacle."""

    DUMP = auto()
    AUTOTUNE_LOG = auto()
    KEY = auto()
    WHOLE_LOG = auto()
    REPLAY = auto()
    GPU = auto()
    ONE_JOB = auto()


class NoPinError(Exception):
    """The message is a sentence that says why."""

    def __init__(self, why: str, need: Need | None = None) -> None:
        super().__init__(why)
        self.need = need
