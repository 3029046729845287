"""The lines that a report quotes are the kernel's own, or it says why there are none."""

import gzip
import json
import os
import random
import threading

import pytest

from logwatch.group import tally
from logwatch.model.source import MAX_SPAN_LINES, OMITTED
from logwatch.parse import assemble
from tests.report.support import excerpts, quick, rendered, written
from tests.support import EXAMPLE, NOISE, Thread, cli, encode, failed, kernel, mixed_log
from tests.synthetic import wrappers

BLOCK = EXAMPLE.read_text().splitlines()
WRAPPERS = wrappers.LABELS | wrappers.OUTER | wrappers.INNER


def only_excerpt(report):
    [excerpt] = excerpts(report.kernels).values()
    return excerpt


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda d: d.decode().encode("utf-16")])
def test_the_lines_come_with_their_numbers_from_deep_in_a_log(tmp_path, pack):
    before = NOISE * 6000
    lines = [*before, *BLOCK[:4], "step=13", *BLOCK[4:], *NOISE]
    (log := tmp_path / "job.log").write_bytes(pack(encode(lines)))
    excerpt = only_excerpt(quick(log))
    assert [text for _, text in excerpt.lines] == BLOCK
    assert all(lines[number - 1] == text for number, text in excerpt.lines)
    assert excerpt.has_the_samples


@pytest.mark.parametrize("name", WRAPPERS)
def test_every_kind_of_message_is_found_in_every_wrapper(tmp_path, name):
    def sizes(lines):
        report = quick(written(tmp_path / "job.log", lines))
        found = excerpts(report.kernels)
        return {id_: len(excerpt.lines) for id_, excerpt in found.items()}

    plain = sizes(mixed_log())
    assert sorted(plain.values()) == [1, 3, 11, 11, 13, 17]
    assert sizes(wrappers.wrap(mixed_log(), WRAPPERS[name])) == plain


def test_other_writers_lines_are_left_out(tmp_path):
    blocks = [Thread(n + 1).block(failed(kernel(n)), None) for n in range(40)]
    turns = [n for n in range(40) for _ in range(10)]
    random.Random(0).shuffle(turns)
    writers = list(map(iter, blocks))
    lines = [f"[rank{n % 20}]: {next(writers[n])}" for n in turns]
    report = quick(written(tmp_path / "job.log", lines))
    found = excerpts(report.kernels).values()
    assert sorted([text for _, text in one.lines] for one in found) == sorted(blocks)


def test_a_notebooks_lines_count_within_their_cell(tmp_path):
    texts = ["a\nb\n", "", "\n".join(["start", *BLOCK])]
    cells = [{"outputs": [{"name": "stderr", "text": text}]} for text in texts]
    (log := tmp_path / "job.ipynb").write_text(json.dumps({"cells": cells}))
    excerpt = only_excerpt(quick(log))
    assert (excerpt.location.part, excerpt.lines) == ("cell 3", list(enumerate(BLOCK, 2)))


def test_an_export_whose_one_entry_holds_many_messages(tmp_path):
    thread = Thread()
    blocks = [thread.block(failed(kernel(seed))) for seed in range(3)]
    values = [["1", line] for block in blocks for line in block]
    (log := tmp_path / "job.json").write_text(json.dumps([{"values": values}]))
    found = excerpts(quick(log).kernels).values()
    quoted = [[text for _, text in one.lines] for one in found]
    assert sorted(quoted) == sorted(blocks)


def test_a_paste_without_line_breaks_is_cut_down_to_each_message(tmp_path):
    thread = Thread()
    blocks = [" ".join(thread.block(failed(kernel(seed, size=10.0**seed)))) for seed in (1, 2, 3)]
    report = quick(written(tmp_path / "job.log", [" ".join(blocks)]))
    found = excerpts(report.kernels)
    for one in report.kernels:
        [(_, text)] = found[one.id].lines
        assert all(f"{s.index}: {s.candidate:g}," in text for s in one.samples)
        assert text.count("Difference at") <= 11


def test_a_log_that_has_changed_or_gone_is_quoted_as_it_was_read(tmp_path):
    log = written(tmp_path / "job.log", BLOCK)
    report = quick(log)
    written(log, Thread().block(failed(kernel(1))))
    assert only_excerpt(report).lines == list(enumerate(BLOCK, 1))
    log.unlink()
    assert BLOCK[0] in rendered(report, "markdown")


def test_a_named_pipe_is_quoted(tmp_path):
    os.mkfifo(log := tmp_path / "job.log")
    writer = threading.Thread(target=written, args=(log, [*NOISE * 20_000, *BLOCK]))
    writer.start()
    report = quick(log)
    writer.join()
    assert only_excerpt(report).lines == list(enumerate(BLOCK, 140_001))


def test_past_the_cap_the_report_says_why_there_are_no_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "MAX_SPAN_BYTES", 1)
    report = quick(written(tmp_path / "job.log", [*BLOCK, *Thread().block(failed(kernel(1)))]))
    first, second = sorted(excerpts(report.kernels).values(), key=lambda one: one.location.line)
    assert (len(first.lines), first.missing, second.lines) == (11, None, [])
    assert "filled the memory" in second.missing
    assert "filled the memory" in rendered(report, "markdown")


def test_with_too_many_ranks_in_mid_block_only_the_first_are_quoted(tmp_path, monkeypatch):
    monkeypatch.setattr(assemble, "MAX_HELD_WITH_TEXT", 20)
    monkeypatch.setattr(assemble, "_EARLY_STREAMS", 2)
    blocks = [Thread(rank).block(failed(kernel(rank))) for rank in range(4)]
    rows = zip(*blocks, strict=True)
    lines = [f"{rank}: {line}" for row in rows for rank, line in enumerate(row)]
    report = quick(written(tmp_path / "job.log", lines))
    assert (report.totals.samples, report.notices) == (40, [])
    found = sorted(excerpts(report.kernels).values(), key=lambda one: one.location.line)
    assert [[text for _, text in one.lines] for one in found] == [*blocks[:2], [], []]
    assert "filled the memory" in found[-1].missing


def test_a_very_long_message_is_cut(tmp_path):
    rows = ["       [1., 2.],"] * 100
    lines = ["Arrays are not equal", "Mismatched elements: 1 / 2 (50%)", " x: array([[1., 2.],"]
    quoted = only_excerpt(quick(written(tmp_path / "job.log", lines + rows))).lines
    assert (len(quoted), quoted[-1].text) == (MAX_SPAN_LINES + 1, OMITTED)


def test_the_first_comparison_is_quoted_even_if_it_ends_last(tmp_path):
    early, late = (Thread(n).block(failed(kernel(1), seed=n)) for n in (1, 2))
    lines = [f"0: {early[0]}", *(f"1: {t}" for t in late), *(f"0: {t}" for t in early[1:])]
    excerpt = only_excerpt(quick(written(tmp_path / "job.log", lines)))
    assert [text for _, text in excerpt.lines] == early


def test_a_message_amid_a_long_line_keeps_its_prefix_and_nothing_else(tmp_path):
    lines = [f"{'x' * 5000} {line} {'y' * 5000}" for line in BLOCK]
    excerpt = only_excerpt(quick(written(tmp_path / "job.log", lines)))
    assert [text for _, text in excerpt.lines] == [f"{line} {OMITTED}" for line in BLOCK]


def test_a_name_that_is_not_utf8(tmp_path):
    assert only_excerpt(quick(written(tmp_path / os.fsdecode(b"\xff.log"), BLOCK))).lines


def test_compressed_standard_input_is_quoted():
    data = gzip.compress(encode([*NOISE * 9000, *BLOCK]))
    result = cli("explain", "-", "--quick", "--format", "markdown", input=data, text=False)
    assert (result.returncode, result.stderr) == (0, b"")
    assert b"`(standard input):63001`" in result.stdout
    assert encode(BLOCK) in result.stdout


def test_every_kernel_of_the_public_logs_is_quoted(shared):
    report = quick(shared / "logs" / "xla" / "*.log", shared / "logs" / "other" / "*.log")
    found = excerpts(report.kernels)
    assert len(found) > 100
    assert [one.location for one in found.values() if not one.lines] == []
