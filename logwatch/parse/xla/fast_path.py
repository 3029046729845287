"""Read a whole block with one pattern, for logs that hold little else.

This is only an optimisation. The first block of each form goes through the general path. Its writer
and fields are then reused for blocks that differ from it only in their times and numbers.
"""

import re
from functools import lru_cache, partial
from itertools import count
from operator import lt
from typing import NamedTuple, TypeVar

from logwatch.model.comparison import Comparison
from logwatch.model.fields import Fields, parse_fields
from logwatch.model.source import SourceLine, Writer
from logwatch.parse.catalog import ELEMENT_GROUPS, Catalog, Rule
from logwatch.parse.lines import read_line
from logwatch.parse.prefixes import CLOCK
from logwatch.parse.xla.drafts import build_comparison
from logwatch.parse.xla.quoting import quote, raw_messages
from logwatch.xla.autotuners import PRINTED_FAILURES

K = TypeVar("K")
V = TypeVar("V")

#: Each cache is emptied at this size, which is more distinct blocks than a storm repeats.
_MAX_REMEMBERED = 4096
_STAMP = r"(?:[IWEF]\d{4}|\d{4}-\d\d-\d\d) "
_ANY_TIME = r"[-IWEF\d]{5,10}+ \d\d:\d\d:[\d.]++"
#: What Kubernetes, GitHub Actions and journald put first. It is no part of a writer's label.
_OUTER_TIME = r"(?:\d{4}-\d\d-\d\dT[\d:.]++Z |[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d )?+"
_TAIL = r"[: IWEF]{1,16}+(?:\d++ )?+[\w./]++:\d++\] "
_NAMED = re.compile(r"\(\?P<\w+>")
#: Quicker to compile and match than the real ones. float() refuses the rest of what they pass.
_LOOSE_MACROS = {"%{INDEX}": r"\d{1,19}+", "%{NUMBER}": r"[-+.\denaif]++"}
#: The groups before the samples: the launcher's label, the time, and the rest of the log prefix.
_LEADING = 3


class _Form(NamedTuple):
    """What all blocks with the same label, log prefix and summary have in common."""

    writer: Writer
    fields: Fields


class BlockReader:
    """Reads blocks of one rule's samples that run unbroken up to a summary."""

    def __init__(self, rule: Rule, catalog: Catalog) -> None:
        self._rule = rule
        self._catalog = catalog
        sample = _NAMED.sub("(", rule.spec.pattern) + r"\r?\n"
        for macro, loose in _LOOSE_MACROS.items():
            sample = sample.replace(macro, loose)
        pattern = rf"(?!\{{){_OUTER_TIME}([^\n]{{0,200}}?){_STAMP}({CLOCK})({_TAIL}){sample}"
        pattern += rf"(?:{_OUTER_TIME}\1{_ANY_TIME}\3{sample}" * (PRINTED_FAILURES - 1)
        pattern += ")?+" * (PRINTED_FAILURES - 1)
        pattern += rf"{_OUTER_TIME}\1{_STAMP}{CLOCK}([^\n]{{1,400}}+)\n"
        self._block = re.compile(pattern.encode()).match
        self._sample_lines = re.compile(rf"({_STAMP}{CLOCK}{_TAIL}{sample})".encode()).finditer
        self._forms: dict[tuple[bytes, bytes, bytes], _Form | None] = {}
        self._indices: dict[tuple[bytes, ...], tuple[int, ...]] = {}
        self._references: dict[tuple[bytes, ...], tuple[float, ...]] = {}

    @staticmethod
    def can_read(rule: Rule) -> bool:
        """Say whether a rule suits this path. A user's rules do not, as it has no time-out."""
        groups = rule.compiled.groupindex
        in_order = tuple(sorted(groups, key=groups.__getitem__)) == ELEMENT_GROUPS
        return rule.built_in and in_order and rule.compiled.groups == len(ELEMENT_GROUPS)

    def read(self, data: bytes, start: int, end: int, line: int) -> tuple[Comparison, int] | None:
        """Return the comparison at ``start`` and where it ends, if it is a plain one."""
        found = self._block(data, start, end)
        if found is None:
            return None
        groups = found.groups()
        key = (groups[0], groups[2], groups[-1])
        try:
            form = self._forms[key]
        except KeyError:
            form = _remember(self._forms, key, self._learn(found[0]))
        if form is None:
            return None
        stop = -1 if groups[-2] else groups.index(None)
        printed = groups[_LEADING:stop:3]
        indices = self._indices.get(printed)
        if indices is None:
            indices = tuple(map(int, printed))
            if not all(map(lt, indices, indices[1:])):
                return None
            _remember(self._indices, printed, indices)
        printed = groups[_LEADING + 2 : stop : 3]
        try:
            second = self._references.get(printed)
            if second is None:
                second = _remember(self._references, printed, tuple(map(float, printed)))
            first = tuple(map(float, groups[_LEADING + 1 : stop : 3]))
        except ValueError:
            return None
        clock, lines = groups[1].decode(), partial(self._quote, found, line)
        comparison = build_comparison(
            line, form.writer, clock, form.fields, indices, first, second, (), lines
        )
        return comparison, found.end()

    def _quote(self, block: re.Match[bytes], first: int) -> list[SourceLine]:
        """Return a block's lines as the general path would quote them."""
        *samples, summary, _ = block[0].split(b"\n")
        # One search for all samples is quickest. It passes over a line with an unusual time.
        texts = [found[1].decode().rstrip() for found in self._sample_lines(block[0])]
        lines = list(map(SourceLine, count(first), texts)) if len(texts) == len(samples) else []
        for number, raw in enumerate([*samples, summary][len(lines) :], first + len(lines)):
            for record in read_line(raw, self._catalog):
                lines += quote(raw_messages(record, number, 0))
        return lines

    def _learn(self, block: bytes) -> _Form | None:
        """Parse a block's first and last line in the general way. Return None unless plain."""
        lines = block.split(b"\n")
        read = [list(read_line(line, self._catalog)) for line in (lines[0], lines[-2])]
        if any(len(records) != 1 for records in read):
            return None
        (sample,), (summary,) = read
        if any(len(r.matches) != 1 or r.is_unparsed or r.deduplicated for r in (sample, summary)):
            return None
        closing = summary.matches[0]
        if (
            sample.matches[0].rule is self._rule
            and closing.rule.is_plain_summary
            and not (closing.element or closing.rule.spec.notice)
            and closing.fields.get("component") not in self._catalog.repeated
            and summary.writer.label == sample.writer.label
            and summary.writer.thread in ("", sample.writer.thread)
        ):
            fields = parse_fields({**sample.matches[0].fields, **closing.fields})
            return _Form(sample.writer, fields)
        return None


@lru_cache(maxsize=16)
def block_reader(rule: Rule, catalog: Catalog) -> BlockReader | None:
    """Return a rule's reader. All logs share it, as its caches take some megabytes."""
    return BlockReader(rule, catalog) if BlockReader.can_read(rule) else None


def _remember(memory: dict[K, V], key: K, value: V) -> V:
    if len(memory) >= _MAX_REMEMBERED:
        memory.clear()
    memory[key] = value
    return value
