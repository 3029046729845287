"""The watcher on the logs of tests."""

import pytest

import logwatch
from logwatch.monitor.records import unpack_report
from tests.group.test_assertions import ROUNDED, WRONG
from tests.monitor.support import append
from tests.synthetic.assertion_cases import as_pytest

END = "=========== 2 failed in 0.28s ===========\n"
TORCH = """Tensor-likes are not close!

Mismatched elements: 90 / 262144 (0.0%)
Greatest absolute difference: 0.03125 at index (1, 26) (up to 0.0001 allowed)
Greatest relative difference: 0.0009641647338867188 at index (3, 11) (up to 0.0001 allowed)
"""


def reports(rig):
    return {row.kernel: unpack_report(row.report) for row in rig.watcher.snapshot.series.reported}


def essence(kernel):
    return kernel.name, kernel.verdict, repr(kernel.error), kernel.suggested_tolerance


def test_it_agrees_with_explain_on_the_public_logs(rig, shared):
    for log in (shared / "logs" / "other").glob("*.log"):
        (rig.logs / log.name).write_bytes(log.read_bytes())
    rig.start(quick=False)
    metrics = rig.settle(after=60)
    watched = {
        (row.run.rpartition("/")[2], row.kernel): essence(unpack_report(row.report))
        for row in rig.watcher.snapshot.series.reported
    }
    explained = {
        (log.stem, kernel.id): essence(kernel)
        for log in rig.logs.iterdir()
        for kernel in logwatch.explain(log).kernels
    }
    assert watched == explained
    assert not metrics.series("kernel_info", at_risk="yes")


def test_metrics_have_the_source_and_the_run_reports(rig):
    log = "jaxlib: 0.10.2\n" + as_pytest("test_a", WRONG) + as_pytest("test_b", TORCH) + END
    append(rig.log, log.encode())
    rig.start()
    metrics = rig.settle(after=60)
    assert metrics.by("source") == {"numpy": 1, "torch": 1}
    assert metrics.by("source", "relative_error_count") == {"numpy": 5, "torch": 1}
    assert metrics.by("at_risk", "kernel_info") == {"unknown": 1, "no": 1}
    assert metrics.by("reporting", "run_info") == {"yes": 1}


def test_failures_outlast_a_restart(rig):
    append(rig.log, (as_pytest("test_a", WRONG) + END).encode())
    rig.start()
    rig.settle(after=60)
    rig.start()
    append(rig.log, (as_pytest("test_a", ROUNDED) + END).encode())
    assert rig.settle(after=60).total() == 2
    (kernel,) = logwatch.explain(rig.log).kernels
    assert kernel.verdict.patterns == ["beyond_rounding", "within_rounding"]
    assert essence(reports(rig)[kernel.id]) == essence(kernel)


def test_the_rest_of_a_failure_replaces_its_start(rig):
    whole = as_pytest("test_a", ROUNDED) + END
    cut = whole.index("E    ACTUAL")
    append(rig.log, whole[:cut].encode())
    rig.start()
    assert rig.settle(after=60).total() == 1
    append(rig.log, whole[cut:].encode())
    assert rig.settle(after=60).total() == 1
    (kernel,) = logwatch.explain(rig.log).kernels
    assert essence(reports(rig)[kernel.id]) == essence(kernel)


@pytest.mark.parametrize("heading", [b"=== test session starts ===\n", b""])
def test_a_run_of_passing_tests_reports_unless_it_goes_on_to_other_work(rig, heading):
    append(rig.log, heading + b"jaxlib: 0.10.2\n2 passed, 1 skipped in 0.10s\n")
    assert rig.start().by("reporting", "run_info") == {"yes": 1}
    append(rig.log, b"cleaning up\n")
    assert rig.settle(after=60).by("reporting", "run_info") == {"yes": 1}
    append(rig.log, b"step=1 loss=9.1\n")
    assert rig.settle(after=900).by("reporting", "run_info") == {"no": 1}


def test_a_scripts_own_check_does_not_show_that_xla_reports(rig):
    append(rig.log, f"jaxlib: 0.10.2\nAssertionError: {TORCH}".encode())
    rig.start()
    metrics = rig.settle(after=60)
    assert (metrics.total(), metrics.by("reporting", "run_info")) == (1, {"no": 1})
