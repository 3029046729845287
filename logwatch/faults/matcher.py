"""Find the fault that reproduces the values of the side that is off."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from logwatch.faults.accumulators import accumulators, could_be_narrow
from logwatch.faults.hypothesis import FaultHypothesis
from logwatch.faults.partial_sums import partial_sums
from logwatch.faults.passing_elements import silence_bits
from logwatch.faults.placement import Surroundings, left_as_filled
from logwatch.faults.structure import structural
from logwatch.faults.target import Target
from logwatch.model.words import Kind
from logwatch.xla.hlo.errors import UnsupportedError
from logwatch.xla.hlo.evaluator import Arithmetic, Evaluator
from logwatch.xla.hlo.places import Indices, Values

#: A fault is named when chance would reproduce the values less than once in 2**9 times.
NAMING_BITS = 9.0
#: From here up no other fault is tried.
_CONCLUSIVE_BITS = 45.0
#: A fault of the other kind that comes within this many bits leaves the kind open.
_RIVAL_BITS = 6.0
#: Faults are not tried on elements that take more terms than this between them.
MAX_TERMS = 4 << 20
#: No further fault is simulated for one target after this many values: a few seconds' worth.
_MAX_WORK = 60_000_000
#: From this many terms, the budget allows only a few faults, and rounding is the likeliest.
_VERY_LONG = 1 << 16
#: A wrong value might have been anywhere in about this share of its size.
_RANGE = 0.5


class Explanation(NamedTuple):
    name: str | None
    kind: Kind
    #: The rest of a sentence that starts "It ".
    description: str
    bits: float
    #: See ``Guess.is_reversible``.
    is_reversible: bool = False
    #: The part of ``bits`` that is for how the values vary, and not for their size.
    pattern_bits: float = 0.0


class Faults:
    """The guesses for one target. What they predict is kept, as many candidates may share it."""

    def __init__(self, target: Target, input_elements: int) -> None:
        self._target = target
        self._filled = left_as_filled(target, input_elements)
        self._surroundings = Surroundings(target)
        self._kept: dict[str, list[FaultHypothesis]] = {}

    def find(
        self, values: Sequence[float], rtol: float, *, only_rounding: bool = False
    ) -> Explanation | None:
        """Return the fault that best reproduces a side's values, if any does."""
        target = self._target
        if target.cost * len(values) > MAX_TERMS:
            return None
        found: list[Explanation] = []
        for guess in self._guesses(values, found, only_rounding):
            if target.work > _MAX_WORK and not guess.is_made:
                continue
            try:
                fault = _weighed(guess, values, rtol)
            except UnsupportedError:
                continue
            found += [fault] if fault else []
            # Where errors are magnified, so are tolerances, and rounding must get its turn.
            is_final = target.reading.is_gentle or guess.kind == "rounding"
            if fault and fault.bits >= _CONCLUSIVE_BITS and is_final:
                break
        best = max(found, key=lambda fault: fault.bits, default=None)
        if best is None or best.bits < NAMING_BITS:
            return None
        for rival in found:
            if rival.kind != best.kind and rival.bits > best.bits - _RIVAL_BITS:
                story = f"either {best.description}, or {rival.description}"
                return best._replace(name=None, kind="undetermined", description=story)
        return best

    def _guesses(
        self, values: Sequence[float], found: list[Explanation], only_rounding: bool
    ) -> Iterator[FaultHypothesis]:
        """The cheap ones come first."""
        target = self._target
        if target.cost >= _VERY_LONG:
            yield from self._once("narrow", partial(accumulators, target))
            yield from self._once("sums", partial(partial_sums, target)) * (not only_rounding)
        if not only_rounding:
            yield self._filled
            yield from self._once("structure", partial(structural, target))
            yield from self._once("sums", partial(partial_sums, target))
            if target.work <= _MAX_WORK:
                yield from self._surroundings.misplacements(values)
        if target.has_f32_products:
            yield from self._once("tf32", partial(_tf32, target))
        if could_be_narrow(target, values):
            yield from self._once("narrow", partial(accumulators, target))
        if not any(fault.bits >= 2 * NAMING_BITS for fault in found) and self._is_steady(values):
            yield from self._once("split", partial(accumulators, target, split=True))

    def _once(
        self, family: str, make: Callable[[], Iterable[FaultHypothesis]]
    ) -> list[FaultHypothesis]:
        if family not in self._kept:
            self._kept[family] = list(make())
        return self._kept[family]

    def _is_steady(self, values: Sequence[float]) -> bool:
        with np.errstate(all="ignore"):
            ratios = np.array(values) / self._target.truth
        return bool(ratios.min() > 0 and ratios.max() < min(1.5, 1.3 * ratios.min()))


def _tf32(target: Target) -> Iterator[FaultHypothesis]:
    ways: tuple[Arithmetic, ...] = ("tf32", "tf32_truncated")

    def predict(indices: Indices) -> Values:
        return np.array([Evaluator(target.reading.root, way).output(indices) for way in ways])

    def tell(version: int) -> str:
        return f"{('rounded', 'truncated')[version]} its f32 inputs to TF32"

    yield FaultHypothesis(target, "tf32_inputs", predict, tell, kind="rounding")


def _weighed(guess: FaultHypothesis, values: Sequence[float], rtol: float) -> Explanation | None:
    target = guess.target
    each = target.bits(values, guess.predicted)
    if each.max() == -math.inf:
        return None
    # A guess that changes nothing here explains nothing.
    with np.errstate(invalid="ignore"):
        moves = ~(np.abs(guess.predicted - target.truth) <= 1e-5 * np.abs(target.truth))
    each = np.where(moves.any(axis=-1), each - np.asarray(guess.price), -np.inf)
    version = int(each.argmax())
    predicted = guess.predicted[version]
    if each[version] == -math.inf or np.isnan(predicted).all():
        return None
    bits = float(each[version]) + silence_bits(guess, version, rtol)
    if not guess.fault.endswith(("misplaced", "transposed")):
        bits += _level_bits(target, predicted)
    story, is_reversible = guess.tell(version), guess.is_reversible(version)
    return Explanation(guess.fault, guess.kind, story, bits, is_reversible, float(each[version]))


def _level_bits(target: Target, predicted: Values) -> float:
    """Return the bits for having the size of the values right, apart from how they vary."""
    finite = predicted[np.isfinite(predicted)]
    if not len(finite):
        # An overflow where a fault predicts one.
        return 2 * NAMING_BITS
    size = float(np.abs(finite).mean())
    width = max(float(np.ptp(finite)), float(target.spacing(size)), 1e-3 * size)
    return math.log2(max(1.0, _RANGE * size / width))
