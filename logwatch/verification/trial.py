"""Run both sides on one set of inputs, and find the elements that rounding does not excuse."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from logwatch.checks.errors import beyond, rms
from logwatch.model.verification import Element
from logwatch.numerics.arrays import Floats
from logwatch.numerics.formats import F32, F64, FORMATS, FloatFormat
from logwatch.replay.gates import MIN_TERMS
from logwatch.verification import bounds
from logwatch.verification.bounds import Rounding
from logwatch.verification.calls import UserCodeError
from logwatch.verification.pair import KernelPair
from logwatch.verification.values import KernelInputs, KernelOutput

Mask = NDArray[np.bool_]
#: The candidate may be this many times as far off as the reference is.
_LIKE_THE_REFERENCE = 3
#: This close to the largest number of its type, a result may overflow on the way.
_HEADROOM = 4
#: After a few nudges, further ones will not excuse many elements that are far outside the bound.
_FEW, _MANY, _FAR = 3, 16, 8
#: The size of drawn inputs widens the bound up to here, where an exponential has long saturated.
_LARGE = 1024
#: Moves every input by some places of bfloat16, so that all rounding falls anew.
_SHAKE = 2.0**-6
#: An error has persisted if a shake changed it by less than this share.
_PERSISTING = 0.3


class TrialRun:
    """``like`` are ordinary inputs of the same shapes, which show how long the sums are."""

    def __init__(
        self,
        pair: KernelPair,
        inputs: KernelInputs,
        *,
        is_regular: bool = False,
        like: KernelInputs | None = None,
    ) -> None:
        self.pair = pair
        self.inputs = inputs
        self._is_regular = is_regular
        self._like = like or inputs
        #: Why the reference gave nothing, and why the candidate gave nothing to compare.
        self.reference_raised: UserCodeError | None = None
        self.candidate_raised: UserCodeError | None = None
        self.misshapen = False
        self.expected = self.output = pair.expected
        try:
            self.expected = pair.reference(inputs)
        except UserCodeError as error:
            self.reference_raised = error
            return
        try:
            self.output = pair.candidate(inputs)
        except UserCodeError as error:
            self.candidate_raised = error
            return
        self.misshapen = _squeezed(self.output) != _squeezed(self.expected)

    @property
    def has_values(self) -> bool:
        return not (self.reference_raised or self.candidate_raised or self.misshapen)

    @property
    def is_rejected(self) -> bool:
        """Whether the candidate checked the inputs, and said that it does not take them."""
        refusals = (ValueError, AssertionError, NotImplementedError)
        return bool(self.candidate_raised and isinstance(self.candidate_raised.__cause__, refusals))

    @property
    def fails(self) -> bool:
        return bool(self.off.any()) if self.has_values else not self.reference_raised

    @cached_property
    def rounding(self) -> Rounding:
        pair, like = self.pair, self._like
        usual = self.expected if like is self.inputs else pair.reference.attempt(like)
        terms = pair.terms(like, usual or self.expected)
        precision = pair.precision(self.inputs, self.expected)
        growth = 0.0 if terms == 1 or pair.is_homogeneous else self._growth(precision)
        accumulator = F64 if precision is F64 else F32
        return Rounding(precision, accumulator, terms, self._is_regular, growth)

    def _growth(self, precision: FloatFormat) -> float:
        """Inputs may have been made larger than they were drawn, or be large as they are."""
        pairs = zip(self.inputs.tensors, self._like.tensors, strict=False)
        sizes = [(rms(a.values), rms(b.values)) for a, b in pairs if a.is_float]
        growth = math.prod(now / drawn for now, drawn in sizes if now > 2 * drawn > 0)
        if precision.precision >= F32.precision:
            growth *= min(_LARGE, max((drawn for _, drawn in sizes if drawn > 2), default=1))
        return growth if growth > 1 else 0.0

    @cached_property
    def true(self) -> Floats:
        """The reference's values in a wider type, or failing that as they are."""
        pair = self.pair
        values = pair.wide_type and pair.true_values(pair.widened(self.inputs), self.expected)
        return values if isinstance(values, np.ndarray) else self.expected.flat

    @cached_property
    def judged(self) -> Mask:
        """Where the reference has a value, and one that is not about to overflow."""
        limits = [
            FORMATS[one.dtype].largest / _HEADROOM if one.is_float else np.inf
            for one in self.expected.tensors
        ]
        limit = np.minimum(self.expected.spread(limits), self.rounding.precision.largest)
        judged = np.isfinite(self.expected.flat) & (np.abs(self.true) < limit)
        if (np.isfinite(self.true) & (np.abs(self.true) >= limit)).any():
            # Where results reach the end of the range, the values on the way to any of them may.
            judged &= np.isfinite(self.output.flat) | (self.inputs is self._like)
        return np.asarray(judged)

    @cached_property
    def least_scales(self) -> list[float]:
        """A small output may be what is left of larger values, unless the inputs made it small."""
        usual, pair = self.pair.scales, self.pair
        if len(usual) != len(self.expected.tensors):
            return [0.0] * len(self.expected.tensors)
        pairs = zip(self.inputs.tensors, pair.first.tensors, strict=False)
        if not any(a.is_float and 0 < rms(a.values) < rms(b.values) / 8 for a, b in pairs):
            return usual
        # A compiler's own erf or tanh may be good only to a few places of 1.
        is_plain = self.rounding.terms == 1 and not pair.is_compiled
        is_proportional = is_plain or pair.is_homogeneous
        return [0.0] * len(usual) if is_proportional else usual

    def outside(self, rounding: Rounding, values: Floats | None = None) -> tuple[Mask, Floats]:
        """Mark the values that some arithmetic cannot give, and return its bound too.

        The bound is widened only until they all fit.
        """
        values = self.output.flat if values is None else values
        reference, like = self.expected.flat, self.expected
        base = bounds.direct(rounding, like, reference, self.least_scales)
        suspect = beyond(values, reference, base)
        if not suspect.any():
            return suspect, base
        suspect &= self.judged
        bound = base = bounds.direct(rounding, like, self.true, self.least_scales)
        widths = self._widths(rounding)
        for tried, width in enumerate(chain([np.zeros(1)], widths)):
            bound = base + width
            if not (suspect & self._breaks(values, bound)).any():
                break
            if tried >= _FEW and (suspect & self._breaks(values, _FAR * bound)).sum() >= _MANY:
                break
        bound = bound * self._excuse(bound)
        return suspect & self._breaks(values, bound), bound

    def _widths(self, rounding: Rounding) -> Iterator[Floats]:
        pair, like = self.pair, self.expected
        function, wide = partial(pair.true_values, like=like), pair.widened(self.inputs)
        return bounds.widening(function, wide, pair.domain.inexact, like, self.true, rounding)

    def _breaks(self, values: Floats, bound: Floats) -> Mask:
        near_neither = beyond(values, self.true, bound) & beyond(values, self.expected.flat, bound)
        return np.asarray(near_neither | ~np.isfinite(values))

    def _excuse(self, bound: Floats) -> float:
        """What the reference does too is no fault of the candidate."""
        excess = (np.abs(self.expected.flat - self.true) / bound)[self.judged & (bound > 0)]
        return max(1.0, _LIKE_THE_REFERENCE * float(excess.max(initial=0.0)))

    @cached_property
    def strict_check(self) -> tuple[Mask, Floats]:
        return self.outside(self.rounding)

    @cached_property
    def off(self) -> Mask:
        """The elements that fail. A short sum may be kept in the kernel's own narrow type."""
        off, rounding = self.strict_check[0], self.rounding
        is_short = 1 < rounding.terms <= MIN_TERMS and rounding.precision.precision < F32.precision
        if off.any() and is_short and not self.error_persists:
            return off & self.outside(rounding._replace(accumulator=rounding.precision))[0]
        return off | self.output.last_digits_differ(self.expected)

    @cached_property
    def error_persists(self) -> bool:
        """Whether the error stays as it is when all rounding falls anew, as a bug's does."""
        before = rms((self.output.flat - self.true)[self.strict_check[0]])
        return all(self.drift(_SHAKE, way) < _PERSISTING * before for way in range(3))

    def drift(self, size: float, direction: int) -> float:
        """Return by how much a nudge to the inputs changes the errors that are too large."""
        pair = self.pair
        inputs = bounds.nudged(self.inputs, pair.domain.inexact, size, direction)
        again = TrialRun(pair, inputs, like=self._like)
        if not again.has_values or again.expected.shapes != self.expected.shapes:
            return math.inf
        change = (again.output.flat - again.true - (self.output.flat - self.true))[
            self.strict_check[0]
        ]
        return rms(change) if np.isfinite(change).all() else math.inf

    def element(self, among: Mask, weights: Floats, true: Floats | None = None) -> Element:
        """Return the element whose difference is largest against its weight."""
        candidate, reference = self.output.flat, self.expected.flat
        gaps = np.abs(candidate - reference)
        excess = np.nan_to_num(gaps / np.maximum(weights, 1e-300), nan=np.inf)
        position = int(np.where(among, excess, -1).argmax())
        output, index = self.expected.locate(position)
        truth = None if true is None else float(true[position])
        return Element(output, index, float(candidate[position]), float(reference[position]), truth)

    def matches_model(
        self, values: Floats, true: Floats, model: Callable[[KernelInputs], Floats | None]
    ) -> bool:
        """Say whether some values are a model's to within rounding. ``true`` is what it gives."""
        rounding, like = self.rounding, self.expected
        if rounding.terms <= MIN_TERMS and rounding.precision.precision < F32.precision:
            rounding = rounding._replace(accumulator=rounding.precision)
        base = bounds.direct(rounding, like, true, self.least_scales)
        wide, which = self.inputs.cast(F64.name), self.pair.domain.inexact
        widths = chain([np.zeros(1)], bounds.widening(model, wide, which, like, true, rounding))
        return any(not beyond(values, true, base + width).any() for width in widths)

    @cached_property
    def typical_bound(self) -> Floats:
        """The bound after one nudge, which is about the most that rounding is seen to do."""
        base = bounds.direct(self.rounding, self.expected, self.true, self.least_scales)
        return base + next(self._widths(self.rounding), 0.0)

    @property
    def is_clearly_off(self) -> bool:
        """A quick form of ``fails``, for a kernel that is already known to."""
        return bool((self.judged & self._breaks(self.output.flat, self.typical_bound)).any())

    def storage_error(self, values: Floats) -> Floats:
        """Return how far storing them in the output's type may have moved some values."""
        units = [bounds.unit(bounds.coarsest([one.dtype])) for one in self.output.tensors]
        return np.asarray(np.nan_to_num(np.abs(values)) * self.expected.spread(units))


def _squeezed(output: KernelOutput) -> Sequence[tuple[int, ...]]:
    """One number is the same whether or not it comes in an array."""
    return [() if set(shape) <= {1} else shape for shape in output.shapes]
