"""Make blocks from the samples of several writers that the log does not distinguish.

Only their contents can show which samples belong together. Ranks of one job mostly print the same
blocks, and different kernels often fail in different parts of their outputs. Where neither holds,
the blocks are a guess, and are marked as mixed.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from heapq import nlargest
from itertools import pairwise

from logwatch.parse.xla.drafts import SampleMessage
from logwatch.xla.autotuners import PRINTED_FAILURES

Samples = list[SampleMessage]
#: Sums of the autotuner's test inputs lie well inside this range.
_ORDINARY = (1e-4, 1e8)


def content(sample: SampleMessage) -> tuple[int, str]:
    """Return a sample's index and values. The values are text, as NaN does not equal itself."""
    position, candidate, reference = sample.element
    return position, f"{candidate} {reference}"


def as_copies(samples: Sequence[SampleMessage]) -> list[Samples]:
    """Return the blocks if all writers printed the same ones, or none if some sample is unique.

    Whoever is ahead prints each sample first, so first sightings come in the order of the blocks.
    """
    sightings: defaultdict[tuple[int, str], Samples] = defaultdict(list)
    for sample in samples:
        sightings[content(sample)].append(sample)
    originals: list[list[Samples]] = []
    for copies in sightings.values():
        if len(copies) == 1:
            return []
        block = originals[-1] if originals else []
        goes_on = 0 < len(block) < PRINTED_FAILURES and len(block[-1]) == len(copies)
        if goes_on and _position(block[-1][0]) < _position(copies[0]):
            block.append(copies)
        else:
            originals.append([copies])
    return [list(copy) for block in originals for copy in zip(*block, strict=True)]


def untangled(samples: Sequence[SampleMessage], count: int) -> list[tuple[Samples, bool]]:
    """Return ``count`` blocks that hold all the samples, each with whether it may be mixed.

    There must be enough samples for so many blocks, and enough blocks for the samples.
    """
    if len(copies := as_copies(samples)) == count:
        return [(block, False) for block in copies]
    blocks = _pieces(samples, in_order=True)
    if len(blocks) > count:
        full = [block for block in blocks if len(block) == PRINTED_FAILURES]
        rest = [sample for block in blocks if len(block) < PRINTED_FAILURES for sample in block]
        blocks = full + _pieces(sorted(rest, key=_order), in_order=False)
    blocks = _fewer(blocks, count) if len(blocks) > count else _more(blocks, count)
    positions = sorted(position for position, _ in set(map(content, samples)))
    return [(block, not _stands_apart(block, positions)) for block in blocks]


def _pieces(samples: Iterable[SampleMessage], *, in_order: bool) -> list[Samples]:
    """Put together neighbouring samples that look alike, so that a NaN stays with the other NaNs.

    With ``in_order``, each of a piece's samples was also printed after the one before it.
    """
    seen: Counter[tuple[int, tuple[int, int]]] = Counter()
    layers: defaultdict[tuple[int, tuple[int, int]], Samples] = defaultdict(list)
    for sample in samples:
        classes = _value_classes(sample)
        layers[seen[_position(sample), classes], classes].append(sample)
        seen[_position(sample), classes] += 1
    pieces: list[Samples] = []
    for layer in layers.values():
        piece: Samples = []
        for sample in sorted(layer, key=_position):
            is_open = 0 < len(piece) < PRINTED_FAILURES
            if not is_open or (in_order and sample.order < piece[-1].order):
                pieces.append(piece := [])
            piece.append(sample)
    return pieces


def _more(pieces: list[Samples], count: int) -> list[Samples]:
    """Make ``count`` blocks by cutting pieces at the widest gaps between indices."""
    gaps = (
        (_position(after) - _position(before), after.order)
        for piece in pieces
        for before, after in pairwise(piece)
    )
    starts = {order for _, order in nlargest(count - len(pieces), gaps)}
    blocks: list[Samples] = []
    for piece in pieces:
        for sample in piece:
            if sample is piece[0] or sample.order in starts:
                blocks.append([])
            blocks[-1].append(sample)
    return blocks


def _fewer(pieces: list[Samples], count: int) -> list[Samples]:
    """Make ``count`` blocks by distributing the smallest pieces among the others.

    Pieces whose reference is zero, extreme or not finite are the last to be broken up.
    """
    pieces = sorted(pieces, key=lambda piece: (_value_classes(piece[0])[0] > 0, len(piece)))
    blocks = [{_position(sample): sample for sample in piece} for piece in pieces[-count:]]
    roomy = [block for block in reversed(blocks) if len(block) < PRINTED_FAILURES]
    turn = 0
    for sample in sorted((s for piece in pieces[:-count] for s in piece), key=_position):
        while len(roomy[-1]) == PRINTED_FAILURES:
            roomy.pop()
        home = room = roomy[-1]
        while _position(sample) in home:
            home, turn = blocks[turn % count], turn + 1
        if len(home) == PRINTED_FAILURES:
            moved = next(position for position in home if position not in room)
            room[moved] = home.pop(moved)
        home[_position(sample)] = sample
    return [sorted(block.values(), key=_position) for block in blocks]


def _stands_apart(block: Samples, positions: list[int]) -> bool:
    """Say whether a block is full, was printed in order, and has no other sample near it.

    Args:
        positions: the index of every distinct sample, sorted.
    """
    low, high = _position(block[0]), _position(block[-1])
    nearby = bisect_right(positions, 2 * high - low) - bisect_left(positions, 2 * low - high)
    in_order = all(before.order < after.order for before, after in pairwise(block))
    return len(block) == nearby == PRINTED_FAILURES and in_order


def _value_classes(sample: SampleMessage) -> tuple[int, int]:
    return _value_class(sample.element.reference), _value_class(sample.element.candidate)


def _value_class(value: float) -> int:
    """Return 0 for an ordinary value, 1 for zero, 2 for an extreme and 3 for a non-finite one."""
    if _ORDINARY[0] <= abs(value) <= _ORDINARY[1]:
        return 0
    return 1 if not value else 2 if math.isfinite(value) else 3


def _position(sample: SampleMessage) -> int:
    return sample.element.position


def _order(sample: SampleMessage) -> int:
    return sample.order
