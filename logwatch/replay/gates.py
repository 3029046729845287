"""Put both sides of a fusion through the five gates of ``replay``.

The sides are run together, so that the true values of each set of inputs are computed only once.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from logwatch.checks import probes
from logwatch.checks.bounds import SHORT_SUM_TERMS
from logwatch.checks.errors import (
    Positions,
    TrueValues,
    accuracy,
    beyond,
    differs,
    error_over_bound,
    most_disputed,
    rms_ratio,
)
from logwatch.checks.generated import EXACT, INPUT_SETS, OperandSpec, generate
from logwatch.checks.non_finite import (
    NON_FINITE_VALUES,
    can_hold_non_finite,
    compare_non_finite,
    non_finite_only,
    random_places,
)
from logwatch.checks.repeatability import RUNS, compare_runs
from logwatch.model.replay import Accuracy, Gate
from logwatch.numerics.arrays import Array, Floats
from logwatch.numerics.formats import FORMATS

#: Narrow accumulators are simulated on this many wrong elements. Each costs a whole sum.
_SIMULATED_ELEMENTS = 16
#: A simulation fits if it leaves at most this fraction of the error unexplained (empirical).
_MAX_UNEXPLAINED = 0.2
#: An exact set of inputs tells rounding from a fault only where rounding to bf16 could change a
#: value by less than this fraction (empirical).
_MAX_USEFUL_BOUND = 0.25
#: Rounding leaves no element this many times further off than the upper quartile (empirical).
_OUTLIER_FACTOR = 30

#: One array of float32 or float64 for each operand, holding only values of the operand's own type.
Operands = Sequence[Array]
#: Runs one side, and returns its output buffer, flat.
KernelFunction = Callable[[Operands], Array]
#: Is called with the name of each set of inputs, and every side's output for it.
Observer = Callable[[str, list[Array]], None]


class KernelSpec(NamedTuple):
    """What both sides are meant to compute."""

    operands: Sequence[OperandSpec]
    #: The output's type.
    dtype: str
    #: The length of the main sum.
    terms: int
    #: Returns the true values for some inputs. If it samples, it includes the given positions.
    oracle: Callable[[Operands, Positions], TrueValues]
    #: Returns what each kind of narrow accumulator gives at some positions, with its description.
    narrow_accumulators: Callable[[Operands, Positions], Sequence[tuple[str, Floats]]]

    def generate(self, input_set: str) -> Operands:
        return generate(input_set, self.operands, self.terms)


@dataclass(slots=True)
class Examined:
    """The measurements and gates of one side."""

    accuracy: list[Accuracy] = field(default_factory=list)
    gates: list[Gate] = field(default_factory=list)
    #: Whether its errors look like rounding on every set of inputs: see ``_looks_like_rounding``.
    only_rounds: bool = True


def examine(
    kernels: Sequence[KernelFunction],
    spec: KernelSpec,
    given: Mapping[str, Callable[[], Operands]],
    observer: Observer,
) -> list[Examined]:
    """Measure kernels on the ``given`` inputs and on generated ones, and decide each gate.

    The first of the given sets must be all positive, because the accumulator gate uses it.
    """
    sides = [Examined() for _ in kernels]
    input_sets = dict(given)
    input_sets |= {name: partial(spec.generate, name) for name in INPUT_SETS}
    accumulator_gates: list[Gate] = []
    for name, make_inputs in input_sets.items():
        inputs = make_inputs()
        outputs = [kernel(inputs) for kernel in kernels]
        observer(name, outputs)
        expected = spec.oracle(inputs, most_disputed(outputs))
        for side, output in zip(sides, outputs, strict=True):
            side.accuracy.append(accuracy(name, output, expected, spec.dtype))
            side.only_rounds &= _looks_like_rounding(side.accuracy[-1], output, expected)
        if not accumulator_gates:
            accumulator_gates = [_accumulator(spec, inputs, output, expected) for output in outputs]
    normal = spec.generate("normal")
    non_finite_gates = _non_finite(kernels, spec, normal)
    for side, kernel, accumulator, non_finite in zip(
        sides, kernels, accumulator_gates, non_finite_gates, strict=True
    ):
        varied = _varied_inputs(side.accuracy)
        if varied.status == "fail" and accumulator.status == "fail":
            reason = "A fault that is not rounding hides it."
            accumulator = Gate(accumulator.name, "undecided", reason)
        repeatability = _repeatability(kernel, spec, normal)
        order = _reduction_order(side.accuracy)
        side.gates = [varied, order, repeatability, accumulator, non_finite]
    return sides


def _looks_like_rounding(measured: Accuracy, output: Array, expected: TrueValues) -> bool:
    """Say whether the errors on one set of inputs are of the kind that rounding leaves.

    Rounding leaves short sums of integers exact, and elsewhere it affects all elements alike.
    """
    if measured.inputs in EXACT:
        return _could_show_a_fault(expected) and not measured.beyond_bound
    if not measured.beyond_bound:
        return True
    excess = error_over_bound(output[expected.positions], expected.values, expected.bound)
    excess = excess[np.isfinite(excess) & (excess > 0)]
    if measured.non_finite or not excess.size:
        return False
    return bool(excess.max() <= _OUTLIER_FACTOR * np.percentile(excess, 75))


def _could_show_a_fault(expected: TrueValues) -> bool:
    """Say whether most elements have a bound that is tight enough for a pass to mean something."""
    sizes = np.abs(expected.values)
    known = np.isfinite(sizes) & (sizes > 0)
    tight = expected.bf16_bound[known] < _MAX_USEFUL_BOUND * sizes[known]
    return bool(known.any() and np.mean(tight) > 0.5)


def _varied_inputs(measured: list[Accuracy]) -> Gate:
    gate = partial(Gate, "varied_inputs")
    if failures := _describe_failures(measured, lambda one: one.beyond_rounding):
        return gate("fail", f"Further off than any rounding explains: {failures}.")
    if all(one.rms is None for one in measured):
        return gate("undecided", "No true value is finite and other than zero.")
    return gate("pass", f"Only rounding shows on {len(measured)} sets of inputs.")


def _reduction_order(measured: list[Accuracy]) -> Gate:
    gate = partial(Gate, "reduction_order")
    if failures := _describe_failures(measured, lambda one: one.beyond_bound):
        return gate("fail", f"Further off than a reordered sum: {failures}.")
    return gate("pass", "Every element is within the bound of a reordered sum.")


def _describe_failures(measured: list[Accuracy], count: Callable[[Accuracy], int]) -> str:
    """Describe the set of inputs with the most failing elements, or return "" if none fail."""
    failed = sorted(filter(count, measured), key=count, reverse=True)
    if not failed:
        return ""
    worst, more = failed[0], len(failed) - 1
    others = f", and some on {more} other {'set' if more == 1 else 'sets'}" if more else ""
    return f"{count(worst):,} of {worst.elements:,} elements on the {worst.inputs} inputs{others}"


def _repeatability(kernel: KernelFunction, spec: KernelSpec, inputs: Operands) -> Gate:
    def within_rounding(first: Array, other: Array) -> bool:
        expected = spec.oracle(inputs, most_disputed([first, other]))
        first, other = first[expected.positions], other[expected.positions]
        # Each run may be off by the bound, in opposite directions.
        bound = 2 * expected.bound
        apart = beyond(first, other, bound) | beyond(other, first, bound)
        return not (differs(first, other) & apart).any()

    gate = partial(Gate, "repeatability")
    varying, is_rounding = compare_runs((kernel(inputs) for _ in range(RUNS)), within_rounding)
    if not is_rounding:
        return gate("fail", f"{varying:,} elements differ between runs, some widely.")
    if varying:
        return gate("pass", f"{varying:,} elements differ between runs, as a reordered sum may.")
    return gate("pass", f"{RUNS} runs gave the same values.")


def _accumulator(spec: KernelSpec, inputs: Operands, output: Array, expected: TrueValues) -> Gate:
    """Fail if a simulated narrow accumulator reproduces the elements that are beyond the bound."""
    gate = partial(Gate, "accumulator_width")
    if spec.terms < SHORT_SUM_TERMS or spec.dtype not in FORMATS:
        return gate("not_applicable", "The sum is exact, or too short to show it.")
    values = output[expected.positions]
    wrong = np.flatnonzero(beyond(values, expected.values, expected.bound))
    if not wrong.size:
        return gate("pass", "Sums of positive terms lose nothing to a narrow accumulator.")
    chosen = wrong[np.linspace(0, wrong.size - 1, min(_SIMULATED_ELEMENTS, wrong.size)).astype(int)]
    simulations = spec.narrow_accumulators(inputs, expected.positions[chosen])
    with np.errstate(all="ignore"):
        errors = values[chosen] - expected.values[chosen]
        fits = [(rms_ratio(values[chosen] - sums, errors), how) for how, sums in simulations]
    fits = [(unexplained, how) for unexplained, how in fits if unexplained <= _MAX_UNEXPLAINED]
    if not fits:
        return gate("undecided", "No narrow accumulator that was simulated gives its values.")
    return gate("fail", f"Its values are as if it {min(fits)[1]}.")


def _non_finite(kernels: Sequence[KernelFunction], spec: KernelSpec, clean: Operands) -> list[Gate]:
    gate = partial(Gate, "non_finite")
    inputs = _with_non_finite(spec, clean)
    if inputs is None or spec.dtype not in FORMATS:
        return [gate("not_applicable", "Its types hold no NaN and infinities.") for _ in kernels]
    outputs = [kernel(inputs) for kernel in kernels]
    disputed = most_disputed([non_finite_only(output) for output in outputs])
    expected, before = spec.oracle(inputs, disputed), spec.oracle(clean, disputed)
    # An element that may overflow, or has no value even on clean inputs, can come out either way.
    certain = np.isfinite(before.values) & np.isfinite(before.bf16_bound)
    certain &= ~np.isfinite(expected.values) | np.isfinite(expected.bound)
    true = expected.values
    if not FORMATS[spec.dtype].has_infinity:
        true = np.where(np.isinf(true), np.nan, true)
    gates = []
    for output in outputs:
        mismatch = compare_non_finite(output[expected.positions], true)
        if wrong := int((certain & mismatch.of_any_kind).sum()):
            reason = f"{wrong:,} elements differ from float64 in being NaN, infinite or finite."
            gates.append(gate("fail", reason))
        else:
            gates.append(gate("pass", "NaN and infinities come out where float64 has them."))
    return gates


def _with_non_finite(spec: KernelSpec, clean: Operands) -> Operands | None:
    """Plant a NaN and both infinities in the largest operand that can hold them, if any can."""
    able = [n for n, operand in enumerate(spec.operands) if can_hold_non_finite(operand.dtype)]
    if not able:
        return None
    inputs, largest = list(clean), max(able, key=lambda number: clean[number].size)
    places = random_places(clean[largest].size, len(NON_FINITE_VALUES), seed=0)
    probe = probes.planted(places, NON_FINITE_VALUES[: len(places)])
    inputs[largest] = np.asarray(probe.change(clean[largest]))
    return inputs
