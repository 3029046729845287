"""An acceptance covers a kernel as it was accepted, in `explain` and in the watcher."""

import re

import pytest

import logwatch
from logwatch.judge.acceptance import as_keys
from logwatch.judge.gate import FailOn, ReportGate
from logwatch.judge.regression import Severity
from logwatch.report.json import render_json
from logwatch.report.render import render_text
from tests.monitor.support import append
from tests.support import CONV_HLO, GEMM, Thread, encode, failed, kernel


def off_by(share, summary=None):
    """A comparison with no pattern, whose error grows with ``share``."""
    factors = iter([0.5, 1, 0.7, 0.9, 0.55, 0.8, 0.6, 0.95, 0.65, 0.75])
    samples = failed(kernel(1), lambda value: value * (1 + share * next(factors)))
    return Thread().block(samples, *filter(None, [summary]))


def offset(summary=None):
    return Thread().block(failed(kernel(1), lambda value: value + 6), *filter(None, [summary]))


def convolution(batch):
    elements = kernel(batch, start=100 * batch)
    return Thread().conv(failed(elements), f"%cudnn-conv.1 = {CONV_HLO.format(n=batch)}")


def entry(key, *keys):
    return "\n".join(["[[accept]]", f'kernel = "{key}"', 'reason = "checked"', *keys, ""])


@pytest.fixture
def own_id(explain_log):
    return explain_log(off_by(0.3), quick=True).kernels[0].id


@pytest.fixture
def judged(tmp_path, explain_log):
    """Return the report on some lines, held against an accept file and an earlier log."""

    def run(lines, entries, earlier=()):
        baseline, accept = tmp_path / "old.json", tmp_path / "accept.toml"
        baseline.write_text("".join(render_json(explain_log(list(earlier), quick=True))))
        accept.write_text(entries)
        report = explain_log(lines, quick=True)
        ReportGate.load([FailOn.REGRESSION], baseline, accept).compare(report)
        return report

    return run


WORSE = {
    "its error grew": off_by(0.9),
    "verdict became bug": offset(),
    "at_risk rose from unknown to yes": offset(GEMM),
    "now has NaN": Thread().block(failed(kernel(1), lambda _: float("nan"))),
}
FIGURES = ('at_risk = "unknown"', 'verdict = "undetermined"', "max_rel = 0.3", "non_finite = false")


@pytest.mark.parametrize("why", WORSE)
@pytest.mark.parametrize("known_from", ["entry", "baseline"])
def test_it_lapses_when_the_kernel_gets_worse(judged, own_id, why, known_from):
    given = (entry(own_id, *FIGURES), ()) if known_from == "entry" else (entry(own_id), off_by(0.3))
    assert judged(off_by(0.4), *given).kernels[0].acceptance.lapsed is None
    report = judged(WORSE[why], *given)
    lapsed = report.kernels[0].acceptance.lapsed
    assert why.lower() in lapsed.lower()
    assert report.changes.regressions == 1
    assert "Lapsed" in render_text(report)
    # What the report says to state does renew it.
    keys = re.search(r"state: (.*)\.$", lapsed)[1].split(", ")
    assert judged(WORSE[why], entry(own_id, *keys), given[1]).changes.regressions == 0


def test_a_risk_is_covered_only_if_the_entry_says_so(judged, own_id):
    for earlier in ((), offset(GEMM)):
        assert (
            "does not say so"
            in judged(offset(GEMM), entry(own_id), earlier).kernels[0].acceptance.lapsed
        )
        report = judged(offset(GEMM), entry(own_id, 'at_risk = "yes"'), earlier)
        assert report.kernels[0].acceptance.lapsed is None


def test_an_entry_that_could_never_lapse_is_pointed_out(judged, own_id):
    (notice,) = judged(off_by(0.3), entry(own_id)).notices
    assert "max_rel = 0.3" in notice.message
    assert not judged(off_by(0.3), entry(own_id, *FIGURES)).notices


@pytest.mark.parametrize("left_out", range(3))
def test_so_is_one_that_states_only_some_figures(judged, own_id, left_out):
    keys = [key for number, key in enumerate(FIGURES) if number != left_out]
    assert judged(off_by(0.3), entry(own_id, *keys)).notices


def test_a_bound_on_the_error_does_not_admit_nan(judged, own_id):
    bounded = entry(own_id, 'at_risk = "unknown"', 'verdict = "bug"', "max_rel = 0.3")
    assert not judged(off_by(0.3), bounded).notices
    assert "NaN" in judged(WORSE["now has NaN"], bounded).kernels[0].acceptance.lapsed


def test_the_figures_to_state_are_never_below_the_kernels():
    keys = as_keys(Severity("bug", 0.123441, 250.0, False))
    assert "max_rel = 0.1235, max_abs = 250," in keys


def test_the_python_call_lets_it_lapse_too(tmp_path, explain_log, own_id):
    (old := tmp_path / "old.json").write_text(
        "".join(render_json(explain_log(off_by(0.3), quick=True)))
    )
    report = explain_log(off_by(0.9), quick=True)
    assert logwatch.compare(report, old, accepted={own_id: "checked"}).regressions == 1


def test_a_name_covers_one_computation(judged):
    named = entry("%cudnn-conv.1", 'at_risk = "yes"')

    def covered(lines, earlier=()):
        kernels = judged(lines, named, earlier).kernels
        return [k.details["operation"][0] for k in kernels if not k.acceptance.lapsed]

    (first,) = covered(convolution(8))
    assert covered(convolution(8) + convolution(16)) == []
    assert covered(convolution(8) + convolution(16), convolution(8)) == [first]
    report = judged(convolution(16), named, convolution(8))
    assert (len(report.changes.new), report.changes.regressions) == (1, 1)


def test_a_name_that_nothing_ties_to_a_computation_is_pointed_out(judged):
    figures = ('at_risk = "yes"', 'verdict = "bug"', "max_rel = 100", "non_finite = true")
    report = judged(convolution(8), entry("cudnn-conv.1", *figures))
    assert f'kernel = "{report.kernels[0].id}"' in report.notices[0].message
    assert not judged(convolution(8), entry(report.kernels[0].id, *figures)).notices


def accepted_runs(metrics):
    return {
        sample.labels["run"][-1] for sample in metrics.series("kernel_accepted") if sample.value
    }


@pytest.mark.parametrize("why", WORSE)
def test_the_watcher_remembers_what_was_accepted(rig, own_id, why):
    (accept := rig.folder / "accept.toml").write_text(entry(own_id))
    append(rig.logs / "a.log", encode(off_by(0.3)))
    append(rig.logs / "b.log", encode(off_by(0.4)))
    assert accepted_runs(rig.start(accept=str(accept))) == {"a", "b"}
    for log in ("a.log", "b.log"):
        append(rig.logs / log, encode(WORSE[why]))
    assert accepted_runs(rig.settle()) == set()
    assert accepted_runs(rig.start(accept=str(accept))) == set()


def test_in_the_watcher_a_name_stays_with_its_first_computation(rig):
    (accept := rig.folder / "accept.toml").write_text(entry("cudnn-conv.1", 'at_risk = "yes"'))
    append(rig.logs / "a.log", encode(convolution(8)))
    assert accepted_runs(rig.start(accept=str(accept))) == {"a"}
    append(rig.logs / "b.log", encode(convolution(16)))
    append(rig.logs / "c.log", encode(convolution(8)))
    assert accepted_runs(rig.settle()) == {"a", "c"}
    assert accepted_runs(rig.start(accept=str(accept))) == {"a", "c"}
