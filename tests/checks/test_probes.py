"""The probes work on plain arrays, so that any command can apply them."""

from typing import NamedTuple

import numpy as np
import pytest

from logwatch.checks import probe_sets, probes
from logwatch.checks.domain import domain_of
from logwatch.checks.errors import fits_format
from logwatch.checks.generated import INPUT_SETS, OperandSpec, generate
from logwatch.numerics.formats import F16, F32


class Leaf(NamedTuple):
    values: np.ndarray
    dtype: str = "f32"


def examples():
    random = np.random.default_rng(0)
    weights = random.random((4, 6))
    return {
        "bias": Leaf(random.standard_normal(6)),
        "data": Leaf(random.standard_normal((4, 6))),
        "variance": Leaf(random.random((4, 6))),
        "triangle": Leaf(np.triu(random.standard_normal((4, 4)))),
        "probabilities": Leaf(weights / weights.sum(-1, keepdims=True)),
        "mask": Leaf(np.tril(np.ones((4, 4)))),
        "labels": Leaf(np.arange(4), "int64"),
    }


def test_the_domain_keeps_structure_masks_and_integers_from_the_probes():
    names = list(examples())
    domain = domain_of([list(examples().values())])
    inexact, scalable, free, positive = ([names[n] for n in part] for part in domain)
    assert inexact == names[:5]
    assert scalable == names[:4]
    assert (free, positive) == (["data", "variance", "bias"], ["variance"])


def test_every_probe_changes_only_a_copy_of_inputs_in_the_domain():
    leaves = list(examples().values())
    domain, operands = domain_of([leaves]), [leaf.values for leaf in leaves]
    chosen = [
        *probe_sets.scales(domain, short_range=False),
        *probe_sets.constants(operands, domain, short_range=False),
        *probe_sets.signs(domain),
        *probe_sets.long_sums(domain, np.random.default_rng(0), short_range=False),
        *probe_sets.cancellation(operands, domain, F32),
        *probe_sets.narrow_accumulator(domain),
        *probe_sets.underflow(operands, 1, F16),
        probes.planted([0, 5], np.nan).on([1]),
    ]
    for probe in chosen:
        assert set(probe.operands) <= set(domain.scalable)
        assert "{" not in probe.label.format(base="seed 0", name="x")
        changes = [np.any(probe.change(operands[n]) != operands[n]) for n in probe.operands]
        assert any(changes) or not probe.operands, probe.label
    assert all(map(np.array_equal, operands, (leaf.values for leaf in examples().values())))


@pytest.mark.parametrize("direction", range(16))
def test_opposite_nudges_move_finite_values_by_opposite_small_amounts(direction):
    values = np.array([[1.0, -2.0, 0.0], [np.inf, 3.0, -4.0]])
    up, down = (probes.nudge(size, direction).change(values) for size in (2**-6, -(2**-6)))
    assert np.array_equal(up + down, 2 * values)
    moving = np.isfinite(values) & (values != 0)
    assert set(np.abs(up[moving] / values[moving] - 1)) <= {2**-6, 2**-7}
    assert np.array_equal(up[~moving], values[~moving])


@pytest.mark.parametrize("input_set", INPUT_SETS)
def test_generated_inputs_repeat_and_fit_their_types(input_set):
    operands = [OperandSpec((8, 256), "f8e4m3fn", is_left=True), OperandSpec((256, 8), "s8")]
    left, right = generate(input_set, operands, terms=256)
    assert all(map(np.array_equal, (left, right), generate(input_set, operands, terms=256)))
    assert np.isfinite(left).all()
    assert fits_format(left, "f8e4m3fn")
    assert np.array_equal(right, right.astype(np.int8))
