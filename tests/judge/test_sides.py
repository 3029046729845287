"""A side that matches an operation is not always the right one. All cases are synthetic."""

import numpy as np
import pytest

from logwatch.judge.log_rules.verdict import judge
from logwatch.xla.coverage import INCOMPLETE_MARKER
from logwatch.xla.dumps import Dump
from tests.support import GEMM, Thread
from tests.synthetic.hlo_modules import filled
from tests.synthetic.matmuls import kernels_of
from tests.synthetic.planting import Kernel, log_lines, module
from tests.synthetic.stale_cases import DUMPS, FUSED, OPTIMISED, outcome, plant, result

pytestmark = pytest.mark.usefixtures("no_search")
SIDES = ("candidate", "reference")


def matmul(form="plain", dtype="f32", sizes=(24, 32, 32), orders=(False, False)):
    return Kernel(form, dtype, sizes, orders)


def against(wrong, right, side):
    return log_lines("", *((wrong, right) if side == "candidate" else (right, wrong)))


def from_index(values, start, held):
    return np.concatenate([values[:start], np.resize(held, len(values))[start:]])


@pytest.fixture
def judged(explain_log, tmp_path):
    """Explain a log with a dump folder, given as the text of each file."""

    def run(log, files):
        folder = tmp_path / f"dump{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)
        (kernel,) = explain_log(log, dump=folder).kernels
        return kernel

    return run


@pytest.mark.parametrize("dump", DUMPS)
def test_stale_output_is_never_taken_for_the_truth(dump, tmp_path):
    cases = [case for case in map(plant, range(20)) if case.log]
    assert len(cases) > 15
    assert "wrong" not in [outcome(case, dump, tmp_path) for case in cases]


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(
    ("culprit", "earlier"),
    [
        (matmul(dtype="bf16", sizes=(24, 4096, 32)), matmul(dtype="bf16")),
        (matmul(), matmul("scale")),
    ],
    ids=["the stale values vary more", "the right side looks like a missing step"],
)
def test_two_fusions_of_the_dump_dispute_the_blame(judged, culprit, earlier, side):
    hlo = module({"culprit": culprit, "earlier": earlier})
    found = judged(against(result(earlier), result(culprit), side), {FUSED: hlo})
    assert (found.name, found.verdict.wrong_side, found.at_risk) == (None, "unknown", "unknown")
    assert (found.truth, found.recovered, len(found.details["could_be"])) == (None, None, 2)
    assert "replay" in found.verdict.reason


@pytest.mark.parametrize("side", SIDES)
def test_values_that_nothing_gives_are_blamed_only_on_a_whole_dump(judged, side):
    right, hlo = result(matmul()), module({"layer": matmul()})
    log = against(from_index(right, 64, result(matmul(sizes=(24, 300, 32)))), right, side)
    whole, loose = judged(log, {FUSED: hlo}), judged(log, {"job.hlo": hlo})
    assert (whole.name, whole.verdict.wrong_side) == ("layer", side)
    assert (loose.name, loose.verdict.wrong_side, loose.truth) == (None, "unknown", None)
    assert "logwatch run" in loose.verdict.reason


def test_a_name_in_the_log_says_which_side_is_stale(judged):
    kernels = {"layer": matmul(), "earlier": matmul(sizes=(24, 300, 32))}
    right, stale = map(result, kernels.values())
    opening = Thread().absl("Profiling layer with 9 candidate configs.", "I")
    log = [opening, *against(stale, right, "reference")]
    found = judged(log, {"job.hlo": module(kernels)})
    assert (found.name, found.verdict.wrong_side) == ("layer", "reference")
    del kernels["layer"]
    assert judged(log, {FUSED: module(kernels)}).verdict.wrong_side == "unknown"


@pytest.mark.parametrize("has_earlier", [False, True])
def test_candidates_that_fail_from_different_tiles_are_the_stale_side(judged, has_earlier):
    earlier = matmul(sizes=(24, 300, 32))
    right = result(matmul())
    kernels = {"layer": matmul()} | ({"earlier": earlier} if has_earlier else {})
    outputs = [from_index(right, start, result(earlier)) for start in (16, 128)]
    log = [line for output in outputs for line in against(output, right, "candidate")]
    found = judged(log, {OPTIMISED: module(kernels)})
    assert (found.name, found.verdict.wrong_side, found.comparisons) == ("layer", "candidate", 2)


HLO = module({"layer": matmul()})
UNSUPPORTED = module({"odd": matmul("tanh")}).replace("tanh(%p0)", "sort(%p0), dimensions={0}")
GAPS = {
    "lost to cuBLAS": {OPTIMISED: HLO},
    "fusions that lost": {"renamed.txt": HLO.replace("synthetic", "m, is_scheduled=true", 1)},
    "lacks the file": {FUSED: HLO, OPTIMISED.replace("0001", "0002"): HLO},
    INCOMPLETE_MARKER: {FUSED: HLO, INCOMPLETE_MARKER: ""},
    "skipped": {FUSED: HLO, FUSED.replace("0001", "0002"): HLO[:200]},
    "odd cannot be evaluated": {FUSED: HLO, FUSED.replace("0001", "0002"): UNSUPPORTED},
}


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("gap", GAPS)
def test_a_dump_with_a_gap_settles_only_faults_that_go_one_way(judged, gap, side):
    right, (a, b) = result(matmul()), matmul().factors()
    found = judged(against((a @ b.T).ravel(), right, side), GAPS[gap])
    assert (found.name, found.verdict.wrong_side, found.at_risk) == (None, "unknown", "unknown")
    assert gap in found.verdict.reason
    found = judged(against((a[:, :20] @ b[:20]).ravel(), right, side), GAPS[gap])
    assert (found.verdict.wrong_side, found.verdict.fault) == (side, "k_tail_dropped")


@pytest.mark.parametrize("side", SIDES)
def test_a_whole_dump_settles_a_transposed_operand(judged, side):
    a, b = matmul().factors()
    found = judged(against((a @ b.T).ravel(), result(matmul()), side), {FUSED: HLO, OPTIMISED: HLO})
    assert (found.verdict.wrong_side, found.verdict.fault) == (side, "operand_transposed")
    assert "assumes" not in found.verdict.reason


def test_a_marker_that_appears_later_changes_the_dump(tmp_path):
    (tmp_path / FUSED).write_text(HLO)
    dump = Dump([str(tmp_path)])
    assert (dump.refresh(), dump.refresh(), dump.of_fusions.is_complete) == (True, False, True)
    assert "library calls" in dump.of_calls.gap
    (tmp_path / INCOMPLETE_MARKER).write_text("3 files were deleted\n")
    assert (dump.refresh(), dump.skipped, dump.of_fusions.is_complete) == (True, [], False)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("step", ["scale", "bias", "tanh"])
def test_a_step_that_seems_left_out_can_be_a_sibling_that_the_dump_lacks(judged, step, side):
    culprit, earlier = (matmul(form, sizes=(24, 8, 32)) for form in ("plain", step))
    log, hlo = against(result(earlier), result(culprit), side), module({"earlier": earlier})
    found = judged(log, {OPTIMISED: hlo})
    assert (found.name, found.verdict.wrong_side, found.at_risk) == (None, "unknown", "unknown")
    assert "assumes" in judged(log, {"job.hlo": hlo}).verdict.reason


@pytest.mark.parametrize("start", [0, 16, 64, 3 * 32 + 16])
def test_zeros_can_be_a_mask_that_the_candidate_left_out(judged, explain_log, start):
    unmasked = result(matmul())
    zeros = from_index(unmasked, start, 0.0)
    log = against(unmasked, zeros, "candidate")
    for found in (judged(log, {OPTIMISED: HLO}), *explain_log(log, quick=True).kernels):
        assert (found.verdict.kind, found.verdict.wrong_side) == ("bug", "unknown")
        assert "mask" in found.verdict.reason
    log = against(zeros, unmasked, "candidate")
    for found in (judged(log, {OPTIMISED: HLO}), *explain_log(log, quick=True).kernels):
        assert found.verdict.wrong_side == "candidate"


def test_nan_that_could_be_the_true_result_says_what_is_assumed(explain_log):
    right = result(matmul())
    for start, is_assumed in ((0, True), (64, False)):
        log = against(from_index(right, start, np.nan), right, "candidate")
        reason = explain_log(log, quick=True).kernels[0].verdict.reason
        assert ("true result is finite" in reason) == is_assumed


@pytest.mark.parametrize("side", SIDES)
def test_the_zeros_of_a_bare_cublas_call_are_no_mask(explain_log, side):
    right = result(matmul())
    pairs = [(0.0, value) if side == "candidate" else (value, 0.0) for value in right[:10]]
    of_cublas = Thread().block([(n, *pair) for n, pair in enumerate(pairs)], GEMM)
    assert explain_log(of_cublas, quick=True).kernels[0].verdict.wrong_side == side


@pytest.mark.parametrize("stride", [0, 32, 512])
def test_a_wrong_batch_stride_is_named(judged, stride):
    kernel = matmul("batch")
    a, b = filled(kernel.operands)
    misread = np.array([b.ravel()[n * stride :][: b[0].size].reshape(32, 32) for n in range(3)])
    log = against((a @ misread).ravel(), result(kernel), "candidate")
    verdict = judged(log, {"job.hlo": module({"layer": kernel})}).verdict
    assert (verdict.wrong_side, verdict.fault) == ("candidate", "wrong_batch_stride")


def test_samples_without_a_summary_say_that_the_sides_may_be_swapped(explain_log):
    samples = [(n, np.nan, 3.1 + n / 7) for n in range(10)]
    (found,) = explain_log(Thread().block(samples, summary=None), quick=True).kernels
    assert "the other way round" in found.verdict.reason


@pytest.mark.parametrize(("places", "is_tie"), [(1, True), (2, False)])
def test_sides_more_than_one_last_place_apart_are_not_equally_good(places, is_tie):
    values = {8: 312, 79: 310, 199: 278, 332: 342}
    samples = [(i, v, v + 2 * places * (-1) ** i) for i, v in values.items()]
    judgement = judge(*kernels_of(samples), "bf16")
    assert (judgement.verdict.kind, judgement.covers_all) == ("rounding", is_tie)
