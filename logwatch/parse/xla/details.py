"""Give each detail line to the comparison that it follows.

That is the latest draft which expects such a line. If that draft already has one while another is
still open, several writers are printing their details at once. Their drafts then form a pool: its
samples are collected together, and distributed when all its drafts have ended.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice

from logwatch.parse.catalog import LineMatch, Rule
from logwatch.parse.xla.drafts import (
    Draft,
    SampleMessage,
    SampleRun,
    drop_disputed,
    unset_disputed_sides,
)
from logwatch.parse.xla.queues import DraftQueue
from logwatch.parse.xla.quoting import RawMessage
from logwatch.parse.xla.threads import ThreadBuffer
from logwatch.parse.xla.timing import are_far
from logwatch.parse.xla.untangle import untangled
from logwatch.xla.autotuners import PRINTED_FAILURES

#: A draft that has had details is closed once this many later ones have had theirs. Few messages
#: mark their last line, so they would otherwise pile up.
_MAX_WITH_DETAILS = 256
#: A value report names the worst element by relative error, and that by absolute error.
_EXTREMES_EACH = 2
_COUNTS = ("failing", "elements", "nan_count", "inf_count")


@dataclass(slots=True)
class _DetailPool:
    """Drafts whose details are interleaved, and the samples that any of them may own."""

    drafts: dict[Draft, None] = field(default_factory=dict)
    samples: list[SampleMessage] = field(default_factory=list)
    extremes: list[SampleMessage] = field(default_factory=list)
    #: How many of the drafts have had their last line.
    ended: int = 0


class Details:
    """The drafts of one stream that still take details.

    Args:
        rules: the rules of each group of details.
        on_surplus: takes the pooled samples that are too many for the pool's drafts.
        on_ambiguous: takes the line of a pool whose drafts differ in a field that decides the risk.
    """

    def __init__(
        self,
        rules: Mapping[str, Sequence[Rule]],
        on_surplus: Callable[[SampleRun], None],
        on_ambiguous: Callable[[int], None],
    ) -> None:
        self._rules, self._on_surplus, self._on_ambiguous = rules, on_surplus, on_ambiguous
        self.open: OrderedDict[Draft, None] = OrderedDict()
        self._by_group: defaultdict[str | None, DraftQueue] = defaultdict(DraftQueue)
        #: The open drafts that are not in the pool, and those of them that have had details.
        self._single: OrderedDict[Draft, None] = OrderedDict()
        self._with_details: OrderedDict[Draft, None] = OrderedDict()
        self._pool = _DetailPool()
        #: For each rule, the drafts of the pool that have not had its line.
        self._lacking: defaultdict[Rule, DraftQueue] = defaultdict(DraftQueue)

    @property
    def pooled(self) -> int:
        return len(self._pool.samples) + len(self._pool.extremes)

    def add(self, draft: Draft) -> None:
        self.open[draft.hold()] = None
        for group in draft.expects:
            self._by_group[group].add(draft)
        if self._pool.drafts and not are_far(next(reversed(self._pool.drafts)).time, draft.time):
            self._join_pool(draft)
        else:
            self._single[draft] = None

    def take(self, thread: str, message: RawMessage, sample: SampleMessage | None) -> bool:
        """Add a detail to its draft. Return False if it has none."""
        match, rule, line = message.match, message.match.rule, message.line
        drafts = self._by_group[rule.spec.group].newest_first(thread)
        if (latest := next(drafts, None)) is None:
            return False
        if latest in self._single:
            earlier = (
                d for d in islice(drafts, _MAX_WITH_DETAILS) if not are_far(d.time, latest.time)
            )
            if _has_room(latest, match):
                # One writer ends each record before it begins the next.
                is_end = rule.spec.last and line > latest.lines[0]
                if not (
                    is_end
                    and any(d.report_forms == latest.report_forms for d in islice(earlier, 1))
                ):
                    absorb(latest, message, sample)
                    self._after_detail(latest, is_last=rule.spec.last, line=line)
                    return True
            elif not any(sample or rule not in draft.seen for draft in earlier):
                return False  # no other draft is waiting for the line, so its heading is missing
            self._start_pool(latest)
        return self._add_to_pool(thread, message, sample, latest)

    def close(self, draft: Draft) -> None:
        """Stop waiting for a draft's details. If it is in the pool, close the whole pool."""
        if draft in self._pool.drafts:
            self._close_pool()
        elif draft in self.open:
            self._remove(draft)

    def _after_detail(self, draft: Draft, *, is_last: bool, line: int) -> None:
        if is_last:
            self._remove(draft)
        elif line > draft.lines[0]:
            self._with_details[draft] = None
            if len(self._with_details) > _MAX_WITH_DETAILS:
                self._remove(next(iter(self._with_details)))

    def _remove(self, draft: Draft) -> None:
        del self.open[draft]
        self._single.pop(draft, None)
        self._with_details.pop(draft, None)
        for group in draft.expects:
            self._by_group[group].discard(draft)
        draft.release()

    def _start_pool(self, latest: Draft) -> None:
        """Move a draft into the pool, with the open drafts that are near it in time."""
        members = []
        for draft in reversed(self._single):
            if draft.order < latest.order and are_far(draft.time, latest.time):
                break
            members.append(draft)
        for draft in reversed(members):
            del self._single[draft]
            self._with_details.pop(draft, None)
            self._join_pool(draft)

    def _join_pool(self, draft: Draft) -> None:
        pool = self._pool
        pool.drafts[draft] = None
        pool.samples += draft.samples
        pool.extremes += draft.extremes
        draft.samples, draft.extremes = [], []
        for group in draft.expects:
            for rule in self._rules.get(group, ()):
                if rule not in draft.seen:
                    self._lacking[rule].add(draft)

    def _add_to_pool(
        self, thread: str, message: RawMessage, sample: SampleMessage | None, latest: Draft
    ) -> bool:
        match = message.match
        pool, lacking = self._pool, self._lacking[match.rule]
        if sample:
            latest.lines.append(message.line)
            if match.rule.role == "extreme":
                pool.extremes.append(sample)
            else:
                pool.samples.append(sample)
            return True
        if (draft := next(lacking.oldest_first(thread), None)) is None:
            return False
        lacking.discard(draft)
        absorb(draft, message, None)
        pool.ended += match.rule.spec.last
        if pool.ended == len(pool.drafts):
            self._close_pool()
        return True

    def _close_pool(self) -> None:
        pool, self._pool = self._pool, _DetailPool()
        self._lacking.clear()
        kinds: defaultdict[tuple[str, ...], list[Draft]] = defaultdict(list)
        for draft in pool.drafts:
            kinds[draft.expects].append(draft)
        for drafts in kinds.values():
            if unset_disputed_sides(drafts):
                self._on_ambiguous(drafts[0].line)
        if pool.samples or pool.extremes:
            self._distribute(pool)
        for drafts in kinds.values():
            drop_disputed(drafts)
        for draft in pool.drafts:
            self._remove(draft)

    def _distribute(self, pool: _DetailPool) -> None:
        """Divide the pool's samples into blocks, and give one to each draft."""
        drafts = [draft for draft in pool.drafts if self._takes_samples(draft)]
        buffer = ThreadBuffer("")
        for sample in sorted(pool.samples):
            buffer.add(sample)
        count = min(max(len(drafts), buffer.fewest_blocks), len(buffer.samples))
        blocks = untangled(buffer.samples, count) if count else []
        # The figures for the whole tensor cannot be tied to a block, unless all are the same.
        extremes = list({repr(extreme.element): extreme for extreme in pool.extremes}.values())
        figures = {tuple(map(draft.fields.get, _COUNTS)) for draft in drafts}
        are_alike = len(extremes) <= _EXTREMES_EACH and len(figures) == 1
        for draft, (samples, mixed) in zip(drafts, blocks, strict=False):
            draft.samples = samples
            if mixed or not are_alike:
                draft.fields["mixed"] = "yes"
        if are_alike:
            for draft in drafts:
                draft.extremes = list(extremes)
        else:
            for extreme, draft in zip(extremes, cycle(drafts)):
                draft.extremes.append(extreme)
        for samples, _ in blocks[len(drafts) :]:
            first = samples[0]
            samples[0] = first._replace(fields={**first.fields, "kept": "unknown"})
            self._on_surplus(SampleRun("", samples, first.line, mixed=True))

    def _takes_samples(self, draft: Draft) -> bool:
        rules = (rule for group in draft.expects for rule in self._rules.get(group, ()))
        return any("index" in rule.compiled.groupindex for rule in rules)


def _has_room(draft: Draft, match: LineMatch) -> bool:
    """Say whether a message can be the draft's next detail, and not another writer's."""
    if match.rule.role == "extreme":
        return not draft.samples and len(draft.extremes) < PRINTED_FAILURES
    if match.element and draft.samples:
        rising = match.element.position > draft.samples[-1].element.position
        return rising and len(draft.samples) < PRINTED_FAILURES
    return match.rule not in draft.seen


def absorb(draft: Draft, message: RawMessage, sample: SampleMessage | None) -> None:
    """Add a message to a draft. A field keeps the first value that it was given."""
    match = message.match
    draft.seen.add(match.rule)
    draft.lines.append(message.line)
    for name, value in match.fields.items():
        draft.fields.setdefault(name, value)
    if sample and match.rule.role == "extreme":
        draft.extremes.append(sample)
    elif sample:
        draft.samples.append(sample)
    else:
        draft.messages.append(message)
