"""Find a failed assertion's message among some lines of a log.

Its extent is not written down anywhere: it is the fewest lines that parse to the same figures.
Of those lines, only what the formats' patterns match is quoted.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import cache

from logwatch.model.comparison import Comparison
from logwatch.model.failure import AssertionFailure
from logwatch.model.report import KernelReport
from logwatch.parse.catalog import Catalog
from logwatch.parse.decoders.printout import label_of
from logwatch.parse.message_ends import OMITTED
from logwatch.parse.python.frames import location_in
from logwatch.parse.python.margins import Line, printed
from logwatch.parse.python.matching import matcher_for
from logwatch.report.check_spans import spans_of
from logwatch.report.quoting import Quote, comparisons_in, has_its_id, numbered
from logwatch.report.wording import EXCEPTION, Span, message_in

#: The lines before a message that can hold its test's name, and those from its start on.
BEFORE, AFTER = 2500, 400
_WINDOWS = ((0, 40), (60, 40), (60, AFTER), (BEFORE, AFTER))
#: Fields that come from around a message.
_AROUND = ("name", "test", "parameters", "test_file", "source_line", "runner", "library")
_MAX_LINES = 60
#: A failing statement stands this near its exception, with a library's frames in between.
_STATEMENT_LINES = 8
_MARKED = re.compile(r"E(?:\s+|$)")
_CHECK_CALL = re.compile(
    r"(?:assert |self\.assertTrue\()?(?:bool\()?(?:(?:np|numpy|jnp|mx|torch|testing|self)\.)*"
    r"\b(?:allclose|array_equal|equal|assert_close|assertEqualArray)\("
)
#: The text of an exception that has no message of its own.
_BARE = re.compile(
    rf"(?:{EXCEPTION}:? ?|assert (?=False|array))+"
    r"(?:(?:array\(False, dtype=bool\)|False)(?: is not true)?)?"
)


def quote_check(
    window: bytes, first: int, kernel: KernelReport, catalog: Catalog, *, starts: int, trusted: bool
) -> Quote | None:
    """As ``quote``, for a message that begins at the window's line ``first``, or soon after."""
    lines = [line + b"\n" for line in window[:-1].split(b"\n")]
    for before, after in _WINDOWS:
        skipped, end = max(0, first - 1 - before), first + starts + after
        here = [
            comparison
            for comparison in comparisons_in(b"".join(lines[skipped:end]), catalog)
            if 0 <= comparison.line + skipped - first < starts and comparison.fields.is_assertion
        ]
        own = [c for c in here if has_its_id(c, kernel)] or [c for c in here if _agrees(c, kernel)]
        if own := own or (here if trusted and len(here) == starts == 1 else []):
            start = own[0].line + skipped
            shown = _own_lines(lines, start, own[0], catalog)
            numbered_here = [(number - first + 1, text) for number, text in shown]
            return Quote(own[0], numbered_here, True)
    return None


def _agrees(comparison: Comparison, kernel: KernelReport) -> bool:
    """The test's name can stand too far away. A figure of many digits identifies it as well."""
    failure, error = AssertionFailure.of(comparison), kernel.error
    is_same = (failure.max_abs, failure.max_rel) == (error.max_abs, error.max_rel)
    return is_same and comparison.fields.source == kernel.source and len(str(error.max_abs)) > 6


def _figures(lines: list[bytes], catalog: Catalog, own: Comparison) -> str:
    """Return what the message in the first line says. One line can hold several."""
    found = [c for c in comparisons_in(b"".join(lines), catalog) if c.line == 1]
    return repr(
        [
            (
                sorted(item for item in c.fields.printed.items() if item[0] not in _AROUND),
                c.candidate,
            )
            for c in found
            if c.stream == own.stream
        ]
    )


def _length(tail: list[bytes], own: Comparison, catalog: Catalog) -> int:
    """Return how many lines the message at the start takes."""

    @cache
    def figures(size: int) -> str:
        return _figures(tail[:size], catalog, own)

    # Most messages are short, and each try costs as much as it is long.
    most = next((size for size in (20, 40, 80) if figures(size) == figures(2 * size)), len(tail))
    return 1 + bisect_left(range(1, most), True, key=lambda size: figures(size) == figures(most))


def _own_lines(
    lines: list[bytes], start: int, own: Comparison, catalog: Catalog
) -> list[tuple[int, str]]:
    def written(first: int, count: int) -> list[tuple[int, Line]]:
        return [
            (first + number - 1, line)
            for number, raw in numbered(b"".join(lines[first - 1 : first - 1 + count]) or b"\n")
            for piece in printed(raw, catalog.mentioned_in)
            if piece.label in ("", own.stream[0])
            for line in piece.lines
        ]

    message = _marked_lines(written(start, _MAX_LINES + 2))
    message = message or written(start, _length(lines[start - 1 :][:AFTER], own, catalog))
    shown = list(_matched(message, own.fields.printed, catalog))
    if not shown:
        first = max(1, start - _STATEMENT_LINES)
        shown = _without_message(written(first, start - first + 1), own.fields.printed)
    if len(shown) > _MAX_LINES:
        return [*shown[:_MAX_LINES], (shown[_MAX_LINES][0], OMITTED)]
    return shown or [(start, OMITTED)]


def _marked_lines(lines: list[tuple[int, Line]]) -> list[tuple[int, Line]]:
    """pytest marks every line of an exception's text, which saves the search for its end."""
    for count, (_, line) in enumerate(lines):
        if not _MARKED.match(line.text):
            is_end = not line.text or location_in(line.text)
            return lines[:count] if is_end else []
    return []


def _matched(
    lines: list[tuple[int, Line]], own: Mapping[str, str], catalog: Catalog
) -> Iterator[tuple[int, str]]:
    """Yield the lines in which a pattern finds part of the message, cut down to those parts."""
    matcher = matcher_for(catalog)
    expected: list[str] = []
    first_label = None
    for number, line in lines:
        mark = _MARKED.match(line.text)
        text = line.text[mark.end() :] if mark else line.text
        spans: list[Span] = [(0, len(text))] if text == own.get("message") and expected else []
        for found in matcher.find(text, expected, raised=not expected)[0]:
            rule = found.rule
            is_printout = rule.owner.decoder == "printout"
            if rule.role == "context" or is_printout != (own["source"] == "script"):
                continue
            # The lines of other checks can stand between an error and its verdict.
            if is_printout and (label := label_of(found.fields)):
                first_label = first_label or label
                if label != first_label:
                    continue
            expected += [g for g in (rule.spec.group, *rule.spec.then) if g and g not in expected]
            hits = rule.compiled.finditer(text)
            spans += spans_of(rule, next(h for h in hits if h.start() == found.start), own)
        if spans:
            indent = " " * max(0, line.indent - lines[0][1].indent)
            yield number, (mark[0] if mark else indent) + message_in(text, spans)


def _without_message(
    lines: list[tuple[int, Line]], own: Mapping[str, str]
) -> list[tuple[int, str]]:
    """Return the call that failed and its exception, as they are all that shows such a check."""
    shown = []
    for number, line in lines:
        if call := _CHECK_CALL.search(line.text):
            end = _call_end(line.text, call.start())
            shown = [(number, message_in(line.text, [(call.start(), end)]))]
    for number, line in lines:
        if number == lines[-1][0] and (raised := _BARE.search(line.text)):
            words = own.get("message", "")
            end = raised.end() + len(words) * line.text.startswith(words, raised.end())
            shown.append((number, message_in(line.text, [(raised.start(), end)])))
    return shown


def _call_end(text: str, start: int) -> int:
    """Return where a call's brackets close, or where they open if it goes on in further lines."""
    depth = 0
    for bracket in re.compile(r"[()]").finditer(text, start):
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return bracket.end()
    return text.index("(", start) + 1
