"""The two sides, and what can be learnt of them by calling: their precision, and their truth."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from logwatch.checks.errors import differs, rms
from logwatch.model.errors import LogwatchError
from logwatch.numerics.arrays import Floats, round_to
from logwatch.numerics.formats import BF16, F16, F32, F64, FloatFormat
from logwatch.verification import bounds
from logwatch.verification.arrays import HOST, Tensor
from logwatch.verification.calls import Callee, UserCodeError, packages_of
from logwatch.verification.domain import domain_of
from logwatch.verification.input_maker import InputMaker
from logwatch.verification.values import KernelInputs, KernelOutput

#: So many seeds show what the inputs are like.
DRAWS = 8
#: These compute in float32 when they are handed float64.
_NARROWING = {"jax", "jaxlib", "mlx"}
#: These may flush subnormal numbers, and bring approximations of their own.
COMPILERS = _NARROWING | {"tvm", "tvm_ffi", "triton", "cupy", "numba", "tensorflow", "ctypes"}
_SMALL_STEP, _LARGE_STEP = 2.0**-38, 2.0**-14
#: Fewer fractions than this lie on a narrow grid by chance.
_TELLING = 8


class KernelPair:
    def __init__(
        self,
        candidate: Callable[..., Any],
        reference: Callable[..., Any],
        make_inputs: Callable[..., Any],
        truth: Callable[..., Any] | None,
    ) -> None:
        self.maker = InputMaker(make_inputs)
        self.draws = [self.draw(seed) for seed in range(DRAWS)]
        self.first = self.draws[0]
        self.domain = domain_of(self.draws)
        self.candidate = Callee(candidate, "candidate", self.first)
        self.reference = Callee(reference, "reference", self.first)
        self.expected = _required(self.reference, self.first)
        #: What is run in a wider type for the true values.
        self.oracle = self.reference
        if truth is not None:
            self.oracle = Callee(truth, "truth", self.first)
            true = _required(self.oracle, self.first.cast(F64.name), wide=True)
            if true.shapes != self.expected.shapes:
                raise LogwatchError(f"truth returns {true}, and the reference {self.expected}")
        try:
            self.output: KernelOutput | None = self.candidate.first_call(self.first)
        except UserCodeError:
            self.output = None
        #: The precision that the caller allows, whatever the types say.
        self.allowed: FloatFormat = F64
        self._terms: dict[str, int] = {}
        #: Inputs with long sums, by their type, which several gates use.
        self.lengthened: dict[str | None, list[KernelInputs]] = {}

    def draw(self, seed: int) -> KernelInputs:
        try:
            return self.maker.draw(seed)
        except UserCodeError as error:
            raise LogwatchError(f"on seed {seed}, make_inputs raised {error}") from error.__cause__

    @cached_property
    def reached(self) -> list[Any]:
        return self.candidate.reached(self.first)

    @cached_property
    def packages(self) -> set[str]:
        """The packages that the candidate uses."""
        return packages_of(self.reached)

    @property
    def is_compiled(self) -> bool:
        """Whether the candidate runs on a backend that may trade exactness for speed."""
        elsewhere = any(str(one.device or HOST) != HOST for one in self.first.tensors)
        return elsewhere or not self.packages.isdisjoint(COMPILERS)

    @cached_property
    def scales(self) -> list[float]:
        """The usual size of each output."""
        outputs = [self.reference.attempt(inputs) for inputs in self.draws]
        count = len(self.expected.tensors)
        alike = [one.split(one.flat) for one in outputs if one and len(one.tensors) == count]
        return [rms(np.concatenate(parts)) for parts in zip(*alike, strict=True)] or [0.0] * count

    @cached_property
    def is_homogeneous(self) -> bool:
        """Whether a larger first input just gives a larger copy of the output, as in a product."""
        output = self.reference.attempt(self.first.scaled(self.domain.primary, 2))
        if not output or output.shapes != self.expected.shapes:
            return False
        pairs = zip(output.split(output.flat), output.split(self.expected.flat), strict=True)
        return all(any(rms(a - n * b) <= 1e-3 * rms(a) for n in (2, 4)) for a, b in pairs)

    @cached_property
    def wide_type(self) -> str | None:
        """The widest type in which the oracle runs, or None if it takes only its own."""
        for grid in (F64, F32):
            output = self.oracle.attempt(self.first.cast(grid.name), wide=grid is F64)
            if output and output.shapes == self.expected.shapes:
                return grid.name
        return None

    def widened(self, inputs: KernelInputs) -> KernelInputs:
        return inputs.cast(self.wide_type) if self.wide_type else inputs

    def true_values(self, widened: KernelInputs, like: KernelOutput) -> Floats | None:
        output = self.oracle.attempt(widened, wide=self.wide_type == F64.name)
        return output.flat if output and output.flat.size == like.flat.size else None

    def is_float64(self, callee: Callee, inputs: KernelInputs | None = None) -> bool:
        """Say whether a function really computes in float64 when it is handed that.

        Its output's type does not tell: it may narrow on the way, as MLX's exponential does. But
        only float64 answers a tiny nudge in proportion to a larger one.
        """
        start, which = (inputs or self.first).cast(F64.name), self.domain.inexact
        steps = (0.0, _SMALL_STEP, _LARGE_STEP)
        runs = [callee.attempt(bounds.nudged(start, which, step, 0), wide=True) for step in steps]
        outputs = [run for run in runs if run and runs[0] and run.shapes == runs[0].shapes]
        if len(outputs) < len(runs) or bounds.coarsest(_types(outputs[0])) is not F64:
            return False
        small, large = ((outputs[n].flat - outputs[0].flat) / steps[n] for n in (1, 2))
        seen = np.isfinite(small) & np.isfinite(large) & (large != 0)
        return bool(seen.any() and np.percentile(np.abs(small / large - 1)[seen], 75) < 0.05)

    @cached_property
    def oracle_is_float64(self) -> bool:
        return self.wide_type == F64.name and self.is_float64(self.oracle)

    @cached_property
    def widens_to_float32(self) -> bool:
        """Whether a narrow reference gives finer values when it is handed a wider type."""
        values = self.true_values(self.widened(self.first), self.expected)
        grids = (F16.name, BF16.name)
        return values is not None and all(differs(round_to(values, g), values).any() for g in grids)

    @cached_property
    def candidate_is_float64(self) -> bool:
        return self.is_float64(self.candidate)

    @cached_property
    def hidden_precision(self) -> FloatFormat:
        """The narrow type that the reference rounds its inputs or its result to, unasked."""
        values = self.expected.flat
        values = np.unique(values[np.isfinite(values) & (values != np.round(values))])
        if values.size < _TELLING or self.oracle_is_float64:
            return F64
        for grid in (BF16, F16, F32):
            if (round_to(values, grid.name) == values).all():
                return grid
            rounded = self.first.changed(self.domain.inexact, partial(_rounded, grid))
            again = None if rounded.same_as(self.first) else self.reference.attempt(rounded)
            if again and np.array_equal(again.flat, self.expected.flat, equal_nan=True):
                return grid
        return F64

    def precision(self, inputs: KernelInputs, expected: KernelOutput) -> FloatFormat:
        """Return the format whose rounding a right kernel may show on some inputs."""
        given = bounds.coarsest([tensor.dtype for tensor in inputs.tensors])
        # Nothing computes in fewer bits than bfloat16, whatever it reads or writes.
        names = [given.name, *_types(expected)]
        names = [BF16.name if name.startswith("f8") else name for name in names]
        if any(tensor.dtype == "complex64" for tensor in inputs.tensors):
            names.append(F32.name)
        if self._narrows_float64:
            names.append(F32.name)
        return bounds.coarsest([*names, self.allowed.name, self.hidden_precision.name])

    @cached_property
    def is_short_of_range(self) -> bool:
        """Whether the kernel works in float16 or fp8, which leave little room for scaling."""
        names = [*_types(self.expected), *(tensor.dtype for tensor in self.first.tensors)]
        names += [self.allowed.name, self.hidden_precision.name]
        return any(bounds.coarsest([name]).min_exponent >= F16.min_exponent for name in names)

    @cached_property
    def _narrows_float64(self) -> bool:
        if not self.output:
            return False
        if F32.name in _types(self.output):
            return True
        if not any(tensor.dtype == F64.name for tensor in self.first.tensors):
            return False
        jax = self.packages & _NARROWING
        values = self.output.flat
        return bool(jax) and not differs(round_to(values, F32.name), values).any()

    def terms(self, inputs: KernelInputs, expected: KernelOutput) -> int:
        """Estimate the length of the longest sum: how many inputs reach one output."""
        key = str(inputs.shapes)
        if key not in self._terms:
            reaches = [self._reach(inputs, number, expected) for number in self.domain.inexact]
            largest = max((tensor.values.size for tensor in inputs.tensors), default=1)
            sides = max((side for shape in inputs.shapes for side in shape), default=1)
            guess = max(sides, largest // max(1, expected.flat.size))
            self._terms[key] = max(1, min(largest, max(reaches, default=0) or guess))
        return self._terms[key]

    def _reach(self, inputs: KernelInputs, number: int, expected: KernelOutput) -> int:
        size, most = inputs.tensors[number].values.size, 0
        for position in {0, size // 2 + size // 7, size - 1} if size else ():
            values = inputs.tensors[number].values.copy()
            values.flat[position] = math.nan
            spoilt = self.reference.attempt(inputs.with_values(number, values))
            if spoilt and spoilt.shapes == expected.shapes:
                for touched in expected.split(differs(spoilt.flat, expected.flat).astype(float)):
                    most = max(most, math.ceil(touched.mean() * size) if touched.size else 0)
        return most


def _rounded(grid: FloatFormat, tensor: Tensor) -> Floats:
    return round_to(tensor.values, grid.name)


def _types(output: KernelOutput) -> list[str]:
    return [tensor.dtype for tensor in output.tensors]


def _required(callee: Callee, inputs: KernelInputs, *, wide: bool = False) -> KernelOutput:
    try:
        return callee(inputs, wide=True) if wide else callee.first_call(inputs)
    except UserCodeError as error:
        message = f"on {inputs.label}, the {callee.role} raised {error}"
        raise LogwatchError(message) from error.__cause__
