"""Blocks that stay open are read anew as lines come. The watcher's count stays right."""

import itertools
import random

import pytest

import logwatch
from logwatch.parse.catalog import load_catalog
from logwatch.parse.resume import Checkpoint, ResumableParser
from tests.monitor.support import append, block
from tests.parse.test_interleaving import (
    ORDERS,
    WRITERS,
    interleaved,
    wrong_candidate,
    wrong_reference,
)
from tests.support import FUSION, Thread, encode


def one_rank(rng, writers, rank):
    number = {"thread": 100 + rank, "some threads": 100 + rank // 2}.get(writers, 7)
    thread, lines = Thread(number, rng.choice([0, 0, rng.random()])), []
    style = "tsl" if writers == "no thread" else "absl"
    for _ in range(rng.randrange(1, 7)):
        make = wrong_reference if rng.random() < 0.1 else wrong_candidate
        samples = make(rng.randrange(5), rng.choice([10, 10, rng.randrange(1, 10)]))
        thread.second += rng.choice([0, 0, 0, 3])
        if rng.random() < 0.1:
            lines += thread.conv(samples)
        else:
            lines += thread.block(samples, FUSION if rng.random() < 0.8 else None, style=style)
    if writers == "no prefix":
        return [line.partition("] ")[2] or line for line in lines]
    return [f"{rank}: {line}" for line in lines] if writers == "label" else lines


def watched_in_pieces(rig, rng, data, pieces):
    rig.start()
    cuts = sorted(rng.sample(range(len(data)), pieces))
    for start, end in itertools.pairwise([0, *cuts, len(data)]):
        append(rig.log, data[start:end])
        rig.settle()
        rig.settle(after=rng.choice([0, 3, 30]))
        if rng.random() < 0.2:
            rig.start()
    rig.settle(after=30)
    return rig.settle(after=30)


@pytest.mark.parametrize("seed", [*range(12), 56, 60, 84, 86, 169])
def test_any_ranks_with_summaries_missing_and_pauses_anywhere(rig, seed):
    rng, writers = random.Random(seed), WRITERS[seed % len(WRITERS)]
    jobs = [one_rank(rng, writers, rank) for rank in range(rng.randrange(1, 6))]
    data = encode(interleaved(jobs, rng.choice(ORDERS), seed))
    metrics = watched_in_pieces(rig, rng, data, 6)
    report = logwatch.explain(rig.log, quick=True)
    count = report.totals.comparisons
    assert (metrics.total(), metrics.total("comparisons_total")) == (count, count)
    assert report.at_risk != "yes" or metrics.series("kernel_info", at_risk="yes")


@pytest.mark.parametrize("seed", range(2))
def test_a_long_log_after_two_blocks_that_ran_into_each_other(rig, seed):
    lines = b"".join(block(n % 7) for n in range(120)).splitlines(keepends=True)
    data = b"".join(lines[8:21] + lines[:8] + lines[21:])
    assert watched_in_pieces(rig, random.Random(seed), data, 12).total() == 121
    # The blocks that follow the muddle do not wait with it.
    sent = []
    ResumableParser(load_catalog(), sent.append, Checkpoint()).feed(data)
    assert len(sent) >= 118
