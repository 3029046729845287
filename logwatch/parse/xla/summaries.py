"""Pair summaries with the runs of samples before them."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from logwatch.model.clock import PERIOD
from logwatch.parse.xla.drafts import Draft, SampleRun
from logwatch.parse.xla.timing import NEAR_SECONDS, Time

_SLOTS = int(PERIOD / NEAR_SECONDS)
_Entry = tuple[float, int, SampleRun]


class Matching(NamedTuple):
    runs: dict[Draft, SampleRun]
    #: Groups of summaries that could as well have been given each other's runs.
    ambiguous: list[list[Draft]]


def matched(runs: Sequence[SampleRun], summaries: Sequence[Draft], *, only_near: bool) -> Matching:
    """Pair as many as possible. Where there is a choice, prefer those that are near in time."""
    by_time = _sweep(runs, summaries, near=True, far=not only_near)
    if only_near or len(by_time.runs) == min(len(runs), len(summaries)):
        return by_time
    by_order = _sweep(runs, summaries, near=False, far=True)
    return by_order if len(by_order.runs) > len(by_time.runs) else by_time


def _sweep(
    runs: Sequence[SampleRun], summaries: Sequence[Draft], *, near: bool, far: bool
) -> Matching:
    """Give each summary to the waiting run whose thread prints its next sample first.

    Among runs whose threads print nothing more it takes the latest, so an abandoned run gets none.
    """
    coming = sorted(runs, key=lambda run: -run.samples[-1].order)
    everyone: list[_Entry] = []
    by_slot: defaultdict[int | None, list[_Entry]] = defaultdict(list)
    taken: set[SampleRun] = set()
    found = Matching({}, [])
    contested_at = 0

    def first(heaps: list[list[_Entry]], order: int) -> SampleRun | None:
        for heap in heaps:
            while heap and (heap[0][0] < order or heap[0][2] in taken):
                heappop(heap)
        tops = [heap[0] for heap in heaps if heap]
        return min(tops)[2] if tops else None

    for summary in summaries:
        while coming and (last := coming[-1].samples[-1]).order < summary.order:
            entry = (coming[-1].deadline, -last.order, coming.pop())
            heappush(everyone, entry)
            heappush(by_slot[_slot(last.time)], entry)
        heaps = [everyone]
        if near and (slot := _slot(summary.time)) is not None:
            nearby = [by_slot[None], *(by_slot[(slot + step) % _SLOTS] for step in (-1, 0, 1))]
            heaps = nearby if not far or first(nearby, summary.order) else heaps
        if (run := first(heaps, summary.order)) is None:
            continue
        taken.add(run)
        found.runs[summary] = run
        has_choice = first(heaps, summary.order) is not None
        if run.samples[-1].order < contested_at:
            found.ambiguous[-1].append(summary)
        elif has_choice:
            found.ambiguous.append([summary])
        if has_choice:
            contested_at = summary.order
    return found


def _slot(time: Time) -> int | None:
    return None if time is None else int(time / NEAR_SECONDS) % _SLOTS
