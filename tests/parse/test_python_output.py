"""Messages with a decoder: wrappers, cuts and restarts change nothing. The logs are synthetic."""

import gzip
import itertools
import json
import random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from logwatch.parse.catalog import load_catalog
from logwatch.parse.resume import Checkpoint, ResumableParser, unfinished
from tests.monitor.test_counting import resumed
from tests.parse.test_invariance import interleave
from tests.support import NOISE, encode, mixed_log, parse
from tests.synthetic.wrappers import INNER, LABELS, OUTER, wrap

END = "=================== 1 failed in 0.12s ==================="
ONE_LINE_STYLE = """\
=================== FAILURES ===================
E   ValueError: no weights
/src/test_a.py:3: ValueError: no weights
E   AssertionError: Tensor-likes are not close!

    Mismatched elements: 2 / 9 (22.2%)
/src/test_a.py:9: AssertionError: Tensor-likes are not close!
=========== short test summary info ============
FAILED test_a.py::test_load - ValueError: no weights
FAILED test_a.py::test_add - AssertionError: Tensor-likes are not close!
"""
#: The examples of the format files, each closed as a run of pytest is.
PIECES = [
    [*log.splitlines(), *NOISE, *NOISE, END]
    for log in (
        ONE_LINE_STYLE,
        *(e.log for spec in load_catalog().formats.values() if spec.decoder for e in spec.example),
    )
]
#: Without those whose first line looks like a mismatch, until the next one shows otherwise.
CERTAIN = [
    lines for lines in PIECES if "allclose = True" not in str(lines) and "'cpu'" not in str(lines)
]
EVERYTHING = [line for piece in PIECES for line in piece]
TORCH = [
    "AssertionError: Tensor-likes are not close!",
    "",
    "Mismatched elements: 7 / 512 (1.4%)",
    "Greatest absolute difference: 0.5 at index (2, 9) (up to 1e-05 allowed)",
    "Greatest relative difference: 0.25 at index (4, 1) (up to 0.016 allowed)",
]
TRACEBACK = ["Traceback (most recent call last):", '  File "/a/check.py", line 3, in f', "    g()"]
SECTION = ["_______ test_a _______", "t.py:3: in test_a", "    g()", *(f"E   {x}" for x in TORCH)]
SUMMARY = [f"FAILED t.py::test_a - {TORCH[0]}", *TORCH[1:]]
seeds = st.integers(0, 2**32)


def job(rng):
    return [line for piece in rng.sample(PIECES, rng.randint(1, 4)) for line in piece]


def content(comparisons):
    return sorted(
        repr((sorted(c.fields.printed.items()), c.indices, c.candidate, c.reference))
        for c in comparisons
    )


def read(lines):
    comparisons, diagnostics = parse(encode(lines))
    return content(comparisons), diagnostics.unparsed


def shown(lines, *names):
    comparisons, diagnostics = parse(encode(lines))
    assert diagnostics.unparsed == 0
    return [tuple(c.fields.printed.get(name) for name in names) for c in comparisons]


def test_the_examples_do_not_disturb_each_other():
    assert read(EVERYTHING) == (sorted(row for piece in PIECES for row in read(piece)[0]), 0)


@pytest.mark.parametrize("name", [*INNER, *LABELS, *OUTER])
def test_each_wrapper_alone(name):
    assert read(wrap(EVERYTHING, (INNER | LABELS | OUTER)[name])) == read(EVERYTHING)


@settings(max_examples=40)
@given(seeds, *(st.sampled_from(list(table)) for table in (INNER, LABELS, OUTER)))
def test_labelled_ranks_wrapped_and_interleaved(seed, inner, label, outer):
    assume(label != "journald-json" or "docker" not in outer)  # Docker does not wrap the journal
    rng = random.Random(seed)
    jobs = [job(rng) for _ in range(rng.randint(1, 3))]
    labelled = [wrap(lines, INNER[inner], LABELS[label], rank=n) for n, lines in enumerate(jobs)]
    apart = sorted(row for lines in jobs for row in read(lines)[0])
    assert read(wrap(interleave(rng, labelled), OUTER[outer])) == (apart, 0)


@pytest.mark.parametrize(
    "prefix",
    [
        "2025-01-05 10:00:{n:02},123 - ci.worker - INFO - ",
        "[rank0]:E0105 10:00:{n:02}.000100 71 torch/_inductor/x.py:12] [0/0] ",
        "#14 {n}.52 ",
        "[2025-01-05T10:00:{n:02}.100Z] ",
        "gpu-node3: ",
    ],
)
def test_a_prefix_on_every_line(prefix):
    for lines in (TRACEBACK + TORCH, SECTION + SUMMARY):
        assert read([prefix.format(n=n) + line for n, line in enumerate(lines)]) == read(lines)


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: f"worker failed: {text!r}",
        lambda text: json.dumps({"level": "error", "message": "failed", "exc_info": text}),
        lambda text: text.replace("\n", "#012"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " "),
        lambda text: " ".join(text.split()),
        lambda text: f"(Worker pid=7) {text}",
    ],
)
def test_a_report_in_one_record(spell):
    assert read([spell("\n".join(TRACEBACK + TORCH))]) == read(TRACEBACK + TORCH)


@pytest.mark.parametrize("marks", [(">   ", "E   "), ("    ", "")])
def test_a_paste_that_starts_at_the_statement(marks):
    lines = [
        "self.assertTrue(mx.allclose(a, b))",
        "AssertionError: array(False, dtype=bool) is not",
    ]
    assert shown([mark + line for mark, line in zip(marks, lines, strict=True)], "source") == [
        ("mlx",)
    ]
    assert shown(lines[:1] + NOISE + lines[1:], "source") == []


def test_a_report_of_pytest_whose_line_breaks_are_lost():
    assert read([" ".join([*SECTION, *SUMMARY, END])]) == read(SECTION)


def test_lines_that_only_look_like_a_cue_hide_nothing():
    """They are remembered whatever their numbers, and so must not be any that could count."""
    noise = [f"step {n} loss=0.{n} max_abs_err=0.{n} FAILED" for n in range(50)]
    checks = ["max abs error = 0.0", *noise, "max abs error = 0.5", *noise]
    assert shown([*noise, *checks, *TRACEBACK, *noise[:2], *TORCH], "name", "max_abs") == [
        (None, "0.5"),
        ("check.py", "0.5"),
    ]


def test_a_message_straight_under_its_heading():
    lines = [SECTION[0], "Tensor-likes are not close!", *TORCH[1:], *SUMMARY]
    assert shown(lines, "name", "max_abs") == [("test_a", "0.5")]


def test_a_notebook(explain_log):
    traceback = [
        "\x1b[31mAssertionError\x1b[39m                      Traceback (most recent call last)",
        "Cell In[4], line 2\n      1 x = f()\n----> 2 assert_close(x, y)\n      3 print(x)\n",
        "File ~/env/site-packages/torch/testing/_comparison.py:9, in assert_close(a)\n"
        "----> 9     raise error_metas[0].to_error(msg)\n",
        "\n".join(TORCH),
    ]
    cell = {"source": TORCH, "outputs": [{"output_type": "error", "traceback": traceback}]}
    (kernel,) = explain_log(json.dumps({"cells": [cell]}), "a.ipynb").kernels
    assert (kernel.name, kernel.comparisons, kernel.error.max_abs) == ("Cell In[4]", 1, 0.5)


@pytest.mark.parametrize("indent", [None, 2])
def test_results_in_a_json_document(explain_log, indent):
    failed = {"max_difference": ["0.500000"], "correctness_issue": "Output mismatch"}
    results = {"3": [{"sample_id": 0, "correctness": False, "metadata": failed}]}
    results["4"] = [{"sample_id": 0, "correctness": True, "metadata": {}}]
    row = {"id": "k", "gates": {"ORD-01": {"status": "fail", "reason": "max_err=5e-01 > atol=1"}}}
    for document, name in ((results, "problem 3 sample 0"), (row, "k"), ([row], "k")):
        (kernel,) = explain_log(json.dumps(document, indent=indent)).kernels
        assert (kernel.name, kernel.comparisons, kernel.error.max_abs) == (name, 1, 0.5)


@settings(max_examples=40)
@given(seeds, st.sampled_from(list(LABELS | OUTER)), st.booleans())
def test_cuts_and_restarts_anywhere_even_in_a_damaged_log(seed, name, damaged):
    rng = random.Random(seed)
    lines = job(rng) + mixed_log()[:30] + job(rng)
    data = bytearray(encode(wrap(lines, (LABELS | OUTER)[name])))
    splices = [b"\0", b"\xff", b"\x1b[", b"\r", b"\n", b'{"', b"\\", b"\\n", b"[", b")", b"9", b""]
    for _ in range(rng.randrange(100) * damaged):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 30])] = rng.choice([*splices, b"\\ud800"])
    data = bytes(data)
    whole, diagnostics = parse(data)
    cut = parse(data, range(0, len(data), rng.randint(1, 400)))
    assert (repr(cut[0]), cut[1]) == (repr(whole), diagnostics)
    again = resumed(data, rng.sample(range(len(data)), 12))[0]
    assert [c.line for c in again] == [c.line for c in whole]
    assert content(again) == content(whole)


@pytest.mark.parametrize("lines", [*CERTAIN, SECTION + SUMMARY], ids=range(len(CERTAIN) + 1))
def test_what_the_watcher_counts_early_is_never_taken_back(lines):
    """At every line, and inside it, each open comparison starts where a final one does."""
    data, sent = encode(lines), []
    final = [comparison.line for comparison in parse(data)[0]]
    parser = ResumableParser(load_catalog(), sent.append, Checkpoint())
    ends = list(itertools.accumulate(len(line.encode()) + 1 for line in lines))
    for start, end in itertools.pairwise(sorted({0, *ends, *(max(0, n - 9) for n in ends)})):
        parser.feed(data[start:end])
        early = unfinished(load_catalog(), parser.checkpoint(), ended=False)
        counted = [c.line for c in sent + early if c.fields.printed.get("outcome") != "unstated"]
        assert all(counted.count(line) <= final.count(line) for line in counted), data[:end]


def test_a_summary_that_comes_much_later_is_still_a_repeat(explain_log):
    output = ["------ Captured stdout call ------", *["x" * 30] * 250_000]
    data = encode([*SECTION, *output, "==== short test summary info ====", *SUMMARY, END, *SUMMARY])
    found, saved = resumed(data, range(0, len(data), 1 << 20))
    assert [(c.line, c.fields.printed["name"]) for c in found] == [
        (4, "test_a"),
        (250_017, "test_a"),
    ]
    assert len(saved.lines) < 20
    for log in (data, gzip.compress(data, 1)):
        assert explain_log(log).totals.comparisons == 2


def test_a_checkpoint_at_rest_holds_nothing():
    assert resumed(encode([*SECTION, *SUMMARY, END]), [])[1] == Checkpoint(15, sent_before=15)


@pytest.mark.parametrize(
    "before",
    [
        [*TRACEBACK, "ValueError: no"],
        [*TRACEBACK, "AssertionError: 1 != 2"],
        [*TRACEBACK, *NOISE, *NOISE],
        [*TRACEBACK, *TORCH],
        SECTION,
        SUMMARY,
        ["FAILED t.py::test_a - AssertionError: "],
        ["[gw0] [ 50%] FAILED t.py::test_a"],
        ["FAIL: test_a (t.T.test_a)", *TRACEBACK, "AssertionError: 1 != 2", "Ran 1 test in 0.1s"],
        ["________ Training ________"],
    ],
)
def test_a_name_does_not_reach_the_next_failure(before):
    other = [line.replace("7 / ", "8 / ") for line in TORCH]
    assert shown([*before, *other], "name", "failing")[-1] == (None, "8")


@pytest.mark.parametrize("kept", range(1, 5))
def test_a_message_that_is_cut_off_counts_and_takes_nothing_from_the_next(kept):
    first, second = shown([*TORCH[:kept], *TORCH], "failing", "max_rel")
    assert (first, second) == (("7" if kept > 2 else None, None), ("7", "0.25"))


@pytest.mark.parametrize(
    "line",
    [
        "Not equal to tolerance rtol=tight",
        "Mismatched elements: some",
        "Greatest absolute difference: large",
        "Skipping config with accuracy mismatch",
        '{"gates": {"CMP-01": {"status": "pa',
    ],
)
def test_an_anchor_that_fits_nothing_is_unparsed(line):
    assert read([line]) == ([], 1)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["max abs error = 0.25"], [(None, "0.25")]),
        (["Max abs diff: 2.5e-01", "allclose: False"], [(None, "2.5e-01")]),
        (["allclose(rtol=1e-3) = False", "max_abs_error=nan"], [(None, "nan")]),
        (["max abs error: 0.25, allclose: False"], [(None, "0.25")]),
        (["allclose=False max_abs_diff=0.25"], [(None, "0.25")]),
        (["conv: Max Abs Error 0.25 > 0.01"], [("conv", "0.25")]),
        (["INFO:root:fp16: maximum absolute error is 0.25", "FAILED"], [("fp16", "0.25")]),
        (["FAIL: max abs error = 0.25"], [(None, "0.25")]),
        (["[FAIL] gemm max diff 0.25"], [("gemm", "0.25")]),
        (["ON allclose = False"], [("ON", None)]),
        (["A max abs err = 1e-7", "B max abs err = 1", "A allclose True", "B allclose False"],
         [("B", "1")]),
        (["A max abs err = 1", "B allclose = True"], [("A", "1")]),
        (["max abs error = 1e-7", "allclose = True"], []),
        (["max abs error = 1e-7 allclose=True"], []),
        (["allclose: True", "max abs error = 1e-7"], []),
        (["max abs error = 1e-7 < 1e-5"], []),
        (["max abs error = 1e-7 (tol 1e-5)"], []),
        (["max abs error = 1e-7 PASSED"], []),
        (["[PASS] gemm: max abs error = 1e-7"], []),
        (["max abs error = 1e-7", "Results match!"], []),
        (["max abs error = 1e-7", "All tests passed."], []),
        (["step 7 | loss 0.3 | max abs error 0.2", "FAILED"], []),
        (["val/max_abs_error: 0.2", "{'max_abs_err': 0.2}", "max_abs=3.5 max abs weight 2"], []),
        (["Mean absolute error: 0.2", "the weights are not loaded", "TEST FAILED"], []),
        ([*TRACEBACK[:2], '    f("max abs error = 0.5", "Arrays are not equal")', "OSError"], []),
        (["max abs error = 0.500", "allclose = False", *TRACEBACK, *TORCH], [("check.py", "0.5")]),
        ([*TRACEBACK, "AssertionError: max error 0.25"], [("check.py", "0.25")]),
    ],
)  # fmt: skip
def test_printouts(lines, expected):
    assert shown(lines, "name", "max_abs") == expected
