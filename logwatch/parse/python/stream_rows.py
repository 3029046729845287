"""The stored format of the writers' stories, and the conversion to and from it, field by field.

It is part of the watcher's state, so any change to these models needs a new version of that: see
``logwatch.monitor.state.migration``. They use no type of the parser, which can be renamed freely.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from pydantic import ConfigDict, TypeAdapter

from logwatch.parse.python.frames import Trace
from logwatch.parse.python.message import DecodedFailure, OpenMessage, Part
from logwatch.parse.python.stream_state import Crash, PytestRun, Raised, StreamState


class _Row:
    __slots__ = ()
    __pydantic_config__ = ConfigDict(extra="forbid")


@dataclass(kw_only=True, slots=True)
class TraceRow(_Row):
    test_file: str
    file: str
    line: str
    statement: str
    own_statement: str
    in_own: bool
    assigned: list[tuple[str, str]]
    libraries: list[str]
    types: list[str]


@dataclass(kw_only=True, slots=True)
class FailureRow(_Row):
    line: int
    fields: dict[str, str]
    #: Index, candidate and reference.
    samples: list[tuple[int, str, str]]


@dataclass(kw_only=True, slots=True)
class CrashRow(_Row):
    text: str
    failures: list[FailureRow]
    trace: TraceRow


@dataclass(kw_only=True, slots=True)
class SessionRow(_Row):
    part: str
    until: int
    had_failures: bool
    told: dict[str, bool]
    headless: list[dict[str, str]]
    crashes: list[CrashRow]


@dataclass(kw_only=True, slots=True)
class RaisedRow(_Row):
    line: int
    text: str
    explained: bool


@dataclass(kw_only=True, slots=True)
class PartRow(_Row):
    line: int
    fields: dict[str, str]
    gap: int


@dataclass(kw_only=True, slots=True)
class MessageRow(_Row):
    line: int
    #: The name of a format file, then names of its groups, then the text of its patterns.
    file: str
    expects: list[str]
    seen: list[str]
    parts: list[PartRow]
    raised: bool
    statement: str
    idle: int


@dataclass(kw_only=True, slots=True)
class StoryRow(_Row):
    label: str
    mode: Literal["idle", "source", "frames", "statement", "raised"]
    line: int
    quiet: int
    indent: int
    quotes: int
    prefix: str
    session: SessionRow
    test: dict[str, str]
    captured: bool
    summarised: bool
    repeat: bool
    trace: TraceRow
    in_statement: bool
    chained: bool
    in_group: bool
    raised: RaisedRow | None
    marked: bool
    message: MessageRow | None
    held: list[FailureRow]
    sent: list[dict[str, str]]
    contexts: dict[str, dict[str, str]]


#: The key of the latest writer, and each writer's story by its key.
SavedStates = tuple[str, dict[str, StoryRow]]


def dump_states(latest: str, states: dict[str, StreamState]) -> str:
    rows = {key: _state_row(state) for key, state in states.items()}
    return _adapter().dump_json((latest, rows)).decode()


def load_states(text: str) -> tuple[str, dict[str, StreamState]]:
    """Raises pydantic's ValidationError if the text is not in this format."""
    latest, rows = _adapter().validate_json(text)
    return latest, {key: _state_from(row) for key, row in rows.items()}


@cache
def _adapter() -> TypeAdapter[SavedStates]:
    return TypeAdapter(SavedStates)


def _state_row(state: StreamState) -> StoryRow:
    return StoryRow(
        label=state.label,
        mode=state.mode,
        line=state.line,
        quiet=state.quiet,
        indent=state.indent,
        quotes=state.quotes,
        prefix=state.prefix,
        session=_session_row(state.session),
        test=state.test,
        captured=state.captured,
        summarised=state.summarised,
        repeat=state.repeat,
        trace=_trace_row(state.trace),
        in_statement=state.in_statement,
        chained=state.chained,
        in_group=state.in_group,
        raised=_raised_row(state.raised) if state.raised else None,
        marked=state.marked,
        message=_message_row(state.message) if state.message else None,
        held=[_failure_row(failure) for failure in state.held],
        sent=state.sent,
        contexts=state.contexts,
    )


def _state_from(row: StoryRow) -> StreamState:
    return StreamState(
        label=row.label,
        mode=row.mode,
        line=row.line,
        quiet=row.quiet,
        indent=row.indent,
        quotes=row.quotes,
        prefix=row.prefix,
        session=_session_from(row.session),
        test=row.test,
        captured=row.captured,
        summarised=row.summarised,
        repeat=row.repeat,
        trace=_trace_from(row.trace),
        in_statement=row.in_statement,
        chained=row.chained,
        in_group=row.in_group,
        raised=_raised_from(row.raised) if row.raised else None,
        marked=row.marked,
        message=_message_from(row.message) if row.message else None,
        held=[_failure_from(failure) for failure in row.held],
        sent=row.sent,
        contexts=row.contexts,
    )


def _session_row(session: PytestRun) -> SessionRow:
    return SessionRow(
        part=session.part,
        until=session.until,
        had_failures=session.had_failures,
        told=session.told,
        headless=session.headless,
        crashes=[_crash_row(crash) for crash in session.crashes],
    )


def _session_from(row: SessionRow) -> PytestRun:
    return PytestRun(
        part=row.part,
        until=row.until,
        had_failures=row.had_failures,
        told=row.told,
        headless=row.headless,
        crashes=[_crash_from(crash) for crash in row.crashes],
    )


def _crash_row(crash: Crash) -> CrashRow:
    failures = [_failure_row(failure) for failure in crash.failures]
    return CrashRow(text=crash.text, failures=failures, trace=_trace_row(crash.trace))


def _crash_from(row: CrashRow) -> Crash:
    failures = [_failure_from(failure) for failure in row.failures]
    return Crash(text=row.text, failures=failures, trace=_trace_from(row.trace))


def _trace_row(trace: Trace) -> TraceRow:
    return TraceRow(
        test_file=trace.test_file,
        file=trace.file,
        line=trace.line,
        statement=trace.statement,
        own_statement=trace.own_statement,
        in_own=trace.in_own,
        assigned=trace.assigned,
        libraries=trace.libraries,
        types=trace.types,
    )


def _trace_from(row: TraceRow) -> Trace:
    return Trace(
        test_file=row.test_file,
        file=row.file,
        line=row.line,
        statement=row.statement,
        own_statement=row.own_statement,
        in_own=row.in_own,
        assigned=row.assigned,
        libraries=row.libraries,
        types=row.types,
    )


def _raised_row(raised: Raised) -> RaisedRow:
    return RaisedRow(line=raised.line, text=raised.text, explained=raised.explained)


def _raised_from(row: RaisedRow) -> Raised:
    return Raised(line=row.line, text=row.text, explained=row.explained)


def _message_row(message: OpenMessage) -> MessageRow:
    return MessageRow(
        line=message.line,
        file=message.file,
        expects=message.expects,
        seen=message.seen,
        parts=[PartRow(line=part.line, fields=part.fields, gap=part.gap) for part in message.parts],
        raised=message.raised,
        statement=message.statement,
        idle=message.idle,
    )


def _message_from(row: MessageRow) -> OpenMessage:
    return OpenMessage(
        line=row.line,
        file=row.file,
        expects=row.expects,
        seen=row.seen,
        parts=[Part(line=part.line, fields=part.fields, gap=part.gap) for part in row.parts],
        raised=row.raised,
        statement=row.statement,
        idle=row.idle,
    )


def _failure_row(failure: DecodedFailure) -> FailureRow:
    return FailureRow(line=failure.line, fields=failure.fields, samples=failure.samples)


def _failure_from(row: FailureRow) -> DecodedFailure:
    return DecodedFailure(line=row.line, fields=row.fields, samples=row.samples)
