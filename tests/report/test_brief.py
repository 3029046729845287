"""The default text is short, hides no limit, and gives each kernel its own steps."""

import json

import pytest

import logwatch
from logwatch.report.forms import Form
from logwatch.report.render import render, render_text
from tests.support import EXAMPLE, Thread, cli, failed, kernel, mixed_log

FOR_EXPERTS = ("odds against", "in the last place", "XLA's measure", "lower bound", "is no fix")


def flat(text):
    return " ".join(text.replace("`", "").split())


def test_verbose_adds_what_the_default_text_leaves_to_the_json():
    command = ("explain", EXAMPLE.name, "--dump", EXAMPLE.with_suffix(".hlo"))
    folder = EXAMPLE.parent  # a long path would add a line
    brief, verbose = (cli(*command, *more, cwd=folder).stdout for more in ([], ["--verbose"]))
    assert [word for word in FOR_EXPERTS if word in flat(brief)] == []
    assert all(word in flat(verbose) for word in FOR_EXPERTS)
    assert len(brief.split("\n\n")[1].splitlines()) <= 11
    report = json.loads(cli(*command, "--format=json", cwd=folder).stdout)
    assert all(caveat in flat(verbose) for caveat in report["caveats"])
    assert report["caveats"]


def test_the_default_text_keeps_what_limits_a_verdict_and_an_all_clear():
    text = flat(render_text(logwatch.explain(EXAMPLE, dump=EXAMPLE.with_suffix(".hlo"))))
    assert "does not clear the rest of the job" in text
    assert "This assumes that the HLO holds the kernel that failed" in text
    assert "in the samples" in text


@pytest.mark.parametrize("form", [Form.TEXT, Form.MARKDOWN])
def test_every_kernel_has_its_own_steps_in_their_order(explain_log, form):
    report = explain_log(["jaxlib: 0.6.2", *mixed_log()], quick=True)
    text = "".join(render(report, form, everything=True))
    parts = flat(text).split("Verdict")[-len(report.kernels) :]
    for one, part in zip(report.kernels, parts, strict=True):
        places = [part.index(step) for step in one.next_steps]
        assert places == sorted(places)
        assert places


def test_the_kernels_in_the_table_keep_their_steps(explain_log):
    lines = ["jaxlib: 0.6.2", *mixed_log()]
    for number in range(4):
        lines += Thread(number, 100 * number).block(failed(kernel(20 + number, size=9.0**number)))
    report = explain_log(lines, quick=True)
    text = flat(render_text(report))
    assert len(report.findings) > 6
    assert "Next for 4" in text
    assert all(step in text for one in report.kernels for step in one.next_steps)


def test_a_finding_says_which_of_its_kernels_other_steps_are_for(explain_log):
    thread = Thread()
    lines = thread.block(failed(kernel(1))) + thread.block(
        failed(kernel(2, start=512), lambda _: 0)
    )
    report = explain_log(lines, quick=True)
    assert len(report.findings) == 1
    assert "For line 12 Next 1. Check the whole job" in flat(render_text(report))


def test_a_repeated_step_is_named_and_a_different_one_is_spelled_out(tmp_path):
    for name, seeds in (("a.log", (1, 2)), ("b.log", (3,))):
        blocks = (Thread(n, 100 * n).block(failed(kernel(n, size=9.0**n))) for n in seeds)
        (tmp_path / name).write_text("".join(f"{line}\n" for block in blocks for line in block))
    report = logwatch.explain(tmp_path, quick=True)
    for one, dump in zip(report.kernels, ("one", "one", "two"), strict=True):
        one.next_steps = [f"Find it: {'rerun ' * 20}with {dump}"]
    steps = [flat(part).split("Next ")[1] for part in render_text(report).split("\n\n")[1:]]
    assert [step.split()[-1] for step in steps] == ["one", "above.", "two"]
    assert "as above" not in render_text(report, everything=True)


def test_a_kernel_at_risk_with_an_autotune_log_is_short_and_blames_one_side():
    folder = EXAMPLE.parent / "fix"
    text = cli("explain", "train.log", "--dump", "dump", cwd=folder).stdout
    assert len(text.split("\n\n")[1].splitlines()) <= 15
    assert "2 mismatched" in text  # they are the right ones, whatever XLA calls them
    assert "wrong results" not in text
