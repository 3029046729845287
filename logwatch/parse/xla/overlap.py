"""Work out the comparisons in a stretch of one lane where blocks overlap.

Each thread id is first read as one writer. Where that leaves blocks without a summary that follow
each other faster than configurations can run, several writers share the id, and their samples are
untangled. Every summary is one comparison, so the count is right even where the blocks are a guess.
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
    """Say whether a summary's thread id, or its lack of one, leaves open whose samples it ends."""
    return not summary.thread or (summary.thread not in buffers and "" in buffers)


class OverlapResolver:
    """One reading of some streams and summaries. It changes neither.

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
        self.rivals: list[list[Draft]] = []

        self._match()
        if crowded := self._crowded():
            self._untangle(crowded)
        elif self._spare(self._shared):
            self._cut_for_spare_summaries()
        if ended and len(buffers) > 1:
            self._pair_leftovers()
        # A summary from a thread that printed no samples may as well stand alone.
        strangers = [s for s in self._spare(summaries) if s.thread and s.thread not in buffers]
        if strangers:
            self._take(matched(self._bare_runs(), strangers, only_near=True).runs)

    def comparisons(self) -> list[tuple[SampleRun | None, Draft | None]]:
        """Return each run with its summary, if it has one, and the summaries that have no run."""
        runs = sorted(chain.from_iterable(self._runs.values()), key=lambda run: run.line)
        alone = [(None, summary) for summary in self._spare(self._summaries)]
        return [*((run, self._summary_of.get(run)) for run in runs), *alone]

    def _spare(self, summaries: Sequence[Draft]) -> list[Draft]:
        used = set(self._summary_of.values())
        return [summary for summary in summaries if summary not in used]

    def _bare_runs(self) -> list[SampleRun]:
        return [run for runs in self._runs.values() for run in runs if run not in self._summary_of]

    def _take(self, runs: Mapping[Draft, SampleRun]) -> None:
        self._summary_of.update((run, summary) for summary, run in runs.items())

    def _match(self) -> None:
        self._summary_of = {}
        for thread, runs in self._runs.items():
            if own := self._own[thread]:
                self._take(matched(runs, own, only_near=False).runs)
        found = matched(self._bare_runs(), self._shared, only_near=False)
        self._take(found.runs)
        self.rivals = found.rivals
        # Where a cut was a guess, so is the place at which its summary had to come.
        guessed = [run for run in self._bare_runs() if run.mixed]
        self._take(dict(zip(self._spare(self._shared), guessed, strict=False)))

    def _pair_leftovers(self) -> None:
        """A summary that came too late for a run shows that the run's thread id is shared."""
        bare = sorted(self._bare_runs(), key=lambda run: run.samples[-1].order)
        for summary, run in zip(reversed(self._spare(self._shared)), bare, strict=False):
            if run.samples[-1].order < summary.order:
                self._summary_of[run], run.mixed = summary, True

    def _crowded(self) -> list[str]:
        """Return the thread ids that several writers share."""
        bare = self._bare_runs()
        if not bare:
            return []
        spare = {
            "" if is_shared(s, self._buffers) else s.thread for s in self._spare(self._summaries)
        }
        surplus = {
            thread: len(runs) - self._buffers[thread].fewest_blocks
            for thread, runs in self._runs.items()
            if not all(run.then_paused for run in runs[:-1])
        }
        crowded = {
            thread
            for thread, extra in surplus.items()
            if (has_spare := "" in spare or thread in spare) or extra
            if self._is_broken_off(thread, has_spare=has_spare)
        }
        # The pieces of a block can also take the summaries of other threads, which then lack them.
        if crowded:
            crowded.update(t for t in surplus if self._is_broken_off(t, has_spare=True))
        if self._ended and sum(surplus[thread] for thread in crowded) < len(bare):
            crowded.update(
                t for t, extra in surplus.items() if extra and self._may_have_taken_others(t)
            )
        return [thread for thread in surplus if thread in crowded]

    def _may_have_taken_others(self, thread: str) -> bool:
        buffer = self._buffers[thread]
        are_full = len(buffer.samples) == PRINTED_FAILURES * buffer.fewest_blocks
        return are_full or (buffer.is_disordered and len(self._buffers) > 1 and bool(self._shared))

    def _is_broken_off(self, thread: str, *, has_spare: bool) -> bool:
        """Say whether a run lacks a summary, although its thread had no time to start another.

        Where indices just go on rising, that shows nothing unless a summary is left over too.
        """
        if not (has_spare or self._buffers[thread].is_disordered):
            return False
        return any(not (r.then_paused or r in self._summary_of) for r in self._runs[thread][:-1])

    def _untangle(self, crowded: list[str]) -> None:
        for thread in crowded:
            del self._runs[thread]
        self._match()
        spare = self._spare(self._shared)
        for thread, count in self._block_counts(crowded, len(spare)).items():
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
        self.rivals = [[*self._shared, *(s for thread in crowded for s in self._own[thread])]]

    def _block_counts(self, crowded: list[str], spare: int) -> dict[str, int]:
        """Give each stream the blocks that it needs, and then one for each summary that is left."""
        counts = {}
        for thread in crowded:
            buffer, own = self._buffers[thread], len(self._own[thread])
            counts[thread] = min(max(buffer.fewest_blocks, own), len(buffer.samples))
            spare -= max(0, counts[thread] - own)
        for thread in crowded if spare > 0 else ():
            if (
                0
                < (more := len(as_copies(self._buffers[thread].samples)) - counts[thread])
                <= spare
            ):
                counts[thread] += more
                spare -= more
        for thread in crowded:
            more = max(0, min(spare, len(self._buffers[thread].samples) - counts[thread]))
            counts[thread] += more
            spare -= more
        return counts

    def _cut_for_spare_summaries(self) -> None:
        """Find the short blocks whose threads went straight on to higher indices."""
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
