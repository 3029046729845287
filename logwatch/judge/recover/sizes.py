"""The sizes that are tried, in tiers from common to rare, and the cost of each in bits.

The tiers' shares are a prior, chosen by judgement of the sizes that models have.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from logwatch.xla.inputs import RING_SIZE

Ints = NDArray[np.int64]


class Tier(NamedTuple):
    """Sizes that count as equally likely."""

    sizes: Ints
    #: The share of all sizes that is expected to fall in this tier. The shares add up to 1.
    share: float

    @property
    def bits(self) -> float:
        return math.log2(len(self.sizes) / self.share)


def _tiers(*levels: tuple[float, set[int]]) -> tuple[Tier, ...]:
    seen: set[int] = set()
    tiers = []
    for share, sizes in levels:
        tiers.append(Tier(np.array(sorted(sizes - seen), dtype=np.int64), share))
        seen |= sizes
    return tuple(tiers)


#: Flattened images and patches, and the vocabularies of BERT, GPT-2, T5, Llama, Qwen and Gemma.
_WELL_KNOWN = {
    *(49, 77, 196, 197, 257, 577, 784, 1568, 3136, 6272, 12544, 25088, 50176),
    *(30522, 32000, 32128, 50257, 50304, 128256, 151936, 256000),
}

TIERS = _tiers(
    (0.42, {2**power for power in range(15)}),
    (
        0.29,
        {
            *range(1, 11),
            *(3 * 2**power for power in range(13)),
            *(5 * 2**power for power in range(11)),
            *(2**power for power in range(18)),
            *(28, 50, 100, 200, 500, 784, 1000),
        },
    ),
    (
        0.13,
        {
            *range(1, 33),
            *range(4, 129, 4),
            *range(16, 513, 16),
            *range(64, 2049, 64),
            *range(256, 16385, 256),
            *(digit * 10**power for digit in range(1, 10) for power in (1, 2, 3)),
            *(factor * 2**power for factor in (1, 3, 7) for power in range(10, 21)),
            *(150, 250, 1500, 10000, 11008, 20000, 50000, 100000),
            *_WELL_KNOWN,
        },
    ),
    (0.05, set(range(1, 513))),
    (0.05, set(range(4, RING_SIZE, 4))),
    (0.04, set(range(1, 2049))),
    (0.02, set(range(1, RING_SIZE))),
)
#: The tiers whose sizes are called common.
COMMON = np.sort(np.concatenate([tier.sizes for tier in TIERS[:3]]))
ALL_SIZES = np.sort(np.concatenate([tier.sizes for tier in TIERS]))
BATCHES = Tier(np.array([2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256], dtype=np.int64), 1.0)

_BITS = {int(size): tier.bits for tier in TIERS for size in tier.sizes}
#: The cost of a size in no tier: a few bits more than in the rarest.
_RAREST = 24.0


def divisors(number: int) -> Ints:
    low = np.arange(1, math.isqrt(number) + 1)
    low = low[number % low == 0]
    return np.union1d(low, number // low)


def size_bits(sizes: Ints) -> NDArray[np.float64]:
    """Return the cost of each size."""
    distinct, places = np.unique(sizes, return_inverse=True)
    return np.array([_BITS.get(size, _RAREST) for size in distinct.tolist()])[places]
