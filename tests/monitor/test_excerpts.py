"""The watcher quotes the lines that it recorded, and says so where it has none."""

import pytest

from logwatch.monitor.serve.snapshot_report import report_of
from logwatch.report.excerpt import excerpt_of
from tests.monitor.support import append, block
from tests.monitor.test_state_format import SETTINGS, restore_with_logs
from tests.report.support import quick, written
from tests.report.test_leaks import EXAMPLES
from tests.support import encode
from tests.synthetic import autotune_logs


def excerpts(rig):
    kernels = report_of(rig.watcher.snapshot, "", 2, None, None).kernels
    return [excerpt_of(kernel) for kernel in kernels]


@pytest.mark.parametrize("name", ["xla-conv.toml-1", "numpy.toml-1", "mlx.toml-2", "torch.toml-2"])
def test_a_message_that_is_cut_by_a_restart_is_quoted_whole(rig, tmp_path, name):
    lines = EXAMPLES[name]
    half = len(lines) * 2 // 3
    append(rig.log, encode(lines[:half]))
    rig.start()
    rig.settle(after=60)
    rig.start()
    append(rig.log, encode(lines[half:]))
    rig.settle()
    rig.settle(after=60)
    [kernel] = quick(written(tmp_path / "whole.txt", lines)).kernels
    assert [one.lines for one in excerpts(rig)] == [excerpt_of(kernel).lines]


def test_the_lines_are_those_of_the_file_that_first_showed_the_kernel(rig):
    append(rig.log, b"step 1\n" + block(1))
    rig.start(run_pattern="(logs)")
    append(rig.logs / "other.log", block(1))
    assert rig.settle(after=60).total() == 2
    [excerpt] = excerpts(rig)
    assert (excerpt.location.file, excerpt.lines[0].number) == (str(rig.log), 2)


def test_a_kernel_of_the_first_release_says_why_it_has_no_lines(rig):
    restore_with_logs(rig, "state-1-half-read.sql")
    rig.start(**SETTINGS)
    assert {"an earlier release" in one.missing for one in excerpts(rig)} == {True}


def test_an_entry_of_an_autotune_log_says_why_it_has_no_lines(rig):
    append(dump := rig.folder / "autotune.txt", autotune_logs.entry("profiles").encode())
    rig.start(dump=[str(dump)])
    rig.settle(after=60)
    [excerpt] = excerpts(rig)
    assert "entry of an autotune log" in excerpt.missing
