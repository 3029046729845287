"""Read the lines of a traceback, in Python's form or any of pytest's, and its exception."""

import re

from logwatch.parse.python.failures import Failures
from logwatch.parse.python.frames import Trace, frame_in, is_exception, is_listing, location_in
from logwatch.parse.python.margins import Line
from logwatch.parse.python.stream_state import Crash, Mode, Raised, Story

#: A report of pytest is given up after this many lines without a heading or a banner.
REPORT_LINES = 200_000
#: How many lines that do not belong to it end a mode. pytest quotes whole functions.
_PATIENCE = {"source": 2000, "frames": 5, "statement": 2, "raised": 6}
#: The same while pytest's location may follow the values of variables; in an entry of its summary;
#: and while a message, or a further traceback that tells it again, may follow the caller's words.
_LOCALS_PATIENCE = 300
_SUMMARY_PATIENCE = 60
_TEXT_PATIENCE = 30
#: A traceback that belongs to a heading starts within this many lines of it.
LEAD_IN = 12
_MAX_CRASHES = 5000
_MAX_TEXT = 2000
MAX_CRASH_TEXT = 200
_STATEMENT = re.compile(r"(?:assert |self\.assert\w+\().{0,100}allclose\(")
_VARIABLE = re.compile(r"\w+ += ")
#: pytest's account of a plain assert, which quotes code and values.
ACCOUNT = re.compile(r"(?:AssertionError: )?assert |\+ +(?:where|and) ")


class TracebackReader:
    """Each ``_take`` method returns whether its line is source code or a variable's value."""

    def __init__(self, story: Story, failures: Failures) -> None:
        self.story = story
        self._failures = failures

    def _take_line(self, number: int, line: Line, is_code: bool) -> bool:
        story, text = self.story, line.text
        story.quiet += bool(text)
        if story.mode == "source":
            is_code = self._take_source(number, line, is_code)
        elif story.mode == "frames":
            is_code = self._take_frame(number, line)
        elif story.mode == "raised":
            is_code = self._take_after(number, text)
        elif story.mode == "statement" and is_exception(text):
            self._raise(number, text)
        elif _STATEMENT.match(text) and not story.captured:
            self._end_test()
            self._enter("statement")
            story.trace.start_statement(text)
            is_code = True
        else:
            self._failures.read(number, text)
        if story.mode != "idle" and story.quiet > self._patience():
            self._give_up()
        return is_code

    def _patience(self) -> float:
        story = self.story
        if story.message and story.message.raised:
            return float("inf")  # the message has its own
        if self._in_crash_list():
            return _PATIENCE["source"]
        if story.mode == "raised" and story.marked and story.raised and story.test:
            return _LOCALS_PATIENCE
        if story.mode == "source" and story.test.get("runner") == "unittest":
            return LEAD_IN
        if story.mode == "raised" and story.summarised and story.session.part == "summary":
            return _SUMMARY_PATIENCE
        is_assertion = story.raised and "Assertion" in story.raised.text
        if story.mode == "raised" and (story.held or is_assertion):
            return _TEXT_PATIENCE
        return _PATIENCE[story.mode]

    def _in_crash_list(self) -> bool:
        """Say whether this is the report of ``--tb=line``, which has no headings."""
        return self.story.session.part == "crashes"

    def _take_marked(self, number: int, text: str) -> bool:
        story = self.story
        if story.session.part == "failures" and not story.test:
            story.session.part = "crashes"
        if story.mode == "raised" and story.raised and story.marked:
            story.quiet = 0
            return self._take_text(number, text, raised=True)
        if story.mode not in ("source", "statement"):
            self._end_test()  # the heading is missing, and the last one is another test's
        self._raise(number, text, marked=True)
        return bool(ACCOUNT.match(text))

    def _take_source(self, number: int, line: Line, is_code: bool) -> bool:
        story, trace, text = self.story, self.story.trace, line.text
        if is_code or line.margin.count(">") > story.quotes:
            if line.margin.count(">") > story.quotes:
                story.in_statement = True
                trace.start_statement(text)
            elif story.in_statement:
                trace.add_source(text)
            else:
                trace.add_context(text)
            return True
        if self._locate(number, text):
            return False
        if _VARIABLE.match(text):
            trace.add_arguments(text)
            return True
        is_bare = story.test and self._is_under_heading()  # as after pytest.fail(pytrace=False)
        if is_bare and (is_exception(text) or self._failures.opens(text)):
            self._raise(number, text)
        else:
            self._failures.read(number, text)
        return False

    def _is_under_heading(self) -> bool:
        story = self.story
        is_fresh = story.quiet <= LEAD_IN and not (story.trace.file or story.trace.statement)
        return story.mode == "source" and is_fresh

    def _locate(self, number: int, text: str) -> bool:
        story = self.story
        found = location_in(text)
        is_crash = story.session.part in ("failures", "crashes") and not story.test
        if is_crash and (text.startswith("[XPASS") or (found and found["rest"])):
            self._take_crash(number, text, found)
        elif found and found["function"]:
            story.trace.add_frame(found, story.test.get("test", ""))
            story.in_statement, story.quiet = True, 0
        elif found:
            story.trace.add_location(found, story.test.get("test", ""))
            story.in_statement, story.quiet = False, 0
            self._failures.end_exception()
        else:
            return False
        return True

    def _take_crash(self, number: int, text: str, found: re.Match[str] | None) -> None:
        story = self.story
        story.session.part, story.session.until = "crashes", number + REPORT_LINES
        self._failures.end_exception()
        if found:
            story.trace.add_location(found, "")
            text = found["rest"]
        if not story.held:
            self._raise(number, text)
            self._failures.end_exception()
        story.session.crashes.append(Crash(text[:MAX_CRASH_TEXT], story.held, story.trace))
        story.held, story.trace = [], Trace()
        if len(story.session.crashes) > _MAX_CRASHES:
            self._send_crashes()
        self._end_test()
        self._enter("source")

    def _take_frame(self, number: int, line: Line) -> bool:
        story, text = self.story, line.text
        if found := frame_in(text):
            story.trace.add_frame(found, story.test.get("test", ""))
            story.quiet = 0
        elif is_exception(text) or self._failures.opens(text):
            self._raise(number, text)
        elif line.indent > story.indent or is_listing(text):
            story.trace.add_source(text)
            story.quiet -= bool(text)
            return True
        elif story.quiet == 1:  # a paste may have lost its indentation
            story.trace.add_source(text)
        else:
            self._failures.read(number, text)
        return False

    def _take_after(self, number: int, text: str) -> bool:
        story = self.story
        if (story.marked or self._in_crash_list()) and self._locate(number, text):
            return False
        if story.marked and story.test and story.raised:
            if _VARIABLE.match(text):
                return True
            if story.message and story.message.raised and not self._failures.opens(text):
                return False  # its own lines are all marked
        is_own = story.chained or story.message or (story.raised and story.raised.announces)
        if text.startswith("AssertionError") and not (is_own or story.marked):
            self._give_up()  # it is another failure's, whose traceback is missing
        return self._take_text(number, text)

    def _take_text(self, number: int, text: str, *, raised: bool = False) -> bool:
        story = self.story
        if story.raised and ACCOUNT.match(text):
            story.raised.text = f"{story.raised.text} ... {text[-200:]}"[:_MAX_TEXT]
            story.quiet = 0
            return True
        if self._failures.read(number, text, raised=raised):
            story.quiet = 0
        return False

    def _raise(self, number: int, text: str, *, marked: bool = False) -> None:
        story = self.story
        self._failures.end_exception()
        self._enter("raised")
        story.raised, story.marked = Raised(number, text[: _MAX_TEXT // 4]), marked
        if not ACCOUNT.match(text):
            self._failures.read(number, text, raised=True)

    def _enter(self, mode: Mode) -> None:
        story = self.story
        story.mode, story.quiet, story.chained, story.in_statement = mode, 0, False, False

    def _give_up(self) -> None:
        if self.story.captured:
            self._end_traceback()
        else:
            self._end_test()

    def _end_traceback(self) -> None:
        story = self.story
        self._failures.end_exception()
        self._failures.release()
        self._enter("idle")
        story.trace, story.marked, story.in_group = Trace(), False, False

    def _end_test(self) -> None:
        story = self.story
        self._end_traceback()
        story.test, story.sent = {}, []
        story.captured = story.repeat = story.summarised = False

    def _send_crashes(self) -> None:
        story = self.story
        crashes, story.session.crashes = story.session.crashes, []
        for crash in crashes:
            story.held = crash.failures
            self._failures.release(crash.trace)
