"""Slow judging and autotune logs, which a second process handles."""

import re
import subprocess
import sys

import pytest

from logwatch.monitor.judging import worker
from logwatch.monitor.serve.snapshot_report import report_of
from tests.monitor.support import append, block
from tests.report.support import EXAMPLE_HLO
from tests.support import EXAMPLE, Thread, encode, failed, kernel
from tests.synthetic.autotune_logs import FORMS, Try, entry, value_report
from tests.synthetic.matmuls import failures, log_of, product, unwritten

MATMUL = """HloModule m
%body (a: f32[64,96], b: f32[96,32]) -> f32[64,32] {
  %a = f32[64,96]{1,0} parameter(0)
  %b = f32[96,32]{1,0} parameter(1)
  ROOT %d = f32[64,32]{1,0} dot(%a, %b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}
ENTRY %main (x: f32[64,96], y: f32[96,32]) -> f32[64,32] {
  %x = f32[64,96]{1,0} parameter(0)
  %y = f32[96,32]{1,0} parameter(1)
  ROOT %gemm_fusion_dot.7 = f32[64,32]{1,0} fusion(%x, %y), kind=kCustom, calls=%body
}
"""


def half_written(start):
    right = product(64, 96, 32)
    return encode(log_of(failures(unwritten(right, start), right)))


def info(metrics):
    (sample,) = metrics.series("kernel_info")
    return sample.labels


def test_better_evidence_changes_the_verdict_and_not_the_label(rig):
    append(rig.log, half_written(1024))
    quick = info(rig.start())
    dumps = str(rig.folder / "dumps" / "{run}")
    searched = info(rig.start(quick=False, dump=[dumps], paths=[str(rig.log)]))
    assert (quick["evidence"], searched["evidence"]) == ("log", "recovered")
    (folder := rig.folder / "dumps" / quick["run"]).mkdir(parents=True)
    (folder / "module_0001.f.before_optimizations.txt").write_text(MATMUL)
    named = info(rig.settle())
    assert (named["evidence"], named["name"]) == ("hlo", "gemm_fusion_dot.7")
    assert quick["kernel"] == searched["kernel"] == named["kernel"]
    assert info(rig.start()) == named
    assert rig.watcher._verdicts._worker._process is None, "it judged again after the restart"


def test_the_a100_kernel_is_named_from_its_dump(rig, shared):
    append(rig.log, EXAMPLE.read_bytes())
    dump = shared / "cases" / "dumps" / "positional-jax-0.5.1"
    labels = info(rig.start(quick=False, dump=[str(dump)]))
    assert (labels["wrong_side"], labels["at_risk"]) == ("candidate", "no")


@pytest.mark.usefixtures("judge_in_process", "no_search")
def test_a_deleted_dump_does_not_end_a_page(rig):
    (dump := rig.folder / "module.hlo").write_bytes(EXAMPLE_HLO.read_bytes())
    swapped = re.sub(rb": (\S+), expected (\S+)", rb": \2, expected \1", EXAMPLE.read_bytes())
    append(rig.log, swapped)
    found = info(rig.start(quick=False, dump=[str(dump)]))
    assert (found["at_risk"], found["evidence"]) == ("yes", "hlo")
    dump.unlink()
    assert info(rig.settle()) == found


def test_a_judge_that_dies_costs_only_the_better_verdict(rig, monkeypatch):
    monkeypatch.setattr(worker, "_COMMAND", [sys.executable, "-c", "import os; os._exit(9)"])
    append(rig.log, half_written(1024))
    assert info(rig.start(quick=False))["evidence"] == "log"
    assert len(rig.warnings) == 1
    assert "the judging process failed" in rig.warnings[0]


def test_the_judge_sleeps_in_proportion_to_its_work():
    program = """
import time
from logwatch.monitor.judging import jobs
slept = []
time.sleep = slept.append
jobs.limit_cpu(0.25)
while len(slept) < 6: pass
jobs.signal.setitimer(jobs.signal.ITIMER_PROF, 0)
print(sum(slept) / time.process_time())
"""
    assert 2.5 < float(subprocess.check_output([sys.executable, "-c", program])) < 3.1


@pytest.mark.parametrize("form", FORMS)
def test_an_autotune_log_counts_once_as_it_grows_or_is_written_over(rig, form):
    append(rig.logs / "slurm-1.log", b"jaxlib: 0.10.2\n")
    (folder := rig.folder / "slurm-1").mkdir()
    path = folder / "autotune.txt"
    rig.start(dump=[str(rig.folder / "{run}")])
    first, second, third = (entry(form, f"fusion.{n}", fingerprint=f"f{n}") for n in range(3))
    path.write_text(first + second[: len(second) // 2])
    metrics = rig.settle()
    assert (metrics.by("run"), metrics.by("reporting", "run_info")) == ({"slurm-1": 2}, {"yes": 1})
    path.write_text(first + second)
    assert rig.settle().total() == 4
    path.write_text(third)
    assert rig.start().total() == 6
    path.write_text(first + third)
    assert rig.start().by("name", "kernel_info") == {f"fusion.{n}": 1 for n in range(3)}
    assert rig.metrics().total() == 6


def test_an_autotune_log_among_the_watched_files_is_not_read_as_lines(rig):
    (path := rig.logs / "autotune.txt").write_text(entry("legacy", "a"))
    assert rig.start(paths=[str(rig.logs)]).by("name", "kernel_info") == {"a": 1}
    path.write_text(entry("legacy", "b") + entry("legacy", "a"))
    assert rig.settle().total() == rig.start().total() == 4


def test_the_watchers_report_lists_the_failed_configurations(rig):
    (rig.logs / "autotune.txt").write_text(entry("legacy"))
    rig.start(paths=[str(rig.logs)], quick=False)
    (found,) = report_of(rig.watcher.snapshot, "", 2, None, None).kernels
    assert [tuning.time_lost_ns for tuning in found.tunings] == [4100]


def test_what_the_jobs_log_reports_is_not_counted_again(rig):
    samples = failed(kernel(4, 5, start=130), lambda _: 0)
    others = failed(kernel(5, 5, start=130), lambda _: 0)
    append(rig.log, block(0) + encode(Thread().unified(samples)))
    tries = [Try(0, 8200)] + [Try(32, 0, "wrong", value_report(s)) for s in (samples, others)]
    (rig.folder / "new.txt").write_text(entry("profiles", tries=tries))
    (rig.folder / "legacy.txt").write_text(entry("legacy"))
    # Nothing ties the two failures without values to the log, so they count, and the page says so.
    assert rig.start(dump=[str(rig.folder / n) for n in ("new.txt", "legacy.txt")]).total() == 5
    notices = report_of(rig.watcher.snapshot, "", 2, None, None).notices
    assert any("counted twice" in notice.message for notice in notices)
