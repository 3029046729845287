"""Faults planted on either side of the real worker are found, and right kernels are not blamed."""

import pytest

from logwatch.model.replay import ReplayReport
from logwatch.replay import oracle
from logwatch.replay.options import ReplayOptions
from logwatch.replay.replayer import Replayer
from logwatch.report.text import lay_out_text
from logwatch.report.view.replay import replay_view
from tests.replay.support import CUBLAS, dot, fusion, matmul, module

ROLES = {"triton": "candidate", "cublas": "reference"}
#: The kind of verdict, and a gate that must fail.
EXPECTED = {
    "last_term_dropped": ("bug", "varied_inputs"),
    "half_dropped": ("bug", "varied_inputs"),
    "halved": ("bug", "varied_inputs"),
    "nan_tile": ("bug", "varied_inputs"),
    "one_zero": ("bug", "varied_inputs"),
    "rows_shifted": ("bug", "varied_inputs"),
    "signs_lost": ("bug", "varied_inputs"),
    "racy": ("bug", "repeatability"),
    "narrow": ("rounding", "accumulator_width"),
    "bf16_operands": ("rounding", "reduction_order"),
    "slightly_scaled": ("undetermined", "reduction_order"),
    "nan_swallowed": ("undetermined", "non_finite"),
}
#: The others are none that logwatch simulates, and must get no name.
NAMED = {
    "last_term_dropped": "k_tail_dropped",
    "half_dropped": "k_tail_dropped",
    "rows_shifted": "rows_misplaced",
    "racy": "not_repeatable",
    "narrow": "narrow_accumulator",
    "nan_swallowed": "non_finite_positions",
}
HIGHEST = ", operand_precision={highest,highest}"


def replayed(text, device="gpu", **more):
    with Replayer(ReplayOptions(device=device)) as replayer:
        return replayer.replay(fusion(text), **more)


def failed(side):
    return {gate.name for gate in side.gates if gate.status == "fail"}


@pytest.mark.parametrize("fault", EXPECTED)
@pytest.mark.parametrize("side", ROLES)
def test_a_planted_fault_is_found(fake_gpu, fault, side):
    fake_gpu.faults[side] = fault
    replay = replayed(matmul(k=512, more=HIGHEST))
    kind, gate = EXPECTED[fault]
    assert (replay.conclusion.kind, replay.conclusion.wrong_side) == (kind, ROLES[side])
    faulty, sound = replay.sides if side == "triton" else replay.sides[::-1]
    assert gate in failed(faulty)
    assert not failed(sound)
    assert replay.conclusion.fault == NAMED.get(fault)
    assert ("accumulator_width" in failed(faulty)) == (fault == "narrow")


def test_faults_on_both_sides_that_agree_with_each_other(fake_gpu):
    fake_gpu.faults = dict.fromkeys(ROLES, "half_dropped")
    replay = replayed(matmul(k=128))
    assert (replay.mismatches, replay.conclusion.wrong_side) == (0, "both")


def test_tf32_is_allowed_unless_the_dot_forbids_it(fake_gpu):
    fake_gpu.faults = {"triton": "reordered", "cublas": "tf32"}
    allowed = replayed(matmul(k=128))
    assert not allowed.fails_a_gate
    found = allowed.conclusion
    assert (found.kind, found.less_precise, found.matters) == (None, "reference", True)
    assert 10 < found.bits_lost < 15
    assert 10 <= allowed.reference.accuracy[0].effective_bits <= 11
    forbidden = replayed(matmul(k=128, more=HIGHEST)).conclusion
    assert (forbidden.kind, forbidden.wrong_side) == ("rounding", "reference")
    assert forbidden.fault == "tf32_inputs"


def test_a_narrow_accumulator_looks_worse_on_the_autotuners_inputs(fake_gpu):
    fake_gpu.faults["triton"] = "narrow"
    replay = replayed(matmul(k=4096, dtype="bf16"))
    bits = {one.inputs: one.effective_bits for one in replay.candidate.accuracy}
    assert bits["autotuner"] < 2 < bits["normal"]
    assert replay.mismatches == replay.elements
    assert replay.conclusion.fault == "narrow_accumulator"
    report = ReplayReport(schema=1, logwatch="0", replays=[replay], notices=[])
    text = " ".join(lay_out_text(replay_view(report)).split())
    assert "Triton keeps its sums in a narrow type. cuBLAS is as precise as" in text
    assert "kept its sum in bf16, rounding after every 4 terms" in text
    assert "so the fallback takes 1.50 times as long" in text


def test_a_fault_shows_through_a_prologue_and_an_epilogue(fake_gpu):
    text = module(
        ["bf16[32,256]{0,1}", "s8[256,48]{1,0}", "f32[48]{0}"],
        [
            "%w = bf16[256,48]{1,0} convert(%p1)",
            dot("f32[32,48]{1,0}", right="%w"),
            "%b = f32[32,48]{1,0} broadcast(%p2), dimensions={1}",
            "%s = f32[32,48]{1,0} add(%d, %b)",
            "%t = f32[32,48]{1,0} tanh(%s)",
            "%r = bf16[32,48]{0,1} convert(%t)",
        ],
    )
    fake_gpu.faults["cublas"] = "last_term_dropped"
    replay = replayed(text)
    assert (replay.conclusion.kind, replay.conclusion.wrong_side) == ("bug", "reference")
    assert replay.conclusion.fault == "k_tail_dropped"
    assert replay.candidate.same_fusion is False


def test_a_sample_does_not_miss_one_wrong_element(fake_gpu, monkeypatch):
    monkeypatch.setattr(oracle, "MAX_WHOLE", 100)
    monkeypatch.setattr(oracle, "_MAX_SAMPLE", 20)
    fake_gpu.faults["triton"] = "one_zero"
    replay = replayed(matmul(k=128))
    assert (replay.sampled, replay.elements) == (20, 32 * 48)
    assert replay.candidate.accuracy[0].beyond_bound == 1
    assert (replay.conclusion.kind, replay.conclusion.wrong_side) == ("bug", "candidate")


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f64", "f8e4m3fn", "f8e5m2", "s8"])
def test_right_kernels_pass_in_every_type(fake_gpu, dtype):
    result = {"s8": "s32", "f8e4m3fn": "bf16", "f8e5m2": "f32"}.get(dtype, dtype)
    operands = [f"{dtype}[24,320]{{1,0}}", f"{dtype}[320,16]{{0,1}}"]
    replay = replayed(module(operands, [dot(f"{result}[24,16]{{1,0}}")]))
    assert (replay.error, replay.fails_a_gate, replay.conclusion.kind) == (None, False, None)


def test_the_cpu_finds_a_fault_but_gives_no_verdict(fake_gpu):
    fake_gpu.faults["triton"] = "half_dropped"
    replay = replayed(matmul(k=128), device="cpu")
    assert replay.fails_a_gate
    assert replay.conclusion is None
    assert [side.backend for side in replay.sides] == ["cpu", "cpu"]


@pytest.mark.parametrize(
    ("side", "text", "made"),
    [("triton", CUBLAS, "cuBLAS"), ("cublas", matmul(), "Triton"), ("triton", "x", "neither")],
)
def test_a_side_is_never_compared_with_itself(fake_gpu, side, text, made):
    fake_gpu.texts[side] = text
    replay = replayed(matmul(k=64))
    assert f"XLA compiled it to {made}" in replay.error
    assert (replay.sides, replay.conclusion) == ([], None)
