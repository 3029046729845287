"""The Markdown report, held against a CommonMark parser with GitHub's tables."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import logwatch
from logwatch.report import markdown_syntax
from logwatch.report.markdown_limit import LIMIT
from tests.report.support import EXAMPLE_HLO, many_kernels, quick, rendered, written
from tests.support import EXAMPLE, cli

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
#: What GitHub acts on outside code, and CommonMark does not.
LIVE = re.compile(r"[@$#]|://|www\.|:\w+:|(?i:gh-\d)")
PIECES = [
    *"`|\\*_~[]()<>!#@$&:-+=. \n\r\t",
    *("```", "a", "1", "www.x.org", "http://x.org", "@team", "GH-1", ":smile:", "<b>", "A_B='"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def inline(tokens):
    return [child for token in tokens for child in token.children or ()]


def fences(text):
    return [token.content for token in PARSER.parse(text) if token.type == "fence"]


@given(texts)
def test_any_text_stays_text_in_a_paragraph_and_in_its_cell(text):
    tokens = PARSER.parse(
        f"{markdown_syntax.prose(text)}\n\n{markdown_syntax.table([['a', 'b'], [text, 'end']])}"
    )
    assert {child.type for child in inline(tokens)} <= {"text", "code_inline"}
    assert not any(LIVE.search(c.content) for c in inline(tokens) if c.type == "text")
    blocks = [token.type for token in tokens if token.level == 0 and token.nesting >= 0]
    assert blocks in (["paragraph_open", "table_open"], ["table_open"])
    assert inline(tokens)[-1].content == "end"


@given(texts)
def test_no_text_leaves_its_fence(text):
    tokens = PARSER.parse(f"{markdown_syntax.fenced(text)}\n\nend")
    assert [token.type for token in tokens][:2] == ["fence", "paragraph_open"]
    assert tokens[2].content == "end"


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("add --dump DIR now", "add `--dump DIR` now"),
        ("in f64 (JAX_ENABLE_X64=1, too)", "in f64 (`JAX_ENABLE_X64=1`, too)"),
        ("with sizes=[64, 32, 32] set", "with `sizes=[64, 32, 32]` set"),
    ],
)
def test_what_is_to_be_typed_stays_whole(text, marked):
    assert markdown_syntax.prose(text) == marked


def test_it_holds_what_an_upstream_issue_needs(tmp_path):
    versions = ["jaxlib: 0.5.1", "StreamExecutor device (0): NVIDIA A100, Compute Capability 8.0"]
    log = written(tmp_path / "job.log", [*versions, *EXAMPLE.read_text().splitlines()])
    text = rendered(logwatch.explain(log, dump=EXAMPLE_HLO), "markdown")
    assert "**Ran on:** NVIDIA A100; jaxlib 0.5.1" in text
    assert "bug in Triton: slice offset ignored (evidence: hlo)" in text
    assert "| 8 | 8.30671 | 6.651 | 6.65029 | 24.9% |" in text
    lines, hlo, script = fences(text)
    assert lines == EXAMPLE.read_text()
    assert "dynamic-slice(%table, %row, %column)" in hlo
    cli("replay", EXAMPLE_HLO, "--repro", tmp_path / "bug.py", "--python", tmp_path / "none")
    assert script == (tmp_path / "bug.py").read_text()
    assert "did not find the version of the framework" in rendered(quick(EXAMPLE), "markdown")


def test_a_files_name_and_its_lines_do_nothing(tmp_path):
    bait = "``` @team #1 <b> | [a](b) www.x.org"
    lines = [f"{line} {bait}" for line in EXAMPLE.read_text().splitlines()]
    log = written(tmp_path / f"{bait}\n.log", [*lines, f"Difference at 1 {bait}", *many_kernels(1)])
    tokens = PARSER.parse(rendered(quick(log, tmp_path / f"absent {bait}"), "markdown"))
    kinds = {"text", "code_inline", "strong_open", "strong_close"}
    assert {child.type for child in inline(tokens)} == kinds
    assert not any(LIVE.search(c.content) for c in inline(tokens) if c.type == "text")
    html = {token.content.strip() for token in tokens if token.type == "html_block"}
    assert html == {"<details><summary>Log lines</summary>", "</details>"}


@pytest.mark.parametrize("name", ["job.log", "é|`" * 60])
def test_it_fits_in_an_issue_and_says_what_was_left_out(tmp_path, name):
    report = quick(written(tmp_path / name, many_kernels(120)), tmp_path / "absent.log")
    text = rendered(report, "markdown")
    assert LIMIT / 2 < len(text.encode()) <= LIMIT
    told = len(re.findall(r"(?m)^### \d+\. ", text))
    assert f"{120 - told} full kernel descriptions" in text.splitlines()[-3]
    assert "no such file" in text
    whole = rendered(report, "markdown", everything=True)
    assert (len(fences(whole)), "Left out" in whole) == (120, False)
