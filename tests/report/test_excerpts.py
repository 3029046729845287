"""The lines that a report quotes are the kernel's own, or it says why there are none."""

import gzip
import json
import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logwatch.report.reread import Lines
from tests.report.support import quick, quoter, written
from tests.support import EXAMPLE, NOISE, Thread, cli, encode, failed, kernel, mixed_log
from tests.synthetic import wrappers

BLOCK = EXAMPLE.read_text().splitlines()
WRAPPERS = wrappers.LABELS | wrappers.OUTER | wrappers.INNER


def only_excerpt(report, **options):
    [excerpt] = quoter(**options).excerpts(report.kernels).values()
    return excerpt


@given(st.lists(st.integers(0, 3000), max_size=12), st.integers(1, 9000), st.integers(1, 14))
def test_a_line_is_found_wherever_the_chunks_are_cut(lengths, size, wanted):
    lines = [b"%d%s\n" % (number, b"x" * length) for number, length in enumerate(lengths)]
    data = b"".join(lines)
    reader = Lines(data[at : at + size] for at in range(0, len(data), size))
    reader.skip_to(wanted // 2)
    reader.window(3)
    reader.skip_to(wanted)
    assert reader.window(2)[0] == (b"".join(lines[wanted - 1 : wanted + 1]) or b"\n")


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda d: d.decode().encode("utf-16")])
def test_the_lines_come_with_their_numbers_from_deep_in_a_log(tmp_path, pack):
    before = NOISE * 6000
    lines = [*before, *BLOCK[:4], "step=13", *BLOCK[4:], *NOISE]
    (log := tmp_path / "job.log").write_bytes(pack(encode(lines)))
    excerpt = only_excerpt(quick(log), trusted=False)
    assert [text for _, text in excerpt.lines] == BLOCK
    assert all(lines[number - 1] == text for number, text in excerpt.lines)
    assert excerpt.has_the_samples


@pytest.mark.parametrize("name", WRAPPERS)
def test_every_kind_of_message_is_found_in_every_wrapper(tmp_path, name):
    def sizes(lines):
        report = quick(written(tmp_path / "job.log", lines))
        found = quoter(trusted=False).excerpts(report.kernels)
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
    found = quoter(trusted=False).excerpts(report.kernels).values()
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
    found = quoter().excerpts(quick(log).kernels).values()
    quoted = [[text for _, text in one.lines] for one in found]
    assert sorted(quoted) == sorted(blocks)


def test_a_paste_without_line_breaks_is_cut_down_to_each_message(tmp_path):
    thread = Thread()
    blocks = [" ".join(thread.block(failed(kernel(seed, size=10.0**seed)))) for seed in (1, 2, 3)]
    report = quick(written(tmp_path / "job.log", [" ".join(blocks)]))
    found = quoter().excerpts(report.kernels)
    for one in report.kernels:
        [(_, text)] = found[one.id].lines
        assert all(f"{s.index}: {s.candidate:g}," in text for s in one.samples)
        assert text.count("Difference at") <= 11


def test_a_log_that_has_changed_is_not_quoted_but_its_rotated_copy_is(tmp_path):
    log = written(tmp_path / "job.log", BLOCK)
    report = quick(log)
    written(log, Thread().block(failed(kernel(1))))
    excerpt = only_excerpt(report, trusted=False)
    assert (excerpt.lines, "rotated, cut or overwritten" in excerpt.missing) == ([], True)
    log.unlink()
    assert "no longer there" in only_excerpt(report).missing
    written(tmp_path / "job.log.2", Thread().block(failed(kernel(2))))
    assert not only_excerpt(report).lines
    (tmp_path / "job.log.1.gz").write_bytes(gzip.compress(encode(BLOCK)))
    excerpt = only_excerpt(report)
    assert (excerpt.location.file, len(excerpt.lines)) == (f"{log}.1.gz", 11)


def test_a_named_pipe_is_not_opened_and_the_reading_is_bounded(tmp_path):
    log = written(tmp_path / "job.log", [*NOISE * 20_000, *BLOCK])
    report = quick(log)
    assert "past the 2 MiB" in only_excerpt(report, max_bytes=2 << 20).missing
    log.unlink()
    os.mkfifo(log)
    assert "through a pipe" in only_excerpt(report).missing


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
    found = quoter(trusted=False).excerpts(report.kernels)
    assert len(found) > 100
    assert [one.location for one in found.values() if not one.lines] == []
