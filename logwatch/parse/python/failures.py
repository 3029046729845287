"""Build one writer's messages from their lines, give them names, and send each failure once."""

import math
import re
from collections.abc import Callable

from logwatch.model.comparison import Comparison
from logwatch.parse.catalog import Catalog, Rule
from logwatch.parse.decoders import decoder_named
from logwatch.parse.python.frames import Trace
from logwatch.parse.python.matching import Found, matcher_for
from logwatch.parse.python.message import Decoder, Failure, Fields, Message, Part
from logwatch.parse.python.stream_state import Story

#: What tells two failures of one test apart.
_FIGURES = ("config", "failing", "elements", "max_abs", "max_rel", "shown_candidate", "tag")
#: A message that gathers is divided at its next opening line after half of these.
_MAX_PARTS = 400
_MAX_REMEMBERED = 512
_MAX_TOLD = 20_000
_MAX_OTHER = 300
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


class Failures:
    """The part of reading a story that depends on the format files."""

    def __init__(
        self,
        story: Story,
        catalog: Catalog,
        send: Callable[[Comparison], object],
        unparsed: Callable[[int, str], None],
        notice: Callable[[int, str], None],
    ) -> None:
        self._notice = notice
        self._story = story
        self._formats = catalog.formats
        self._matcher = matcher_for(catalog)
        self._send = send
        self._unparsed = unparsed
        #: How many patterns have matched, or should have.
        self.matched = 0

    def read(self, number: int, text: str, *, raised: bool = False) -> bool:
        """Take a line that is not source code. Return whether it was part of an exception's text.

        Args:
            raised: whether it is known to be.
        """
        story = self._story
        expected = story.message.expects if story.message else ()
        is_first = raised and "Assertion" in text
        matches, uncovered = self._matcher.find(text, expected, raised=is_first)
        self.matched += len(matches) + uncovered
        if uncovered and not story.repeat:
            self._unparsed(number, text)
        taken = [self._take(number, text, found, raised) for found in matches]
        message = story.message
        if message is None:
            return any(taken)
        if not any(taken):
            message.idle += bool(text)
            if len(message.parts) == 1 or (
                len(message.parts) == 2 and "other" in message.parts[1].fields
            ):
                message.parts.append(Part(number, {"other": text[:_MAX_OTHER]}))
        if message.idle >= self._decoder(message).patience(message):
            self.close()
        return any(taken) and message.raised

    def opens(self, text: str) -> bool:
        """Say whether a line is surely the start of a message, and not code that holds one."""
        matches = self._matcher.find(text, ())[0]
        return any(found.anchored and not found.start for found in matches)

    def _take(self, number: int, text: str, found: Found, raised: bool) -> bool:
        story, rule = self._story, found.rule
        if rule.role == "context":
            story.contexts[rule.file] = found.fields
            return False
        if not (story.message and self._joins(story.message, found)):
            if not (rule.role == "opens" or found.anchored or _is_cued(rule, text)):
                return False
            self.close()
            self._open(number, rule, raised or self._may_be_raised(text[: found.start]))
        message = story.message
        assert message
        if rule.spec.pattern not in message.seen:
            message.seen.append(rule.spec.pattern)
        context = {} if message.parts else story.contexts.get(rule.file, {})
        message.parts.append(Part(number, context | found.fields, message.idle))
        message.idle = 0
        if rule.spec.last or len(message.parts) >= _MAX_PARTS:
            self.close()
        return True

    def _joins(self, message: Message, found: Found) -> bool:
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
        story = self._story
        if not story.raised or story.raised.explained:
            return False
        is_bounded = story.session.part == "summary" if story.summarised else bool(story.test)
        if story.quiet > _LEAD_LINES and not (is_bounded or self._bare()):
            return False
        if story.raised.announces:
            return bool(_LEAD.fullmatch(lead[:_MAX_OTHER]))
        return not lead and (
            story.quiet <= 1 or story.summarised or "Assertion" in story.raised.text
        )

    def _open(self, number: int, rule: Rule, raised: bool) -> None:
        story, spec = self._story, rule.spec
        expects = [*([spec.group] if spec.group else []), *spec.then]
        story.message = Message(number, rule.file, expects)
        if raised and story.raised:
            story.message.raised, story.message.statement = True, story.trace.statement
            if not story.raised.explained and self._bare():
                story.message.line = story.raised.line  # where the watcher may have counted it
            story.raised.explained = True

    def _decoder(self, message: Message) -> Decoder:
        spec = self._formats.get(message.file)
        return decoder_named(spec.decoder if spec and spec.decoder else "plain")

    def close(self, *, hold: bool = False) -> None:
        """End the open message. A printout is held if a traceback may tell its failure again."""
        story = self._story
        message, story.message = story.message, None
        if message is None:
            return
        try:
            failures = self._decoder(message).decode(message)
        except (KeyError, ValueError):  # a user's patterns may not give what the decoder needs
            fields = message.parts[0].fields
            self._unparsed(message.line, max(fields.values(), key=len))
            return
        for failure in failures:
            is_printout = failure.fields["source"] == "script"
            if is_printout and not message.raised and self._is_aside(failure):
                continue
            if message.raised or (is_printout and (hold or story.session.part == "crashes")):
                self._hold(failure)
            else:
                if story.captured and is_printout:
                    failure.fields |= story.test
                self._send_once(failure)

    def _is_aside(self, printout: Failure) -> bool:
        """Say whether a test prints an error along the way, and pytest has the last word."""
        story = self._story
        if story.session.part == "running":
            return printout.fields.get("verdict", "FAILED") == "FAILED"  # none, or pytest's own
        told = any(failure.fields["source"] != "script" for failure in story.held)
        return told and story.session.part == "crashes"

    def end_exception(self) -> None:
        """End an exception's text. One without a message can be a mismatch by its statement."""
        story = self._story
        self.close()
        if story.raised and not story.raised.explained:
            if fields := self._bare():
                self._hold(Failure(story.raised.line, fields))
            elif self._may_hide_a_mismatch(story.raised.text.strip()):
                self._notice(story.raised.line, _UNSEEN_NOTICE)
        story.raised = None

    def _may_hide_a_mismatch(self, text: str) -> bool:
        """NumPy's message starts on a second line, and only its statement tells MLX's apart."""
        story = self._story
        if story.summarised and (story.repeat or story.session.had_failures):
            return False
        if "array(False, dtype=bool)" in text:
            statement = story.trace.own_statement or story.trace.statement
            return not statement or statement.count("(") > statement.count(")")
        is_cut = text.endswith("...") and "AssertionError: ".startswith(text.removesuffix("..."))
        return story.summarised and (is_cut or text == "AssertionError:")

    def _bare(self) -> Fields | None:
        trace, raised = self._story.trace, self._story.raised
        assert raised
        if not raised.text.startswith(("AssertionError", "assert ")):
            return None
        return self._matcher.quoted(f"{trace.own_statement}\n{trace.statement}\n{raised.text}")

    def _hold(self, failure: Failure) -> None:
        held = self._story.held
        for earlier in held:
            if _may_be_one(earlier.fields, failure.fields):
                # The later telling wraps the earlier one, unless it only has less to say.
                if len(failure.fields) >= len(earlier.fields) or "config" in failure.fields:
                    earlier.fields, earlier.samples = failure.fields, failure.samples
                return
        held.append(failure)
        if len(held) > _MAX_REMEMBERED:
            self.release()

    def release(self, trace: Trace | None = None) -> None:
        """Send the failures of a traceback, which has ended."""
        story = self._story
        held, story.held = story.held, []
        for failure in held:
            own = failure.fields
            failure.fields = (trace or story.trace).fields(story.test, own["source"]) | own
            failure.fields |= story.test
            self._send_once(failure)

    def _send_once(self, failure: Failure) -> None:
        story, fields = self._story, failure.fields
        session = story.session
        figures = {name: fields[name] for name in (*_FIGURES, "source") if name in fields}
        if story.test or story.captured or story.marked:
            if story.repeat or self._is_told(figures):
                return
            story.sent = [*story.sent[-_MAX_REMEMBERED:], figures]
        if fields.get("runner") == "pytest" and not story.summarised:
            session.told[fields["key"]] = session.told[subtest_key(fields)] = True
            while len(session.told) > _MAX_TOLD:
                self._notice(failure.line, _FORGOTTEN_NOTICE)
                del session.told[next(iter(session.told))]
        elif (story.summarised or session.part == "summary") and _take_like(
            session.headless, figures
        ):
            return
        elif story.mode == "raised" and story.marked and not story.test:
            session.headless = [*session.headless[-_MAX_REMEMBERED:], figures]
        for name in ("tag", "key", "verdict"):
            fields.pop(name, None)
        indices = tuple(sample[0] for sample in failure.samples)
        candidate, reference = (tuple(float(s[side]) for s in failure.samples) for side in (1, 2))
        self._send(
            Comparison(failure.line, (story.label, ""), "", indices, candidate, reference, fields)
        )

    def _is_told(self, figures: Fields) -> bool:
        """Say whether a test's output only repeats its failure, or the test has passed."""
        story = self._story
        if story.session.part == "passes" and "config" not in figures:
            return True
        if figures["source"] == "script":
            return any(earlier["source"] != "script" for earlier in story.sent)
        return story.captured and any(_may_be_one(earlier, figures) for earlier in story.sent)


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
