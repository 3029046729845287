"""Regressions against a baseline or earlier runs: one logic for `explain` and the watcher."""

import json

import pytest

import logwatch
from logwatch.judge.regression import Severity, trend
from logwatch.monitor.serve.snapshot_report import report_of
from logwatch.report.json import render_json
from tests.monitor.support import age, append
from tests.support import EXAMPLE, Thread, cli, encode, failed, kernel, mixed_log


def off_by(seed, share, elements=None):
    """A comparison with no pattern, whose error grows with ``share``."""
    factors = iter([0.5, 1, 0.7, 0.9, 0.55, 0.8, 0.6, 0.95, 0.65, 0.75])
    samples = failed(elements or kernel(seed), lambda value: value * (1 + share * next(factors)))
    return encode(Thread().block(samples))


def as_bug(seed):
    return encode(Thread().block(failed(kernel(seed), lambda value: value + 6)))


OLD = off_by(1, 0.3) + off_by(2, 0.3) + off_by(3, 0.9) + off_by(4, 0.3) + off_by(5, 0.3)
NEW = off_by(1, 0.4) + off_by(2, 0.9) + off_by(3, 0.3) + as_bug(4) + off_by(6, 0.3)


def id_of(explain_log, seed):
    return explain_log(off_by(seed, 0.3), name="one", quick=True).kernels[0].id


@pytest.fixture
def baseline(tmp_path, explain_log):
    path = tmp_path / "old.json"
    path.write_text("".join(render_json(explain_log(OLD, quick=True))))
    return path


def test_new_worse_better_and_gone(baseline, explain_log):
    changes = logwatch.compare(explain_log(NEW, quick=True), baseline)
    ids = {id_of(explain_log, seed): seed for seed in range(1, 7)}
    seeds = {
        name: sorted(ids[change.id] for change in getattr(changes, name))
        for name in ("new", "worse", "better", "gone", "unchanged")
    }
    assert seeds == {"new": [6], "worse": [2, 4], "better": [3], "gone": [5], "unchanged": [1]}
    assert changes.regressions == 3
    assert logwatch.compare(explain_log(NEW, quick=True), baseline, factor=4).regressions == 2


def test_a_kernel_is_known_by_its_values_when_its_id_differs(baseline, explain_log):
    elements = [(index, value * (1 + 6e-6)) for index, value in kernel(1)[4:]]
    report = explain_log(off_by(1, 0.3, elements), quick=True)
    (change,) = logwatch.compare(report, baseline).unchanged
    assert change.baseline_ids == [id_of(explain_log, 1)] != [change.id]


def test_a_report_is_no_regression_from_itself(tmp_path, explain_log):
    report = explain_log(mixed_log(), quick=True)
    (tmp_path / "same.json").write_text("".join(render_json(report)), encoding="utf-16")
    assert len(logwatch.compare(report, tmp_path / "same.json").unchanged) == 6


@pytest.mark.parametrize(
    ("now", "before", "expected"),
    [
        (("bug", None, None, True), ("bug", 0.2, 1, False), "worse"),
        (("bug", 0.2, 1, False), ("bug", None, None, True), "better"),
        (("bug", None, 9, False), ("bug", None, 1, False), "worse"),
        (("undetermined", 0.2, 1, False), ("bug", 0.2, 1, False), "unchanged"),
        (("undetermined", None, None, False), ("bug", None, None, True), "unchanged"),
        (("rounding", 0.2, 1, False), ("bug", 0.2, 1, False), "better"),
    ],
)
def test_trends(now, before, expected):
    assert trend(Severity(*now), [Severity(*before)], 2)[0] == expected


def test_ci_fails_on_a_regression_unless_it_is_accepted(tmp_path, baseline, explain_log):
    (log := tmp_path / "new.log").write_bytes(OLD + off_by(6, 0.3))
    command = ("explain", log, "--quick", "--baseline", baseline, "--fail-on", "regression")
    result, new = cli(*command), id_of(explain_log, 6)
    assert result.returncode == 1
    assert f"new      {new}: not seen before" in result.stdout
    (accept := tmp_path / "ok.toml").write_text(f'[[accept]]\nkernel = "{new}"\nreason = "known"')
    result = cli(*command, "--accept", accept, "--format", "json")
    assert result.returncode == 0
    assert json.loads(result.stdout)["changes"]["new"][0]["accepted"] == "known"


@pytest.mark.parametrize(
    ("flag", "content", "message"),
    [
        ("--baseline", '{"schema": 1, "kern', "invalid JSON"),
        ("--baseline", "[]", "not a report"),
        ("--baseline", '{"schema": 1, "kernels": [{"id": 3}]}', "kernels.0.id"),
        ("--baseline", '{"schema": 2, "kernels": []}', "a later logwatch"),
        ("--accept", '[[accept]]\nkernel = "k1"\nreason = " "', "accept.0.reason"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, baseline, flag, content, message):
    (path := tmp_path / "wrong").write_text(content)
    result = cli("explain", EXAMPLE, "--baseline", baseline, flag, path)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"logwatch: {path}: ")
    assert message in result.stderr


def test_failing_on_a_regression_needs_a_baseline():
    assert "needs --baseline" in cli("explain", EXAMPLE, "--fail-on", "regression").stderr


def regressed(metrics, **labels):
    return {s.labels["kernel"] for s in metrics.series("kernel_regressed", **labels) if s.value}


def test_the_watcher_against_a_baseline_and_edited_acceptances(rig, baseline, explain_log):
    ids = {seed: id_of(explain_log, seed) for seed in (1, 2, 4, 6)}
    (accept := rig.folder / "ok.toml").touch()
    append(rig.log, NEW)
    assert regressed(rig.start(baseline=str(baseline), accept=str(accept))) == {
        ids[n] for n in (2, 4, 6)
    }
    accept.write_text(f'[[accept]]\nkernel = "{ids[6]}"\nreason = "known"')
    append(rig.log, off_by(1, 0.9))
    assert regressed(rig.settle()) == {ids[n] for n in (1, 2, 4)}
    accept.write_text("[[accept")
    assert rig.settle().total("kernel_accepted", kernel=ids[6]) == 1
    assert "earlier content stays in force" in rig.warnings[0]


def test_the_watcher_against_the_earlier_runs_of_a_workload(rig, explain_log):
    for name, text, hours in (("vit-2", NEW, 1), ("vit-9", OLD, 2), ("gpt-1", NEW, 0)):
        append(path := rig.logs / f"{name}.log", text)
        age(path, 3600 * hours)
    for metrics in (rig.start(run_pattern=r"/(?P<run>(?P<workload>\w+)-\d)\.log"), rig.start()):
        assert regressed(metrics, run="vit-2") == {id_of(explain_log, n) for n in (2, 4, 6)}
        assert regressed(metrics, run="vit-9") == regressed(metrics, run="gpt-1") == set()


def test_a_pause_inside_a_known_block_is_neither_new_nor_another_kernel(rig, baseline):
    first, _, rest = off_by(1, 0.3).partition(b"\n")
    rig.start(baseline=str(baseline))
    for text in (first + b"\n", rest, first + b"\n", rest):
        append(rig.log, text)
        rig.settle()
        metrics = rig.settle(after=5)
        assert (regressed(metrics), len(metrics.by("kernel"))) == (set(), 1)
    assert metrics.total() == 2


def test_the_watchers_report_is_a_baseline_for_its_own_logs(rig):
    with_nan = encode(Thread().block(failed(kernel(1), lambda _: float("nan"))))
    for name, text in (("a", off_by(1, 0.3)), ("b", off_by(1, 0.9)), ("c", with_nan)):
        append(rig.logs / f"{name}.log", text)
    rig.start()
    saved = rig.folder / "saved.json"
    saved.write_text("".join(render_json(report_of(rig.watcher.snapshot, "", 2, None, None))))
    assert not regressed(rig.start(baseline=str(saved)))


def test_an_earlier_run_without_mismatches_counts(rig):
    append(rig.logs / "1.log", b"step\n")
    rig.start(workload="vit")
    append(rig.logs / "2.log", off_by(1, 0.3))
    assert len(regressed(rig.settle())) == 1
