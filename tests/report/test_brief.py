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
    command = ("explain", EXAMPLE, "--dump", EXAMPLE.with_suffix(".hlo"))
    brief, verbose = (cli(*command, *more).stdout for more in ([], ["--verbose"]))
    assert [word for word in FOR_EXPERTS if word in flat(brief)] == []
    assert all(word in flat(verbose) for word in FOR_EXPERTS)
    assert len(brief.split("\n\n")[1].splitlines()) <= 14
    report = json.loads(cli(*command, "--format=json").stdout)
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
