"""Run both sides on one set of inputs, and find the elements that rounding does not explain."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from logwatch.checks import bounds, probes
from logwatch.checks.bounds import RoundingModel
from logwatch.checks.errors import beyond, error_over_bound, rms
from logwatch.checks.probes import Probe
from logwatch.model.verification import OutputElement
from logwatch.numerics.arrays import Floats, Mask
from logwatch.numerics.formats import F32, F64, FORMATS, FloatFormat
from logwatch.numerics.grids import roundoff
from logwatch.verification.calls import UserCodeError
from logwatch.verification.pair import KernelPair
from logwatch.verification.values import KernelInputs, KernelOutput

# These factors are empirical, like those of the bound itself.
#: The candidate may always be this many times as far from the true values as the reference is.
_REFERENCE_ERROR_FACTOR = 3
#: Within this factor of a type's largest number, a correct kernel may overflow on the way.
_HEADROOM = 4
#: Large drawn inputs widen the bound up to this size, at which an exponential has long saturated.
_MAX_INPUT_GROWTH = 1024
#: An input counts as scaled down if it is this many times smaller than on the first seed.
_SCALED_DOWN = 8
#: An error persists if nudges in this many directions each change it by less than this fraction.
#: Independent rounding errors would change by more than their own size.
_PERSISTENCE_DIRECTIONS, _MAX_PERSISTENT_CHANGE = 3, 0.3


class BoundCheck(NamedTuple):
    #: Marks the elements that are beyond the bound.
    failing: Mask
    #: The bound of each element. It was widened only as far as was needed to decide.
    bound: Floats


class TrialRun:
    """The outputs of both sides for one set of inputs. The analysis is done on first use.

    Args:
        base: The ordinary inputs that ``inputs`` were made from. The length of the sums is
            measured on those.
        is_regular: Whether the inputs repeat: see ``RoundingModel``.
    """

    def __init__(
        self,
        pair: KernelPair,
        inputs: KernelInputs,
        *,
        base: KernelInputs | None = None,
        is_regular: bool = False,
    ) -> None:
        self.pair = pair
        self.inputs = inputs
        self._base = base or inputs
        self._is_regular = is_regular
        self.reference_raised: UserCodeError | None = None
        self.candidate_raised: UserCodeError | None = None
        #: Whether both sides returned, and in the same shapes.
        self.has_values = False
        #: The reference's output and the candidate's. A side that raised keeps this stand-in.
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
        self.has_values = _squeezed(self.output) == _squeezed(self.expected)

    @classmethod
    def probing(cls, pair: KernelPair, probe: Probe, base: KernelInputs | None = None) -> Self:
        """Run both sides on a probe of some inputs, which are by default the first seed's."""
        base = base or pair.first
        inputs = base.probed(probe) if probe.operands else base
        return cls(pair, inputs, base=base, is_regular=probe.is_regular)

    @property
    def outputs(self) -> int:
        """How many arrays the reference returned."""
        return len(self.expected.tensors)

    @property
    def is_rejected(self) -> bool:
        """Whether the candidate checked the inputs, and raised to reject them."""
        error, on_purpose = self.candidate_raised, (ValueError, AssertionError, NotImplementedError)
        return bool(error and isinstance(error.__cause__, on_purpose))

    @property
    def fails(self) -> bool:
        """Whether the candidate is wrong. It cannot be on inputs that the reference raises on."""
        return bool(self.failing.any()) if self.has_values else not self.reference_raised

    @cached_property
    def failing(self) -> Mask:
        """Marks the elements that fail. A short sum may be kept in the kernel's own narrow type."""
        failing, model = self.strict_check.failing, self.rounding
        may_be_narrow_sum = model.terms > 1 and model.allows_narrow_accumulator
        if failing.any() and may_be_narrow_sum and not self.error_persists:
            return failing & self.check(model.with_narrow_accumulator()).failing
        return failing | self.output.last_digits_differ(self.expected)

    @cached_property
    def strict_check(self) -> BoundCheck:
        """The candidate's output against the bound, with every sum in at least f32."""
        return self.check(self.rounding)

    @cached_property
    def rounding(self) -> RoundingModel:
        """The arithmetic that a correct kernel may use on these inputs."""
        pair, base = self.pair, self._base
        base_output = self.expected if base is self.inputs else pair.reference.attempt(base)
        terms = pair.terms(base, base_output or self.expected)
        precision = pair.precision(self.inputs, self.expected)
        growth = 0.0 if terms == 1 or pair.is_homogeneous else self._growth(precision)
        accumulator = F64 if precision is F64 else F32
        return RoundingModel(precision, accumulator, terms, self._is_regular, growth)

    def _growth(self, precision: FloatFormat) -> float:
        """Estimate ``RoundingModel.growth`` from inputs that were scaled up, or drawn large."""
        pairs = zip(self.inputs.tensors, self._base.tensors, strict=False)
        sizes = [(rms(now.values), rms(drawn.values)) for now, drawn in pairs if now.is_float]
        growth = math.prod(now / drawn for now, drawn in sizes if now > 2 * drawn > 0)
        if precision.precision >= F32.precision:
            largest = max((drawn for _, drawn in sizes if drawn > 2), default=1)
            growth *= min(_MAX_INPUT_GROWTH, largest)
        return growth if growth > 1 else 0.0

    @cached_property
    def true(self) -> Floats:
        """The oracle's values in a wider type, or else the reference's values as they are."""
        pair = self.pair
        values = pair.wide_type and pair.true_values(pair.widened(self.inputs), self.expected)
        return values if isinstance(values, np.ndarray) else self.expected.flat

    @cached_property
    def comparable(self) -> Mask:
        """Marks the elements whose reference value is finite and far from overflow."""
        limits = [
            FORMATS[tensor.dtype].largest / _HEADROOM if tensor.is_float else np.inf
            for tensor in self.expected.tensors
        ]
        limit = np.minimum(self.expected.per_element(limits), self.rounding.precision.largest)
        comparable = np.isfinite(self.expected.flat) & (np.abs(self.true) < limit)
        if (np.isfinite(self.true) & (np.abs(self.true) >= limit)).any():
            # If a probe takes some results to the end of the range, any may overflow on the way.
            comparable &= np.isfinite(self.output.flat) | (self.inputs is self._base)
        return np.asarray(comparable)

    @cached_property
    def _min_scales(self) -> list[float]:
        """The least scale that the bound assumes for each output.

        A small output may be the remainder of larger values that cancelled, so this is its usual
        scale. It is 0 where the output is small only because the inputs were scaled down.
        """
        pair, usual = self.pair, self.pair.output_scales
        if len(usual) != self.outputs:
            return [0.0] * self.outputs
        pairs = zip(self.inputs.tensors, pair.first.tensors, strict=False)
        if not any(
            a.is_float and 0 < rms(a.values) < rms(b.values) / _SCALED_DOWN for a, b in pairs
        ):
            return usual
        # A compiler's own erf or tanh may have an absolute error of a few ulps of 1.
        is_plain_elementwise = self.rounding.terms == 1 and not pair.is_compiled
        return [0.0] * self.outputs if is_plain_elementwise or pair.is_homogeneous else usual

    def check(self, model: RoundingModel, values: Floats | None = None) -> BoundCheck:
        """Find the values that some arithmetic cannot give. They default to the candidate's.

        A value passes if it is within the bound of the reference's, or of the true one.
        """
        checked = self.output.flat if values is None else values
        bound = self._result_bound(model, self.expected.flat)
        suspects = beyond(checked, self.expected.flat, bound)
        if not suspects.any():
            return BoundCheck(suspects, bound)
        suspects &= self.comparable

        def outside(bound: Floats) -> Mask:
            return suspects & self._near_neither(checked, bound)

        base = self._result_bound(model, self.true)
        bound = bounds.widen_to_fit(base, self._oracle_sensitivities(model), outside)
        bound = bound * self._allowance_for_reference(bound)
        return BoundCheck(outside(bound), bound)

    def _result_bound(self, model: RoundingModel, true: Floats) -> Floats:
        return bounds.result_bound(model, self.expected.tensors, true, self._min_scales)

    def _oracle_sensitivities(self, model: RoundingModel) -> Iterator[Floats]:
        oracle = partial(self.pair.true_values, like=self.expected)
        return self._sensitivities(model, oracle, self.pair.widened(self.inputs), self.true)

    def _sensitivities(
        self,
        model: RoundingModel,
        function: Callable[[KernelInputs], Floats | None],
        inputs: KernelInputs,
        true: Floats,
    ) -> Iterator[Floats]:
        outputs, operands = self.expected.tensors, self.pair.domain.inexact
        return bounds.sensitivities(
            model, outputs, true, operands, lambda probe: function(inputs.probed(probe))
        )

    def _near_neither(self, values: Floats, bound: Floats) -> Mask:
        far = beyond(values, self.true, bound) & beyond(values, self.expected.flat, bound)
        return np.asarray(far | ~np.isfinite(values))

    def _allowance_for_reference(self, bound: Floats) -> float:
        """Return the factor that widens the bound where the reference itself comes close to it."""
        used = error_over_bound(self.expected.flat, self.true, bound)[self.comparable & (bound > 0)]
        return max(1.0, _REFERENCE_ERROR_FACTOR * float(used.max(initial=0.0)))

    @cached_property
    def error_persists(self) -> bool:
        """Whether the error stays when a nudge changes every rounding error, as a bug's does."""
        error = rms((self.output.flat - self.true)[self.strict_check.failing])
        return all(
            self.error_change(probes.REROUNDING_NUDGE, direction) < _MAX_PERSISTENT_CHANGE * error
            for direction in range(_PERSISTENCE_DIRECTIONS)
        )

    def error_change(self, size: float, direction: int) -> float:
        """Return how much a nudge to the inputs changes the errors that are beyond the bound."""
        nudge = probes.nudge(size, direction).on(self.pair.domain.inexact)
        again = TrialRun(self.pair, self.inputs.probed(nudge), base=self._base)
        if not again.has_values or again.expected.shapes != self.expected.shapes:
            return math.inf
        change = again.output.flat - again.true - (self.output.flat - self.true)
        change = change[self.strict_check.failing]
        return rms(change) if np.isfinite(change).all() else math.inf

    def worst_element(
        self, among: Mask, weights: Floats, true: Floats | None = None
    ) -> OutputElement:
        """Return the marked element on which the sides differ most, relative to its weight."""
        candidate, reference = self.output.flat, self.expected.flat
        excess = error_over_bound(candidate, reference, np.maximum(weights, 1e-300))
        position = int(np.where(among, np.nan_to_num(excess, nan=np.inf), -1).argmax())
        output, index = self.expected.locate(position)
        truth = None if true is None else float(true[position])
        return OutputElement(
            output, index, float(candidate[position]), float(reference[position]), truth
        )

    def matches_model(
        self, values: Floats, true: Floats, function: Callable[[KernelInputs], Floats | None]
    ) -> bool:
        """Say whether some values are within rounding of a function's, which are ``true``."""
        model = self.rounding
        if model.allows_narrow_accumulator:
            model = model.with_narrow_accumulator()
        base = self._result_bound(model, true)
        widenings = self._sensitivities(model, function, self.inputs.cast(F64.name), true)
        return any(
            not beyond(values, true, base + w).any() for w in chain([np.zeros(1)], widenings)
        )

    @cached_property
    def typical_bound(self) -> Floats:
        """The bound after one direction of nudges, which rounding seldom exceeds in practice."""
        base = self._result_bound(self.rounding, self.true)
        return base + next(self._oracle_sensitivities(self.rounding), 0.0)

    @property
    def exceeds_typical_bound(self) -> bool:
        """A cheaper and stricter form of ``fails``, for a kernel that has failed already."""
        outside = self._near_neither(self.output.flat, self.typical_bound)
        return bool((self.comparable & outside).any())

    def storage_error(self, values: Floats) -> Floats:
        """Return how far storing values in the candidate's output types may have moved them."""
        roundoffs = [roundoff(bounds.coarsest([dtype])) for dtype in self.output.dtypes]
        return np.asarray(np.nan_to_num(np.abs(values)) * self.expected.per_element(roundoffs))


def _squeezed(output: KernelOutput) -> Sequence[tuple[int, ...]]:
    """Return the shapes, with an array of one element counted as a scalar."""
    return [() if set(shape) <= {1} else shape for shape in output.shapes]
