"""Rounding or bug, which side, which fault, and the tolerance that rounding justifies."""

import re

import ml_dtypes
import numpy as np
import pytest

import logwatch
from logwatch.numerics.arrays import round_to
from tests.verification.support import failed, verdict, verify
from tests.verification.zoo import F16, F32, logsumexp, matrices, relu, rows, softmax, term_by_term

BF16 = ml_dtypes.bfloat16


def fixed(rng):
    return matrices(rng, 12, 96, 12)


def biased(rng):
    return *fixed(rng), rng.standard_normal(12).astype(F32)


def exact(a, b):
    return (a.astype(float) @ b.astype(float)).astype(F32)


def in_f16(a, b):
    total = np.zeros((len(a), b.shape[1]), F16)
    for left, right in zip(a.T, b, strict=True):
        total = (total + np.outer(left, right)).astype(F16)
    return total.astype(F32)


def tf32(a, b):
    return (round_to(a, "tf32") @ round_to(b, "tf32")).astype(F32)


def unwritten(a, b):
    return np.where(np.arange(len(a))[:, None] < 8, a @ b, 0)


@pytest.mark.parametrize(
    ("candidate", "kind", "fault"),
    [
        (lambda a, b: a[:, :64] @ b[:64], "bug", "k_tail_dropped"),
        (lambda a, b: a[:, 24:] @ b[24:], "bug", "split_k_part_dropped"),
        (lambda a, b: (a @ b).T, "bug", "output_transposed"),
        (lambda a, b: a @ b.reshape(b.shape[::-1]).T, "bug", "operand_transposed"),
        (lambda a, b: np.roll(a @ b, 1, axis=0), "bug", "rows_misplaced"),
        (unwritten, "bug", "unwritten_zero"),
        (in_f16, "rounding", "narrow_accumulator"),
        (tf32, "rounding", "tf32_inputs"),
        # No fault that is simulated gives these, so none is named.
        (lambda a, b: a @ b * F32(1.001), "bug", None),
        (lambda a, b: np.delete(a, 37, 1) @ np.delete(b, 37, 0), "bug", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_of_a_matmul(candidate, kind, fault):
    assert verdict(verify(candidate, exact, fixed)) == (kind, "candidate", fault)


@pytest.mark.parametrize(
    ("candidate", "fault"),
    [
        (lambda a, b, c: relu(a @ b), "bias_missing"),
        (lambda a, b, c: relu(a @ b + c + c), "bias_twice"),
        (lambda a, b, c: a @ b + c, "epilogue_missing"),
    ],
)
def test_a_bias_and_a_relu_are_recognised(candidate, fault):
    result = verify(candidate, lambda a, b, c: relu(a @ b + c), biased)
    assert verdict(result) == ("bug", "candidate", fault)


def squash(product, a, b, c):
    return np.tanh(product / 8 + c)


@pytest.mark.parametrize(
    ("product", "fault"),
    [
        (lambda a, b, c: squash(a @ b, a, b, c), "epilogue_twice"),
        (lambda a, b, c: squash(F32(0), a, b, c) + a @ b, "epilogue_twice"),
        (lambda a, b, c: a[:, :80] @ b[:80], "k_tail_dropped"),
        (lambda a, b, c: 1.5 * a @ b, None),
    ],
)
def test_faults_under_the_callers_epilogue(product, fault):
    result = verify(
        lambda *inputs: squash(product(*inputs), *inputs),
        lambda a, b, c: squash(a @ b, a, b, c),
        biased,
        epilogue=squash,
    )
    assert verdict(result) == ("bug", "candidate", fault)


def test_an_epilogue_of_something_else_needs_the_product():
    def sides(times):
        return lambda x: np.tanh(np.diff(x)) if times == 1 else np.tanh(np.tanh(np.diff(x)))

    lacking = verify(sides(2), sides(1), rows, epilogue=np.tanh)
    assert (lacking.verdict.fault, "Pass product" in lacking.notes[0]) == (None, True)
    given = verify(sides(2), sides(1), rows, epilogue=np.tanh, product=np.diff)
    assert given.verdict.fault == "epilogue_twice"


def test_a_tight_tolerance_is_rounding_and_the_suggested_one_holds_on_other_seeds():
    def make(rng):
        return matrices(rng, 8, 8, 8)

    result = logwatch.verify(term_by_term, exact, make, seeds=300)
    assert result.passed
    assert verdict(result) == ("rounding", "candidate", None)
    suggested = result.search.suggested
    for seed in range(1000):
        a, b = make(np.random.default_rng(seed))
        is_close = np.allclose(term_by_term(a, b), exact(a, b))
        assert seed >= 300 or is_close == (seed not in result.search.failing_seeds)
        assert np.allclose(term_by_term(a, b), exact(a, b), suggested.rtol, suggested.atol)
        assert not np.allclose(tf32(a, b), exact(a, b), suggested.rtol, suggested.atol)
    assert result.search.rate == len(result.search.failing) / 300 > 0
    first = result.search.failing[0]
    a, b = result.inputs(first.seed)
    at = tuple(first.worst.index)
    assert (first.worst.candidate, first.further) == (term_by_term(a, b)[at], "candidate")
    assert first.worst.truth == pytest.approx((a.astype(float) @ b)[at], rel=1e-9)


def test_a_bug_gets_no_suggested_tolerance():
    result = verify(lambda a, b: a @ b + F32(0.01), exact, fixed)
    assert (result.verdict.kind, result.search.suggested) == ("bug", None)


def test_a_bug_on_one_seed_in_many_fails_the_first_gate():
    def candidate(x):
        return relu(x) + (x[0, 0] == rows(np.random.default_rng(41))[0, 0])

    result = verify(candidate, relu, rows, seeds=50)
    assert (result.search.failing_seeds, result.gates["CMP-01"].inputs) == ([41], "seed 41")


@pytest.mark.parametrize("reference", [in_f16, tf32], ids=["accumulator", "inputs"])
def test_a_reference_that_rounds_more_is_the_side_named(reference):
    result = verify(np.matmul, reference, fixed)
    assert result.passed, result
    assert verdict(result)[:2] == ("rounding", "reference")


def test_a_reference_with_a_hidden_narrow_step_is_the_side_named():
    def reference(x):
        return np.sqrt((x * x).sum(-1).astype(F16).astype(x.dtype)) / 3

    result = verify(lambda x: np.sqrt((x * x).sum(-1)) / 3, reference, rows)
    assert (result.passed, *verdict(result)) == (True, "rounding", "reference", None), result


def test_a_reference_that_is_not_finite_on_the_callers_own_inputs():
    overflowing = verify(softmax, lambda x: np.exp(x) / np.exp(x).sum(-1)[:, None],
                         lambda rng: rows(rng) + 100)  # fmt: skip
    assert verdict(overflowing) == ("bug", "reference", None)
    with pytest.raises(AssertionError, match="undetermined"):
        logwatch.assert_verified(lambda x: np.sqrt(abs(x)), np.sqrt, rows, seeds=2)
    unvouched = verify(lambda x: np.sqrt(abs(x)), lambda x: np.sqrt(x.astype(F32)), rows)
    assert verdict(unvouched) == ("undetermined", "unknown", None)


def test_a_narrow_type_that_is_meant_can_be_allowed():
    unmeant = verify(tf32, exact, fixed)
    assert "set the precision" in unmeant.notes[0]
    assert unmeant.search.suggested is None
    assert "set the precision" in unmeant.notes[-1]
    assert not any(gate.warning for gate in unmeant.gates.values())
    assert verify(tf32, exact, fixed, precision="tf32").passed
    assert not verify(lambda a, b: tf32(a[:, 1:], b[1:]), exact, fixed, precision="tf32").passed


def test_inputs_that_repeat_name_no_bug():
    result = verify(lambda x: np.cumsum(x, -1) - x, lambda x: np.cumsum(x, -1),
                    lambda rng: rng.random((4, 32), F32))  # fmt: skip
    assert verdict(result) == ("bug", "candidate", None)


def test_a_dropped_tail_counts_without_a_size_parameter_if_other_sizes_work():
    def tiled(a, b):
        return a[:, : len(b) // 16 * 16] @ b[: len(b) // 16 * 16]

    def checked(a, b):
        assert len(b) % 16 == 0
        return tiled(a, b)

    result = verify(tiled, exact, fixed)
    assert (failed(result), result.verdict.fault) == (["CMP-03"], "k_tail_dropped")
    assert not np.allclose(tiled(*result.inputs("CMP-03")), exact(*result.inputs("CMP-03")), 0.01)
    assert verify(checked, exact, fixed).passed


@pytest.mark.parametrize(("terms", "gates"), [(32, []), (64, ["PRC-02"]), (65, ["PRC-02"])])
def test_a_narrow_accumulator_counts_without_a_size_parameter(terms, gates):
    result = verify(
        lambda a, b: in_f16(a, b).astype(F16),
        lambda a, b: exact(a, b).astype(a.dtype),
        lambda rng: [one.astype(F16) for one in matrices(rng, 4, terms, 5)],
    )
    assert (failed(result), result.verdict.fault) == (gates, "narrow_accumulator")


def test_equal_outputs_are_not_said_to_differ():
    assert "Verdict  no difference" in str(verify(relu, relu, rows))
    assert not verify(np.matmul, exact, fixed).search.identical


def test_integers_too_long_for_a_float_are_compared_exactly():
    result = verify(lambda x: x ^ 1, lambda x: x, lambda rng: rng.integers(2**60, 2**61, 4))
    assert (result.verdict.kind, result.search.rate) == ("bug", 1)


def test_complex_seeds_fail_as_they_do_under_allclose():
    def make(rng):
        return (rows(rng, (4, 64)) + 1j * rows(rng, (4, 64))).astype(np.complex64)

    def backwards(z):
        return np.cumsum(z[:, ::-1], -1)[:, -1]

    def forwards(z):
        return np.cumsum(z, -1)[:, -1]

    result = verify(backwards, forwards, make, seeds=20, rtol=5e-7, atol=0)
    draws = [make(np.random.default_rng(seed)) for seed in range(20)]
    failing = [
        n for n, z in enumerate(draws) if not np.allclose(backwards(z), forwards(z), 5e-7, 0)
    ]
    assert result.search.failing_seeds == failing
    assert 0 < len(failing) < 20
    assert result.signature.endswith("-> complex64[4]")


def test_values_are_printed_to_where_they_differ():
    result = verify(lambda x: x * (1 + 1e-11), lambda x: x, lambda rng: 1 + rng.random(4))
    ours, theirs = re.search(r"(\S+) for (\S+) at", result.verdict.reason).groups()
    assert ours != theirs


def test_what_the_reference_does_too_is_not_blamed():
    def naive(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    assert verify(lambda x: np.exp(x) * (1 / np.exp(x).sum(-1))[:, None], naive, rows).passed
    assert verify(softmax, naive, rows).passed


def test_without_float64_no_side_is_named():
    def only_f32(order):
        return lambda x: np.sin(x.astype(F32)[:, ::order]).sum(-1)

    result = verify(only_f32(-1), only_f32(1), rows, rtol=0, atol=0)
    assert (result.search.truth, verdict(result)) == (None, ("rounding", "unknown", None))
    assert "None more precise" in str(result)
    told = verify(only_f32(-1), only_f32(1), rows, truth=lambda x: np.sin(x).sum(-1))
    assert told.search.truth == "the given truth"


def test_inputs_whose_scale_varies_with_the_seed():
    def make(rng):
        return rows(rng) * F32(10 ** rng.uniform(-2, 3))

    def through_logarithm(x):
        return np.exp(x - logsumexp(x)[:, None])

    assert verify(through_logarithm, softmax, make, seeds=50).passed
    wrong = verify(lambda x: softmax(x) * F32(1.002), softmax, make, seeds=50)
    assert [seed.within_rounding for seed in wrong.search.failing] == [False] * 50


def test_small_outputs_do_not_pass_as_zeros():
    assert "CMP-01" in failed(verify(np.zeros_like, relu, lambda rng: rows(rng) * F32(1e-9)))


def long_rows(rng):
    return rng.random((4, 4096)).astype(BF16)


def test_long_sums_in_bf16():
    def wide(x):
        return x.astype(np.promote_types(x.dtype, F32)).sum(-1).astype(x.dtype)

    stalled = verify(lambda x: np.cumsum(x, axis=-1)[:, -1], wide, long_rows)
    assert verdict(stalled) == ("rounding", "candidate", "narrow_accumulator")
    assert "PRC-02" in failed(stalled)
    assert verdict(verify(lambda x: wide(x[:, :3584]), wide, long_rows))[0] == "bug"
    assert verify(lambda x: wide(x[:, ::2]) + wide(x[:, 1::2]), wide, long_rows).passed


@pytest.mark.parametrize(
    ("candidate", "kind"),
    [
        (lambda x: x.astype(F32).var(-1, ddof=1), "bug"),
        (lambda x: x.astype(BF16).astype(F32).var(-1), "rounding"),
        (
            lambda x: np.cumsum(((x.T - x.mean(-1)) ** 2).astype(F16), 0)[-1].astype(F32) / 512,
            "rounding",
        ),
    ],
    ids=["divisor", "narrow inputs", "narrow sum"],
)
def test_errors_of_one_size_are_told_apart_without_a_model(candidate, kind):
    result = verify(candidate, lambda x: x.var(-1), lambda rng: rows(rng, (8, 512)))
    assert verdict(result) == (kind, "candidate", None), result


def test_even_the_worst_order_of_a_sum_passes():
    assert verify(lambda x: np.cumsum(np.sort(x))[-1], np.sum, lambda rng: rows(rng, 4096)).passed


@pytest.mark.parametrize("dtype", [F32, F16, BF16])
def test_one_sum_that_nearly_cancels_raises_no_alarm_on_any_seed(dtype):
    def in_order(a, b):
        return np.cumsum(a.astype(F32) * b.astype(F32))[-1].astype(dtype)

    def make(rng):
        return list(rng.standard_normal((2, 300)).astype(dtype))

    result = logwatch.verify(in_order, lambda a, b: a.astype(float) @ b, make, seeds=400)
    assert result.passed, result


def test_the_assertion_fails_with_the_explanation():
    assert logwatch.assert_verified(np.matmul, exact, fixed, seeds=8).search.failing
    with pytest.raises(AssertionError, match=r"(?s)failed verification.*k tail dropped.*RES-02"):
        logwatch.assert_verified(lambda a, b: a[:, :64] @ b[:64], exact, fixed, seeds=8)
    with pytest.raises(AssertionError, match=r"(?s)tolerance on every seed.*Rounding justifies"):
        logwatch.assert_verified(np.matmul, exact, fixed, seeds=8, rtol=1e-7, atol=0)
