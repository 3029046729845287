"""Find out from a function's values whether it is a matmul, a row sum or a running sum.

All are modelled as the product of two factors, on which the registered faults can be simulated.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations, product
from typing import Any

import numpy as np

from logwatch.checks.errors import rms
from logwatch.model.errors import LogwatchError
from logwatch.numerics.arrays import Floats
from logwatch.numerics.formats import F64
from logwatch.verification import arrays
from logwatch.verification.arrays import Library, Tensor
from logwatch.verification.calls import Callee, UserCodeError, guarded, takes
from logwatch.verification.trial import TrialRun
from logwatch.verification.values import KernelInputs, KernelOutput

#: Only so many inputs are tried as factors, as the number of their orders grows fast.
_MAX_MATRICES = 4
#: A running sum is a product with a triangle of ones, up to this length.
_MAX_RUNNING = 2048
#: A model that is further than this share from the values is not worth a closer look.
_MAX_ROUGH_ERROR = 0.25

#: Gives the two factors from the inputs' values.
Factors = Callable[[list[Floats]], tuple[Floats, Floats]]


class Epilogue:
    """The caller's function of the product, which may take the kernel's inputs after that."""

    def __init__(self, function: Callable[..., Any], first: KernelInputs, product: Floats) -> None:
        self._function = function
        self._wants_inputs = not takes(function, product)
        self._library: Library = "numpy"
        errors = []
        # Keep the first array library whose arrays the function accepts.
        for library in arrays.libraries():
            self._library = library
            try:
                self(product, first)
            except UserCodeError as error:
                errors.append(error)
            else:
                return
        raise errors[0]

    def __call__(self, product: Floats, inputs: KernelInputs) -> Floats:
        with arrays.float64_allowed(), guarded():
            given = [arrays.build(Tensor(product, F64.name, self._library))]
            if self._wants_inputs:
                built = inputs.cast(F64.name).build(self._library)
                given += built.values() if isinstance(built, dict) else built
            return np.asarray(arrays.read(self._function(*given)).values, np.float64)


@dataclass(frozen=True)
class MatmulModel:
    """``epilogue(relu(scale * left @ right + bias))``, where all but the product is optional."""

    name: str
    #: None where the caller gives the product, as ``given``.
    factors: Factors | None
    given: Callee | None = None
    scale: float = 1.0
    #: The position of the input that is the bias.
    bias: int | None = None
    relu: bool = False
    epilogue: Epilogue | None = None

    def product(self, inputs: KernelInputs) -> Floats:
        if self.given:
            return self.given(inputs.cast(F64.name), wide=True).tensors[0].values
        assert self.factors
        left, right = self.factors([tensor.values for tensor in inputs.tensors])
        return np.asarray(left @ right, np.float64)

    def finish(self, product: Floats, inputs: KernelInputs) -> Floats:
        if self.epilogue:
            return self.epilogue(product, inputs)
        values = product * self.scale
        if self.bias is not None:
            values = values + inputs.tensors[self.bias].values
        return np.maximum(values, 0) if self.relu else values

    def values(self, inputs: KernelInputs) -> Floats | None:
        """Return the output in float64, flat, or None for inputs that it does not suit."""
        try:
            return self.finish(self.product(inputs), inputs).ravel()
        except (UserCodeError, ValueError, IndexError):
            return None

    def gives(self, trial: TrialRun, output: KernelOutput) -> bool:
        """Say whether a side's output is this operation's, to within rounding."""
        values = self.values(trial.inputs)
        if values is None or values.size != output.flat.size or not np.isfinite(values).all():
            return False
        return trial.matches_model(output.flat, values, self.values)


def recognise(
    trials: list[TrialRun],
    side: Callable[[TrialRun], KernelOutput],
    epilogue: Callable[..., Any] | None = None,
    given: Callee | None = None,
) -> MatmulModel | None:
    """Return the simplest operation that gives one side's values, in every trial."""
    inputs, output = trials[0].inputs, side(trials[0])
    if len(output.tensors) > 1 or not output.tensors[0].is_float:
        return None
    errors: list[UserCodeError] = []
    for plain in (
        [MatmulModel("the given product", None, given)] if given else _products(inputs, output)
    ):
        try:
            sums = plain.product(inputs)
            if epilogue:
                forms = [replace(plain, epilogue=Epilogue(epilogue, inputs, sums))]
            else:
                forms = list(_usual_epilogues(plain, inputs, sums))
        except UserCodeError as error:
            errors.append(error)
            continue
        for form in forms:
            rough = form.finish(sums, inputs).ravel()
            is_near = rough.size == output.flat.size
            is_near = is_near and rms(rough - output.flat) <= _MAX_ROUGH_ERROR * rms(output.flat)
            if is_near and all(form.gives(trial, side(trial)) for trial in trials):
                return form
    if errors and given:
        raise LogwatchError(f"the product or the epilogue raised {errors[0]}")
    return None


def _products(inputs: KernelInputs, output: KernelOutput) -> Iterator[MatmulModel]:
    """Yield the products of the inputs that have the output's shape, apart from axes of 1."""
    values = [tensor.values for tensor in inputs.tensors]
    shape = tuple(side for side in output.shapes[0] if side > 1)
    for name, factors in _factorings(inputs):
        with suppress(ValueError, IndexError):
            left, right = factors(values)
            batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
            sides = (*batch, left.shape[-2], right.shape[-1])
            if left.shape[-1] == right.shape[-2] and tuple(s for s in sides if s > 1) == shape:
                yield MatmulModel(name, factors)


def _factorings(inputs: KernelInputs) -> Iterator[tuple[str, Factors]]:
    """Yield every way to multiply or sum the inputs, each with its name, the simplest first."""
    tensors = inputs.tensors
    usable = [n for n, one in enumerate(tensors) if one.values.ndim and one.is_float]
    usable = sorted(usable, key=lambda n: tensors[n].values.ndim < 2)[:_MAX_MATRICES]
    matrices = [number for number in usable if tensors[number].values.ndim > 1]
    for length, among in ((2, usable), (3, matrices)):
        for order, transposes in product(
            permutations(among, length), product((0, 1), repeat=length)
        ):
            yield "a matmul" if length == 2 else "a chain of matmuls", _chain(order, transposes)
    for number, transposed in product(usable[:1], (0, 1)):
        yield "a matmul", _chain((number, number), (transposed, 1 - transposed))
        yield "a sum", _summed(number, transposed, running=False)
        yield "a running sum", _summed(number, transposed, running=True)
    for number in usable[:1]:
        yield "a sum", _summed(number, None, running=False)


def _as_matrix(values: Floats, transposed: int) -> Floats:
    matrix = np.atleast_2d(values)
    return matrix.swapaxes(-1, -2) if transposed else matrix


def _chain(order: tuple[int, ...], transposes: tuple[int, ...]) -> Factors:
    def factors(values: list[Floats]) -> tuple[Floats, Floats]:
        *first, last = (
            _as_matrix(values[n], transposed)
            for n, transposed in zip(order, transposes, strict=True)
        )
        return first[0] @ first[1] if first[1:] else first[0], last

    return factors


def _summed(number: int, transposed: int | None, *, running: bool) -> Factors:
    """Write a sum as a product with ones: along rows, along columns, or (for None) over all."""

    def factors(values: list[Floats]) -> tuple[Floats, Floats]:
        left = (
            values[number].reshape(1, -1)
            if transposed is None
            else _as_matrix(values[number], transposed)
        )
        length = left.shape[-1]
        if running and length > _MAX_RUNNING:
            raise ValueError("too long")
        ones = np.triu(np.ones((length, length))) if running else np.ones((length, 1))
        return (ones.T, left.swapaxes(-1, -2)) if transposed else (left, ones)

    return factors


def _usual_epilogues(
    plain: MatmulModel, inputs: KernelInputs, sums: Floats
) -> Iterator[MatmulModel]:
    """Yield the product with each usual scale, each input that could be a bias, and a ReLU."""
    terms = (
        plain.factors([one.values for one in inputs.tensors])[0].shape[-1] if plain.factors else 1
    )
    scales = dict.fromkeys([1.0, *inputs.numbers, 1 / terms, 1 / math.sqrt(terms), 0.5, 2.0])
    biases: list[int | None] = [None]
    for number, shape in enumerate(inputs.shapes):
        with suppress(ValueError):
            biases += [number] * (np.broadcast_shapes(shape, sums.shape) == sums.shape)
    for relu, scale, bias in product((False, True), scales, biases):
        yield replace(plain, scale=scale, bias=bias, relu=relu)
