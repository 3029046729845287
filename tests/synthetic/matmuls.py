"""Synthetic matmuls on the autotuner's inputs, computed whole, and the kernels that they log."""

import numpy as np

from logwatch.group.merge import group
from logwatch.group.tally import Tally
from logwatch.numerics.arrays import round_to
from logwatch.xla.inputs import RING_SIZE, ring
from tests.support import Thread, encode, parse


class Filler:
    """Hands out a fusion's parameters, in their order."""

    def __init__(self, dtype="f32"):
        self.dtype, self.offset = dtype, 0

    def __call__(self, *shape, dtype=None):
        count = int(np.prod(shape))
        places = (self.offset + np.arange(count)) % RING_SIZE
        self.offset += count
        return ring(dtype or self.dtype)[places].reshape(shape)


def operands(m, k, n, layouts=("mk", "kn"), order="ab", fill=None):
    """Return a[m,k] and b[k,n], as stored in those layouts."""
    fill = fill or Filler()
    make = {
        "a": lambda: fill(m, k) if layouts[0] == "mk" else fill(k, m).T,
        "b": lambda: fill(k, n) if layouts[1] == "kn" else fill(n, k).T,
    }
    made = {name: make[name]() for name in order}
    return made["a"], made["b"]


def product(m, k, n, **options):
    return np.matmul(*operands(m, k, n, **options))


def unwritten(output, start, held=np.nan):
    """Return an output that holds something else from a flat index on."""
    flat = output.ravel().copy()
    flat[start:] = held if np.isscalar(held) else np.resize(held, flat.size)[start:]
    return flat


def failures(candidate, reference, dtype="f32", count=10):
    """Return the samples that XLA prints for two outputs."""
    sides = [np.ravel(side) for side in (candidate, reference)]
    one, other = sides if dtype == "s32" else (round_to(side, dtype) for side in sides)
    passes = np.abs(one - other) / (np.maximum(np.abs(one), np.abs(other)) + 1) < 0.1
    return [(i, one[i], other[i]) for i in np.flatnonzero(~passes)[:count].tolist()]


def log_of(*blocks):
    thread = Thread()
    return [line for samples in blocks for line in thread.block(samples)]


def kernels_of(*blocks):
    tally = Tally()
    for comparison in parse(encode(log_of(*blocks)))[0]:
        tally.add(comparison)
    return group(tally.take_blocks())
