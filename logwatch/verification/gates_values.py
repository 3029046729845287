"""Gates that change the inputs' values: CMP-01, ORD-01 and ORD-03."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from logwatch.checks.errors import rms
from logwatch.numerics.arrays import Floats
from logwatch.numerics.formats import F32
from logwatch.verification import gates_forms
from logwatch.verification.arrays import Tensor
from logwatch.verification.gate_outcome import (
    NO_FLOATS,
    GateOutcome,
    describe_element,
    first_failure,
    not_applicable,
)
from logwatch.verification.pair import KernelPair
from logwatch.verification.trial import Mask, TrialRun
from logwatch.verification.values import KernelInputs

#: Powers of two for all inputs together, and for the first alone, which leave room for products.
_SCALES = (-4, 4, -10, 10), (-8, -20, 7, 20)
_NARROW_SCALES = (-4, 2, 4), (-8, 7)
_CONSTANTS, _NARROW_CONSTANTS = (1.0, 1e6, 1e-6), (1.0, 100.0, 1e-2)
#: A common offset takes up this share of a type's bits, and leaves the rest to the spread.
_OFFSET_BITS = 0.46
#: A difference of this share of the output is another choice, and no rounding of the same one.
_ANOTHER_CHOICE = 0.25


def varied_values(pair: KernelPair) -> GateOutcome:
    drawn = (TrialRun(pair, inputs) for inputs in pair.draws)
    trials = chain(drawn, _changed(pair, chain(_scaled(pair), _constant(pair))), _signed(pair))
    kinds = "seeds, scales, constants and signs" if pair.domain.free else "seeds"
    outcome = first_failure(trials, f"Only rounding shows on {{}}: {kinds}.")
    if outcome.status == "passed" and (warning := _other_ties(pair)):
        outcome.warning, outcome.may_be_bug = warning, True
    return outcome


def _other_ties(pair: KernelPair) -> str | None:
    """The bound excuses either choice at a tie, and many an operation does leave that open."""
    first, free = pair.first, pair.domain.free
    halves = first.changed(free, lambda one: np.round(2 * one.values) / 2, "rounded to halves")
    trial = TrialRun(pair, halves, like=first)
    if not free or not (far := _far_apart(trial)).any() or _far_apart(TrialRun(pair, first)).any():
        return None
    example = describe_element(trial.element(far, np.ones(far.shape)), len(trial.expected.tensors))
    return (
        f"The sides break ties differently: on {first.label} rounded to halves, the candidate "
        f"gives {example}. That is a bug if the operation prescribes the choice."
    )


def _far_apart(trial: TrialRun) -> Mask:
    like = trial.expected
    if not trial.has_values:
        return np.zeros(like.flat.shape, bool)
    sizes = like.spread([rms(part) for part in like.split(like.flat)])
    allowed = like.floats * _ANOTHER_CHOICE * np.maximum(sizes, np.abs(like.flat))
    return np.asarray(np.abs(trial.output.flat - like.flat) > allowed)


def long_sums(pair: KernelPair) -> GateOutcome:
    if not pair.domain.free:
        longer = [TrialRun(pair, inputs) for inputs in gates_forms.lengthened(pair)]
        if longer := [trial for trial in longer if not trial.candidate_raised]:
            return first_failure(longer, "Right on {} of greater length.")
        return not_applicable(NO_FLOATS)
    if pair.terms(pair.first, pair.expected) == 1:
        return not_applicable("No output is a sum of several inputs.")
    random, free, trials = np.random.default_rng(1), pair.domain.free, []

    def ranging(tensor: Tensor) -> Floats:
        reach = 4 if pair.is_short_of_range else 8
        return np.asarray(tensor.values * np.exp2(random.uniform(-reach, 0, tensor.values.shape)))

    for start in [pair.first, *gates_forms.lengthened(pair)]:
        label = start.label
        cases = [
            start,
            start.changed(free, lambda one: np.abs(one.values), f"{label} made positive"),
            start.changed(free, ranging, f"{label} spread over a wide range"),
            start.changed(pair.domain.primary, _ascending, f"{label} with its rows sorted"),
        ]
        trials.append(_changed(pair, ((case, False) for case in cases), start))
    return first_failure(chain(*trials), "Within the bound of a reordered sum on {}.")


def cancellation(pair: KernelPair) -> GateOutcome:
    if not pair.domain.free:
        return not_applicable(NO_FLOATS)
    first, primary = pair.first, pair.domain.primary
    bits = pair.precision(first, pair.expected).precision
    cases: list[tuple[KernelInputs, bool]] = []
    for small in (1e-7, *([2.0**-8] if bits >= F32.precision else [])):
        cycle = [1, small, 1 if primary[0] in pair.domain.positive else -1, small]
        values = np.resize(cycle, first.shapes[primary[0]])
        label = f"a first input that cycles through {', '.join(f'{one:g}' for one in cycle)}"
        cases.append((first.with_values(primary[0], values, label), True))
    times = 2 ** int(_OFFSET_BITS * bits)
    values = first.tensors[primary[0]].values
    for sign in (1,) if primary[0] in pair.domain.positive else (1, -1):
        offset = sign * times * rms(values - values.mean())
        label = f"{first.label} with {offset:.4g} added to the first input"
        cases.append((first.with_values(primary[0], values + offset, label), True))
    success = "Sums that cancel are within the bound of a reordered sum, on {}."
    if pair.domain.free[1:]:
        success += " Cancellation between two inputs, as in x*x - 2*x*y + y*y, is not tried."
    return first_failure(_changed(pair, cases), success)


def _changed(
    pair: KernelPair, cases: Iterable[tuple[KernelInputs, bool]], like: KernelInputs | None = None
) -> Iterator[TrialRun]:
    """A candidate that turns made-up inputs down has a domain of its own, and no fault."""
    for inputs, is_regular in cases:
        trial = TrialRun(pair, inputs, is_regular=is_regular, like=like or pair.first)
        # Which shapes it takes is another gate's matter.
        if not (
            trial.is_rejected or (trial.candidate_raised and inputs.shapes != pair.first.shapes)
        ):
            yield trial


def _ascending(tensor: Tensor) -> Floats:
    return np.sort(tensor.values) if tensor.values.ndim else tensor.values


def _scaled(pair: KernelPair) -> Iterator[tuple[KernelInputs, bool]]:
    first, every = pair.first, pair.domain.scalable
    together, alone = _NARROW_SCALES if pair.is_short_of_range else _SCALES
    primary = pair.domain.primary or every[:1]
    for which, powers in ((every, together), (primary, alone)):
        whom = "" if which == every else " in the first input"
        for power in powers if which else ():
            label = f"{first.label} scaled by 2^{power}{whom}"
            yield first.scaled(which, 2.0**power, label), False


def _constant(pair: KernelPair) -> Iterator[tuple[KernelInputs, bool]]:
    first, free = pair.first, pair.domain.free
    if not free:
        return
    for value in (0.0, *(_NARROW_CONSTANTS if pair.is_short_of_range else _CONSTANTS)):
        yield first.with_values(free[0], value, f"a first input that is {value:g} throughout"), True
    if free[1:]:
        yield first.scaled(free, 0.0, "inputs that are 0 throughout"), True
    # Padding, and what a ReLU leaves.
    values = first.tensors[free[0]].values
    gaps = np.random.default_rng(2).random(values.shape) < 0.25
    label = f"{first.label} with zeros in a quarter of the first input"
    yield first.with_values(free[0], np.where(gaps, 0.0, values), label), False


def _signed(pair: KernelPair) -> Iterator[TrialRun]:
    """Inputs that were all positive get signs only if the reference has values for them all."""
    first, random = pair.first, np.random.default_rng(3)
    for number in pair.domain.free:
        values, name = first.tensors[number].values, first.names[number]
        cases = [(-np.abs(values), f"{first.label} with input {name} made negative")]
        is_positive = number in pair.domain.positive
        if is_positive:
            signs = random.choice([-1, 1], values.shape)
            cases.append((values * signs, f"{first.label} with random signs in input {name}"))
        changed = [(first.with_values(number, *case), False) for case in cases]
        for trial in _changed(pair, changed):
            sides = (trial.expected.flat, trial.output.flat)
            if not is_positive or (
                not trial.candidate_raised and all(np.isfinite(s).all() for s in sides)
            ):
                yield trial
