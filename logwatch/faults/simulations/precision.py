"""Losses of precision: inputs cut to TF32, and sums kept in a narrow type.

The autotuner's inputs are all positive, so a narrow sum does not scatter around the truth: it stops
growing once a term is below half its last place. No error bound describes that, but a simulation
term by term reproduces it.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from logwatch.faults import registry
from logwatch.faults.hypothesis import FaultHypothesis
from logwatch.faults.simulations.sums import override_sum
from logwatch.faults.target import Target, is_representable
from logwatch.numerics.arrays import round_to
from logwatch.numerics.formats import BF16, F8E4M3FN, F8E5M2, F16, FloatFormat
from logwatch.xla.hlo.evaluator import Arithmetic, Evaluator, Override
from logwatch.xla.hlo.graph import MOVES, Node
from logwatch.xla.hlo.places import Indices, Values

_FORMATS = (BF16, F16, F8E4M3FN, F8E5M2)
#: How many terms are added exactly before the sum is rounded.
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)
_SPLITS = (2, 4, 8, 16)
#: Only the main sums of a fusion are tried, as this simulation is slow.
_MAX_SUMS = 2
#: A longer simulation gives NaN, unless the sum stops growing sooner.
_MAX_ADDITIONS = 40_000
#: How many additions are made between checks of whether the sums have stopped growing.
_CHECK_EVERY = 128
_FLOAT64_EXPONENT_MASK = 0x7FF << 52
#: A split narrow sum overshoots the truth by less than the first factor, and its ratio to the truth
#: varies by less than the second. Both are generous empirical limits.
_MAX_OVERSHOOT, _MAX_RATIO_SPREAD = 1.5, 1.3


class _Accumulator(NamedTuple):
    #: The number of parts of K that have an accumulator each. The parts are added exactly.
    splits: int
    step: int
    #: Whether what is added has been rounded to the type as well.
    rounds_addends: bool
    format: FloatFormat

    def describe(self) -> str:
        each = "each term" if self.step == 1 else f"every {self.step} terms"
        parts = f", in each of {self.splits} parts" if self.splits > 1 else ""
        return f"kept its sum in {self.format.name}, rounding after {each}{parts}"

    @property
    def penalty_bits(self) -> int:
        """4 bits choose the step and a 16-bit type. Splits, rounded addends and fp8 are rarer."""
        is_fp8 = self.format.precision < BF16.precision
        return 4 + 3 * (self.splits > 1) + self.rounds_addends + is_fp8


def tf32_inputs(target: Target) -> Iterator[FaultHypothesis]:
    ways: tuple[Arithmetic, ...] = ("tf32", "tf32_truncated")

    def predict(indices: Indices) -> Values:
        return np.array([Evaluator(target.buffer.root, way).output(indices) for way in ways])

    def describe(variant: int) -> str:
        return f"{('rounded', 'truncated')[variant]} its f32 inputs to TF32"

    if target.has_f32_products:
        yield FaultHypothesis(target, registry.TF32_INPUTS, predict, describe)


def narrow_accumulators(target: Target) -> Iterator[FaultHypothesis]:
    """Yield the hypotheses that one narrow accumulator takes all of K."""
    return _hypotheses(target, (1,))


def split_narrow_accumulators(target: Target) -> Iterator[FaultHypothesis]:
    """Yield the hypotheses that K is split, and each part has a narrow accumulator."""
    return _hypotheses(target, _SPLITS)


def could_be_narrow(target: Target, values: Sequence[float]) -> bool:
    """Say whether the values can have come from a narrow accumulator.

    An output that comes straight from a narrow accumulator holds 16-bit values.
    """
    node = target.buffer.root
    while node.opcode in MOVES or node.opcode == "convert":
        node = node.operands[0]
    return not node.is_sum or any(is_representable(one.name, values) for one in (BF16, F16))


def has_steady_ratio(target: Target, values: Sequence[float]) -> bool:
    """Say whether all values are about the same share of the true ones."""
    with np.errstate(all="ignore"):
        ratios = np.array(values) / target.truth
    least, most = ratios.min(), ratios.max()
    return bool(least > 0 and most < min(_MAX_OVERSHOOT, _MAX_RATIO_SPREAD * least))


def narrow_sums(node: Node) -> tuple[list[str], Override]:
    """Describe every narrow accumulator for a sum, and return an override that computes them."""
    accumulators = _accumulators(node, (1, *_SPLITS))
    override = override_sum(node, partial(_add_up, accumulators))
    return [one.describe() for one in accumulators], override


def _accumulators(node: Node, splits: Sequence[int]) -> list[_Accumulator]:
    """Return the narrow accumulators to try, in the order of the rows of ``_add_up``."""
    every = map(_Accumulator._make, product(splits, _STEPS, (False, True), _FORMATS))
    return [one for one in every if one.splits * one.step < node.terms]


def _hypotheses(target: Target, splits: Sequence[int]) -> Iterator[FaultHypothesis]:
    for node in target.buffer.sums[:_MAX_SUMS]:
        if accumulators := _accumulators(node, splits):
            yield _hypothesis(target, node, accumulators)


def _hypothesis(target: Target, node: Node, accumulators: list[_Accumulator]) -> FaultHypothesis:
    return FaultHypothesis.overriding(
        target,
        registry.NARROW_ACCUMULATOR,
        {node: override_sum(node, partial(_add_up, accumulators))},
        lambda variant: accumulators[variant].describe(),
        [one.penalty_bits for one in accumulators],
    )


def _add_up(accumulators: list[_Accumulator], terms: Values) -> Values:
    """Turn terms [element, term] into sums [accumulator, element]."""
    sums = []
    for splits, step in dict.fromkeys((one.splits, one.step) for one in accumulators):
        length = math.ceil(terms.shape[1] / (splits * step))
        padded = np.pad(terms, ((0, 0), (0, splits * length * step - terms.shape[1])))
        addends = padded.reshape(len(terms) * splits, length, step).sum(axis=-1).T
        sums.append(_accumulate(addends).reshape(-1, len(terms), splits).sum(axis=-1))
    return np.concatenate(sums)


def _accumulate(addends: Values) -> Values:
    """Add up [addition, element] in each format, first with exact addends and then with rounded."""
    grids = _FORMATS * 2
    # Adding and subtracting 1.5 * 2**52 last places rounds to the last place, ties to even.
    lift = np.array([[((53 - grid.precision) << 52) + (1 << 51)] for grid in grids])
    floor = np.array([[(grid.min_exponent + 1023) << 52] for grid in grids])
    total = np.zeros((len(grids), addends.shape[1]))
    largest = np.abs(addends).max(axis=0)
    for start in range(0, len(addends), _CHECK_EVERY):
        part = addends[start : start + _CHECK_EVERY]
        forms = [*(part for _ in _FORMATS), *(round_to(part, grid.name) for grid in _FORMATS)]
        for addend in np.stack(forms, axis=1):
            total += addend
            exponent = np.maximum(total.view(np.int64) & _FLOAT64_EXPONENT_MASK, floor)
            magic = (exponent + lift).view(np.float64)
            total += magic
            total -= magic
        stalled = np.abs(magic) / 1.5 / 2.0**53 > largest
        if stalled.all():
            break
        if start > _MAX_ADDITIONS:
            total[~stalled] = np.nan
            break
    return np.array([round_to(row, grid.name) for row, grid in zip(total, grids, strict=True)])
