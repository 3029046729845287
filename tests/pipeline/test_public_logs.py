"""Real logs and planted cases, which are outside the project."""

import json

import pytest

import logwatch
from tests.support import SHARED, essence
from tests.synthetic.wrappers import INNER, LABELS, OUTER, wrap

pytestmark = pytest.mark.usefixtures("no_search")


def entries(folder):
    index = SHARED / folder / "index.json"
    listed = json.loads(index.read_text()) if index.exists() else [{"file": "absent"}]
    return pytest.mark.parametrize("entry", listed, ids=lambda entry: entry["file"])


def assert_not_wrong(report, known):
    for kernel in report.kernels:
        assert kernel.verdict.kind in (known["kind"], "undetermined")
        assert kernel.verdict.wrong_side in (known["wrong_side"], "unknown")


@entries("logs/xla")
def test_real_log(shared, entry):
    report = logwatch.explain(shared / "logs/xla" / entry["file"])
    totals, known = report.totals, entry.get("known", {})
    assert (totals.comparisons, totals.samples, totals.unparsed) == (
        entry["comparisons"],
        entry["samples"],
        0,
    )
    assert {name for kernel in report.kernels for name in kernel.components} <= {entry["component"]}
    if "kind" in known:
        assert_not_wrong(report, known)
    if "kernels" in known:
        assert len(report.findings) == known["kernels"] <= totals.kernels


@entries("logs/xla")
def test_real_log_in_wrappers(shared, explain_log, entry):
    text = (shared / "logs/xla" / entry["file"]).read_text()
    wrapped = wrap(text.split("\n"), INNER["colour"], LABELS["slurm"], OUTER["cri"])
    assert essence(explain_log(wrapped)) == essence(explain_log(text))


@entries("cases/planted")
def test_planted_case_gets_no_wrong_verdict(shared, entry):
    report = logwatch.explain(shared / "cases/planted" / entry["file"])
    assert [kernel.dtype for kernel in report.kernels] == [entry["dtype"]]
    assert_not_wrong(report, entry)
    if entry["fault"].startswith("unwritten"):
        may_be_mask = (entry["fault"], entry["wrong_side"]) == ("unwritten_zero", "reference")
        side = "unknown" if may_be_mask else entry["wrong_side"]
        assert report.kernels[0].verdict.wrong_side == side
