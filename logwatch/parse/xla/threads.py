"""The samples of one thread id, and how they divide into blocks if one writer printed them all."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median_low

from logwatch.parse.xla.drafts import Draft, SampleMessage, SampleRun
from logwatch.parse.xla.timing import FAR_SECONDS, NEAR_SECONDS, elapsed, is_pause
from logwatch.xla.autotuners import PRINTED_FAILURES

#: With more blocks open than this, no block is taken out early, as that needs a copy of their tops.
_MAX_COPIED = 256


@dataclass(slots=True)
class ThreadBuffer:
    """The samples with one thread id, or with none, that are in no comparison yet."""

    thread: str
    samples: list[SampleMessage] = field(default_factory=list)
    #: The orders at which the thread is known to have ended a block, other than by a summary.
    breaks: list[int] = field(default_factory=list)
    #: The last index of each of the fewest rising sequences that hold the samples, negated so that
    #: the list is sorted and grows at its end (patience sorting).
    _tops: list[int] = field(default_factory=list)
    #: The lines at which the known number of blocks went up. Untangled blocks take these as their
    #: first lines. Later input does not move them, so the watcher can recognise what it has
    #: counted.
    marks: list[int] = field(default_factory=list)
    _summaries: int = 0
    #: Whether its clock has gone backwards, which one writer's never does. Pauses are then no
    #: evidence.
    runs_backwards: bool = False
    #: Whether the indices have started again too soon for another configuration to have run.
    restarts_too_soon: bool = False
    #: Whether the indices have started again anywhere but after a full block.
    has_short_runs: bool = False
    #: The number of samples, the number of marks and the tops, as they were when the indices last
    #: restarted after a pause.
    _restart: tuple[int, int, list[int]] | None = None
    #: Whether a whole block has been taken out since the last of the samples.
    _has_moved_on: bool = False

    @property
    def fewest_blocks(self) -> int:
        """How many blocks the samples need at least, however many writers printed them."""
        return max(len(self._tops), -(-len(self.samples) // PRINTED_FAILURES))

    @property
    def is_disordered(self) -> bool:
        """Whether the times show that one writer cannot have printed all the samples."""
        return self.restarts_too_soon or self.runs_backwards

    @property
    def looks_shared(self) -> bool:
        """Whether the samples are neither full blocks in a row nor blocks with pauses between."""
        is_ragged = len(self.samples) % PRINTED_FAILURES > 0
        if self.is_disordered:
            return is_ragged or self.has_short_runs
        return is_ragged and len(self.samples) > PRINTED_FAILURES and len(self._tops) == 1

    @property
    def is_one_block(self) -> bool:
        return self.fewest_blocks == 1 and not self.breaks

    def add(self, sample: SampleMessage) -> None:
        if self.samples:
            last = self.samples[-1]
            gap = elapsed(last.time, sample.time)
            if gap < 0:
                self.runs_backwards = True
            is_far = abs(gap) > FAR_SECONDS and sample.line > last.line + 1
            # A thread that has since printed another block does not come back to this one.
            is_left = self._has_moved_on and gap > NEAR_SECONDS
            if is_far or (is_left and sample.element.position > last.element.position):
                self.breaks.append(sample.order)
            self._has_moved_on = False
            if sample.element.position <= last.element.position:
                self.restarts_too_soon = self.restarts_too_soon or not is_pause(gap, 0.0)
                self.has_short_runs |= len(self.samples) % PRINTED_FAILURES > 0
                self._restart = None
                if is_pause(abs(gap), 0.0) and len(self._tops) <= _MAX_COPIED:
                    self._restart = (len(self.samples), len(self.marks), self._tops.copy())
        self.samples.append(sample)
        top = -sample.element.position
        place = bisect_right(self._tops, top)
        self._tops[place : place + 1] = [top]
        if len(self.marks) < self.fewest_blocks:
            self.marks.append(sample.line)

    def take_last_block(self, summary: Draft, after: int) -> list[SampleMessage]:
        """Remove and return the samples since the latest restart, if they are plainly one block.

        ``after`` is the order of the latest summary that waits for its samples, or 0.
        """
        if self._restart is None or len(self.samples) - self._restart[0] > PRINTED_FAILURES:
            return []
        start, marks, tops = self._restart
        block = self.samples[start:]
        if self.breaks[-1:] > [block[0].order] or elapsed(block[-1].time, summary.time) < 0:
            return []
        if self.is_disordered or after:
            # Among other writers, only a full block whose clock runs steadily is sure to be one's.
            is_steady = all(gap >= 0 and not is_pause(gap, 0.0) for gap in _gaps(block))
            if len(block) < PRINTED_FAILURES or not is_steady or block[0].order < after:
                return []
        del self.samples[start:], self.marks[marks:]
        self._tops, self._restart, self._has_moved_on = tops, None, True
        return block

    def count_summary(self, summary: Draft) -> None:
        """Note a summary that may end one of this thread's blocks."""
        if elapsed(self.samples[-1].time, summary.time) < 0:
            self.runs_backwards = True
        self._summaries += 1
        if len(self.marks) < self._summaries:
            self.marks.append(summary.line)


def runs_of(buffer: ThreadBuffer, own: Sequence[int], shared: Sequence[int]) -> list[SampleRun]:
    """Divide a buffer into blocks, assuming that one writer printed them one after another.

    Args:
        own: the orders of the summaries that name this thread.
        shared: the orders of the summaries that could be any thread's.
    """
    ends = sorted([*own, *buffer.breaks])
    stretches = [buffer.samples[:1]]
    for before, sample in pairwise(buffer.samples):
        if sample.element.position <= before.element.position or any_between(ends, before, sample):
            stretches.append([])
        stretches[-1].append(sample)
    runs = [run for part in stretches for run in _blocks_in(buffer.thread, part, shared)]
    return linked(runs, buffer)


def linked(runs: list[SampleRun], buffer: ThreadBuffer) -> list[SampleRun]:
    """Set each run's ``deadline`` and ``then_paused`` from the run after it."""
    for run, following in pairwise(runs):
        last, first = run.samples[-1], following.samples[0]
        run.deadline = first.order
        if not buffer.runs_backwards:
            run.then_paused = is_pause(elapsed(last.time, first.time), _pace(_gaps(run.samples)))
    return runs


def cut_at(run: SampleRun, places: Iterable[int]) -> list[SampleRun]:
    """Split a run before each of the given samples."""
    edges = [0, *sorted(places), len(run.samples)]
    parts = [run.samples[start:end] for start, end in pairwise(edges)]
    return [SampleRun(run.thread, part, part[0].line, mixed=run.mixed) for part in parts]


def possible_ends(samples: Sequence[SampleMessage], shared: Sequence[int]) -> dict[int, bool]:
    """Return the places in a run where a summary was printed, and so a block may end.

    Each place maps to whether the times also show a pause there.
    """
    if not any_between(shared, samples[0], samples[-1]):
        return {}
    gaps = _gaps(samples)
    pace = _pace(gaps) if len(gaps) > 1 else 0.0
    return {
        place: gap < 0 or is_pause(gap, pace)
        for place, gap in enumerate(gaps, 1)
        if any_between(shared, samples[place - 1], samples[place])
    }


def any_between(orders: Sequence[int], before: SampleMessage, after: SampleMessage) -> bool:
    """Say whether any of the sorted orders lies between two samples."""
    place = bisect_right(orders, before.order)
    return place < len(orders) and orders[place] <= after.order


def _blocks_in(
    thread: str, rising: list[SampleMessage], shared: Sequence[int]
) -> Iterator[SampleRun]:
    """Divide samples with rising indices, where they are too many for one block."""
    ends = possible_ends(rising, shared) if len(rising) > PRINTED_FAILURES else {}
    start, guessed = 0, False
    while start < len(rising):
        end, left = start + PRINTED_FAILURES, len(rising) - start
        options = [place for place in range(start + 1, end + 1) if place in ends]
        if left > PRINTED_FAILURES and options and (end not in ends or left % PRINTED_FAILURES):
            timed = [place for place in options if ends[place]]
            end = (timed or options)[-1]
            guessed = guessed or (not timed and len(options) > 1)
        elif left > PRINTED_FAILURES and (short := left % PRINTED_FAILURES):
            # A block that lost its end, and then full ones: a silence shows where.
            before, after = rising[start + short - 1 : start + short + 1]
            end = start + short if elapsed(before.time, after.time) > NEAR_SECONDS else end
        yield SampleRun(thread, rising[start:end], rising[start].line, mixed=guessed)
        start = end


def _gaps(samples: Sequence[SampleMessage]) -> list[float]:
    return [elapsed(before.time, after.time) for before, after in pairwise(samples)]


def _pace(gaps: list[float]) -> float:
    return median_low(gaps) if gaps else 0.0
