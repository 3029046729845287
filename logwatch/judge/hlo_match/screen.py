"""Try many operations on many kernels cheaply: a few elements of each, and all kernels at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from logwatch.faults.target import Target, holds, slack
from logwatch.judge.hlo_match.diagnosis import can_hold
from logwatch.model.kernel import Block, Kernel
from logwatch.numerics.arrays import spacing
from logwatch.xla.hlo import Operation
from logwatch.xla.hlo.evaluator import Evaluator
from logwatch.xla.hlo.graph import ComparedBuffer, Program
from logwatch.xla.hlo.places import Values
from logwatch.xla.hlo.shapes import Shape

#: The values computed for one set of kernels: about half a minute's worth.
MAX_WORK = 3_000_000_000
_BLOCKS, _TRIALS = 3, 3
#: From this many elements up, it pays to learn the size of an operation's values first.
_MANY = 24
#: Values within this share are of one size, so that the operation was a real try.
_NEAR = 0.15
#: No rounding of a right side, not even to fp8, goes this far.
_FAR = 0.4
#: A narrow accumulator takes this many terms to fall short.
_LONG = 256


class SideFit(NamedTuple):
    program: Program
    is_reference: bool
    bits: float


@dataclass(slots=True)
class Shortlist:
    """What the screen found for one kernel."""

    fits: list[SideFit] = field(default_factory=list)
    #: Long narrow sums that a side falls steadily short of, with how far.
    short: list[tuple[float, Program]] = field(default_factory=list)
    #: How many operations gave values of the right size.
    tried: int = 0


class _Probe(NamedTuple):
    kernel: int
    block: Block
    is_reference: bool
    values: Sequence[float]


class Screen:
    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self.shortlists = [Shortlist() for _ in kernels]
        self._probes = [probe for n, kernel in enumerate(kernels) for probe in _probes(n, kernel)]
        ends = [(p.block.indices[0], p.block.indices[-1]) for p in self._probes]
        self._indices = np.array(ends, np.int64).reshape(-1, 2)
        self._values = np.array([(p.values[0], p.values[-1]) for p in self._probes]).reshape(-1, 2)
        self._distinct = np.unique(self._indices)
        self._slots = np.searchsorted(self._distinct, self._indices)
        self._by_type: dict[str, NDArray[np.bool_]] = {}
        self._entries = 0
        self.work = 0

    def admits(self, operation: Operation) -> bool:
        """Say whether its result could hold some kernel's values. This needs no parsing."""
        return any(self._possible(shape).any() for shape in operation.result.arrays())

    def try_program(self, program: Program) -> bool:
        """Return whether it may have entered a shortlist. Raises ``UnsupportedError``."""
        entries = self._entries
        near: set[int] = set()
        for reading in program.readings:
            rows = self._rows(reading)
            if not len(rows):
                continue
            truth = self._truth(reading, rows)
            values = self._values[rows]
            with np.errstate(all="ignore"):
                ratios = values / truth
                if reading.terms >= _LONG and reading.root.shape.dtype != "f32":
                    self._note_shortfalls(program, rows, ratios)
                # Nearly all operations end here.
                if reading.is_gentle and (np.abs(values - truth) > _FAR * truth + 0.1).any(1).all():
                    continue
                close = (np.abs(values - truth) <= _allowed(reading, truth)).all(axis=1)
            # An element may be NaN or infinite by right.
            close |= ~np.isfinite(truth).all(axis=1)
            near.update(self._probes[n].kernel for n in rows[np.abs(ratios[:, 0] - 1) < _NEAR])
            for row in rows[close]:
                self._weigh(program, reading, self._probes[row])
        for kernel in near:
            self.shortlists[kernel].tried += 1
        return self._entries > entries

    def _possible(self, shape: Shape) -> NDArray[np.bool_]:
        if shape.dtype not in self._by_type:
            held = [holds(shape.dtype, probe.values) for probe in self._probes]
            self._by_type[shape.dtype] = np.array(held, bool)
        return self._by_type[shape.dtype] & (self._indices[:, 1] < shape.size)

    def _rows(self, reading: ComparedBuffer) -> NDArray[np.intp]:
        shape = reading.root.shape
        rows = np.flatnonzero(self._possible(shape))
        if len(rows) < _MANY or not reading.is_gentle:
            return rows
        typical = self._evaluate(reading, scattered(shape.size))
        if not 0 < typical.max() < 1.6 * typical.min():
            return rows
        first = self._values[rows, 0]
        return np.compress((first > typical.min() / 4) & (first < typical.max() * 2.5), rows)

    def _truth(self, reading: ComparedBuffer, rows: NDArray[np.intp]) -> Values:
        """The sides of one block share their elements, which are computed once."""
        slots = self._slots[rows]
        wanted = np.zeros(len(self._distinct), bool)
        wanted[slots] = True
        values = np.empty(len(wanted))
        values[wanted] = self._evaluate(reading, self._distinct[wanted])
        return values[slots]

    def _evaluate(self, reading: ComparedBuffer, indices: NDArray[np.int64]) -> Values:
        evaluator = Evaluator(reading.root)
        try:
            return evaluator.output(indices)
        finally:
            self.work += evaluator.work

    def _weigh(self, program: Program, reading: ComparedBuffer, probe: _Probe) -> None:
        if not can_hold(reading, probe.block):
            return
        self.work += 4 * len(probe.values) * reading.terms + 50_000
        if fit := Target(reading, probe.block.indices).fit(probe.values):
            self.shortlists[probe.kernel].fits.append(SideFit(program, probe.is_reference, fit[0]))
            self._entries += 1

    def _note_shortfalls(self, program: Program, rows: NDArray[np.intp], ratios: Values) -> None:
        steady = (ratios[:, 0] > 1 / 64) & (ratios[:, 0] < 1) & (np.ptp(ratios, axis=1) < 0.1)
        for row, ratio in zip(rows[steady], ratios[steady, 0], strict=True):
            short = self.shortlists[self._probes[row].kernel].short
            short.append((1 - float(ratio), program))
            self._entries += 1
            if len(short) > 64:
                short[:] = sorted(short, key=lambda pair: pair[0])[:16]


def scattered(size: int) -> NDArray[np.int64]:
    """Return a few indices from all over a buffer."""
    return np.arange(1, 9) * 2654435761 % size


def _probes(number: int, kernel: Kernel) -> Iterator[_Probe]:
    """Yield each side of the longest blocks, where it could be a result."""
    blocks = sorted((b for b in kernel.blocks if b.indices), key=lambda b: -len(b.indices))
    for block in blocks[:_BLOCKS]:
        if block.indices[-1] >= 1 << 62:
            continue
        candidates = [trial.candidate for trial in block.drawn_trials()[:_TRIALS]]
        for position, values in enumerate([block.reference, *candidates]):
            if not all(map(math.isnan, values)):
                yield _Probe(number, block, not position, values)


def _allowed(reading: ComparedBuffer, truth: Values) -> Values:
    size = np.abs(truth)
    share = 2.5e-3 * size + slack(reading) * size if reading.is_gentle else 0.1 * (size + 1)
    return np.asarray(share + 1.5 * spacing(reading.root.shape.dtype, truth))
