"""Faults of about a narrow type's rounding are not cleared, and get no tolerance."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import logwatch
from tests.synthetic.planting import to_tf32
from tests.synthetic.small_faults import sigmoid, tanh_gelu
from tests.verification.support import failed, verify

TYPES = pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])


def rms_norm(x, count=128):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) / count + 1e-6)


def attention(x, size=128):
    scores = x @ np.roll(x, 1, -1).T / size**0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ x


FAULTS = {
    "quick GELU": (lambda x: x * sigmoid(1.702 * x), tanh_gelu),
    "n - 1": (partial(rms_norm, count=127), rms_norm),
    "attention's scale": (partial(attention, size=127), attention),
    "a factor": (lambda x: 1.003 * np.tanh(x), np.tanh),
}


def widening(layer):
    """A kernel that computes in f32 or more, and returns the type that it was given."""
    return lambda x: layer(x.astype(np.promote_types(x.dtype, np.float32))).astype(x.dtype)


def fixed(layer, dtype):
    """A kernel that is built for one type, as those on a GPU are."""
    return lambda x: layer(x.astype(dtype).astype(np.float32)).astype(dtype)


def inputs(dtype):
    return lambda rng: rng.standard_normal((16, 128)).astype(dtype)


@TYPES
@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_no_output_clears_a_small_fault_or_suggests_a_tolerance(
    fault, is_fixed, dtype, monkeypatch
):
    wrong, right = FAULTS[fault]
    candidate = fixed(wrong, dtype) if is_fixed else widening(wrong)
    arguments = (candidate, widening(right), inputs(dtype))
    result = verify(*arguments, rtol=1e-3)
    assert not result.passed
    assert result.verdict.kind != "rounding"
    assert result.to_dict()["search"]["suggested"] is None
    # The assertion would only repeat the same slow verification.
    monkeypatch.setattr("logwatch.testing.verify", lambda *_, **__: result)
    with pytest.raises(AssertionError, match="failed verification") as raised:
        logwatch.assert_verified(*arguments, rtol=1e-3, seeds=8)
    assert "justifies" not in f"{result}{raised.value}"


@TYPES
@pytest.mark.parametrize("fault", FAULTS)
def test_the_right_kernel_is_cleared(fault, dtype):
    right = FAULTS[fault][1]

    def rounding_twice(x):
        return (3 * right(x)).astype(dtype).astype(np.float32) / 3

    result = verify(fixed(rounding_twice, dtype), widening(right), inputs(dtype), rtol=1e-4)
    assert result.is_cleared, result
    assert result.search.suggested
    assert "could not be compared in float32" in result.notes[-1]


def test_a_fault_far_below_the_last_place_shows_in_float32():
    wrong = widening(lambda x: 1.0001 * np.tanh(x))
    arguments = (wrong, widening(np.tanh), inputs(ml_dtypes.bfloat16))
    result = verify(*arguments, rtol=0.01)
    assert (failed(result), result.verdict.kind) == (["PRC-01"], "undetermined")
    assert result.inputs("PRC-01")[0].dtype == np.float32
    skipped = verify(*arguments, skip=["PRC-01"])
    assert skipped.passed
    assert skipped.search.suggested is None


@pytest.mark.parametrize(("factor", "passes"), [(1.004, True), (1.01, False)])
def test_a_fault_in_the_narrow_path_alone_gets_no_tolerance(factor, passes):
    def kernel(x):
        return widening(lambda v: np.tanh(v) * (factor if x.itemsize == 2 else 1))(x)

    result = verify(kernel, widening(np.tanh), inputs(ml_dtypes.bfloat16), rtol=1e-3)
    assert (result.passed, result.search.suggested) == (passes, None)
    assert "stays when the inputs are nudged" in result.verdict.reason
    assert "too tight" not in str(result)


def test_a_narrow_output_of_wide_inputs_hides_no_fault():
    def narrowing(count):
        return lambda x: rms_norm(x, count).astype(ml_dtypes.bfloat16)

    result = verify(narrowing(127), narrowing(128), inputs(np.float32))
    assert (failed(result), result.verdict.kind) == (["PRC-01"], "undetermined")


def truncated(x):
    return (x.astype(np.float32).view(np.uint32) & 0xFFFFE000).view(np.float32)


def gram(x, cut=truncated):
    return cut(x) @ cut(np.roll(x, 1, -1)).T


def chain(x, cut=truncated):
    return cut(gram(x, cut)) @ cut(x)


@pytest.mark.parametrize(
    ("layer", "factor", "passes", "is_suggested"),
    [
        (partial(gram, cut=to_tf32), 1, True, True),
        (gram, 1, True, True),
        (chain, 1, True, False),
        (gram, 0.998, True, False),
        (gram, 0.997, False, False),
    ],
)
def test_tensor_cores_may_truncate_to_tf32(layer, factor, passes, is_suggested):
    exact = partial(layer, cut=lambda x: x)
    result = verify(lambda x: factor * layer(x), exact, inputs(np.float32), precision="tf32")
    assert (result.passed, bool(result.search.suggested)) == (passes, is_suggested)


def test_a_warning_of_a_bug_on_other_shapes_withholds_the_tolerance():
    def mean(x):
        return x[:, ::-1].cumsum(-1)[:, -1] / 128

    result = verify(mean, partial(np.mean, axis=-1), inputs(np.float32), rtol=1e-8)
    assert result.passed
    assert result.gates["CMP-03"].warning
    assert result.search.failing
    assert result.search.suggested is None


def test_another_way_to_break_ties_is_told():
    def last(x):
        return x.shape[-1] - 1 - x[:, ::-1].argmax(-1)

    def away_from_zero(x):
        return np.trunc(x + np.copysign(x.dtype.type(0.5), x))

    for sides in ((last, partial(np.argmax, axis=-1)), (away_from_zero, np.rint)):
        result = verify(*sides, inputs(np.float32))
        assert "break ties differently" in result.gates["CMP-01"].warning
        assert result.search.suggested is None
    assert verify(np.round, np.rint, inputs(np.float32)).gates["CMP-01"].warning is None
