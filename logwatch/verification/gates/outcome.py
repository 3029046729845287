"""The result of a gate, and the steps that turn trials into one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from logwatch.model.verification import OutputElement, Status
from logwatch.numerics.arrays import Mask
from logwatch.verification.cause import Cause, cause_of
from logwatch.verification.trial import TrialRun
from logwatch.verification.values import KernelInputs

NO_FLOATS = "No input may be changed: integers, masks and complex numbers are left as they are."
NO_SUM = "No output is a sum of several inputs."
BEYOND_ROUNDING = "further off than rounding allows"


@dataclass(slots=True)
class GateOutcome:
    status: Status
    reason: str
    #: The inputs on which the candidate failed.
    inputs: KernelInputs | None = None
    #: Set if and only if the gate failed.
    cause: Cause | None = None
    worst: OutputElement | None = None
    #: If the failure is one of values, the trial that a simulated fault has to reproduce.
    trial: TrialRun | None = None
    #: A finding that does not fail the gate.
    warning: str | None = None
    #: Whether the warning is about more than rounding.
    may_be_bug: bool = False

    @property
    def is_unclaimed(self) -> bool:
        """Whether the candidate failed, but on inputs that ``make_inputs`` does not claim."""
        return self.status == "not_applicable" and self.warning is not None


def passed(reason: str) -> GateOutcome:
    return GateOutcome("passed", reason)


def not_applicable(reason: str) -> GateOutcome:
    return GateOutcome("not_applicable", reason)


def failed(reason: str, inputs: KernelInputs, cause: Cause | None = None) -> GateOutcome:
    """Return a failure. Without a ``cause``, it is a bug."""
    return GateOutcome("failed", reason, inputs, cause or Cause("bug", ""))


def failure_of(
    trial: TrialRun, elements: Mask | None = None, what: str = BEYOND_ROUNDING
) -> GateOutcome:
    """Describe a trial that failed, and find the cause.

    A gate with a comparison of its own passes the failing ``elements``, and ``what`` they are. Such
    a failure is always a bug.
    """
    inputs = trial.inputs
    if not trial.has_values:
        return failed(f"On {inputs.label}, {describe_breakage(trial)}.", inputs)
    if elements is None:
        cause, weights, elements = cause_of(trial), trial.strict_check.bound, trial.failing
    else:
        cause, weights = Cause("bug", ""), np.ones(elements.shape)
    true = trial.true if trial.pair.oracle_is_float64 else None
    worst, count = trial.worst_element(elements, weights, true), int(elements.sum())
    verb, example = "is" if count == 1 else "are", describe_element(worst, trial.outputs)
    reason = f"On {inputs.label}, {count:,} of {elements.size:,} elements {verb} {what}: {example}."
    return GateOutcome("failed", reason, inputs, cause, worst, trial)


def describe_breakage(trial: TrialRun) -> str:
    """Say why a trial has no values to compare."""
    if trial.candidate_raised:
        return f"the candidate raised {trial.candidate_raised}"
    return f"the candidate returned {trial.output}, and the reference {trial.expected}"


def describe_element(element: OutputElement, outputs: int) -> str:
    """Return both sides' values and their place, for a kernel with that many outputs."""
    where = f" at {element.index}" if element.index else ""
    where += f" of output {element.output}" if outputs > 1 else ""
    where += ", but for the last digits" if element.candidate == element.reference else ""
    return f"{' for '.join(element.printed)}{where}"


def first_failure(trials: Iterable[TrialRun], success: str) -> GateOutcome:
    """Fail on the first trial that fails. A ``{}`` in ``success`` gets the number that passed."""
    count = 0
    for trial in trials:
        if trial.fails:
            return failure_of(trial)
        count += trial.has_values and bool(np.isfinite(trial.expected.flat).any())
    if not count:
        return not_applicable("The reference raises on such inputs, or has no finite value.")
    return passed(success.format(f"{count} {'set' if count == 1 else 'sets'} of inputs"))


def unclaimed(outcome: GateOutcome, parameter: str) -> GateOutcome:
    """Turn a failure into a warning, because ``make_inputs`` lacks a size or dtype ``parameter``.

    Without one, the kernel may be meant for a single shape or type.
    """
    if outcome.status != "failed":
        return outcome
    reason = f"The candidate may be meant for these inputs alone: make_inputs has no {parameter}."
    warning = f"{outcome.reason} To make that count, give make_inputs a {parameter}."
    may_be_bug = not outcome.cause or outcome.cause.kind != "rounding"
    return GateOutcome(
        "not_applicable", reason, outcome.inputs, warning=warning, may_be_bug=may_be_bug
    )
