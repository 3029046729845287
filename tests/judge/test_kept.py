"""A stored winner settles what the job runs, but only if it comes from the same compilation."""

import os

import pytest

import logwatch
from logwatch.report.render import render_text
from tests.support import GEMM, Thread, cli, encode
from tests.synthetic import results as made
from tests.synthetic.autotune_logs import Try, entry
from tests.synthetic.matmuls import failures, product, unwritten
from tests.synthetic.results import (
    CANDIDATE,
    CONV,
    CUBLAS,
    H100,
    LOGGED_AT,
    REFERENCE,
    conv_dump,
    conv_log,
    engine,
    old_entry,
    old_file,
    write_dump,
)

pytestmark = pytest.mark.usefixtures("no_search")
DAY = 86_400


@pytest.fixture
def judged(explain_log, tmp_path):
    def run(log, **options):
        (kernel,) = explain_log(log, dump=tmp_path / "dump", **options).kernels
        return kernel

    return run


@pytest.mark.parametrize(
    ("wrong", "winner", "marked", "side", "risk"),
    [
        ("candidate", REFERENCE, False, "reference", "no"),
        ("candidate", CANDIDATE, True, "candidate", "yes"),
        ("candidate", engine(7), False, "reference", "no"),
        ("candidate", engine(7), True, "candidate", "yes"),
        ("reference", REFERENCE, False, "reference", "yes"),
        ("reference", CANDIDATE, True, "candidate", "no"),
        ("reference", engine(7), False, "reference", "yes"),
    ],
)
def test_the_winner_decides(judged, tmp_path, wrong, winner, marked, side, risk):
    conv_dump(tmp_path / "dump", winner, mismatched=marked)
    kernel = judged(conv_log(wrong))
    assert kernel.verdict.wrong_side == wrong
    assert (kernel.kept_side, kernel.kept.runs_faulty, kernel.at_risk) == (side, risk, risk)
    said = "runs the faulty algorithm" if risk == "yes" else "does not run the faulty algorithm"
    assert said in kernel.risk_reason


def test_another_engine_that_differs_from_a_wrong_reference_is_not_shown_right(judged, tmp_path):
    conv_dump(tmp_path / "dump", engine(28, k2=1), mismatched=True)
    kernel = judged(conv_log("reference"))
    assert (kernel.kept.runs_faulty, kernel.at_risk) == ("unknown", "yes")


@pytest.mark.parametrize("same_run", [False, True])
@pytest.mark.parametrize(
    ("dump", "cause"),
    [
        ({"device": H100}, "another GPU"),
        ({"device": f"{made.A10}, DNN version: 9.7.0"}, "another cuDNN"),
        ({"nanoseconds": 0}, "not tuned"),
        ({"flags": "xla_gpu_autotune_level: 3\n"}, "turned off"),
        ({"at": LOGGED_AT - 2 * DAY}, "older than"),
    ],
)
def test_a_winner_of_another_compilation_clears_nothing(judged, tmp_path, dump, cause, same_run):
    conv_dump(tmp_path / "dump", REFERENCE, **dump)
    kernel = judged(conv_log(), same_run=same_run)
    assert (kernel.at_risk, kernel.kept_side, kernel.kept.believed) == ("yes", "either", False)
    assert cause in kernel.kept.reason


@pytest.mark.parametrize(("version", "risk"), [(3, "no"), (45, "yes")])
def test_a_winner_of_another_jax_clears_nothing(judged, tmp_path, version, risk):
    results = old_file(old_entry(CONV, REFERENCE, version=version))
    write_dump(tmp_path / "dump", results, made.call_module(CONV))
    assert judged(["jaxlib: 0.6.0", *conv_log()]).at_risk == risk


@pytest.mark.parametrize(
    "dump",
    [
        {"at": LOGGED_AT + 60},
        {"at": LOGGED_AT - 60},
        {"at": LOGGED_AT + 3600},
        {"at": LOGGED_AT + DAY},
        {"header": ", num_partitions=8"},
    ],
)
def test_a_rerun_a_copy_or_another_host_needs_the_users_word(judged, tmp_path, dump):
    conv_dump(tmp_path / "dump", REFERENCE, **dump)
    kernel = judged(conv_log())
    assert kernel.at_risk == "yes"
    assert "--same-run" in kernel.kept.reason
    assert judged(conv_log(), same_run=True).at_risk == "no"


def test_a_results_file_alone_needs_the_users_word(explain_log, tmp_path):
    (file := tmp_path / "results.txt").write_text(old_file(old_entry(CONV, REFERENCE)))
    os.utime(file, (LOGGED_AT + 1, LOGGED_AT + 1))
    risks = [explain_log(conv_log(), dump=file, same_run=s).at_risk for s in (False, True)]
    assert risks == ["yes", "unknown"]  # the candidate wrote zeros, which never clears the job


def test_one_ranks_dump_does_not_speak_for_the_others(judged, tmp_path):
    conv_dump(tmp_path / "dump" / "0", REFERENCE)
    one = [f"[rank0]: {line}" for line in conv_log()]
    both = one + [f"[rank1]: {line}" for line in conv_log()]
    assert judged(one).at_risk == "yes"
    for log in (both, conv_log() * 2):
        assert judged(log).at_risk == judged(log, same_run=True).at_risk == "yes"
    conv_dump(tmp_path / "dump" / "1", engine(7))
    assert judged(both, same_run=True).at_risk == "no"
    conv_dump(tmp_path / "dump" / "1", CANDIDATE, mismatched=True)
    kernel = judged(both, same_run=True)
    assert (kernel.at_risk, kernel.kept.runs_faulty) == ("yes", "yes")


def test_two_threads_that_fail_at_other_elements_are_two_tunings(judged, tmp_path):
    conv_dump(tmp_path / "dump", REFERENCE)
    right = product(16, 48, 24)
    later = failures(unwritten(right, 128, 0.0), right)
    other = [line.replace("eng28", "eng7") for line in Thread(8000).conv(later, CONV)]
    assert judged(conv_log() + other).at_risk == "yes"
    assert judged(conv_log() + other, same_run=True).at_risk == "yes"


@pytest.mark.parametrize("content", [old_file(old_entry(CONV, CANDIDATE)), "version: 3 results {"])
def test_a_conflicting_or_damaged_file_keeps_the_risk(judged, tmp_path, content):
    folder = conv_dump(tmp_path / "dump", REFERENCE)
    (folder / "module_0009.jit_g.autotune_results.pbtxt").write_text(content)
    assert judged(conv_log()).at_risk == judged(conv_log(), same_run=True).at_risk == "yes"


@pytest.mark.parametrize(
    "edit", [("kNone", "kRelu"), ("size=1", "size=1 pad=0_0 stride=2"), ("f32[1,48", "f16[1,48")]
)
def test_the_winner_of_a_similar_convolution_is_not_this_ones(judged, tmp_path, edit):
    results = old_file(old_entry(CONV.replace(*edit), REFERENCE))
    write_dump(tmp_path / "dump", results, made.call_module(CONV))
    assert judged(conv_log()).kept is None


@pytest.mark.parametrize(("device", "risk"), [("CUDA: 7.0, Cores: 80", "no"), (made.A10, "yes")])
def test_from_ampere_on_the_gemm_pickers_winner_is_not_what_runs(judged, tmp_path, device, risk):
    results = old_file(old_entry(made.CUBLAS_CALL, CUBLAS, device))
    write_dump(tmp_path / "dump", results, made.call_module(made.CUBLAS_CALL))
    assert judged(Thread().block(made.samples("candidate"), GEMM)).at_risk == risk


def fusion_dump(tmp_path, config, **measured):
    results = old_file(old_entry(made.fusion_key(), config, **measured))
    return write_dump(tmp_path / "dump", results, made.fusion_module(rows=32), made.fusion_module())


@pytest.mark.parametrize("winner", [CUBLAS, made.tile()])
def test_nothing_that_passed_against_a_wrong_reference_is_right(judged, tmp_path, winner):
    fusion_dump(tmp_path, winner)
    kernel = judged(Thread().block(made.samples("reference")))
    assert (kernel.at_risk, kernel.kept.runs_faulty) == ("yes", "yes")


@pytest.mark.parametrize(("nanoseconds", "basis"), [(9000, "stated"), (9032, "fastest_passed")])
def test_its_run_time_ties_a_winner_to_the_autotune_log(judged, tmp_path, nanoseconds, basis):
    folder = fusion_dump(tmp_path, made.tile(64), nanoseconds=nanoseconds)
    tries = [Try(None, 8000), Try(64, 9000), Try(32, 6000, "wrong")]
    (folder / "autotune.txt").write_text(entry("legacy", tries=tries))
    (folder / "module_0001.jit_f.before_optimizations.txt").unlink()
    (tuning,) = judged(Thread().block(made.samples("candidate"))).tunings
    assert tuning.winner.basis == basis
    assert tuning.time_lost_ns == (3000 if basis == "stated" else 2000)


def test_a_fingerprint_joins_the_new_format_and_a_kept_failure_outranks_the_log(tmp_path):
    fingerprint, device = "ab" * 16, "0123456789abcdef"
    tries = [Try(None, 8000), Try(32, 6000, "bounds")]
    log = entry("profiles", tries=tries, fingerprint=fingerprint).replace("NVIDIA A10", device)
    (tmp_path / "autotune.txt").write_text(log)
    seen = []
    for config in (("gemm", [("algorithm", -1)]), made.tile(32)):
        (tmp_path / "cache.txt").write_text(made.new_entry(fingerprint, config, device))
        report = logwatch.explain(
            tmp_path / "autotune.txt", dump=tmp_path / "cache.txt", same_run=True
        )
        seen.append((report.kernels[0].kept.backend, report.kernels[0].at_risk))
    assert seen == [("cuBLAS", "no"), ("Triton", "yes")]


def test_the_command_and_its_gate(tmp_path):
    (log := tmp_path / "job.log").write_bytes(encode(conv_log()))
    dump = conv_dump(tmp_path / "dump", REFERENCE, at=LOGGED_AT + DAY)
    text = render_text(logwatch.explain(log, dump=dump), width=400)
    assert "cuDNN eng1{k2=4,k3=0}" in text
    assert "--same-run" in text
    done = cli("explain", log, "--dump", dump, "--same-run", "--fail-on", "risk")
    assert done.returncode == 0, done.stderr
    assert "does not run the faulty algorithm" in " ".join(done.stdout.split())
