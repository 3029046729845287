"""Put kernels through the gates. Each set of inputs and its true values serve them all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from logwatch.checks import inputs as generated
from logwatch.checks.errors import accuracy, beyond, classes, differs, disputed
from logwatch.checks.problem import Array, KernelFunction, KernelSpec, Operands, TrueValues
from logwatch.model.replay import Accuracy, Gate
from logwatch.numerics.formats import FORMATS

REPEATS = 5
#: In a shorter sum, a narrow accumulator need not show.
MIN_TERMS = 64
_SIMULATED = 16
#: A simulation fits when it leaves no more than this share of the error unexplained.
_FIT = 0.2
#: The sparse inputs tell rounding from faults only where they hold the error below this share.
_TELLING = 0.25
#: Rounding leaves no element so many times further off than most.
_OUTLIER = 30

#: Told the name of a set of inputs, and each kernel's output.
Observer = Callable[[str, list[Array]], None]


@dataclass(slots=True)
class Examined:
    """What became of one kernel."""

    accuracy: list[Accuracy] = field(default_factory=list)
    gates: list[Gate] = field(default_factory=list)
    #: Whether its errors have the marks of rounding on every set of inputs: see ``_like_rounding``.
    only_rounds: bool = True


def examine(
    kernels: Sequence[KernelFunction],
    problem: KernelSpec,
    given: Mapping[str, Callable[[], Operands]],
    observer: Observer | None = None,
) -> list[Examined]:
    """Measure kernels on the ``given`` inputs and on generated ones, and judge each gate.

    The first of the given inputs must be all positive, as those bring out a narrow accumulator.
    """
    found = [Examined() for _ in kernels]
    makers = dict(given)
    makers |= {kind: partial(generated.draw, problem, kind) for kind in generated.KINDS}
    widths: list[Gate] = []
    for name, make in makers.items():
        inputs = make()
        outputs = [kernel(inputs) for kernel in kernels]
        if observer:
            observer(name, outputs)
        expected = problem.oracle(inputs, disputed(outputs))
        for one, output in zip(found, outputs, strict=True):
            one.accuracy.append(accuracy(name, output, expected, problem.dtype))
            one.only_rounds &= _like_rounding(one.accuracy[-1], output, expected)
        widths = widths or [_accumulator(problem, inputs, output, expected) for output in outputs]
    normal = generated.draw(problem, "normal")
    masks = _non_finite(kernels, problem, normal)
    for one, kernel, width, mask in zip(found, kernels, widths, masks, strict=True):
        varied = _varied(one.accuracy)
        if varied.status == "fail" and width.status == "fail":
            width = Gate(width.name, "undecided", "A fault that is not rounding hides it.")
        one.gates = [varied, _order(one.accuracy), _repeats(kernel, problem, normal), width, mask]
    return found


def _like_rounding(measured: Accuracy, output: Array, expected: TrueValues) -> bool:
    """Rounding spares short sums of whole numbers, and is spread over the others' elements."""
    if measured.inputs in generated.EXACT:
        return _is_telling(expected) and not measured.beyond_bound
    if not measured.beyond_bound:
        return True
    with np.errstate(all="ignore"):
        excess = np.abs(output[expected.positions] - expected.values) / expected.bound
    excess = excess[np.isfinite(excess) & (excess > 0)]
    if measured.non_finite or not excess.size:
        return False
    return bool(excess.max() <= _OUTLIER * np.percentile(excess, 75))


def _is_telling(expected: TrueValues) -> bool:
    sizes = np.abs(expected.values)
    seen = np.isfinite(sizes) & (sizes > 0)
    return bool(seen.any() and np.mean(expected.any_rounding[seen] < _TELLING * sizes[seen]) > 0.5)


def _varied(measured: list[Accuracy]) -> Gate:
    if failed := _failures(measured, lambda one: one.beyond_rounding):
        return Gate("varied_inputs", "fail", f"Further off than any rounding explains: {failed}.")
    if all(one.rms is None for one in measured):
        return Gate("varied_inputs", "undecided", "No true value is finite and other than zero.")
    return Gate("varied_inputs", "pass", f"Only rounding shows on {len(measured)} sets of inputs.")


def _order(measured: list[Accuracy]) -> Gate:
    if failed := _failures(measured, lambda one: one.beyond_bound):
        return Gate("reduction_order", "fail", f"Further off than a reordered sum: {failed}.")
    return Gate("reduction_order", "pass", "Every element is within the bound of a reordered sum.")


def _failures(measured: list[Accuracy], count: Callable[[Accuracy], int]) -> str:
    failed = sorted(filter(count, measured), key=count, reverse=True)
    if not failed:
        return ""
    worst, more = failed[0], len(failed) - 1
    others = f", and some on {more} other {'set' if more == 1 else 'sets'}" if more else ""
    return f"{count(worst):,} of {worst.elements:,} elements on the {worst.inputs} inputs{others}"


def _repeats(kernel: KernelFunction, problem: KernelSpec, inputs: Operands) -> Gate:
    gate, first, varying = partial(Gate, "repeatability"), kernel(inputs), 0
    for _ in range(REPEATS - 1):
        again = kernel(inputs)
        changed = int(differs(first, again).sum())
        if changed:
            varying = max(varying, changed)
            expected = problem.oracle(inputs, disputed([first, again]))
            at = expected.positions
            if (differs(first[at], again[at]) & _apart(first[at], again[at], expected)).any():
                return gate("fail", f"{changed:,} elements differ between runs, some widely.")
    if varying:
        return gate("pass", f"{varying:,} elements differ between runs, as a reordered sum may.")
    return gate("pass", f"{REPEATS} runs gave the same values.")


def _apart(one: Array, other: Array, expected: TrueValues) -> Array:
    bound = 2 * expected.bound
    return beyond(one, other, bound) | beyond(other, one, bound)


def _accumulator(
    problem: KernelSpec, inputs: Operands, output: Array, expected: TrueValues
) -> Gate:
    gate = partial(Gate, "accumulator_width")
    if problem.terms < MIN_TERMS or problem.dtype not in FORMATS:
        return gate("not_applicable", "The sum is exact, or too short to show it.")
    values = output[expected.positions]
    off = np.flatnonzero(beyond(values, expected.values, expected.bound))
    if not off.size:
        return gate("pass", "Sums of positive terms lose nothing to a narrow accumulator.")
    chosen = off[np.linspace(0, off.size - 1, min(_SIMULATED, off.size)).astype(int)]
    ways = problem.narrowed(inputs, expected.positions[chosen]) if problem.narrowed else []
    with np.errstate(all="ignore"):
        error = np.linalg.norm(values[chosen] - expected.values[chosen])
        left = [(float(np.linalg.norm(values[chosen] - sums) / error), way) for way, sums in ways]
    fitting = [(share, way) for share, way in left if share <= _FIT]
    if not fitting:
        return gate("undecided", "No narrow accumulator that was simulated gives its values.")
    return gate("fail", f"Its values are as if it {min(fitting)[1]}.")


def _non_finite(
    kernels: Sequence[KernelFunction], problem: KernelSpec, clean: Operands
) -> list[Gate]:
    gate = partial(Gate, "non_finite")
    inputs = generated.with_non_finite(problem, clean)
    if inputs is None or problem.dtype not in FORMATS:
        return [gate("not_applicable", "Its types hold no NaN and infinities.") for _ in kernels]
    outputs = [kernel(inputs) for kernel in kernels]
    wanted = disputed([classes(output) for output in outputs])
    expected, before = problem.oracle(inputs, wanted), problem.oracle(clean, wanted)
    # What overflows or has no value anyway may come out either way.
    sure = np.isfinite(before.values) & np.isfinite(before.any_rounding)
    sure &= ~np.isfinite(expected.values) | np.isfinite(expected.bound)
    true = classes(expected.values)
    if problem.dtype.endswith("fn"):
        true = np.where(true, 3.0, 0.0)
    gates = []
    for output in outputs:
        wrong = int((sure & (classes(output[expected.positions]) != true)).sum())
        if wrong:
            reason = f"{wrong:,} elements differ from float64 in being NaN, infinite or finite."
            gates.append(gate("fail", reason))
        else:
            gates.append(gate("pass", "NaN and infinities come out where float64 has them."))
    return gates
