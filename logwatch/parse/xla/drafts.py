"""The pieces of a comparison while its lines are still arriving."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from logwatch.model.comparison import Comparison, Element
from logwatch.model.fields import Fields, parse_fields
from logwatch.parse.catalog import Rule
from logwatch.parse.xla.timing import Time


class SampleMessage(NamedTuple):
    #: The message's number within its lane. One line can hold several messages.
    order: int
    line: int
    clock: str
    time: Time
    element: Element
    fields: Mapping[str, str]


@dataclass(slots=True, eq=False)
class SampleRun:
    """Samples with rising indices, taken for those of one comparison."""

    thread: str
    samples: list[SampleMessage]
    line: int
    #: The order of its thread's next sample. Its summary comes before that.
    deadline: float = math.inf
    #: Whether its thread was silent after it for as long as another configuration takes.
    then_paused: bool = False
    #: Whether it was picked out of the samples of several writers that look like one.
    untangled: bool = False
    #: Whether its samples may in fact belong to several comparisons.
    mixed: bool = False


@dataclass(slots=True, eq=False)
class Draft:
    """A comparison that something may still be added to. It is finished when nothing holds it."""

    thread: str
    order: int
    line: int
    clock: str
    time: Time
    fields: dict[str, str]
    on_finished: Callable[["Draft"], object]
    run: SampleRun | None = None
    #: Every line that it was made from, but for those of its run.
    lines: list[int] = field(default_factory=list)
    #: The groups of detail lines that may follow, and the rules that have been used.
    expects: tuple[str, ...] = ()
    seen: set[Rule] = field(default_factory=set)
    #: Samples that came after the summary.
    samples: list[SampleMessage] = field(default_factory=list)
    extremes: list[Element] = field(default_factory=list)
    #: The ways in which this failure has been told. Told again in one of them, it is another.
    report_forms: frozenset[Hashable] = frozenset()
    #: Whether it only repeats another comparison, and so is not to be sent.
    is_repeat: bool = False
    rivals: "AmbiguousSummaries | None" = None
    holds: int = 1

    def all_lines(self) -> list[int]:
        return [*self.lines, *(sample.line for sample in (self.run.samples if self.run else ()))]

    def hold(self) -> "Draft":
        self.holds += 1
        return self

    def release(self) -> None:
        self.holds -= 1
        if not self.holds:
            self.on_finished(self)

    def comparisons(self, label: str) -> Iterator[Comparison]:
        run, own = self.run, self.samples
        if run:
            first = run.samples[0]
            place = (run.line, (label, run.thread), first.clock)
            fields = {**first.fields, "mixed": "yes"} if run.mixed else first.fields
            # A report that starts at another element is not about the samples before it.
            if not own or _is_same(own[0].element, first.element):
                fields = {**fields, **self.fields}
                yield finished(*place, parse_fields(fields), *_columns(run.samples), self.extremes)
                return
            yield finished(*place, parse_fields(fields), *_columns(run.samples))
        place = (self.line, (label, self.thread), self.clock)
        yield finished(*place, parse_fields(self.fields), *_columns(own), self.extremes)


@dataclass(slots=True)
class AmbiguousSummaries:
    """Summaries that could as well have been given each other's samples."""

    drafts: list[Draft]
    unfinished: int


#: Fields that stay as they are among rivals, as every comparison needs them.
_BASIC = ("source", "check", "component", "mixed")
#: Fields that the risk rests on, and that can say "unknown".
_DECISIVE = ("sides", "kept")


def doubt_sides(drafts: Sequence[Draft]) -> bool:
    """Take back the sides and the kept side where rivals differ in them. Return whether they do."""
    differing = [name for name in _DECISIVE if len({d.fields.get(name) for d in drafts}) > 1]
    for draft in drafts:
        draft.fields.update(dict.fromkeys(differing, "unknown"))
    return bool(differing)


def drop_disputed(drafts: Sequence[Draft]) -> None:
    """Leave out every other field that rivals differ in, such as the HLO."""
    shared = set.intersection(*(set(draft.fields.items()) for draft in drafts))
    for draft in drafts:
        draft.fields = {
            name: value
            for name, value in draft.fields.items()
            if (name, value) in shared or name in _BASIC or name in _DECISIVE
        }


def _is_same(one: Element, other: Element) -> bool:
    """Say whether two messages print one element, perhaps to different numbers of digits."""
    return one.position == other.position and all(
        math.isclose(a, b, rel_tol=1e-4) or (math.isnan(a) and math.isnan(b))
        for a, b in zip(one[1:], other[1:], strict=True)
    )


def _columns(
    samples: list[SampleMessage],
) -> tuple[tuple[int, ...], Sequence[float], Sequence[float]]:
    elements = [sample.element for sample in samples]
    indices, first, second = zip(*elements, strict=True) if elements else ((), (), ())
    return indices, first, second


def finished(
    line: int,
    stream: tuple[str, str],
    clock: str,
    fields: Fields,
    indices: tuple[int, ...],
    first: Sequence[float],
    second: Sequence[float],
    extremes: Sequence[Element] = (),
) -> Comparison:
    """Return the comparison for samples as printed, with each value in its true role."""
    if fields.sides_swapped:
        first, second = second, first
        extremes = [Element(index, b, a) for index, a, b in extremes]
    if not indices and fields.kept_without_samples is not None:
        fields = parse_fields({**fields.printed, "kept": fields.kept_without_samples})
    return Comparison(line, stream, clock, indices, first, second, fields, extremes)
