"""All that is remembered of one writer's Python output. ``story_rows`` saves it."""

from dataclasses import dataclass, field
from typing import Literal

from logwatch.model.source import SourceLine
from logwatch.parse.python.frames import Trace
from logwatch.parse.python.message import DecodedFailure, Fields, OpenMessage

#: ``source`` is pytest's traceback, ``frames`` Python's, and ``statement`` the end of either in a
#: paste that starts there. ``raised`` is what follows them.
Mode = Literal["idle", "source", "frames", "statement", "raised"]


@dataclass(slots=True)
class Raised:
    """An exception whose text is being read."""

    line: int
    text: str
    #: Whether a message has been found in it.
    explained: bool = False

    @property
    def first_line(self) -> str:
        """The text without pytest's explanations, which are appended after an ellipsis."""
        return self.text.partition(" ... ")[0]

    @property
    def announces(self) -> bool:
        """Whether its first line leads up to another exception's text."""
        return self.text.endswith(":") and self.text != "AssertionError:"


@dataclass(slots=True)
class Crash:
    """An entry of ``--tb=line``, which only the summary gives a name."""

    text: str
    failures: list[DecodedFailure]
    trace: Trace


@dataclass(slots=True)
class PytestRun:
    """One run of pytest."""

    #: The part of the report, or "" outside one, and the line at which it is given up.
    part: str = ""
    until: int = 0
    had_failures: bool = False
    #: The tests that have had a mismatch, and the figures of those whose heading was cut off.
    told: dict[str, bool] = field(default_factory=dict)
    headless: list[Fields] = field(default_factory=list)
    crashes: list[Crash] = field(default_factory=list)


@dataclass(slots=True)
class StreamState:
    label: str
    host: str
    mode: Mode = "idle"
    #: The writer's latest line, and how many have gone by since one that belonged to the mode.
    line: int = 0
    quiet: int = 0
    #: What stood before the heading or traceback: the margin, and any unknown text.
    indent: int = 0
    quotes: int = 0
    prefix: str = ""
    session: PytestRun = field(default_factory=PytestRun)
    #: The fields of the test whose report this is.
    test: Fields = field(default_factory=dict)
    #: Whether this is the test's captured output; its line of the summary; a repeat there.
    captured: bool = False
    summarised: bool = False
    repeat: bool = False
    trace: Trace = field(default_factory=Trace)
    #: Whether source lines belong to the failing statement, and whether a traceback may follow.
    in_statement: bool = False
    chained: bool = False
    in_group: bool = False
    #: The latest call of a check in the source code, to quote if its exception has no message.
    check_call: SourceLine | None = None
    raised: Raised | None = None
    #: Whether pytest has marked the latest exception's lines with E.
    marked: bool = False
    message: OpenMessage | None = None
    #: Failures that wait for the rest of their traceback, and the figures of the test's others.
    held: list[DecodedFailure] = field(default_factory=list)
    sent: list[Fields] = field(default_factory=list)
    #: What the latest context line of each format file said.
    contexts: dict[str, Fields] = field(default_factory=dict)

    @property
    def follows(self) -> bool:
        """Whether every line of the writer is needed."""
        return self.mode != "idle" or self.message is not None

    @property
    def is_blank(self) -> bool:
        session = self.session
        return not (
            self.follows or self.contexts or session.part or session.told or session.headless
        )

    def first_lines(self) -> list[int]:
        """Return the lines at which the failures that are still to be sent may start."""
        waiting = [*self.held, *(f for crash in self.session.crashes for f in crash.failures)]
        lines = [failure.line for failure in waiting]
        if self.message:
            lines += [self.message.line, *(part.line for part in self.message.parts)]
        if self.raised and not self.raised.explained:
            lines.append(self.raised.line)
        return lines
