"""Faults that leave terms out of a sum: the tail of K, or one part of a split K."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from logwatch.faults.hypothesis import FaultHypothesis
from logwatch.faults.target import Target, versions
from logwatch.xla.hlo.evaluator import Evaluator, Override
from logwatch.xla.hlo.graph import Node
from logwatch.xla.hlo.places import Place, Values

#: The most terms of all the elements together that are held at once.
MAX_TERMS = 4 << 20
#: A longer sum is cut only at multiples of a power of two that leaves this many places.
_MAX_CUTS = 4096
_SPLITS = (2, 3, 4, 8, 16)
#: Parts are stretches of K, or every so-manieth tile of one of these sizes.
_TILES = (16, 32, 64)


def resummed(node: Node, ways: Callable[[Values], Values]) -> Override:
    """Take a sum otherwise: ``ways`` turns terms [element, term] into sums [version, element]."""

    def total(evaluator: Evaluator, place: Place) -> Values:
        if place.size * node.terms > MAX_TERMS:
            return np.array(np.nan)
        terms = np.concatenate(list(evaluator.terms(node, place)), axis=-1)
        sums = ways(terms.reshape(-1, node.terms))
        return versions(sums.reshape(len(sums), *terms.shape[:-1]), place)

    return total


def partial_sums(target: Target) -> Iterator[FaultHypothesis]:
    for node in target.reading.sums[:3]:
        if node.terms > 1:
            yield _tail(target, node)
            yield _parts(target, node)


def _tail(target: Target, node: Node) -> FaultHypothesis:
    count = node.terms
    # The versions pass through all the sums around this one.
    around = math.prod(other.terms for other in target.reading.sums if other.depth > node.depth)
    step = 1 << (count * min(around, _MAX_CUTS) // _MAX_CUTS).bit_length()
    cuts = np.arange(step, count, step) if step < count else np.array([count // 2])
    # Kernels stop at round numbers, or a round number short.
    roundness = np.maximum(np.gcd(cuts, 1 << 20), np.gcd(cuts, count))
    override = resummed(node, lambda terms: np.cumsum(terms, axis=-1)[:, cuts - 1].T)
    # The sum over a short leading dimension of a dot's output is how XLA writes a split K.
    is_split = node.opcode == "reduce" and node is not target.reading.sums[0]
    return FaultHypothesis(
        target,
        "split_k_part_dropped" if is_split else "k_tail_dropped",
        partial(target.evaluate, {node: override}),
        lambda n: (
            f"summed only the first {cuts[n]:,} of the {count:,} {'parts' if is_split else 'terms'}"
        ),
        1 + np.log2(count / roundness),
    )


def _parts(target: Target, node: Node) -> FaultHypothesis:
    count = node.terms
    cases = [
        (splits, tile, part, alone)
        for splits in _SPLITS
        for tile in (-(-count // splits), *(tile for tile in _TILES if tile * splits < count))
        for part in range(splits)
        for alone in (False, True)
        if part * tile < count and not (alone and splits == 2)
    ]

    def ways(terms: Values) -> Values:
        tiles = {
            tile: np.add.reduceat(terms, np.arange(0, count, tile), axis=-1)
            for tile in {tile for _, tile, _, _ in cases}
        }
        whole = terms.sum(axis=-1)
        parts = np.array([tiles[tile][:, n::splits].sum(axis=-1) for splits, tile, n, _ in cases])
        return np.where([[alone] for *_, alone in cases], parts, whole - parts)

    def tell(version: int) -> str:
        splits, _, part, alone = cases[version]
        did = "kept only" if alone else "dropped"
        return f"{did} part {part + 1} of a sum of {count:,} terms split {splits} ways"

    predict = partial(target.evaluate, {node: resummed(node, ways)})
    price = [4 + math.log2(splits) for splits, *_ in cases]
    return FaultHypothesis(target, "split_k_part_dropped", predict, tell, price)
