"""What a test runner printed of the tests that it ran, apart from their failures."""

from dataclasses import dataclass, field
from typing import NamedTuple


class NamedTest(NamedTuple):
    """A test as a line names it. ``file`` is "" where the line does not give it."""

    file: str
    #: ``Class.function`` or ``function``.
    test: str
    parameters: str


@dataclass(slots=True)
class RunnerSession:
    """One call of pytest or unittest."""

    passed: set[NamedTest] = field(default_factory=set)
    failed: set[NamedTest] = field(default_factory=set)
    skipped: set[NamedTest] = field(default_factory=set)
    #: By file, a character for each test: ``.`` for a pass, ``F`` for a failure, ``s`` for a skip.
    progress: dict[str, str] = field(default_factory=dict)
    #: From the closing line, which a session that was killed lacks.
    total: int | None = None
    failures: int = 0
    skips: int = 0
    deselected: int = 0
    #: Whether it stopped before its last test.
    is_cut: bool = False
