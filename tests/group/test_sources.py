"""A block knows which processes printed it."""

import random

import pytest

from logwatch.group.sources import MAX_WRITERS
from logwatch.group.tally import Tally
from logwatch.model.source import Process
from tests.support import Thread, encode, failed, kernel, parse
from tests.synthetic.wrappers import LABELS, wrap

BLOCK = Thread().block(failed(kernel(1)))
ASSERTION = ["AssertionError: Scalars are not close!", "Expected 4 but got 3."]


def block_of(comparisons):
    tally = Tally()
    for comparison in comparisons:
        tally.add(comparison)
    [block] = tally.take_blocks()
    return block


@pytest.mark.parametrize("message", [BLOCK, ASSERTION])
@pytest.mark.parametrize(
    ("form", "host"),
    [
        ("Jan  5 10:00:01 gpu-07 python[81]: {}", "gpu-07"),
        ("(Worker pid=40, ip=10.0.0.7) {}", "10.0.0.7"),
        ('{{"_HOSTNAME": "gpu1", "MESSAGE": "0: {}"}}', "gpu1"),
        ('{{"node_name": "n1.example", "rank": 3, "log": "{}"}}', "n1.example"),
        ('{{"pod_name": "trainer-1", "log": "{}"}}', ""),
        ("[rank3]: {}", ""),
        ("gpu3: {}", ""),
    ],
)
def test_a_writer_has_a_host_only_where_its_label_surely_names_one(message, form, host):
    [comparison], _ = parse(encode(map(form.format, message)))
    assert comparison.writer.label
    assert comparison.writer.host == host


def test_the_threads_of_a_process_count_as_one_writer():
    lines = [line for thread in (1, 2) for line in Thread(thread).block(failed(kernel(1)))]
    block = block_of(parse(encode(wrap(lines, LABELS["journald"])))[0])
    assert block.writers == {Process(0, "gpu-07 python[810]:", "gpu-07"): 2}
    assert block.unattributed == 0


def test_writers_past_the_limit_are_counted_whatever_the_order():
    ranks = [*range(MAX_WRITERS + 8)] * 2
    lines = [line for rank in ranks for line in wrap(BLOCK, LABELS["torch-rank"], rank=rank)]
    comparisons, _ = parse(encode(lines))
    block = block_of(comparisons)
    assert (list(block.writers.values()), block.unattributed) == ([2] * MAX_WRITERS, 16)
    random.Random(0).shuffle(comparisons)
    assert list(block_of(comparisons).writers.items()) == list(block.writers.items())


def test_a_comparison_that_is_taken_back_leaves_its_writer_too():
    [comparison], _ = parse(encode(BLOCK))
    tally = Tally()
    block = tally.add(comparison)
    tally.uncount(block, comparison)
    assert (block.comparisons, block.writers) == (0, {})
