"""The candidate and the reference, and what calling them reveals about their arithmetic."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from logwatch.checks import probes
from logwatch.checks.bounds import coarsest
from logwatch.checks.domain import domain_of
from logwatch.checks.errors import differs, fits_format, rms
from logwatch.model.errors import LogwatchError
from logwatch.numerics.arrays import Floats
from logwatch.numerics.formats import BF16, F16, F32, F64, FloatFormat
from logwatch.verification.arrays import HOST
from logwatch.verification.calls import Callee, UserCodeError, packages_of
from logwatch.verification.input_maker import InputMaker
from logwatch.verification.values import KernelInputs, KernelOutput

#: The inputs of this many seeds are kept. The domain and the outputs' scales are inferred from
#: them.
DRAWS = 8
#: Packages that compute in float32 when they are handed float64.
_NARROWING = {"jax", "jaxlib", "mlx"}
#: Packages whose kernels may flush subnormal numbers, and use approximations of their own.
COMPILERS = _NARROWING | {"tvm", "tvm_ffi", "triton", "cupy", "numba", "tensorflow", "ctypes"}
#: Two relative nudges: one that only float64 resolves, and one that float32 does too.
_TINY_NUDGE, _SMALL_NUDGE = 2.0**-38, 2.0**-14
#: In float64, three quarters of the slopes under those nudges agree within this (empirical).
_SLOPES_AGREE = 0.05
#: Fewer non-integer values than this may all fit a narrow format by chance.
_MIN_FRACTIONS = 8
#: Doubling an input scales the output of a product to within this relative error, even in f16.
_PROPORTIONAL_WITHIN = 1e-3


class KernelPair:
    """Both sides, with the first seeds' inputs. Each property is measured when it is first needed.

    Raises:
        LogwatchError: an argument is no fit function, or one other than the candidate raises.
    """

    def __init__(
        self,
        candidate: Callable[..., Any],
        reference: Callable[..., Any],
        make_inputs: Callable[..., Any],
        truth: Callable[..., Any] | None,
    ) -> None:
        self.maker = InputMaker(make_inputs)
        self.draws = [self.draw(seed) for seed in range(DRAWS)]
        #: The inputs of seed 0, from which most probes start.
        self.first = self.draws[0]
        self.domain = domain_of([inputs.tensors for inputs in self.draws])
        self.candidate = Callee(candidate, "candidate", self.first)
        self.reference = Callee(reference, "reference", self.first)
        #: The reference's output on seed 0.
        self.expected = _required(self.reference, self.first)
        #: The function that is run in a wider type to get the true values.
        self.oracle = self.reference
        if truth is not None:
            self.oracle = Callee(truth, "truth", self.first)
            true = _required(self.oracle, self.first.cast(F64.name), wide=True)
            if true.shapes != self.expected.shapes:
                raise LogwatchError(f"truth returns {true}, and the reference {self.expected}")
        try:
            #: The candidate's output on seed 0, unless it raised.
            self.output: KernelOutput | None = self.candidate.first_call(self.first)
        except UserCodeError:
            self.output = None
        #: The format whose rounding the caller allows, whatever the arrays' types are.
        self.allowed_precision: FloatFormat = F64
        self._terms: dict[str, int] = {}
        #: The cache of ``gates.shapes.with_long_sums``, by type.
        self.long_inputs: dict[str | None, list[KernelInputs]] = {}

    def draw(self, seed: int) -> KernelInputs:
        try:
            return self.maker.draw(seed)
        except UserCodeError as error:
            raise LogwatchError(f"on seed {seed}, make_inputs raised {error}") from error.__cause__

    @cached_property
    def objects_used(self) -> list[Any]:
        """The objects that the candidate's Python code refers to."""
        return self.candidate.objects_used(self.first)

    @cached_property
    def packages(self) -> set[str]:
        """The packages that the candidate uses."""
        return packages_of(self.objects_used)

    @property
    def is_compiled(self) -> bool:
        """Whether the candidate runs on a backend that may trade exactness for speed."""
        on_device = any(str(tensor.device or HOST) != HOST for tensor in self.first.tensors)
        return on_device or not self.packages.isdisjoint(COMPILERS)

    @cached_property
    def output_scales(self) -> list[float]:
        """The root mean square of each of the reference's outputs, over the first seeds."""
        outputs = [self.reference.attempt(inputs) for inputs in self.draws]
        count = len(self.expected.tensors)
        alike = [one.split(one.flat) for one in outputs if one and len(one.tensors) == count]
        return [rms(np.concatenate(parts)) for parts in zip(*alike, strict=True)] or [0.0] * count

    @cached_property
    def is_homogeneous(self) -> bool:
        """Whether doubling the first input doubles or quadruples each output, as in a product."""
        output = self.reference.attempt(self.first.probed(probes.scaled(1).on(self.domain.primary)))
        if not output or output.shapes != self.expected.shapes:
            return False
        pairs = zip(output.split(output.flat), output.split(self.expected.flat), strict=True)
        return all(
            any(rms(new - factor * old) <= _PROPORTIONAL_WITHIN * rms(new) for factor in (2, 4))
            for new, old in pairs
        )

    @cached_property
    def wide_type(self) -> str | None:
        """The widest type that the oracle accepts, or None if it takes neither f64 nor f32."""
        for grid in (F64, F32):
            output = self.oracle.attempt(self.first.cast(grid.name), wide=grid is F64)
            if output and output.shapes == self.expected.shapes:
                return grid.name
        return None

    def widened(self, inputs: KernelInputs) -> KernelInputs:
        return inputs.cast(self.wide_type) if self.wide_type else inputs

    def true_values(self, widened: KernelInputs, like: KernelOutput) -> Floats | None:
        """Return the oracle's flat output, or None if it raises or is not the size of ``like``."""
        output = self.oracle.attempt(widened, wide=self.wide_type == F64.name)
        return output.flat if output and output.flat.size == like.flat.size else None

    def computes_in_float64(self, callee: Callee, inputs: KernelInputs | None = None) -> bool:
        """Say whether a function really computes in float64 when it is handed that.

        Its output's type does not show this: it may narrow on the way, as MLX's exponential does.
        But only float64 responds to a tiny nudge in proportion to a larger one.
        """
        start, sizes = (inputs or self.first).cast(F64.name), (0.0, _TINY_NUDGE, _SMALL_NUDGE)
        nudges = [probes.nudge(size, 0).on(self.domain.inexact) for size in sizes]
        runs = [callee.attempt(start.probed(nudge), wide=True) for nudge in nudges]
        outputs = [run for run in runs if run and runs[0] and run.shapes == runs[0].shapes]
        if len(outputs) < len(runs) or coarsest(outputs[0].dtypes) is not F64:
            return False
        tiny, small = ((outputs[n].flat - outputs[0].flat) / sizes[n] for n in (1, 2))
        known = np.isfinite(tiny) & np.isfinite(small) & (small != 0)
        disagreement = np.abs(tiny / small - 1)[known]
        return bool(known.any() and np.percentile(disagreement, 75) < _SLOPES_AGREE)

    @cached_property
    def oracle_is_float64(self) -> bool:
        return self.wide_type == F64.name and self.computes_in_float64(self.oracle)

    @cached_property
    def candidate_is_float64(self) -> bool:
        return self.computes_in_float64(self.candidate)

    @cached_property
    def widens_to_float32(self) -> bool:
        """Whether the oracle gives values finer than 16 bits when it is handed a wider type."""
        values = self.true_values(self.widened(self.first), self.expected)
        return values is not None and not any(fits_format(values, g.name) for g in (F16, BF16))

    @cached_property
    def hidden_precision(self) -> FloatFormat:
        """A narrow format that the reference rounds its inputs or its result to, or else f64."""
        values = self.expected.flat
        fractions = np.unique(values[np.isfinite(values) & (values != np.round(values))])
        if fractions.size < _MIN_FRACTIONS or self.oracle_is_float64:
            return F64
        for grid in (BF16, F16, F32):
            if fits_format(fractions, grid.name):
                return grid
            rounded = self.first.probed(probes.rounded(grid).on(self.domain.inexact))
            again = None if rounded.same_as(self.first) else self.reference.attempt(rounded)
            if again and np.array_equal(again.flat, values, equal_nan=True):
                return grid
        return F64

    def precision(self, inputs: KernelInputs, expected: KernelOutput) -> FloatFormat:
        """Return the format whose rounding a correct kernel may show on some inputs."""
        dtypes = [coarsest(inputs.dtypes).name, *expected.dtypes]
        # No kernel computes in fewer bits than bfloat16 has, whatever it reads or writes.
        dtypes = [BF16.name if dtype.startswith("f8") else dtype for dtype in dtypes]
        if "complex64" in inputs.dtypes or self._candidate_narrows_to_float32:
            dtypes.append(F32.name)
        return coarsest([*dtypes, self.allowed_precision.name, self.hidden_precision.name])

    @property
    def usual_precision(self) -> FloatFormat:
        """The ``precision`` on seed 0."""
        return self.precision(self.first, self.expected)

    @cached_property
    def has_short_range(self) -> bool:
        """Whether the kernel works in float16 or fp8, which leave little room for scaling."""
        dtypes = [*self.expected.dtypes, *self.first.dtypes]
        dtypes += [self.allowed_precision.name, self.hidden_precision.name]
        return any(coarsest([dtype]).min_exponent >= F16.min_exponent for dtype in dtypes)

    @cached_property
    def _candidate_narrows_to_float32(self) -> bool:
        if not self.output:
            return False
        if F32.name in self.output.dtypes:
            return True
        if F64.name not in self.first.dtypes:
            return False
        return bool(self.packages & _NARROWING) and fits_format(self.output.flat, F32.name)

    def terms(self, inputs: KernelInputs, expected: KernelOutput) -> int:
        """Estimate the length of the longest sum: how many input elements reach one output."""
        key = str(inputs.shapes)
        if key not in self._terms:
            fan_in = max(
                (self._fan_in(inputs, n, expected) for n in self.domain.inexact), default=0
            )
            largest = max((values.size for values in inputs.values), default=1)
            longest_axis = max((length for shape in inputs.shapes for length in shape), default=1)
            from_shapes = max(longest_axis, largest // max(1, expected.flat.size))
            self._terms[key] = max(1, min(largest, fan_in or from_shapes))
        return self._terms[key]

    @property
    def usual_terms(self) -> int:
        """The ``terms`` on seed 0."""
        return self.terms(self.first, self.expected)

    def _fan_in(self, inputs: KernelInputs, number: int, expected: KernelOutput) -> int:
        """Estimate how many elements of one input reach an output element.

        A NaN is planted in three places in turn. If it changes a fraction of an output, each
        element of that output depends on about the same fraction of the input.
        """
        size, most = inputs.values[number].size, 0
        for position in {0, size // 2 + size // 7, size - 1} if size else ():
            probe = probes.planted([position], math.nan).on([number])
            output = self.reference.attempt(inputs.probed(probe))
            if output and output.shapes == expected.shapes:
                for changed in expected.split(differs(output.flat, expected.flat).astype(float)):
                    most = max(most, math.ceil(changed.mean() * size) if changed.size else 0)
        return most


def _required(callee: Callee, inputs: KernelInputs, *, wide: bool = False) -> KernelOutput:
    """Call a function without which nothing can be verified."""
    try:
        return callee(inputs, wide=True) if wide else callee.first_call(inputs)
    except UserCodeError as error:
        message = f"on {inputs.label}, the {callee.role} raised {error}"
        raise LogwatchError(message) from error.__cause__
