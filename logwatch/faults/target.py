"""The true values of some elements, and how much it proves when logged values agree with them."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from logwatch.numerics.arrays import round_to, spacing
from logwatch.numerics.formats import FORMATS, NARROW
from logwatch.xla.hlo.evaluator import Arithmetic, Evaluator, Override
from logwatch.xla.hlo.graph import CONTRACTIONS, ComparedBuffer, Node
from logwatch.xla.hlo.places import Indices, Place, Values

#: Relative errors that a right kernel may have, from f32 sums to TF32 inputs that are truncated.
#: Values are held to the first that they all meet, and the last also allows one unit in the last
#: place of the output and of a narrow type on the way.
TIERS = (3e-6, 3e-5, 1.5e-4, 6e-4, 2.2e-3, 2.2e-3)
#: The price of having several tiers to choose from.
_TIER_BITS = 0.5
#: The width of the even distribution that has as much entropy as a normal one, in its deviations.
_WIDTH = math.sqrt(2 * math.pi * math.e)
#: In one row, sums of K products of the inputs vary by under 0.9 / sqrt(K) of their size, and
#: twice that for integers. A fused scale makes values vary more, but a rival may have it too.
_SUM_SPREAD = 0.9
_MAX_OWN_SPREAD = 0.05
_MIN_FOR_SPREAD = 4
#: cuDNN's Winograd and FFT algorithms are less exact than a direct sum.
_TRANSFORM_ERROR = 2.0**-7
_NUDGE = 2e-3


class Target:
    """Some elements of one reading of an operation."""

    def __init__(self, reading: ComparedBuffer, indices: Sequence[int]) -> None:
        self.reading = reading
        self.indices: Indices = np.array(indices, np.int64)
        self.dtype = reading.root.shape.dtype
        evaluator = Evaluator(reading.root)
        self.truth = evaluator.output(self.indices)
        #: About how many terms one element takes, those of sums inside sums included.
        self.cost = max(reading.terms, evaluator.work // (8 * len(indices)))
        #: How the right side was found to round. Faults are tried on top of that.
        self.arithmetic: Arithmetic = "exact"
        self._by_arithmetic = {"exact": self.truth}
        self._slack = slack(reading)
        #: The values computed for faults so far.
        self.work = 0

    def evaluate(self, overrides: Mapping[Node, Override], indices: Indices) -> Values:
        """Return what the operation gives with some nodes changed: one row for each version."""
        evaluator = Evaluator(self.reading.root, self.arithmetic, overrides)
        try:
            return evaluator.output(indices).reshape(-1, len(indices))
        finally:
            self.work += evaluator.work

    def under(self, arithmetic: Arithmetic) -> Values:
        if arithmetic not in self._by_arithmetic:
            evaluator = Evaluator(self.reading.root, arithmetic)
            self._by_arithmetic[arithmetic] = evaluator.output(self.indices)
        return self._by_arithmetic[arithmetic]

    @property
    def has_f32_products(self) -> bool:
        sums = (node for node in self.reading.sums if node.opcode in CONTRACTIONS)
        return any(operand.shape.dtype == "f32" for node in sums for operand in node.operands)

    def fit(self, values: Sequence[float]) -> tuple[float, Arithmetic] | None:
        """Return the bits by which a side is right and how it rounded, or None if it is not."""
        ways: list[Arithmetic] = ["exact"]
        if self._slack or not self.reading.is_gentle:
            ways.append("stepwise")
        bits, way = max((self.bits(values, self.under(way))[0], way == "exact") for way in ways)
        return None if bits == -math.inf else (bits, "exact" if way else "stepwise")

    def bits(self, values: Sequence[float], predicted: Values) -> Values:
        """Weigh logged values against each row of predictions: minus infinity if one is off.

        A value carries as many bits as its tolerance is narrower than the spread of such values.
        """
        predicted = np.atleast_2d(predicted)
        agree, widths = self._agreement(values, predicted)
        with np.errstate(all="ignore"):
            spread = self._spread * np.minimum(1.0, np.abs(predicted / self.truth))
            # A fault may vary from element to element in a way of its own.
            own = (predicted / self.truth).std(axis=-1, keepdims=True) * np.abs(self.truth)
            spread = np.fmax(spread, np.minimum(own, _MAX_OWN_SPREAD * np.abs(predicted)))
            # Where a mask or a small scale hides the sums, only the predictions show how they vary.
            usual = np.abs(predicted) * _SUM_SPREAD / math.sqrt(self.reading.terms)
            shown = np.minimum(predicted.std(axis=-1, keepdims=True), usual)
            is_hidden = np.abs(predicted).min(axis=-1, keepdims=True) > 2 * np.abs(self.truth).max()
            spread = np.where(is_hidden | (not self.truth.any()), shown, spread)
            each = np.log2(np.maximum(1.0, _WIDTH * spread / widths))
        total = np.nan_to_num(each, posinf=0.0)[..., self._telling].sum(axis=-1)
        total = np.maximum(0.0, total - _TIER_BITS * np.arange(len(TIERS))[:, None])
        return np.asarray(np.where(agree.all(axis=-1), total, -np.inf).max(axis=0))

    def is_rounded_truth(self, values: Sequence[float]) -> bool:
        """Say whether a side is as close to the truth as f32 sums and the output's type allow."""
        return bool(self._agreement(values, self.truth[None])[0][1].all())

    def _agreement(
        self, values: Sequence[float], predicted: Values
    ) -> tuple[NDArray[np.bool_], Values]:
        """Return which values agree, and the width of their tolerance: by tier, row and element."""
        logged = np.array(values)
        with np.errstate(all="ignore"):
            size = np.abs(predicted)
            scale = np.maximum(size, self.gain[1] * np.minimum(1.0, size / np.abs(self.truth)))
            scale = np.where(np.isfinite(scale), scale, size)
            step = self.spacing(size)
            allowed = step / 2 + 5.1e-6 * size + np.array(TIERS)[:, None, None] * scale
            allowed[-1] += step * (self.dtype in FORMATS) + self._slack * scale
            stored = round_to(predicted, self.dtype) if self.dtype in FORMATS else predicted
            same = (logged == stored) | (np.isnan(logged) & np.isnan(stored))
            return (np.abs(logged - predicted) <= allowed) & np.isfinite(size) | same, 2 * allowed

    def spacing(self, values: ArrayLike) -> Values:
        return spacing(self.dtype, values)

    @cached_property
    def gain(self) -> tuple[Values, Values]:
        """How the output moves with a relative error in its sum: with its sign, and at most.

        A subtraction or an exponential can magnify the rounding of a right kernel a hundredfold.
        """
        if self.reading.is_gentle or not self.reading.sums:
            return self.truth, np.abs(self.truth)
        node = self.reading.sums[0]

        def nudged(evaluator: Evaluator, place: Place) -> Values:
            size = sum((np.abs(t).sum(axis=-1) for t in evaluator.terms(node, place)), np.zeros(()))
            # Each element has an error of its own, and a softmax would cancel a common one.
            sign = np.sign(np.sin(sum(c * (2.3 + n) for n, c in enumerate(place.coords)) + 1))
            exact = evaluator.as_written(node, place)
            return versions([exact + _NUDGE * size * s for s in (1, -1, sign, -sign)], place)

        with np.errstate(all="ignore"):
            evaluator = Evaluator(self.reading.root, overrides={node: nudged})
            moved = (np.atleast_2d(evaluator.output(self.indices)) - self.truth) / _NUDGE
        moved = np.nan_to_num(moved, posinf=0.0, neginf=0.0)
        return moved[0], np.abs(moved).max(axis=0)

    @cached_property
    def _telling(self) -> Indices:
        """A true value that repeats, as zeros after a ReLU do, is evidence only once.

        Sums of integers meet by chance, so of those only the zeros are set aside.
        """
        if not self.truth.any():
            return np.arange(len(self.truth))
        if self.dtype not in FORMATS and not np.all(self.truth == self.truth[0]):
            return np.flatnonzero(self.truth)
        return np.asarray(np.unique(self.truth, return_index=True)[1], np.int64)

    @cached_property
    def _spread(self) -> Values:
        """How far such values would lie from these by chance, had another operation made them."""
        values = self.truth
        if len(values) < _MIN_FOR_SPREAD:
            around = (self.indices[0] + np.arange(8)) % self.reading.root.shape.size
            values = Evaluator(self.reading.root).output(around)
        values = values[np.abs(values) < 1e150]
        deviation = float(values.std(ddof=1)) if len(values) > 1 else 0.0
        size = np.maximum(np.abs(self.truth), self.gain[1]) * (1 if self.dtype in FORMATS else 2)
        return np.asarray(np.minimum(deviation, size * _SUM_SPREAD / math.sqrt(self.reading.terms)))


def slack(reading: ComparedBuffer) -> float:
    """Return the relative error that narrow types on the way, or a convolution's method, add."""
    grids = (FORMATS.get(node.shape.dtype) for node in reading.nodes[1:] if node.computed)
    steps = [2.0 ** (1 - grid.precision) for grid in grids if grid in NARROW]
    transformed = any(node.opcode == "convolution" for node in reading.sums)
    return max([*steps, _TRANSFORM_ERROR * transformed])


def holds(dtype: str, values: Sequence[float]) -> bool:
    """Say whether printed values can have come from a buffer of some type."""
    finite = filter(math.isfinite, values)
    if dtype not in FORMATS:
        return all(value.is_integer() for value in values)
    return FORMATS[dtype] not in NARROW or all(map(FORMATS[dtype].holds, finite))


def versions(values: Sequence[Values] | Values, place: Place) -> Values:
    """Stack versions of a node's values on an axis in front of all that the place uses."""
    stacked = values if isinstance(values, np.ndarray) else np.stack(np.broadcast_arrays(*values))
    return stacked.reshape(
        len(stacked), *(1,) * (place.rank + 1 - stacked.ndim), *stacked.shape[1:]
    )
