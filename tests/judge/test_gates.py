"""`--fail-on`: what meets each condition, and that no gate passes on what it could not see."""

import pytest

import logwatch
from logwatch.group import tally
from logwatch.judge.build_report import has_gaps
from logwatch.judge.gate import FailOn, ReportGate
from logwatch.report.json import render_json
from logwatch.report.render import render_text
from logwatch.xla.flags import check_skippers, parsed
from tests.support import FUSION, Thread, cli, encode, failed, kernel

NAN = float("nan")
VERBOSE = "I0105 10:00:00.1 7 tuner.cc:290] Output clustering formed 1 cluster(s); trusted=1"
SETTINGS = ["TF_CPP_MIN_LOG_LEVEL=0", "TF_CPP_VMODULE=autotuner=3,tuner=3,config_assigner=3"]
OUT_OF_BOUNDS = [Thread().absl("Red zone modified")]


def nan_in(side, seed=1):
    samples = [(i, NAN, v) if side == "candidate" else (i, v, NAN) for i, v in kernel(seed)]
    return Thread().block(samples)


def record(backend, config=""):
    text = f"{{{backend} : {config} WRONG RESULTS: Output disagrees with winning cluster (member "
    text += "of cluster -1 of 1; winning cluster has 9 member(s), trusted=1). duration: 7us, "
    return Thread().absl(f"{text}scratch_bytes: 0}}", "I", "tuner.cc")


@pytest.fixture
def failures(tmp_path):
    """Write some logs, and return why they fail a gate."""

    def run(conditions, baseline=None, accept=None, **logs):
        paths = [tmp_path / name.replace("_", ".") for name in logs]
        for path, lines in zip(paths, logs.values(), strict=True):
            path.write_bytes(encode(lines))
        if baseline is not None:
            (old := tmp_path / "old.log").write_bytes(encode(baseline))
            baseline = tmp_path / "old.json"
            baseline.write_text("".join(render_json(logwatch.explain(old, quick=True))))
        if accept:
            (tmp_path / "accept.toml").write_text(accept)
            accept = tmp_path / "accept.toml"
        gate = ReportGate.load(map(FailOn, conditions.split()), baseline, accept)
        gate.compare(report := logwatch.explain(paths, quick=True))
        return gate.failures(report)

    return run


def test_risk_is_met_by_a_kernel_at_risk_only(failures):
    (reason,) = failures("risk", log=nan_in("reference"))
    assert reason.startswith("--fail-on risk is met: 1 kernel at risk")
    assert not failures("risk", log=nan_in("candidate"))
    assert not failures("risk", log=Thread().block(failed(kernel(1))))


def test_an_accepted_risk_passes_only_if_the_entry_says_so(failures, explain_log):
    entry = f'[[accept]]\nkernel = "{explain_log(nan_in("reference"), quick=True).kernels[0].id}"\n'
    entry += 'reason = "unused output"\n'
    assert failures("risk", accept=entry, log=nan_in("reference"))
    assert not failures("risk", accept=f'{entry}at_risk = "yes"', log=nan_in("reference"))


@pytest.mark.parametrize(
    ("lines", "is_checked"),
    [
        ([], False),
        (["jaxlib: 0.6.2"], False),
        (SETTINGS, False),
        (OUT_OF_BOUNDS, False),
        (["AssertionError: Tensor-likes are not close!", "", "Mismatched elements: 3 / 9"], False),
        (["jaxlib: 0.8.3", Thread().tsl(FUSION)], False),
        (["jaxlib: 0.10.2", VERBOSE], True),
        (nan_in("candidate"), True),
    ],
)
def test_unchecked_needs_a_trace_of_the_check(failures, lines, is_checked):
    assert bool(failures("unchecked", log=lines)) is not is_checked


def test_one_jobs_check_does_not_speak_for_another(failures):
    assert failures("unchecked", a_log=[VERBOSE], b_log=["step 1"])
    assert failures("risk", a_log=[VERBOSE], b_log=["jaxlib: 0.10.2"])
    assert not failures("unchecked risk", a_err=[VERBOSE], a_out=["jaxlib: 0.10.2"])


@pytest.mark.parametrize("condition", ["any", "bug", "risk", "regression", "unchecked"])
@pytest.mark.parametrize(
    ("lines", "why"),
    [
        (["jaxlib: 0.10.2"], "prints no mismatch by default"),
        (["jaxlib: 0.12.1", *OUT_OF_BOUNDS], "prints no mismatch by default"),
        (["jaxlib: 0.8.1"], "convolution"),
        (["jaxlib: 0.6.2", "TF_CPP_MIN_LOG_LEVEL=3"], "hides XLA's errors"),
        (["jaxlib: 0.6.2", "XLA_FLAGS=--xla_dump_to=x --xla_gpu_autotune_level=0"], "level=0"),
        ([Thread().absl("Difference at 6: ???")], "could not be parsed"),
        ([Thread().absl("No reference output found even though buffer checking was requested")],
         "could not run its check"),
    ],
)  # fmt: skip
def test_no_gate_passes_on_what_it_could_not_see(failures, condition, lines, why):
    assert any(why in reason for reason in failures(condition, baseline=[], log=lines))


@pytest.mark.parametrize(
    "line",
    [
        "jaxlib==0.10.2",
        "System Information: Jaxlib Version: 0.9.1",
        "{'TF_CPP_MIN_LOG_LEVEL': '3', 'SEED': '1'}",
        "  TF_CPP_MIN_LOG_LEVEL: 3",
    ],
)
def test_the_usual_spellings_of_a_setting_are_read(failures, line):
    assert "could not report" in failures("risk", log=[" - jaxlib==0.6.2", line])[0]


@pytest.mark.parametrize("version", ["0.6.2", "0.9.1", "0.10.2", "0.12.1"])
def test_a_printed_flag_counts_exactly_where_it_does_under_run(explain_log, version):
    flags = [
        *(f"gpu_autotune_level={level}" for level in (0, 3, 4, 5)),
        *(f"gpu_autotune_gemm_rtol={r}" for r in ("0.01", "0.1", "0.10", "0.15", "2", "1e-3")),
        *(f"gpu_redzone_padding_bytes={size}" for size in (0, 1024)),
        *(f"gpu_cublas_fallback={value}" for value in ("false", "true")),
        *(f"config_assigner_backends={names}" for names in ("triton", "+cudnn", "+cudnn,-cublas")),
        "autotune_rtol=0.5",
        "gpu_experimental_disable_binary_libraries",
        "gpu_deterministic_ops=false",
        "force_config='backend: TRITON'",
        "gpu_override_gemm_autotuner='block_m: 32'",
        "gpu_gemm_autotuner_override_file=/secret/a",
        "candidate_configs_file=/secret/a",
        "load_autotune_cache_from=/secret/a",
        "gpu_load_autotune_results_from=",
    ]
    for flag in (f"--xla_{flag}" for flag in flags):
        lines = [f"jaxlib: {version}", f"XLA_FLAGS={flag} --xla_dump_to=x", VERBOSE]
        report = explain_log(lines, quick=True)
        assert has_gaps(report) == bool(check_skippers(parsed(flag), version)), flag
        assert "secret" not in "".join(render_json(report))


@pytest.mark.parametrize(
    ("version", "passes"), [("0.8.3", False), ("0.9.0", False), ("0.9.1", True)]
)
def test_an_autotune_log_that_is_overwritten_does_not_speak_for_the_job(failures, version, passes):
    tuned = ["logs {", "  results { run_time { nanos: 8200 } gemm { algorithm: 1 } }", "}"]
    assert (not failures("risk unchecked", log=[f"jaxlib: {version}"], txt=tuned)) is passes


def test_nan_that_xla_counts_but_does_not_print_is_a_regression(failures):
    samples = failed(kernel(1))[:5]
    before, today = (Thread().unified(samples, nans=count) for count in (0, 40))
    assert failures("regression", baseline=before, log=today)
    assert not failures("regression", baseline=today, log=today)


def test_no_gate_passes_on_comparisons_past_the_limit(failures, monkeypatch):
    monkeypatch.setattr(tally, "MAX_BLOCKS", 2)
    lines = [line for seed in range(60) for line in Thread().block(failed(kernel(seed, 2)))]
    assert any("cannot pass" in reason for reason in failures("risk", log=lines))


@pytest.mark.parametrize(
    "lines",
    [
        [],
        ["jaxlib: 0.6.2"],
        ["jaxlib: 0.10.2", *SETTINGS],
        ["jaxlib: 0.6.2", "XLA_FLAGS=--xla_gpu_autotune_level=5 --xla_gpu_deterministic_ops=false"],
    ],
)
def test_a_healthy_log_passes(failures, lines):
    assert not failures("any bug risk regression", baseline=[], log=lines)


def test_conditions_add_up_and_each_says_why(tmp_path):
    (log := tmp_path / "job.log").write_bytes(encode(nan_in("candidate")))
    result = cli("explain", "--quick", log, *(f"--fail-on={c}" for c in ("risk", "bug", "any")))
    assert result.returncode == 1
    assert [line.split()[2] for line in result.stderr.splitlines()] == ["bug", "any"]


def test_rising_risk_is_a_regression(failures):
    samples = failed(kernel(1), lambda _: NAN)
    kept = Thread().block(samples, "Results mismatch between different GEMM algorithms.")
    assert failures("regression", baseline=nan_in("candidate"), log=kept)
    assert not failures("regression", baseline=kept, log=nan_in("candidate"))


@pytest.mark.parametrize(
    ("today", "has_regressed"),
    [
        ([record("TRITON", "a: 1"), record("TRITON", "a: 2")], False),
        ([record("TRITON", "a: 1")], False),
        ([record("TRITON", "a: 1"), record("TRITON", "a: 2"), record("TRITON", "a: 2")], True),
        ([record("TRITON", "a: 3")], True),
        ([record("CUDNN", "a: 1")], True),
    ],
)
def test_failures_without_a_name_go_by_configuration_and_back_end(failures, today, has_regressed):
    before = [record("TRITON", "a: 1"), record("TRITON", "a: 2")]
    assert bool(failures("regression", baseline=before, log=today)) is has_regressed


def test_a_dropped_nan_clears_its_kernel_but_not_the_job(explain_log):
    report = explain_log(nan_in("candidate"), quick=True)
    assert (report.kernels[0].at_risk, report.at_risk) == ("no", "unknown")
    assert report.kernels[0].next_steps[0].startswith("Check the whole job")
    assert "wrote NaN or nothing" in " ".join(render_text(report).split())


def test_harmless_kernels_do_not_clear_a_job_that_could_not_report(explain_log):
    assert explain_log(["jaxlib: 0.6.2", *OUT_OF_BOUNDS], quick=True).at_risk == "no"
    report = explain_log(["jaxlib: 0.10.2", *OUT_OF_BOUNDS], quick=True)
    assert report.at_risk == "unknown"
    assert [notice.gap for notice in report.notices] == [True]
