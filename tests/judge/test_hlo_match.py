"""Verdicts on the evidence ``hlo``: which operation, which side, which fault."""

import json
import subprocess
import sys

import numpy as np
import pytest

import logwatch
from logwatch.group.merge import group
from logwatch.group.tally import Tally
from logwatch.judge.hlo_match.diagnosis import diagnose
from logwatch.model.report import Report
from logwatch.pipeline.analysis import Analysis
from logwatch.report.render import render_text
from logwatch.xla.hlo import operations_in
from logwatch.xla.hlo.evaluator import Evaluator
from logwatch.xla.inputs import ring
from tests.evidence_table import UNKNOWN_FAULTS, explained, outcome
from tests.pipeline.test_public_logs import entries
from tests.support import EXAMPLE, ROOT, Thread, encode, parse
from tests.synthetic.hlo_modules import RandomProgram, filled
from tests.synthetic.planting import (
    FAULTS,
    Kernel,
    log_lines,
    module,
    narrow_sum,
    plant,
    rounded,
    to_tf32,
)

pytestmark = pytest.mark.usefixtures("no_search")


@pytest.fixture
def judged(explain_log, tmp_path):
    """Explain a log with some kernels, or some text, as its dump."""

    def run(log, hlo):
        (tmp_path / "job.hlo").write_text(hlo if isinstance(hlo, str) else module(hlo))
        return explain_log(log, dump=tmp_path / "job.hlo")

    return run


def matmul(form="plain", dtype="f32", sizes=(24, 12, 32), orders=(False, False)):
    return Kernel(form, dtype, sizes, orders)


def right(kernel):
    return kernel.finish(np.matmul(*kernel.factors())).ravel()


def from_index(values, start, fill):
    return np.concatenate([values[:start], np.full(len(values) - start, fill)])


def kernels_of(log):
    tally = Tally()
    for comparison in parse(encode(log))[0]:
        tally.add(comparison)
    return group(tally.take_blocks())


def said(report):
    (kernel,) = report.kernels
    verdict = kernel.verdict
    return kernel.name, verdict.evidence, verdict.kind, verdict.wrong_side, verdict.fault


@pytest.mark.parametrize("fault", FAULTS)
def test_generated_faults(fault, tmp_path):
    seeds = range(list(FAULTS).index(fault), 8 * len(FAULTS), len(FAULTS))
    cases = filter(None, map(plant, seeds))
    # A side that left out a step is exactly one of the decoys, which leaves the side open.
    found = [(c, explained(c, tmp_path, c.alone if "missing" in fault else c.hlo)) for c in cases]
    outcomes = [outcome(*pair) for pair in found]
    assert "wrong" not in outcomes
    named = [kernel.verdict.fault for _, kernel in found]
    assert set(named) <= {None, UNKNOWN_FAULTS.get(fault, fault)}
    if fault not in UNKNOWN_FAULTS:
        assert min(outcomes.count("right"), named.count(fault)) >= max(2, len(found) - 1)


@entries("cases/planted")
def test_planted_case(shared, entry):
    folder = shared / "cases/planted"
    report = logwatch.explain(folder / entry["file"], dump=folder / entry["hlo"])
    assert said(report) == (
        entry["name"],
        "hlo",
        entry["kind"],
        entry["wrong_side"],
        entry["fault"],
    )
    found = report.kernels[0].recovered
    assert [getattr(found, key) for key in ("m", "k", "n", "dtype")] == [
        entry[key] for key in ("m", "k", "n", "dtype")
    ]
    risk = "yes" if entry["wrong_side"] == "reference" else "no"
    assert report.kernels[0].at_risk == risk
    # A candidate that wrote nothing clears its kernel, but not the job.
    is_open = risk == "no" and entry["fault"].startswith("unwritten")
    assert report.at_risk == ("unknown" if is_open else risk)


def test_the_a100_candidate_ignored_its_slice_offset(shared):
    report = logwatch.explain(EXAMPLE, dump=shared / "cases/dumps/positional-jax-0.5.1")
    assert said(report) == ("gemm_fusion_dot.0", "hlo", "bug", "candidate", "slice_offset_ignored")
    (kernel,) = report.kernels
    assert kernel.details["source_line"][0].endswith("make_dump.py:28")
    assert kernel.truth.reference.max_rel < 1e-3 < 0.2 < kernel.truth.candidate.max_rel
    assert (report.at_risk, report.notices) == ("no", [])


def test_the_a100_log_is_not_in_the_dump_of_another_release(shared):
    report = logwatch.explain(EXAMPLE, dump=shared / "cases/dumps/positional-jax-0.10.2")
    assert said(report) == (None, "log", "bug", "unknown", None)
    assert "No operation in the dump" in report.notices[0].message


def test_the_p100_convolution_left_out_its_bias(shared):
    log = shared / "logs/xla/p100-conv-bias-mnist.log"
    report, quick = logwatch.explain(log), logwatch.explain(log, quick=True)
    verdicts = [(k.verdict.evidence, k.verdict.wrong_side, k.verdict.fault) for k in report.kernels]
    assert verdicts == [("hlo", "candidate", "bias_missing")] * 2
    assert {k.id for k in report.kernels} == {k.id for k in quick.kernels}
    assert {k.verdict.evidence for k in quick.kernels} == {"log"}


def test_the_example_with_its_hlo():
    report = logwatch.explain(EXAMPLE, dump=EXAMPLE.with_suffix(".hlo"))
    assert said(report)[1:] == ("hlo", "bug", "candidate", "slice_offset_ignored")


def test_a_wrong_reference_is_said_loudly_with_the_setting_that_avoids_it(judged):
    kernel = matmul("bias")
    bare = np.matmul(*kernel.factors()).ravel()
    report = judged(log_lines("bias", right(kernel), bare), {"layer": kernel})
    assert said(report) == ("layer", "hlo", "bug", "reference", "bias_missing")
    text = render_text(report, width=200)
    for part in (
        "XLA KEPT THE WRONG SIDE",
        "1. Pin a right configuration",
        "2. Or change the version of cuBLAS",
        "synthetic.py:7; jit(f)/layer",
    ):
        assert part in text
    # Under this autotuner a wrong cuBLAS still vetoes, so the flag would fail the compilation.
    assert "cublas_fallback" not in text
    assert len(render_text(report).splitlines()) <= 20
    (found,) = Report.model_validate(json.loads(json.dumps(report.to_dict()))).kernels
    assert [s.truth for s in found.samples] == pytest.approx(
        [s.candidate for s in found.samples], 1e-5
    )
    assert "%layer_computation" in found.hlo


@pytest.mark.parametrize("form", ["bias", "scale"])
def test_a_side_that_left_out_a_step_is_not_taken_for_a_right_plain_matmul(judged, form):
    kernel = matmul(form)
    log = log_lines(form, np.matmul(*kernel.factors()).ravel(), right(kernel))
    alone = said(judged(log, {"plain": matmul()}))
    assert (alone[0], alone[3]) == (None, "unknown")
    fused = judged(log, {"fused": kernel})
    assert said(fused) == ("fused", "hlo", "bug", "candidate", f"{form}_missing")
    # With both there, the reference may as well hold the fused one's old output.
    both = judged(log, {"plain": matmul(), "fused": kernel})
    assert said(both) == (None, "hlo", "bug", "unknown", None)


def test_rows_that_come_from_later_may_be_a_slice_that_the_other_side_ignored():
    sliced = matmul("slice")
    ignored = np.matmul(*sliced.factors("slice_offset_ignored")).ravel()
    (kernel,) = kernels_of(log_lines("slice", ignored, right(sliced)))
    (unsliced,) = operations_in(module({"plain": matmul(sizes=(48, 12, 32))}))
    found = diagnose(unsliced, kernel, "recovered")
    assert (found.off, found.verdict.kind, found.verdict.wrong_side) == (
        "reference",
        "bug",
        "unknown",
    )


def test_two_fusions_that_explain_each_other_leave_the_side_open(judged):
    kernels = {"one": matmul(), "other": matmul(orders=(False, True))}
    report = judged(log_lines("plain", *map(right, kernels.values())), kernels)
    assert said(report) == (None, "hlo", "bug", "unknown", None)
    assert len(report.kernels[0].details["could_be"]) == 2
    assert (report.at_risk, report.kernels[0].truth) == ("unknown", None)


def test_a_candidate_that_holds_an_earlier_fusions_results(judged):
    kernels = {"earlier": matmul(sizes=(24, 200, 32)), "layer": matmul()}
    stale, values = map(right, kernels.values())
    log = log_lines("", np.concatenate([values[:32], stale[32:]]), values)
    assert said(judged(log, kernels)) == (None, "hlo", "bug", "unknown", None)
    log += log_lines("", from_index(values, 128, 0), values)
    assert said(judged(log, kernels))[:4] == ("layer", "hlo", "bug", "candidate")


def test_a_name_in_the_log_is_no_match_without_the_values(judged):
    values = right(matmul(sizes=(24, 20, 32)))
    opening = Thread().absl("Profiling layer with 9 candidate configs.", "I")
    log = [opening, *log_lines("plain", values * 1.5, values)]
    (kernel,) = judged(log, {"layer": matmul()}).kernels
    assert (kernel.verdict.evidence, kernel.truth, kernel.hlo) == ("log", None, None)


def test_blocks_of_one_computation_are_one_kernel_with_the_old_ids(judged, explain_log):
    values = right(matmul())
    log = [line for n in (16, 64, 128) for line in log_lines("", from_index(values, n, 0), values)]
    before = explain_log(log, quick=True).kernels
    (kernel,) = judged(log, {"first": matmul(), "second": matmul()}).kernels
    assert (len(before), kernel.comparisons, kernel.identified_by) == (3, 3, "hlo")
    assert {one.id for one in before} <= set(kernel.aliases)
    assert (kernel.name, kernel.details["same_computation"]) == ("first", ["second"])
    assert judged(log[:11], {"renamed": matmul()}).kernels[0].id == kernel.id


def test_an_unsupported_operation_is_named_and_the_verdict_falls_back(judged):
    kernel = matmul("tanh")
    values = right(kernel)
    hlo = module({"layer": kernel}).replace("tanh(%p0)", "sort(%p0), dimensions={0}")
    report = judged(log_lines("tanh", from_index(values, 16, np.nan), values), hlo)
    assert said(report) == (None, "log", "bug", "candidate", None)
    assert "job.hlo holds the operation sort" in report.notices[0].message


def test_a_printed_operation_that_neither_side_fits_says_so(explain_log):
    kernel = matmul("conv")
    (operation,) = operations_in(module({"conv": kernel}))
    values = right(kernel)
    for reference, evidence in ((values, "hlo"), (values * 1.07, "log")):
        samples = [
            (index, values[index] * (1.4 + index / 50), reference[index]) for index in range(10)
        ]
        report = explain_log(Thread().conv(samples, operation.text))
        assert said(report)[1] == evidence
        assert ("neither side has" in render_text(report, width=300)) == (evidence == "log")


def test_tf32_is_named_where_a_subtraction_magnifies_it(judged):
    kernel = matmul(sizes=(16, 4, 32))
    a, b = filled(kernel.operands)
    hlo = module({"layer": kernel}).replace(
        "ROOT %dot = f32[16,32]{1,0} dot(", "%dot = f32[16,32]{1,0} dot("
    )
    tail = (
        "  %c = f32[] constant(3000)\n  %big = f32[16,32]{1,0} broadcast(%c), dimensions={}\n"
        "  %x = f32[16,32]{1,0} multiply(%dot, %big)\n  ROOT %y = f32[16,32]{1,0} sine(%x)\n}\n"
    )
    hlo = hlo.replace("\n}\n", f"\n{tail}", 1)
    sides = [
        np.sin(3000 * (x @ y)).ravel() for x, y in ((a, b), (to_tf32(a) * np.ones(1), to_tf32(b)))
    ]
    report = judged(log_lines("plain", *sides), hlo)
    assert said(report) == ("layer", "hlo", "rounding", "reference", "tf32_inputs")
    assert report.kernels[0].next_steps[0].startswith("Avoid TF32")


def test_two_narrow_accumulators_make_both_sides_wrong(judged):
    kernel = matmul(dtype="bf16", sizes=(4, 3000, 16))
    sides = [narrow_sum(*kernel.factors(), "bf16", step).ravel() for step in (1, 2)]
    report = judged(log_lines("plain", *sides), {"layer": kernel})
    assert said(report) == ("layer", "hlo", "rounding", "both", "narrow_accumulator")


def test_a_shortfall_that_nothing_reproduces_is_not_called_a_bug(judged):
    kernel = matmul(dtype="bf16", sizes=(4, 3000, 16))
    short = rounded(right(kernel) * np.random.default_rng(0).uniform(0.7, 0.8, 64), "bf16")
    report = judged(log_lines("plain", short, right(kernel)), {"layer": kernel})
    assert said(report) == (None, "hlo", "undetermined", "unknown", None)
    assert report.at_risk == "unknown"


def test_silence_refutes_an_accumulator_that_would_have_failed_earlier(judged):
    kernel = matmul(dtype="bf16", sizes=(4, 1500, 16))
    values, stalled = right(kernel), narrow_sum(*kernel.factors(), "bf16", 1).ravel()
    everywhere = judged(log_lines("plain", stalled, values), {"layer": kernel})
    assert said(everywhere)[2:] == ("rounding", "candidate", "narrow_accumulator")
    late = np.concatenate([values[:37], stalled[37:]])
    (found,) = judged(log_lines("plain", late, values), {"layer": kernel}).kernels
    assert "simulating" not in found.verdict.reason


def test_output_that_still_holds_the_pickers_filling(judged):
    kernel = matmul("cublas")
    start = sum(np.prod(operand.dims) for operand in kernel.operands)
    untouched = ring("f32")[start : start + 24 * 32]
    report = judged(log_lines("cublas", untouched, right(kernel)), {"call": kernel})
    assert said(report) == ("call", "hlo", "bug", "candidate", "unwritten_fill")


def test_no_side_is_named_where_the_log_does_not_tell_them_apart(judged):
    values = right(matmul())
    samples = [(index, 0.0, values[index]) for index in range(16, 26)]
    report = judged(Thread().block(samples, summary=None, joint=" vs "), {"layer": matmul()})
    assert said(report)[:4] == ("layer", "hlo", "bug", "unknown")


def test_a_stated_element_count_must_agree(judged):
    for sizes, name in (((64, 12, 128), "layer"), ((64, 12, 64), None)):
        kernel = matmul(sizes=sizes)
        samples = [(index, 0.0, right(kernel)[index]) for index in range(16, 21)]
        assert said(judged(Thread().unified(samples), {"layer": kernel}))[0] == name


def test_random_values_match_nothing(judged):
    rng = np.random.default_rng(5)
    sizes = [(m, 256, n) for m in range(8, 88, 8) for n in range(16, 176, 16)]
    kernels = {f"k{n}": matmul(dtype="bf16", sizes=own) for n, own in enumerate(sizes)}
    log = []
    for _ in range(60):
        values = rounded(rng.normal(64, 2.7, 128), "bf16")
        log += log_lines("plain", from_index(values, 16 * rng.integers(7), np.nan), values)
    report = judged(log, kernels)
    assert {kernel.verdict.evidence for kernel in report.kernels} == {"log"}


@pytest.mark.parametrize("seed", range(24))
def test_any_program_and_any_wrong_values_give_a_strict_report_that_spares_the_right_side(
    judged, seed
):
    rng, program = np.random.default_rng(seed), RandomProgram(seed)
    root = operations_in(program.fusion_text())[0].program().buffers[0].root
    values = Evaluator(root).output(np.arange(root.shape.size))
    odd = [np.nan, np.inf, -np.inf, 0.0, 1e308, -1e308, 5e-324, 7.0, 256.0]
    wrong = rng.choice(odd[seed % 9 :][: 1 + seed % 4], len(values)) if seed % 3 else values * 3 + 1
    log = log_lines("", wrong, values) or Thread().block([(2**62, 1.0, 9.0)])
    report = judged(log, program.fusion_text())
    json.dumps(report.to_dict(), allow_nan=False)
    assert "At risk" in render_text(report)
    verdict = report.kernels[0].verdict
    assert verdict.evidence == "log" or verdict.wrong_side in ("candidate", "unknown")


def test_an_analysis_sees_a_dump_that_arrives_later_and_leaves_its_kernels_alone(tmp_path):
    values = right(matmul())
    log = [line for n in (16, 64) for line in log_lines("", from_index(values, n, 0), values)]
    kernels = kernels_of(log)
    before, analysis = repr(kernels), Analysis([str(tmp_path / "dump")], search=False)
    result = analysis.judge(kernels)
    assert [one.report.verdict.evidence for one in result.kernels] == ["log", "log"]
    assert "Skipped" in result.stage_notices[0].message
    (tmp_path / "dump").mkdir()
    (tmp_path / "dump" / "a.hlo").write_text(module({"layer": matmul()}))
    result = analysis.judge(kernels)
    ((kernel, report),) = [(one.kernel, one.report) for one in result.kernels]
    assert (report.name, report.first_seen.line, result.stage_notices) == ("layer", 1, [])
    assert list(map(id, kernel.blocks)) == [id(one.blocks[0]) for one in kernels]
    assert (analysis.judge(kernels).kernels[0].report, repr(kernels)) == (report, before)


def test_a_dump_that_is_not_there_is_an_error(tmp_path):
    with pytest.raises(logwatch.LogwatchError, match="absent: no such dump"):
        logwatch.explain(EXAMPLE, dump=tmp_path / "absent")


def test_a_quick_report_does_not_load_numpy():
    code = (
        "import sys, logwatch; "
        "r = logwatch.explain('examples/a100-gemm.log', quick=True, "
        "dump='examples/a100-gemm.hlo'); "
        "print(r.kernels[0].verdict.evidence, len(r.notices), 'numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT) == b"log 1 False\n"
