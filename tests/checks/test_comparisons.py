"""What the probes look for: the bound, misplaced NaN, varying runs, and a bias."""

import math

import numpy as np
import pytest

from logwatch.checks import bias, bounds
from logwatch.checks.errors import beyond, rms_ratio
from logwatch.checks.non_finite import compare_non_finite
from logwatch.checks.repeatability import compare_runs
from logwatch.numerics.arrays import round_to
from logwatch.numerics.formats import F32
from tests.checks.test_probes import Leaf

NAN, INF = math.nan, math.inf


def test_a_nan_breaks_a_bound_unless_there_is_none():
    values, true = np.array([1.0, 1.2, NAN, NAN, 5.0]), np.array([1.0, 1.0, 1.0, 1.0, NAN])
    bound = np.array([0.1, 0.1, 0.1, INF, 0.1])
    assert beyond(values, true, bound).tolist() == [False, True, True, False, False]


@pytest.mark.parametrize(("errors", "yardstick"), [([NAN, 0], [1, 1]), ([0], [INF]), ([1], [0])])
def test_a_ratio_without_a_value_is_never_small(errors, yardstick):
    assert math.isnan(rms_ratio(np.array(errors, float), np.array(yardstick, float)))


def test_the_bound_widens_only_where_the_function_is_sensitive():
    """The first element is at a threshold, so rounding may flip it. The others are not."""
    inputs = np.linspace(1, 2, 64)
    true, model = np.heaviside(inputs - 1, 1), bounds.RoundingModel(F32, F32, terms=1)
    outputs = [Leaf(true)]

    def failing(values):
        widenings = bounds.sensitivities(
            model, outputs, true, [0], lambda probe: np.heaviside(probe.change(inputs) - 1, 1)
        )
        base = bounds.result_bound(model, outputs, true, [0.0])
        bound = bounds.widen_to_fit(base, widenings, lambda bound: beyond(values, true, bound))
        return np.flatnonzero(beyond(values, true, bound)).tolist()

    assert failing(np.where(np.arange(64) == 0, 0, true)) == []
    assert failing(np.where(np.arange(64) < 2, 0, true)) == [1]


@pytest.mark.parametrize(
    ("value", "true", "kinds"),
    [
        (1, 2, []),
        (NAN, NAN, []),
        (-INF, -INF, []),
        (1, NAN, ["lost_nan"]),
        (1, -INF, ["lost_infinity"]),
        (INF, -INF, ["wrong_sign"]),
        (NAN, 1, ["spurious"]),
        (INF, 1, ["spurious"]),
        (NAN, INF, ["swapped"]),
        (INF, NAN, ["swapped"]),
    ],
)
def test_each_misplaced_value_has_one_kind(value, true, kinds):
    mismatch = compare_non_finite(np.array([value], float), np.array([true], float))
    assert [kind for kind, marks in mismatch._asdict().items() if marks.any()] == kinds
    assert mismatch.of_any_kind.any() == bool(kinds)


def test_one_run_beyond_rounding_is_not_made_good_by_later_ones():
    def compared(*runs):
        return compare_runs(map(np.array, runs), lambda a, b: np.allclose(a, b, atol=0.1))

    assert compared([1, NAN], [1, NAN]) == (0, True)
    assert compared([1, 2], [1, 2.01]) == (1, True)
    assert compared([1, 2], [1, 9], [1.01, 2.01], [1, 2]) == (2, False)


@pytest.mark.parametrize("error", [0, 0.002])
def test_a_bias_below_one_ulp_is_measured(error):
    inputs = np.random.default_rng(0).standard_normal(4096)

    def errors(nudges):
        values = inputs
        for nudge in nudges:
            values = nudge.change(values)
        output = round_to(round_to(3 * values * (1 + error), "bf16") / 3, "bf16")
        return [bias.scaled_errors(output, values, "bf16")]

    samples = (list(map(errors, bias.opposite_nudges(n, [0]))) for n in range(bias.SAMPLES))
    assert bias.estimate_bias(samples).certain == pytest.approx(error, rel=0.1)
