"""The advice on checking a whole step fits the job's framework."""

import pytest

import logwatch

JAX, OLD_JAX = "external/xla/xla", "external/org_tensorflow/tensorflow/compiler/xla"
LOADS_DATA = "2024-01-05 10:00:00.000000: I tensorflow/core/platform/cpu_feature_guard.cc:182] AVX2"


def mismatch(root):
    prefix = f"2024-01-05 10:00:00.000100: E {root}/service/gpu"
    return [
        f"{prefix}/buffer_comparator.cc:682] Difference at 7: 50, expected 41",
        f"{prefix}/conv_algorithm_picker.cc:513] Results mismatch between different convolution",
    ]


@pytest.mark.parametrize(
    ("lines", "advice"),
    [
        (mismatch(JAX), {"check-step", "Outside JAX"}),
        (mismatch(OLD_JAX), {"check-step", "Outside JAX"}),
        ([LOADS_DATA, "jaxlib: 0.5.1", *mismatch(JAX)], {"check-step"}),
        (mismatch("tensorflow/compiler/xla"), {"CUDA_VISIBLE_DEVICES="}),
        (["jaxlib==0.5.1", *mismatch("external/local_xla/xla")], {"CUDA_VISIBLE_DEVICES="}),
    ],
)
def test_the_advice_fits_the_framework_that_printed_the_mismatch(tmp_path, lines, advice):
    (log := tmp_path / "job.log").write_text("\n".join([*lines, ""]))
    steps = " ".join(logwatch.explain(log, quick=True).kernels[0].next_steps)
    assert {
        w for w in ("check-step", "Outside JAX", "CUDA_VISIBLE_DEVICES=") if w in steps
    } == advice
