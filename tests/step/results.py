"""Made-up results of ``check-step``, for the tests of its reports and metrics."""

import math
import random

from logwatch.model.step import Cure, ErrorSize, LeafResult, Operation, Place, StepCheck

LIMIT = 4.0


def leaf(path, ratio=1.0, rounding=1e-3, **fields):
    yardstick = ErrorSize(rounding, 4 * rounding)
    usual = {
        "dtype": "bfloat16",
        "shape": (64, 256),
        "status": "off" if ratio > LIMIT else "ok",
        "scale": 0.5,
        "compiled": ErrorSize(ratio * yardstick.rms, ratio * yardstick.max),
        "plain": yardstick,
        "yardstick": yardstick,
        "rms_ratio": ratio,
        "max_ratio": ratio,
        "rms_limit": LIMIT,
        "max_limit": 2 * LIMIT,
        "wrong_elements": 128 * (ratio > 2 * LIMIT),
    }
    return LeafResult(path, **usual | fields)


def result(leaves, **fields):
    usual = {
        "logwatch": "1.0",
        "name": "train_step",
        "affected": "no",
        "reason": "Every output is within rounding.",
        "wrong_side": "none",
        "jax_version": "0.10.2",
        "backend": "cpu",
        "device": "cpu",
        "device_count": 1,
    }
    return StepCheck(leaves=leaves, **usual | fields)


def healthy():
    return result([leaf(f"out[{number}]", 0.8 + number / 10) for number in range(5)])


def affected(**fields):
    """It has every kind of output and of remark."""
    leaves = [
        leaf("out[0]['embed']"),
        leaf("out[0]['head']", 6.0),
        leaf("out[1]['embed']", 159.0),
        leaf("out[1]['head']", rms_ratio=math.inf, status="off", non_finite=3, wrong_elements=3),
        LeafResult("out[2]", "int32", (), "ok"),
        LeafResult("out[3]", "float32", (8,), "unknown", "It depends on a callback."),
    ]
    lines = ["/home/me/model.py:55", "/home/me/model.py:53"]
    operations = ["f32[8,3] = dot_general(f32[8,3], f32[3,3])", "f32[8,3] = square(f32[8,3])"]
    usual = {
        "affected": "yes",
        "reason": "3 outputs are further off than rounding explains.",
        "wrong_side": "compiled",
        "source_lines": lines,
        "place": Place(operations, lines, ["jit train_step", "scan"], "    y = square(x @ w)"),
        "cures": [
            Cure("barrier", "Put a barrier there", "y = optimization_barrier(y)", True, 0.0021),
            Cure("setting", "Turn the fusion off", "XLA_FLAGS=--no_fusion", True, 1.5),
            Cure("setting", "Turn fast math off", "XLA_FLAGS=--no_fast_math", False),
        ],
        "step_seconds": 0.002,
        "trusted": [Operation("pallas_call", "/home/me/model.py:20", "It is opaque.")],
        "unchecked": ["A callback was not run again."],
    }
    return result(leaves, **usual | fields)


def large(count):
    """Its last tenth is wrong."""
    rng = random.Random(0)
    leaves = [
        leaf(
            f"out[0]['layers'][{number}]['kernel']",
            rng.uniform(0.5, 1.5) * (100 if number >= count * 0.9 else 1),
            10 ** rng.uniform(-6, -2),
        )
        for number in range(count)
    ]
    return affected().model_copy(update={"leaves": leaves})
