"""The watcher on the reports of test runners. The logs are synthetic."""

import itertools
import random
import time
from types import SimpleNamespace

import pytest

from logwatch.read.follow import follower
from tests.monitor.support import append
from tests.parse.test_python_output import CERTAIN, END, SECTION, SUMMARY
from tests.support import Thread, encode, failed, kernel, parse


def test_the_watcher_counts_a_failure_at_once_and_its_summary_never(rig):
    rig.start()
    append(rig.log, encode(SECTION))
    rig.settle()
    assert rig.settle(after=3).total() == 1
    rig.start()
    append(rig.log, encode([*SUMMARY, END]))
    rig.settle()
    metrics = rig.settle(after=30)
    assert metrics.total() == 1
    assert [series.labels["name"] for series in metrics.series("kernel_info")] == ["test_a"]


@pytest.mark.parametrize("seed", range(3))
def test_the_watcher_with_pauses_and_restarts_at_any_byte(rig, seed):
    rng = random.Random(seed)
    data = encode(line for piece in CERTAIN for line in piece)
    rig.start()
    for start, end in itertools.pairwise([0, *sorted(rng.sample(range(len(data)), 25)), len(data)]):
        append(rig.log, data[start:end])
        rig.settle()
        rig.settle(after=rng.choice([0, 30]))
        if rng.random() < 0.3:
            rig.start()
    assert rig.settle(after=30).total() == len(parse(data)[0])


def test_a_backlog_read_in_several_turns_waits_only_once(rig, monkeypatch):
    ticks = itertools.count(step=follower.TURN_SECONDS * 0.6)  # so a turn reads one piece
    clock = SimpleNamespace(monotonic=lambda: next(ticks), thread_time=time.thread_time)
    monkeypatch.setattr(follower, "time", clock)
    block = Thread().block(failed(kernel(0)), summary=None)
    append(rig.log, encode([*block, *["x" * 99] * 2000, *SECTION]))
    rig.start()
    assert rig.settle(after=3).total() == 2
