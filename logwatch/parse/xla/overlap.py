"""Work out the comparisons in a part of one stream where blocks overlap.

Each thread id is first taken for one writer. That may leave blocks without a summary which follow
each other faster than configurations can run. Then several writers share the id, and ``untangle``
separates their samples. Every summary is one comparison, so the count is right even where the
blocks are a guess.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest

from logwatch.parse.xla.drafts import Draft, SampleRun
from logwatch.parse.xla.summaries import matched
from logwatch.parse.xla.threads import ThreadBuffer, cut_at, linked, possible_ends, runs_of
from logwatch.parse.xla.untangle import as_copies, untangled
from logwatch.xla.autotuners import PRINTED_FAILURES


def is_shared(summary: Draft, buffers: Mapping[str, ThreadBuffer]) -> bool:
    """Say whether a summary could end any thread's samples, as its id matches none of them."""
    return not summary.thread or (summary.thread not in buffers and "" in buffers)


class OverlapResolver:
    """Pairs the samples of some threads with summaries. It changes neither.

    Args:
        ended: whether no more lines will come, so that a block without a summary has none.
    """

    def __init__(
        self, buffers: Mapping[str, ThreadBuffer], summaries: Sequence[Draft], *, ended: bool
    ) -> None:
        self._buffers, self._summaries, self._ended = buffers, summaries, ended
        self._shared: list[Draft] = []
        self._own: defaultdict[str, list[Draft]] = defaultdict(list)
        for summary in summaries:
            group = self._shared if is_shared(summary, buffers) else self._own[summary.thread]
            group.append(summary)
        self._shared_at = [summary.order for summary in self._shared]
        self._runs = {
            thread: runs_of(buffer, [own.order for own in self._own[thread]], self._shared_at)
            for thread, buffer in buffers.items()
        }
        self._summary_of: dict[SampleRun, Draft] = {}
        #: Groups of summaries that could as well have been given each other's samples.
        self.ambiguous: list[list[Draft]] = []

        self._match()
        if shared_threads := self._shared_threads():
            self._untangle(shared_threads)
        elif self._spare(self._shared):
            self._cut_for_spare_summaries()
        if ended and len(buffers) > 1:
            self._pair_leftovers()
        # A summary from a thread that printed no samples may as well stand alone.
        without_samples = [
            s for s in self._spare(summaries) if s.thread and s.thread not in buffers
        ]
        if without_samples:
            self._take(matched(self._unsummarised_runs(), without_samples, only_near=True).runs)

    def comparisons(self) -> list[tuple[SampleRun | None, Draft | None]]:
        """Return each run with its summary, if it has one, and the summaries that have no run."""
        runs = sorted(chain.from_iterable(self._runs.values()), key=lambda run: run.line)
        alone = [(None, summary) for summary in self._spare(self._summaries)]
        return [*((run, self._summary_of.get(run)) for run in runs), *alone]

    def _spare(self, summaries: Sequence[Draft]) -> list[Draft]:
        """Return the summaries that have no run yet."""
        used = set(self._summary_of.values())
        return [summary for summary in summaries if summary not in used]

    def _unsummarised_runs(self) -> list[SampleRun]:
        return [run for runs in self._runs.values() for run in runs if run not in self._summary_of]

    def _take(self, runs: Mapping[Draft, SampleRun]) -> None:
        self._summary_of.update((run, summary) for summary, run in runs.items())

    def _match(self) -> None:
        """Give each run a summary of its own thread, or else one without a thread id."""
        self._summary_of = {}
        for thread, runs in self._runs.items():
            if own := self._own[thread]:
                self._take(matched(runs, own, only_near=False).runs)
        found = matched(self._unsummarised_runs(), self._shared, only_near=False)
        self._take(found.runs)
        self.ambiguous = found.ambiguous
        # Where a cut was a guess, so is the place at which its summary had to come.
        guessed = [run for run in self._unsummarised_runs() if run.mixed]
        self._take(dict(zip(self._spare(self._shared), guessed, strict=False)))

    def _pair_leftovers(self) -> None:
        """Pair the remaining runs with later summaries, and mark them as mixed.

        A summary that came too late for a run shows that several writers share the run's thread id.
        """
        unsummarised = sorted(self._unsummarised_runs(), key=lambda run: run.samples[-1].order)
        for summary, run in zip(reversed(self._spare(self._shared)), unsummarised, strict=False):
            if run.samples[-1].order < summary.order:
                self._summary_of[run], run.mixed = summary, True

    def _shared_threads(self) -> list[str]:
        """Return the thread ids that several writers share."""
        unsummarised = self._unsummarised_runs()
        if not unsummarised:
            return []
        spare = {
            "" if is_shared(s, self._buffers) else s.thread for s in self._spare(self._summaries)
        }
        surplus = {
            thread: len(runs) - self._buffers[thread].fewest_blocks
            for thread, runs in self._runs.items()
            if not all(run.then_paused for run in runs[:-1])
        }
        shared_threads = {
            thread
            for thread, extra in surplus.items()
            if (has_spare := "" in spare or thread in spare) or extra
            if self._is_broken_off(thread, has_spare=has_spare)
        }
        # The pieces of a block can also take the summaries of other threads, which then lack them.
        if shared_threads:
            shared_threads.update(t for t in surplus if self._is_broken_off(t, has_spare=True))
        if self._ended and sum(surplus[thread] for thread in shared_threads) < len(unsummarised):
            shared_threads.update(
                t for t, extra in surplus.items() if extra and self._may_have_taken_others(t)
            )
        return [thread for thread in surplus if thread in shared_threads]

    def _may_have_taken_others(self, thread: str) -> bool:
        """Say whether a thread's runs may have been given summaries of other threads."""
        buffer = self._buffers[thread]
        are_full = len(buffer.samples) == PRINTED_FAILURES * buffer.fewest_blocks
        return are_full or (buffer.is_disordered and len(self._buffers) > 1 and bool(self._shared))

    def _is_broken_off(self, thread: str, *, has_spare: bool) -> bool:
        """Say whether a run lacks a summary, although its thread had no time to start another.

        If the indices only keep rising, that is evidence only when a summary is left over too.
        """
        if not (has_spare or self._buffers[thread].is_disordered):
            return False
        return any(not (r.then_paused or r in self._summary_of) for r in self._runs[thread][:-1])

    def _untangle(self, shared_threads: list[str]) -> None:
        """Divide the samples of shared thread ids by their contents, and pair them again."""
        for thread in shared_threads:
            del self._runs[thread]
        self._match()
        spare = self._spare(self._shared)
        for thread, count in self._block_counts(shared_threads, len(spare)).items():
            buffer, own = self._buffers[thread], self._own[thread]
            blocks = sorted(untangled(buffer.samples, count), key=lambda found: found[0][0].order)
            runs = self._runs[thread] = [
                SampleRun(thread, samples, mark or samples[0].line, untangled=True, mixed=mixed)
                for (samples, mixed), mark in zip_longest(blocks, buffer.marks[:count])
            ]
            borrowed = [spare.pop() for _ in range(min(len(spare), max(0, count - len(own))))]
            # If some are left without a summary, let it be those that may not be complete yet.
            fullest = sorted(runs, key=lambda run: -len(run.samples))
            self._take(dict(zip([*own, *reversed(borrowed)], fullest, strict=False)))
        self.ambiguous = [
            [*self._shared, *(s for thread in shared_threads for s in self._own[thread])]
        ]

    def _block_counts(self, shared_threads: list[str], spare: int) -> dict[str, int]:
        """Return how many blocks each thread gets: as many as it needs, plus spare summaries."""
        counts = {}
        for thread in shared_threads:
            buffer, own = self._buffers[thread], len(self._own[thread])
            counts[thread] = min(max(buffer.fewest_blocks, own), len(buffer.samples))
            spare -= max(0, counts[thread] - own)
        for thread in shared_threads if spare > 0 else ():
            if (
                0
                < (more := len(as_copies(self._buffers[thread].samples)) - counts[thread])
                <= spare
            ):
                counts[thread] += more
                spare -= more
        for thread in shared_threads:
            more = max(0, min(spare, len(self._buffers[thread].samples) - counts[thread]))
            counts[thread] += more
            spare -= more
        return counts

    def _cut_for_spare_summaries(self) -> None:
        """Cut runs that are really several short blocks, so that spare summaries get samples."""
        runs = list(chain.from_iterable(self._runs.values()))
        ends = {run: possible_ends(run.samples, self._shared_at) for run in runs}
        cuts = [(run, place) for run in runs for place, is_timed in ends[run].items() if is_timed]
        # Where the times show pauses between blocks, a summary that follows none has no samples.
        if not cuts and not any(run.then_paused for run in runs):
            cuts = [(run, place) for run in runs for place in ends[run]]
        if len(cuts) > len(self._spare(self._shared)):
            for run, _ in cuts:
                run.mixed = True
        elif cuts:
            places: defaultdict[SampleRun, list[int]] = defaultdict(list)
            for run, place in cuts:
                places[run].append(place)
            for thread, whole in self._runs.items():
                parts = [part for run in whole for part in cut_at(run, places[run])]
                self._runs[thread] = linked(parts, self._buffers[thread])
            self._match()
