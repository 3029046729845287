"""All that a report can hold reaches both forms: failed tests, autotune logs and replays."""

import html
import re

import numpy as np
import pytest

from logwatch.model.autotune import FailedConfig, Tuning, Winner
from logwatch.model.replay import Accuracy, Conclusion, Gate, Replay, ReplayedSide
from logwatch.report.view.samples import failing_indices
from tests.report.support import excerpts, quick, rendered, written
from tests.support import EXAMPLE, NOISE, Thread
from tests.synthetic import wrappers

FORMS = pytest.mark.parametrize("form", ["html", "markdown"])


def words(report, form):
    """Return what a reader sees, without markup."""
    text = rendered(report, form)
    if form == "html":
        text = re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", " ", text)
    return " ".join(html.unescape(text).replace("`", "").replace("|", " ").split())


def section(name, error):
    """Return NumPy's own message, as pytest shows it."""
    desired = np.linspace(1, 2, 12, dtype=np.float32).reshape(3, 4)
    # Errors that all point one way would not be rounding.
    actual = desired + np.resize(np.float32([error, -error]), desired.shape)
    with pytest.raises(AssertionError) as caught:
        np.testing.assert_allclose(actual, desired, rtol=1e-7)
    marked = [f"E   {line}".rstrip() for line in f"AssertionError: {caught.value}".splitlines()]
    statement = ">   np.testing.assert_allclose(got, want)"
    return [
        f"{'_' * 9} {name} {'_' * 9}",
        "",
        statement,
        *marked,
        "",
        "test_a.py:9: AssertionError",
    ]


def failures(*sections):
    return [
        "=== FAILURES ===",
        *(line for one in sections for line in one),
        "=== 1 failed in 1s ===",
    ]


@FORMS
def test_a_failed_test_is_told_without_a_word_of_xla(tmp_path, form):
    failing = written(tmp_path / "1.log", failures(section("test_sum", 4e-7)))
    passing = written(tmp_path / "2.log", ["test_a.py::test_sum PASSED", "=== 1 passed in 1s ==="])
    report = quick(failing, passing)
    text = words(report, form)
    assert "Mismatched elements: 12 / 12" in text
    assert f"suggested: rtol={report.kernels[0].suggested_tolerance.rtol:g}" in text
    assert "failed in 1 of 2 runs" in text
    assert not re.search("XLA|jax|autotun", text.replace(str(tmp_path), ""))


@pytest.mark.parametrize("label", ["torchrun", "journald"])
def test_each_test_gets_its_own_lines_and_not_anothers(tmp_path, label):
    sections = {f"test_{n}": section(f"test_{n}", n / 7) for n in (1, 2)}
    own, other = (
        wrappers.wrap(lines, wrappers.LABELS[label], rank=rank)
        for rank, lines in enumerate([failures(*sections.values()), NOISE[:1] * 99])
    )
    lines = [line for pair in zip(own, other, strict=False) for line in pair]
    report = quick(log := written(tmp_path / "job.log", lines))
    found = excerpts(report.kernels)
    assert len(found) == 2
    for kernel in report.kernels:
        marked = [line for line in sections[kernel.assertion.test] if line.startswith("E ")]
        quoted = found[kernel.id].lines
        assert [text for _, text in quoted] == marked[1:]
        assert all(lines[number - 1].endswith(text) for number, text in quoted)
    written(log, failures(section("test_3", 0.9)))
    assert excerpts(report.kernels) == found


def test_an_assertions_positions_are_placed_only_in_a_known_shape(tmp_path):
    [kernel] = quick(written(tmp_path / "1.log", failures(section("test_sum", 0.5)))).kernels
    kernel.assertion.positions, kernel.assertion.max_abs_at = ["0,1", "1,0"], "2,3"
    kernel.details["shape"] = ["3,4"]
    assert failing_indices(kernel) == [1, 4, 11]
    kernel.details["shape"] = ["3,4", "6,2"]
    assert failing_indices(kernel) == []


@FORMS
def test_an_autotune_log_and_a_replay(form):
    report = quick(EXAMPLE)
    failed = FailedConfig("TRITON", "block_m: 32", "wrong_results", "<b>differs</b>", 4000)
    winner = Winner("CUBLAS", "", 6000, "stated")
    report.kernels[0].tunings = [
        Tuning("tune.txt", 7, "dot", None, None, None, 1, 5, [failed], winner, failed, 2000, 1.5)
    ]
    measured = [Accuracy("autotuner", 64, 0.12, 0.2, 0.25, 1, 2, 0.1, 3.3, 0, 41, 41)]
    sides = [
        ReplayedSide(name, measured, [Gate("accuracy", status, "41 are off")], 50.0)
        for name, status in (("triton", "fail"), ("cublas", "pass"))
    ]
    found = Conclusion("bug", "candidate", None, "candidate", 9.0, True, 1.2, "Triton is wrong.")
    report.kernels[0].replay = Replay(
        "dot", "fusion", None, None, None, "gpu", "A10", "0.5.1", 64, None, 17, *sides, found
    )
    text = words(report, form)
    for told in (
        "TRITON block_m: 32 wrong results 4.0 <b>differs</b>",
        "the winner takes 1.50x",
        "17 of 64 elements fail",
        "autotuner triton 0.12 0.2 0.25 3.3 41 of 64",
        "triton: fail. 41 are off",
    ):
        assert told in text


@FORMS
def test_lines_that_print_the_sides_swapped_say_so(tmp_path, form):
    samples = [(index, 2.5 + index, 1.5 + index) for index in range(10)]
    conv = quick(written(tmp_path / "conv.log", Thread().conv(samples)))
    assert "prints the reference first" in words(conv, form)
    assert "prints the reference first" not in words(quick(EXAMPLE), form)


@pytest.mark.parametrize("side", ["candidate", "unknown"])
def test_the_figure_does_not_clear_a_side_that_the_verdict_does_not(side):
    report = quick(EXAMPLE)
    [kernel] = report.kernels
    kernel.verdict.evidence, kernel.verdict.wrong_side = "recovered", side
    for sample in kernel.samples:
        sample.truth = sample.reference
    assert ("A side that is right" in words(report, "html")) == (side == "candidate")
