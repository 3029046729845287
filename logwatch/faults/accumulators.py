"""Sums kept in a narrow type, simulated term by term.

The inputs are all positive, so such a sum does not scatter around the truth: it stops growing once
a term is below half its last place. No bound describes that, but a simulation reproduces it.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from logwatch.faults.hypothesis import FaultHypothesis
from logwatch.faults.partial_sums import resummed
from logwatch.faults.target import Target, holds
from logwatch.numerics.arrays import round_to
from logwatch.numerics.formats import BF16, F8E4M3FN, F8E5M2, F16, FloatFormat
from logwatch.xla.hlo.evaluator import Override
from logwatch.xla.hlo.graph import MOVES, Node
from logwatch.xla.hlo.places import Values

_GRIDS = (BF16, F16, F8E4M3FN, F8E5M2)
#: How many terms are added exactly before the sum is rounded.
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)
_SPLITS = (2, 4, 8, 16)
#: A longer simulation is left out unless the sum stalls sooner.
_MAX_ADDITIONS = 40_000
_CHECK_EVERY = 128
_EXPONENT = 0x7FF << 52


class _Way(NamedTuple):
    splits: int
    step: int
    #: Whether what is added has been rounded to the type as well.
    rounds_twice: bool
    grid: FloatFormat


def accumulators(target: Target, *, split: bool = False) -> Iterator[FaultHypothesis]:
    """Yield the guess of a narrow accumulator: over all of K, or over each part of a split K."""
    for node in target.reading.sums[:2]:
        ways = [
            _Way(*way)
            for way in product(_SPLITS if split else (1,), _STEPS, (False, True), _GRIDS)
            if way[0] * way[1] < node.terms
        ]
        if ways:
            predict = partial(target.evaluate, {node: resummed(node, partial(_simulated, ways))})
            price = [4 + 3 * split + way.rounds_twice + (way.grid.precision < 8) for way in ways]
            yield FaultHypothesis(
                target, "narrow_accumulator", predict, partial(_tell, ways), price, "rounding"
            )


def narrow_sums(node: Node) -> tuple[list[str], Override]:
    """Return the narrow ways to take a sum, each in words, and what computes them all."""
    ways = [
        _Way(*way)
        for way in product((1, *_SPLITS), _STEPS, (False, True), _GRIDS)
        if way[0] * way[1] < node.terms
    ]
    return [_tell(ways, n) for n in range(len(ways))], resummed(node, partial(_simulated, ways))


def is_bare_sum(target: Target) -> bool:
    """Say whether the output is a sum as it leaves the accumulator."""
    node: Node = target.reading.root
    while node.opcode in MOVES or node.opcode == "convert":
        node = node.operands[0]
    return node.is_sum


def could_be_narrow(target: Target, values: Sequence[float]) -> bool:
    """A quick test that spares most simulations."""
    return not is_bare_sum(target) or holds(BF16.name, values) or holds(F16.name, values)


def _tell(ways: list[_Way], version: int) -> str:
    splits, step, _, grid = ways[version]
    each = "each term" if step == 1 else f"every {step} terms"
    parts = f", in each of {splits} parts" if splits > 1 else ""
    return f"kept its sum in {grid.name}, rounding after {each}{parts}"


def _simulated(ways: list[_Way], terms: Values) -> Values:
    sums = []
    for splits, step in dict.fromkeys(way[:2] for way in ways):
        length = math.ceil(terms.shape[1] / (splits * step))
        padded = np.pad(terms, ((0, 0), (0, splits * length * step - terms.shape[1])))
        addends = padded.reshape(len(terms) * splits, length, step).sum(axis=-1).T
        sums.append(_accumulated(addends).reshape(-1, len(terms), splits).sum(axis=-1))
    return np.concatenate(sums)


def _accumulated(addends: Values) -> Values:
    """Add up [addition, element] in every type, as it is and rounded: [way, element]."""
    grids = _GRIDS * 2
    # Adding and subtracting 1.5 * 2**52 last places rounds to the last place, ties to even.
    lift = np.array([[((53 - grid.precision) << 52) + (1 << 51)] for grid in grids])
    floor = np.array([[(grid.min_exponent + 1023) << 52] for grid in grids])
    total = np.zeros((len(grids), addends.shape[1]))
    largest = np.abs(addends).max(axis=0)
    for start in range(0, len(addends), _CHECK_EVERY):
        part = addends[start : start + _CHECK_EVERY]
        forms = [*(part for _ in _GRIDS), *(round_to(part, grid.name) for grid in _GRIDS)]
        for addend in np.stack(forms, axis=1):
            total += addend
            magic = (np.maximum(total.view(np.int64) & _EXPONENT, floor) + lift).view(np.float64)
            total += magic
            total -= magic
        stalled = np.abs(magic) / 1.5 / 2.0**53 > largest
        if stalled.all():
            break
        if start > _MAX_ADDITIONS:
            total[~stalled] = np.nan
            break
    return np.array([round_to(row, grid.name) for row, grid in zip(total, grids, strict=True)])
