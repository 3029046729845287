"""Kernels that only round, as real ones do, are not called wrong. All fusions are synthetic."""

import numpy as np
import pytest

from tests.replay.support import dot, matmul, module
from tests.replay.test_faults import replayed

OUT = "f32[256,192]{1,0}"
ZERO = ["%c = f32[] constant(0)", f"%z = {OUT} broadcast(%c), dimensions={{}}"]
THREE = ["%c = f32[] constant(3)", f"%z = {OUT} broadcast(%c), dimensions={{}}"]
EPILOGUES = {
    "sine": [f"%r = {OUT} sine(%d)"],
    "tan": [f"%r = {OUT} tan(%d)"],
    "remainder": [*THREE, f"%r = {OUT} remainder(%d, %z)"],
    "square": [f"%r = {OUT} multiply(%d, %d)"],
    "relu": [
        *ZERO,
        "%g = pred[256,192]{1,0} compare(%d, %z), direction=GE",
        f"%r = {OUT} select(%g, %d, %z)",
    ],
}


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_tf32_passes_through_any_epilogue(fake_gpu, epilogue):
    fake_gpu.faults["triton"] = "tf32"
    operands = ["f32[256,16]{1,0}", "f32[16,192]{1,0}"]
    replay = replayed(module(operands, [dot(OUT), *EPILOGUES[epilogue]]))
    assert (replay.error, replay.fails_a_gate) == (None, False)


def test_split_k_may_round_its_parts_to_the_output_type(fake_gpu):
    fake_gpu.faults["triton"] = "split_k"
    replay = replayed(matmul(k=512, dtype="bf16"))
    assert (replay.error, replay.fails_a_gate) == (None, False)
    assert replayed(matmul(k=512)).fails_a_gate


@pytest.mark.parametrize(("left", "right"), [(1e-39, 1e3), (1e-19, 1e-19)])
def test_subnormal_operands_and_products_may_be_flushed(fake_gpu, left, right):
    replay = replayed(matmul(k=32), own=[np.full((32, 32), left), np.full((32, 48), right)])
    assert (replay.error, replay.fails_a_gate) == (None, False)


def test_of_two_sides_that_round_the_less_precise_is_named(fake_gpu):
    fake_gpu.faults = {"triton": "narrow", "cublas": "bf16_operands"}
    found = replayed(matmul(k=512, more=", operand_precision={highest,highest}")).conclusion
    assert (found.kind, found.wrong_side) == ("rounding", "candidate")
    assert found.fault == "narrow_accumulator"
