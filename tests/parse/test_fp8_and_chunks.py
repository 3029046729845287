"""PyTorch's and Helion's wordings for fp8, and Helion's figures of one chunk."""

import pytest

from logwatch.report.render import render_text
from tests.synthetic.assertion_cases import as_pytest
from tests.verification.support import need

DIFFER = "fp8 tensors of dtype torch.float8_e4m3fn differ"
BEYOND = "by more than one ulp plus the tolerance (atol=0.01, rtol=0.01)"
NOT_FINITE = "in NaN or infinite elements, which must match exactly"


def helion(explain_log, text):
    report = explain_log(
        f"[3s] Skipping config with accuracy mismatch: helion.Config(block_sizes=[64])\n{text}\n"
        "Use HELION_AUTOTUNE_ACCURACY_CHECK=0 to disable this check.\n"
    )
    assert (report.totals.comparisons, report.totals.unparsed) == (1, 0)
    return report.kernels[0]


def test_pytorch_compares_fp8_by_its_bits(explain_log):
    need("torch")
    import torch

    values = torch.arange(16.0).reshape(4, 4)
    sides = (one.to(torch.float8_e4m3fn) for one in (values, values.clamp(max=12)))
    with pytest.raises(AssertionError) as raised:
        torch.testing.assert_close(*sides)
    report = explain_log(as_pytest("test_it", raised.value))
    (kernel,) = report.kernels
    assert (kernel.source, kernel.verdict.kind, report.totals.unparsed) == (
        "torch",
        "undetermined",
        0,
    )
    assert (kernel.error.failing.count, kernel.assertion.positions) == (3, ["3,1"])
    assert "fp8" in kernel.verdict.reason
    assert "NumPy" not in render_text(report)


@pytest.mark.parametrize(
    ("text", "pattern", "failing"),
    [
        (
            f"{DIFFER} {BEYOND}!\n\nMismatched elements: 2 / 64 (3.1%)\n"
            "Greatest absolute difference: 0.5 at index (1, 2) (actual 2.5, expected 2.0)",
            "no_scale",
            2,
        ),
        (
            f"{DIFFER} {BEYOND} and {NOT_FINITE}!\n\n"
            "Mismatched elements: 5 / 64 (7.8%), 1 of them NaN or infinite\n"
            "Greatest absolute difference: nan at index (7,) (actual nan, expected 2.0)",
            "overflow",
            5,
        ),
        (
            f"{DIFFER} {NOT_FINITE}!\n\n"
            "Mismatched elements: 1 / 64 (1.6%), 1 of them NaN or infinite\n"
            "Greatest absolute difference: nan at index (7,) (actual nan, expected 448.0)",
            "overflow",
            1,
        ),
        (
            "fp8 one-ulp differences are systematically one-directional "
            "(dtype=torch.float8_e4m3fn)!\n\nElements above the baseline: 90, below: 2, of 640; "
            "reordering noise flips values both ways",
            "between",
            92,
        ),
    ],
)
def test_helion_on_fp8(text, pattern, failing, explain_log):
    kernel = helion(explain_log, text)
    assert (kernel.dtype, kernel.verdict.kind, kernel.at_risk) == (
        "f8e4m3fn",
        "undetermined",
        "unknown",
    )
    assert kernel.verdict.patterns == [pattern]
    assert kernel.error.failing.count == failing


@pytest.mark.parametrize(("index", "is_chunk"), [("(77,)", True), ("(3, 77)", False)])
def test_one_chunk_does_not_clear_the_output(index, is_chunk, explain_log):
    kernel = helion(
        explain_log,
        "Tensor-likes are not close!\n\nMismatched elements: 40 / 4194304 (0.0%)\n"
        f"Greatest absolute difference: 0.0625 at index {index} (up to 0.0001 allowed)\n"
        f"Greatest relative difference: 0.0009737014770507812 at index {index} "
        "(up to 0.0001 allowed)",
    )
    assert kernel.error.failing.whole_tensor != is_chunk
    assert (kernel.verdict.kind, kernel.at_risk) == (
        ("undetermined", "unknown") if is_chunk else ("rounding", "no")
    )
    assert ("one chunk" in kernel.verdict.reason) == is_chunk
