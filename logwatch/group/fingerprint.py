"""Measure, in bits, how strongly shared values show that two blocks are one kernel."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from logwatch.model.kernel import Block
from logwatch.numerics.formats import FORMATS, FloatFormat
from logwatch.numerics.infer import infer_dtype

#: The relative difference allowed between two prints of one reference value. A GPU sums in a
#: varying order, which changes the sixth digit, the last that XLA prints.
REFERENCE_WOBBLE = 2e-5
#: The same for two correct candidates. They sum in different orders, and may round their inputs to
#: TF32, which has a relative step of 1e-3.
CANDIDATE_WOBBLE = 2e-3
#: The values of unrelated sums of one length lie within about this share of each other, as XLA's
#: test inputs are all of one size. Only closer agreement than this is evidence. An estimate.
_SPREAD = 0.05
#: The relative step of a value that is printed with six digits.
_PRINTED = 1e-6
#: A bucket of the search is this many wobbles wide, so that a match lies in a value's own bucket or
#: in the nearer neighbour, even for a candidate that is one step of bfloat16 away.
_BUCKET_WOBBLES = 8


@dataclass(slots=True)
class Fingerprint:
    """The identifying values of a block or of several, by index."""

    values: dict[int, float]
    #: Whether they are the candidate's, because the reference is the same everywhere.
    by_candidate: bool
    #: The narrow format whose grid the values lie on, if any.
    grid: FloatFormat | None

    @classmethod
    def of(cls, block: Block) -> "Fingerprint":
        return cls.from_values(block.indices, block.identity, block.identified_by_candidate)

    @classmethod
    def from_values(
        cls, indices: Sequence[int], values: Sequence[float], by_candidate: bool
    ) -> "Fingerprint":
        dtype = infer_dtype(values)
        # If the values are too few to show their type, assume bfloat16, where they prove least.
        grid = None if dtype == "f32" else FORMATS.get(dtype or "", FORMATS["bf16"])
        return cls(dict(zip(indices, values, strict=True)), by_candidate, grid)

    def bits_shared(self, other: "Fingerprint") -> float | None:
        """Return the evidence that both are one kernel, or None if a value shows they are not."""
        if self.by_candidate != other.by_candidate:
            return 0.0
        grid = self.grid and other.grid and min(self.grid, other.grid, key=lambda g: g.precision)
        few, many = sorted((self.values, other.values), key=len)
        bits = 0.0
        for index, value in few.items():
            if index not in many:
                continue
            twin = many[index]
            if not (value and twin and math.isfinite(value) and math.isfinite(twin)):
                if value != twin and not (math.isnan(value) and math.isnan(twin)):
                    return None
                continue
            step = grid.spacing(value) / abs(value) if grid else _PRINTED
            gap = abs(value - twin) / abs(value)
            allowed = CANDIDATE_WOBBLE if self.by_candidate else REFERENCE_WOBBLE
            if gap > max(allowed, 1.01 * step if self.by_candidate else 0.0):
                return None
            bits += max(0.0, math.log2(_SPREAD / max(step, 2 * gap)))
        return bits

    def absorb(self, other: "Fingerprint") -> None:
        """Add the other's values at the indices that this one lacks."""
        if self.by_candidate == other.by_candidate:
            self.values = other.values | self.values
            self.grid = self.grid and other.grid

    def search_keys(self, *, with_neighbours: bool) -> Iterable[tuple[int, bool, int]]:
        """Yield a bucket for each value, to store under, or with its neighbour, to search in."""
        width = _BUCKET_WOBBLES * (CANDIDATE_WOBBLE if self.by_candidate else REFERENCE_WOBBLE)
        for index, value in self.values.items():
            if value and math.isfinite(value):
                place = math.log(abs(value)) / width
                yield index, self.by_candidate, math.floor(place)
                if with_neighbours:
                    nearer = math.floor(place) + (1 if place % 1 >= 0.5 else -1)
                    yield index, self.by_candidate, nearer
