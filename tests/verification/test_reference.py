"""A reference that is itself wrong, random or without values."""

import numpy as np
import pytest

import logwatch
from tests.verification.support import failed, verdict, verify
from tests.verification.zoo import matrices, rows


def product_inputs(rng):
    return matrices(rng, 6, 70, 5)


def variance(x):
    return x.var(-1)


def sample_variance(x):
    return x.var(-1, ddof=1)


@pytest.mark.parametrize(
    ("candidate", "side"), [(variance, "reference"), (sample_variance, "both")]
)
def test_a_reference_that_misses_the_given_truth_is_no_rounding(candidate, side):
    result = verify(candidate, sample_variance, rows, truth=variance)
    assert (failed(result), verdict(result)) == (["CMP-01"], ("bug", side, None))
    assert result.search.suggested is None


def test_a_reference_that_only_rounds_is_not_blamed_by_the_truth():
    def narrow(x):
        return variance(x.astype(np.float16).astype(x.dtype))

    assert verify(variance, narrow, rows, truth=variance).is_cleared


def test_a_reference_that_drops_terms_is_named_and_is_not_the_truth():
    result = verify(np.matmul, lambda a, b: a[:, :64] @ b[:64], product_inputs)
    assert verdict(result) == ("bug", "reference", "k_tail_dropped")
    assert {result.search.further, *(one.further for one in result.search.failing)} == {"reference"}


def test_a_reference_that_applies_the_stated_epilogue_twice():
    def squash(product):
        return np.tanh(product / 8)

    result = verify(
        lambda a, b: squash(a @ b),
        lambda a, b: squash(squash(a @ b)),
        product_inputs,
        epilogue=squash,
    )
    assert (verdict(result), result.notes) == (("bug", "reference", "epilogue_twice"), [])


def test_sides_that_draw_random_numbers_cannot_be_compared():
    random = np.random.default_rng(0)

    def dropout(x):
        return x * (random.random(x.shape) > 0.5)

    result = verify(dropout, dropout, rows)
    assert (result.passed, result.verdict.kind) == (False, "undetermined")
    assert result.gates["ORD-01"].status == "not_applicable"
    assert result.search.suggested is None


@pytest.mark.parametrize("side", [lambda x: x * np.nan, lambda x: x[:0]], ids=["NaN", "empty"])
def test_no_value_to_compare_clears_nothing(side):
    with pytest.raises(AssertionError, match=r"(?s)do not clear it.*no finite value"):
        logwatch.assert_verified(side, side, rows, seeds=2)
