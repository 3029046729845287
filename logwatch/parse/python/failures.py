"""Build one writer's messages from their lines, give them names, and send each failure once."""

import math
import re
from collections.abc import Callable
from functools import partial

from logwatch.model.comparison import Comparison
from logwatch.model.fields import parse_fields
from logwatch.model.source import Writer
from logwatch.parse.catalog import MAX_FIELD, Catalog, Rule
from logwatch.parse.decoders import decoder_named
from logwatch.parse.python.frames import Trace
from logwatch.parse.python.matching import PatternHit, matcher_for
from logwatch.parse.python.message import (
    DecodedFailure,
    Decoder,
    Fields,
    OpenMessage,
    Part,
    RawPart,
)
from logwatch.parse.python.quoting import quote_failure, quote_statement
from logwatch.parse.python.stream_state import StreamState

#: What tells two failures of one test apart.
_FIGURES = ("config", "failing", "elements", "max_abs", "max_rel", "shown_candidate", "tag")
#: A message that gathers is divided at its next opening line after half of these.
_MAX_PARTS = 400
_MAX_REMEMBERED = 512
_MAX_TOLD = 20_000
_MAX_OTHER = 300
#: A message's line is kept for quoting up to this length, which is the longest that a field has.
_MAX_RAW = MAX_FIELD
#: An exception's message starts within this many lines, unless a heading will end it or its
#: statement is a check; and after nothing but the names of exceptions.
_LEAD_LINES = 4
_LEAD = re.compile(r"(?:[\w.]*(?:Error|Exception): *)*")
_UNSEEN_NOTICE = (
    "A test failed with an assertion, but the log does not show enough of it to tell whether it is "
    "a mismatch. Run it again with full tracebacks, as pytest's --tb=short gives."
)
_FORGOTTEN_NOTICE = (
    "One run of pytest has more failures than logwatch remembers, so its summary may count the "
    "earliest a second time."
)


class FailureCollector:
    """The part of reading a story that depends on the format files."""

    def __init__(
        self,
        state: StreamState,
        catalog: Catalog,
        send: Callable[[Comparison], object],
        unparsed: Callable[[int, str], None],
        notice: Callable[[int, str], None],
    ) -> None:
        self._notice = notice
        self._state = state
        self._formats = catalog.formats
        self._matcher = matcher_for(catalog)
        self._send = send
        self._unparsed = unparsed
        #: How many patterns have matched, or should have.
        self.matched = 0
        #: The ``E`` mark and the indentation of the line that is being read, which quotes keep.
        self.margin = ("", 0)

    def read(self, number: int, text: str, *, raised: bool = False) -> bool:
        """Take a line that is not source code. Return whether it was part of an exception's text.

        Args:
            raised: whether it is known to be.
        """
        state = self._state
        expected = state.message.expects if state.message else ()
        is_first = raised and "Assertion" in text
        matches, uncovered = self._matcher.find(text, expected, raised=is_first)
        self.matched += len(matches) + uncovered
        if uncovered and not state.repeat:
            self._unparsed(number, text)
        taken = [self._take(number, text, found, raised) for found in matches]
        message = state.message
        if message is None:
            return any(taken)
        if not any(taken):
            message.idle += bool(text)
            if len(message.parts) == 1 or (
                len(message.parts) == 2 and "other" in message.parts[1].fields
            ):
                raw = RawPart(number, *self.margin, text[:_MAX_OTHER], "", 0)
                message.parts.append(Part(number, {"other": raw.text}, raw=[raw]))
        if message.idle >= self._decoder(message).patience(message):
            self.close()
        return any(taken) and message.raised

    def opens(self, text: str) -> bool:
        """Say whether a line is surely the start of a message, and not code that holds one."""
        matches = self._matcher.find(text, ())[0]
        return any(found.anchored and not found.start for found in matches)

    def _take(self, number: int, text: str, found: PatternHit, raised: bool) -> bool:
        state, rule = self._state, found.rule
        if rule.role == "context":
            state.contexts[rule.file] = found.fields
            return False
        if not (state.message and self._joins(state.message, found)):
            if not (rule.role == "opens" or found.anchored or _is_cued(rule, text)):
                return False
            self.close()
            self._open(number, rule, raised or self._may_be_raised(text[: found.start]))
        message = state.message
        assert message
        if rule.spec.pattern not in message.seen:
            message.seen.append(rule.spec.pattern)
        context = {} if message.parts else state.contexts.get(rule.file, {})
        raw = RawPart(number, *self.margin, text[:_MAX_RAW], rule.spec.pattern, found.start)
        message.parts.append(Part(number, context | found.fields, message.idle, [raw]))
        message.idle = 0
        if rule.spec.last or len(message.parts) >= _MAX_PARTS:
            self.close()
        return True

    def _joins(self, message: OpenMessage, found: PatternHit) -> bool:
        spec = found.rule.spec
        groups = (spec.group, *spec.then) if spec.role == "detail" else (spec.group,)
        if not any(group in message.expects for group in groups):
            return False
        if self._decoder(message).gathers:
            return spec.role != "opens" or len(message.parts) < _MAX_PARTS // 2
        if spec.role == "opens":  # the message that an autotuner's line quotes
            return found.rule.file != message.file and len(message.seen) == 1
        return not (found.anchored and spec.pattern in message.seen)

    def _may_be_raised(self, lead: str) -> bool:
        state = self._state
        if not state.raised or state.raised.explained:
            return False
        is_bounded = state.session.part == "summary" if state.summarised else bool(state.test)
        if state.quiet > _LEAD_LINES and not (is_bounded or self._bare()):
            return False
        if state.raised.announces:
            return bool(_LEAD.fullmatch(lead[:_MAX_OTHER]))
        return not lead and (
            state.quiet <= 1 or state.summarised or "Assertion" in state.raised.text
        )

    def _open(self, number: int, rule: Rule, raised: bool) -> None:
        state, spec = self._state, rule.spec
        expects = [*([spec.group] if spec.group else []), *spec.then]
        state.message = OpenMessage(number, rule.file, expects)
        if raised and state.raised:
            state.message.raised, state.message.statement = True, state.trace.statement
            if not state.raised.explained and self._bare():
                state.message.line = state.raised.line  # where the watcher may have counted it
            state.raised.explained = True

    def _decoder(self, message: OpenMessage) -> Decoder:
        spec = self._formats.get(message.file)
        return decoder_named(spec.decoder if spec and spec.decoder else "plain")

    def close(self, *, hold: bool = False) -> None:
        """End the open message. A printout is held if a traceback may tell its failure again."""
        state = self._state
        message, state.message = state.message, None
        if message is None:
            return
        try:
            failures = self._decoder(message).decode(message)
        except (KeyError, ValueError):  # a user's patterns may not give what the decoder needs
            fields = message.parts[0].fields
            self._unparsed(message.line, max(fields.values(), key=len))
            return
        for failure in failures:
            if not self._decoder(message).gathers:
                failure.raw = [raw for part in message.parts for raw in part.raw]
            is_printout = failure.fields["source"] == "script"
            if is_printout and not message.raised and self._is_aside(failure):
                continue
            if message.raised or (is_printout and (hold or state.session.part == "crashes")):
                self._hold(failure)
            else:
                if state.captured and is_printout:
                    failure.fields |= state.test
                self._send_once(failure)

    def _is_aside(self, printout: DecodedFailure) -> bool:
        """Say whether a test prints an error along the way, and pytest has the last word."""
        state = self._state
        if state.session.part == "running":
            return printout.fields.get("verdict", "FAILED") == "FAILED"  # none, or pytest's own
        told = any(failure.fields["source"] != "script" for failure in state.held)
        return told and state.session.part == "crashes"

    def end_exception(self) -> None:
        """End an exception's text. One without a message can be a mismatch by its statement."""
        state = self._state
        self.close()
        if state.raised and not state.raised.explained:
            if fields := self._bare():
                lines = quote_statement(state.check_call, state.raised, fields)
                self._hold(DecodedFailure(state.raised.line, fields, statement_lines=lines))
            elif self._may_hide_a_mismatch(state.raised.text.strip()):
                self._notice(state.raised.line, _UNSEEN_NOTICE)
        state.raised = None

    def _may_hide_a_mismatch(self, text: str) -> bool:
        """NumPy's message starts on a second line, and only its statement tells MLX's apart."""
        state = self._state
        if state.summarised and (state.repeat or state.session.had_failures):
            return False
        if "array(False, dtype=bool)" in text:
            statement = state.trace.own_statement or state.trace.statement
            return not statement or statement.count("(") > statement.count(")")
        is_cut = text.endswith("...") and "AssertionError: ".startswith(text.removesuffix("..."))
        return state.summarised and (is_cut or text == "AssertionError:")

    def _bare(self) -> Fields | None:
        trace, raised = self._state.trace, self._state.raised
        assert raised
        if not raised.text.startswith(("AssertionError", "assert ")):
            return None
        return self._matcher.quoted(f"{trace.own_statement}\n{trace.statement}\n{raised.text}")

    def _hold(self, failure: DecodedFailure) -> None:
        held = self._state.held
        for earlier in held:
            if _may_be_one(earlier.fields, failure.fields):
                # The later telling wraps the earlier one, unless it only has less to say.
                if len(failure.fields) >= len(earlier.fields) or "config" in failure.fields:
                    if failure.fields != earlier.fields:
                        earlier.raw = [*earlier.raw, *failure.raw][:_MAX_PARTS]
                    earlier.fields, earlier.samples = failure.fields, failure.samples
                return
        held.append(failure)
        if len(held) > _MAX_REMEMBERED:
            self.release()

    def release(self, trace: Trace | None = None) -> None:
        """Send the failures of a traceback, which has ended."""
        state = self._state
        held, state.held = state.held, []
        for failure in held:
            own = failure.fields
            failure.fields = (trace or state.trace).fields(state.test, own["source"]) | own
            failure.fields |= state.test
            self._send_once(failure)

    def _send_once(self, failure: DecodedFailure) -> None:
        state, fields = self._state, failure.fields
        session = state.session
        figures = {name: fields[name] for name in (*_FIGURES, "source") if name in fields}
        if state.test or state.captured or state.marked:
            if state.repeat or self._is_told(figures):
                return
            state.sent = [*state.sent[-_MAX_REMEMBERED:], figures]
        if fields.get("runner") == "pytest" and not state.summarised:
            session.told[fields["key"]] = session.told[subtest_key(fields)] = True
            while len(session.told) > _MAX_TOLD:
                self._notice(failure.line, _FORGOTTEN_NOTICE)
                del session.told[next(iter(session.told))]
        elif (state.summarised or session.part == "summary") and _take_like(
            session.headless, figures
        ):
            return
        elif state.mode == "raised" and state.marked and not state.test:
            session.headless = [*session.headless[-_MAX_REMEMBERED:], figures]
        for name in ("tag", "key", "verdict"):
            fields.pop(name, None)
        indices = tuple(sample[0] for sample in failure.samples)
        candidate, reference = (tuple(float(s[side]) for s in failure.samples) for side in (1, 2))
        writer, typed = Writer(state.label, host=state.host), parse_fields(fields)
        lines = partial(quote_failure, failure, self._matcher)
        self._send(
            Comparison(failure.line, writer, "", indices, candidate, reference, typed, (), lines)
        )

    def _is_told(self, figures: Fields) -> bool:
        """Say whether a test's output only repeats its failure, or the test has passed."""
        state = self._state
        if state.session.part == "passes" and "config" not in figures:
            return True
        if figures["source"] == "script":
            return any(earlier["source"] != "script" for earlier in state.sent)
        return state.captured and any(_may_be_one(earlier, figures) for earlier in state.sent)


def subtest_key(test: Fields) -> str:
    return f"{test['key']} {test.get('parameters', '')}"


def _is_cued(rule: Rule, text: str) -> bool:
    return rule.spec.cue is not None and rule.spec.cue in text


def _take_like(earlier: list[Fields], figures: Fields) -> bool:
    for number, other in enumerate(earlier):
        if other["source"] == figures["source"] and _may_be_one(other, figures):
            del earlier[number]
            return True
    return False


def _may_be_one(one: Fields, other: Fields) -> bool:
    """Say whether no figure tells two failures apart. Either may be cut short."""
    if (one["source"] == "script") != (other["source"] == "script"):  # it rounds as it likes
        try:
            return math.isclose(float(one["max_abs"]), float(other["max_abs"]), rel_tol=5e-3)
        except (KeyError, ValueError):
            return True
    return all(
        one[name] == other[name]
        for name in _FIGURES
        if name in one and name in other and not (name == "shown_candidate" and "failing" in one)
    )
