"""What a gate found, and the steps that all gates share."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from logwatch.model.verification import Element, Status
from logwatch.verification.cause import Cause, cause_of
from logwatch.verification.trial import Mask, TrialRun
from logwatch.verification.values import KernelInputs

NO_FLOATS = "No input may be changed: integers, masks and complex numbers are left as they are."


@dataclass(slots=True)
class GateOutcome:
    status: Status
    reason: str
    inputs: KernelInputs | None = None
    cause: Cause | None = None
    worst: Element | None = None
    #: Where values were off, the run that a fault would have to reproduce.
    trial: TrialRun | None = None
    warning: str | None = None
    #: Whether rounding does not explain what the warning tells of.
    may_be_bug: bool = False

    @property
    def is_unclaimed(self) -> bool:
        return self.status == "not_applicable" and self.warning is not None


def passed(reason: str) -> GateOutcome:
    return GateOutcome("passed", reason)


def not_applicable(reason: str) -> GateOutcome:
    return GateOutcome("not_applicable", reason)


def failed(reason: str, inputs: KernelInputs, cause: Cause | None = None) -> GateOutcome:
    return GateOutcome("failed", reason, inputs, cause or Cause("bug", ""))


def failure_of(trial: TrialRun, off: Mask | None = None, what: str | None = None) -> GateOutcome:
    """Tell what went wrong in a trial. ``off`` and ``what`` replace the usual measure."""
    inputs = trial.inputs
    if not trial.has_values:
        return failed(f"On {inputs.label}, {describe_breakage(trial)}.", inputs)
    cause = cause_of(trial) if off is None else Cause("bug", "")
    weights = trial.strict_check[1] if off is None else np.ones(off.shape)
    off = trial.off if off is None else off
    worst = trial.element(off, weights, trial.true if trial.pair.oracle_is_float64 else None)
    count = int(off.sum())
    what = what or "further off than rounding allows"
    reason = (
        f"On {inputs.label}, {count:,} of {off.size:,} elements {'is' if count == 1 else 'are'} "
        f"{what}: {describe_element(worst, len(trial.expected.tensors))}."
    )
    return GateOutcome("failed", reason, inputs, cause, worst, trial)


def describe_breakage(trial: TrialRun) -> str:
    if trial.candidate_raised:
        return f"the candidate raised {trial.candidate_raised}"
    return f"the candidate returned {trial.output}, and the reference {trial.expected}"


def describe_element(element: Element, outputs: int) -> str:
    where = f" at {element.index}" if element.index else ""
    where += f" of output {element.output}" if outputs > 1 else ""
    where += ", but for the last digits" if element.candidate == element.reference else ""
    return f"{' for '.join(element.printed)}{where}"


def first_failure(trials: Iterable[TrialRun], success: str) -> GateOutcome:
    """Fail on the first trial that does. ``success`` has a place for the number that passed."""
    count = 0
    for trial in trials:
        if trial.fails:
            return failure_of(trial)
        count += trial.has_values and bool(np.isfinite(trial.expected.flat).any())
    if not count:
        return not_applicable("The reference raises on such inputs, or has no finite value.")
    return passed(success.format(f"{count} {'set' if count == 1 else 'sets'} of inputs"))


def unclaimed(outcome: GateOutcome, lacking: str) -> GateOutcome:
    """A kernel may be meant for one shape or type, so a failure outside them is only a warning."""
    if outcome.status != "failed":
        return outcome
    reason = f"The candidate may be meant for these inputs alone: make_inputs has no {lacking}."
    warning = f"{outcome.reason} To make that count, give make_inputs a {lacking}."
    may_be_bug = not outcome.cause or outcome.cause.kind != "rounding"
    return GateOutcome(
        "not_applicable", reason, outcome.inputs, warning=warning, may_be_bug=may_be_bug
    )
