"""Advice holds for the job's version of jax, or says for which versions it holds."""

import pytest

from logwatch.judge.winner import tuning_of
from logwatch.model.report import Location
from logwatch.xla.autotune_log.records import AutotuneEntry, Config
from logwatch.xla.remedies import REMEDIES, Symptom, Versions, steps_for
from tests.support import GEMM, Thread, kernel

NAN_REFERENCE = [(index, value, float("nan")) for index, value in kernel(1)]
RELEASES = [(0, 4, 30), (0, 4, 31), (0, 7, 1), (0, 7, 2), (0, 8, 0), (0, 8, 3), (0, 9, 0)]
RELEASES += [(0, 9, 2), (0, 10, 0), (0, 10, 1), (0, 10, 2), (0, 11, 0), (0, 11, 2), (0, 12, 1)]


def advised(word, version):
    steps = (
        step for symptom in Symptom for step in steps_for(symptom, [Versions(version, version)])
    )
    return any(word in step for step in steps)


@pytest.mark.parametrize(
    ("flag", "first", "last"),
    [
        ("xla_gpu_cublas_fallback=false", (0, 10, 1), (0, 11, 0)),
        ("xla_gpu_algorithm_denylist_path", (0, 4, 30), (0, 7, 2)),
        ("xla_gpu_enable_cublaslt", (0, 4, 30), (0, 10, 1)),
        ("xla_gpu_autotune_level=5", (0, 4, 31), (0, 7, 1)),
    ],
)
def test_a_flag_is_advised_only_where_it_works(flag, first, last):
    assert [v for v in RELEASES if advised(flag, v)] == [v for v in RELEASES if first <= v <= last]


def test_no_version_gets_two_remedies_for_one_problem():
    for number, one in enumerate(REMEDIES):
        rivals = [other for other in REMEDIES[:number] if other.symptom is one.symptom]
        assert not any(one.versions.meets(other.versions) for other in rivals)


def by_version(report):
    steps = report.kernels[0].next_steps
    return [
        step.partition(":")[0].removeprefix("With jax ") for step in steps if "With jax" in step
    ]


def test_an_unknown_version_gets_the_advice_for_each_that_fits_the_messages(explain_log):
    record = "{TRITON :  WRONG RESULTS: INTERNAL: Output buffer does not match reference buffer."
    lines = [Thread().absl(f"{record} duration: 5us, scratch_bytes: 0}}", "I")]
    assert by_version(explain_log(lines)) == ["up to 0.8.3", "0.9.0 to 0.11.0", "0.11.1 and later"]
    assert by_version(explain_log(["jaxlib: 0.10.2", *lines])) == ["0.9.0 to 0.11.0"]
    assert by_version(explain_log(Thread().block(NAN_REFERENCE), quick=True)) == ["up to 0.8.3"]
    picker = Thread().block(NAN_REFERENCE, GEMM)
    assert by_version(explain_log(picker, quick=True)) == ["up to 0.9.1"]


def test_a_majority_is_not_taken_for_cublas(explain_log):
    lines = Thread().unified(NAN_REFERENCE[:5], nans=5)
    assert by_version(explain_log(lines, quick=True)) == ["0.11.1 and later"]
    report = explain_log([line.replace("trusted=1", "trusted=0") for line in lines], quick=True)
    assert by_version(report) == []
    assert "KEPT THE MAJORITY'S RESULT" in report.kernels[0].risk_reason


@pytest.mark.parametrize(("legacy", "winner"), [(True, "fast"), (False, "lean")])
def test_the_unified_autotuner_trades_two_microseconds_for_memory(legacy, winner):
    tried = {"fast": (8000, 4096), "lean": (9900, 16), "slow": (10_100, 0)}
    configs = [Config(None, name, time, scratch_bytes=size) for name, (time, size) in tried.items()]
    assert tuning_of(AutotuneEntry(1, legacy, configs), Location("log", 1)).winner.config == winner
