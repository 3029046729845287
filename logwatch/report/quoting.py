"""Find a kernel's message among some lines of a log, and pick out the lines that are its own."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from logwatch.group.identity import block_ids, exact_id
from logwatch.group.tally import Tally
from logwatch.model.comparison import Comparison, Element
from logwatch.model.report import KernelReport
from logwatch.parse.catalog import Catalog, LineMatch, Rule
from logwatch.parse.lines import Writer, read_line
from logwatch.parse.message_ends import OPEN_ENDED, own_value
from logwatch.parse.parser import Parser
from logwatch.parse.partial import Joiner
from logwatch.parse.scrub import scrubbed
from logwatch.parse.unwrap import printed_lines
from logwatch.report.wording import Span, message_in
from logwatch.xla.autotuners import PRINTED_FAILURES

#: Fields that the parser may change after a line has set them.
_REVISED = ("sides", "kept", "kept_without_samples")


class Quote(NamedTuple):
    comparison: Comparison
    #: Each line's number within the window, from 1, and its text.
    lines: list[tuple[int, str]]
    #: False if the message may go on past the window.
    is_whole: bool


def quote(
    window: bytes, kernel: KernelReport, catalog: Catalog, *, starts: int, trusted: bool
) -> Quote | None:
    """Return the kernel's message, if it begins in one of the first ``starts`` lines.

    Args:
        trusted: the log is known to be as it was, so a message that is alone on the kernel's line
            is the kernel's. Otherwise its contents must prove that.
    """
    found = comparisons_in(window, catalog)
    here = [c for c in found if c.line <= starts and c.fields.source == kernel.source]
    own = [c for c in here if has_its_id(c, kernel)] or [c for c in here if _agrees(c, kernel)]
    if not own and trusted and len(here) == starts == 1:
        own = here
    if not own:
        return None
    comparison = own[0]
    lines = list(_own_lines(window, comparison, catalog))
    followed = any(c.line > comparison.line and c.stream == comparison.stream for c in found)
    ended = comparison.fields.component is not None or len(comparison.indices) == PRINTED_FAILURES
    has_room = bool(lines) and lines[-1][0] + PRINTED_FAILURES < window.count(b"\n")
    return Quote(comparison, lines, followed or (ended and has_room)) if lines else None


def comparisons_in(window: bytes, catalog: Catalog) -> list[Comparison]:
    found: list[Comparison] = []
    parser = Parser(catalog, found.append)
    parser.feed(window)
    parser.close()
    return sorted(found, key=lambda comparison: comparison.line)


def has_its_id(comparison: Comparison, kernel: KernelReport) -> bool:
    block = Tally().add(comparison)
    ids = {*block_ids(block), exact_id(block)} if block else set()
    return not ids.isdisjoint([kernel.id, *kernel.aliases])


def _agrees(comparison: Comparison, kernel: KernelReport) -> bool:
    """A kernel keeps only so many aliases, and its id can rest on lines before the window."""
    printed = set(zip(comparison.indices, comparison.candidate, comparison.reference, strict=True))
    reported = {(s.index, s.candidate, s.reference) for s in kernel.samples}
    return bool(printed) and repr(sorted(printed)) == repr(sorted(reported))


def _own_lines(
    window: bytes, comparison: Comparison, catalog: Catalog
) -> Iterator[tuple[int, str]]:
    """Other writers' lines, and the job's own output, can stand between those of a message."""
    picker = _Picker(comparison)
    for number, raw in numbered(window):
        text = raw.decode(errors="replace")
        if number < comparison.line or not catalog.mentioned_in(text):
            continue
        taken = [
            match
            for record in read_line(raw, catalog)
            for match in record.matches
            if picker.takes(record.writer, match, number)
        ]
        if taken:
            yield from ((number, line) for line in _messages(raw, taken, catalog))
        if picker.is_done:
            return


def numbered(window: bytes) -> list[tuple[int, bytes]]:
    """Return the lines as the parser sees them: pieces joined, and without colours."""
    joiner = Joiner()
    runs = [*joiner.segments(window.replace(b"\0", b""), 1), *joiner.release()]
    return sorted(
        (number, line)
        for first, lines in runs
        for number, line in enumerate(scrubbed(lines)[:-1].split(b"\n"), first)
    )


class _Picker:
    """Takes the matches that say what a comparison holds, each once and in their order."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        elements = map(Element, comparison.indices, comparison.candidate, comparison.reference)
        self._awaited = [_key(element) for element in elements]
        self._extremes = [_key(element) for element in comparison.extremes]
        self._rules: set[Rule] = set()
        self.is_done = False

    def takes(self, writer: Writer, match: LineMatch, line: int) -> bool:
        lane, thread = self._comparison.stream
        is_other = (writer.label != lane and (writer.label or writer.prefixed)) or (
            writer.thread and thread and writer.thread != thread
        )
        if is_other or self.is_done or match.rule.role == "context":
            return False
        if match.element:
            return self._takes_element(match.element, match.rule)
        if match.rule in self._rules:
            self.is_done = not self._awaited
            return False
        heads_a_report = match.rule.spec.then and line == self._comparison.line
        if match.rule.role == "closes" and self._awaited and not heads_a_report:
            return False
        fields = self._comparison.fields.printed
        fits = all(fields.get(k) == v for k, v in match.fields.items() if k not in _REVISED)
        # A later line of the message can replace what its first line has said.
        is_head = line == self._comparison.line and match.anchored
        if fits or (is_head and not (self._rules or self._awaited)):
            self._rules.add(match.rule)
            return True
        return False

    def _takes_element(self, element: Element, rule: Rule) -> bool:
        key = _key(element)
        if rule.role == "extreme":
            is_own = key in self._extremes
            if is_own:
                self._extremes.remove(key)
            return is_own
        if self._awaited[:1] == [key]:
            del self._awaited[0]
            return True
        self.is_done = bool(self._rules) and not self._awaited
        return False


def _key(element: Element) -> tuple[int, set[str]]:
    """As text, since NaN does not equal itself, and in no order, since some logs swap the sides."""
    return element.position, {repr(element.candidate), repr(element.reference)}


def _messages(raw: bytes, matches: list[LineMatch], catalog: Catalog) -> Iterator[str]:
    """Yield the matches of each line that is wrapped in, or spelled out in, a line of the file."""
    waiting = deque(matches)
    for _, lines in printed_lines(raw.decode(errors="ignore"), catalog.mentioned_in):
        for line in lines:
            spans: list[Span] = []
            while (
                waiting and (start := line.find(waiting[0].text, spans[-1][1] if spans else 0)) >= 0
            ):
                spans.append((start, start + _own_length(waiting.popleft())))
            if spans:
                yield message_in(line, spans)


def _own_length(match: LineMatch) -> int:
    """Some patterns run on to the end of the line, and their field is then cut to its own text."""
    for name in OPEN_ENDED if match.rule.built_in else ():
        if name in match.rule.compiled.groupindex:
            hit = match.rule.compiled.match(match.text)
            if hit and hit.end(name) == len(match.text):
                return hit.start(name) + len(own_value(name, hit[name]))
    return len(match.text)
