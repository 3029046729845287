"""The stored format of the Python parser's state, and the conversion to and from it.

It is part of the watcher's state, so any change to these models needs a new version of that: see
``logwatch.monitor.state.migration``. They use no type of the parser, which can be renamed freely.
The fields with a default are those that version 1 of the state does not have.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from pydantic import ConfigDict, TypeAdapter

from logwatch.model.source import SourceLine
from logwatch.parse.python.frames import Trace
from logwatch.parse.python.message import DecodedFailure, OpenMessage, Part, RawPart
from logwatch.parse.python.stream_state import Crash, PytestRun, Raised, StreamState

#: A line's number, pytest's mark, the indentation, the text, a pattern, and where that matched.
RawPartRow = tuple[int, str, int, str, str, int]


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
    raw: list[RawPartRow] = field(default_factory=list)
    statement_lines: list[tuple[int, str]] = field(default_factory=list)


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
    #: ``PytestRun.reported`` and ``PytestRun.unnamed``, under their names in version 1.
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
    raw: list[RawPartRow] = field(default_factory=list)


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
class StreamRow(_Row):
    label: str
    host: str = ""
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
    check_call: tuple[int, str] | None = None
    raised: RaisedRow | None
    marked: bool
    message: MessageRow | None
    held: list[FailureRow]
    sent: list[dict[str, str]]
    contexts: dict[str, dict[str, str]]


#: The key of the latest writer, and each writer's state by its key.
SavedStates = tuple[str, dict[str, StreamRow]]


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


def _state_row(state: StreamState) -> StreamRow:
    return StreamRow(
        label=state.label,
        host=state.host,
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
        check_call=_line_row(state.check_call) if state.check_call else None,
        raised=_raised_row(state.raised) if state.raised else None,
        marked=state.marked,
        message=_message_row(state.message) if state.message else None,
        held=[_failure_row(failure) for failure in state.held],
        sent=state.sent,
        contexts=state.contexts,
    )


def _state_from(row: StreamRow) -> StreamState:
    return StreamState(
        label=row.label,
        host=row.host,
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
        check_call=SourceLine(*row.check_call) if row.check_call else None,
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
        told=session.reported,
        headless=session.unnamed,
        crashes=[_crash_row(crash) for crash in session.crashes],
    )


def _session_from(row: SessionRow) -> PytestRun:
    return PytestRun(
        part=row.part,
        until=row.until,
        had_failures=row.had_failures,
        reported=row.told,
        unnamed=row.headless,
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
        parts=[_part_row(part) for part in message.parts],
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
        parts=[_part_from(part) for part in row.parts],
        raised=row.raised,
        statement=row.statement,
        idle=row.idle,
    )


def _failure_row(failure: DecodedFailure) -> FailureRow:
    return FailureRow(
        line=failure.line,
        fields=failure.fields,
        samples=failure.samples,
        raw=[_raw_row(raw) for raw in failure.raw],
        statement_lines=[_line_row(line) for line in failure.statement_lines],
    )


def _failure_from(row: FailureRow) -> DecodedFailure:
    return DecodedFailure(
        line=row.line,
        fields=row.fields,
        samples=row.samples,
        raw=[_raw_from(raw) for raw in row.raw],
        statement_lines=[SourceLine(*line) for line in row.statement_lines],
    )


def _part_row(part: Part) -> PartRow:
    raw = [_raw_row(raw) for raw in part.raw]
    return PartRow(line=part.line, fields=part.fields, gap=part.gap, raw=raw)


def _part_from(row: PartRow) -> Part:
    raw = [_raw_from(raw) for raw in row.raw]
    return Part(line=row.line, fields=row.fields, gap=row.gap, raw=raw)


def _raw_row(raw: RawPart) -> RawPartRow:
    return raw.line, raw.mark, raw.indent, raw.text, raw.pattern, raw.start


def _raw_from(row: RawPartRow) -> RawPart:
    line, mark, indent, text, pattern, start = row
    return RawPart(line=line, mark=mark, indent=indent, text=text, pattern=pattern, start=start)


def _line_row(line: SourceLine) -> tuple[int, str]:
    return line.number, line.text
