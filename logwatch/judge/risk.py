"""Decide whether the job may be running the wrong side of a mismatch."""

from typing import NamedTuple

from logwatch.faults.registry import OUT_OF_BOUNDS_WRITE, find_fault
from logwatch.judge.log_rules.verdict import KernelJudgement
from logwatch.model.kernel import Kernel
from logwatch.model.report import KernelReport, Verdict
from logwatch.model.words import KeptSide, Risk

#: The patterns that mean NaN, or output that was never written.
_NO_RESULT = frozenset({"nan", "infinity", "zeros", "garbage", "unrelated_values"})
#: The words of a reason that do not bear on the risk. The brief text leaves them out.
ASIDES = _DROPPED, _SLOWER = "dropped the candidate and ", ", which may be slower"


class Assessment(NamedTuple):
    kept_side: KeptSide
    at_risk: Risk
    reason: str


def assess(kernel: Kernel, judgement: KernelJudgement) -> Assessment:
    """Return the risk that follows from the verdict and from the side that XLA kept."""
    verdict = judgement.verdict
    stated = kernel.fields.kept
    # A block that has lost its summary names no kept side, so the kernel's other blocks decide.
    kept: KeptSide = (
        "either" if "either" in stated else "reference" if stated == ("reference",) else "unknown"
    )
    components = kernel.components
    if verdict.kind == "rounding" and verdict.wrong_side == "unknown":
        if not judgement.covers_all:
            reason = "One side may be less precise than the other, and the log does not show which."
            return Assessment(kept, "unknown", reason)
        return Assessment(kept, "no", "Whichever side XLA kept, the two are as good as each other.")
    if kept == "reference":
        return Assessment(kept, *_when_dropped(judgement, components, _kept_for(kernel)))
    if kept == "either":
        did = "XLA keeps the fastest algorithm even when it mismatches"
        if verdict.kind == "undetermined" and verdict.wrong_side == "unknown":
            return Assessment(kept, "unknown", f"{did}, so the job may run either side.")
        return Assessment(kept, "yes", f"{did}, so the job may run the faulty one.")
    if "verifier" in components:
        reason = "The verifier stopped this compilation. Without it, XLA would run the candidate."
    elif kernel.fields.gave_up:
        reason = "Every configuration failed, so XLA had none to keep."
    elif components:
        reason = "The log does not show which side XLA went on to use."
    elif any(block.check == "bounds" for block in kernel.blocks):
        reason = (
            "The heading of this report is missing, so the log does not show which library wrote "
            "out of bounds, or what XLA did about it."
        )
    else:
        reason = "No summary follows the samples, so the log does not show which side XLA kept."
    return Assessment(kept, "unknown", reason)


def wrote_no_result(kernel: KernelReport) -> bool:
    """Say whether one of XLA's configurations gave NaN or left its output unwritten.

    Dropping it clears that kernel, but not the job. What breaks a configuration so thoroughly, such
    as a build for another GPU, also breaks the kernels that XLA never compares.
    """
    return is_no_result(kernel.verdict, kernel.error.non_finite) and not kernel.assertion


def is_no_result(verdict: Verdict, non_finite: int) -> bool:
    fault = find_fault(verdict.fault)
    is_unwritten = fault is not None and fault.is_unwritten
    return non_finite > 0 or is_unwritten or not _NO_RESULT.isdisjoint(verdict.patterns)


def _kept_for(kernel: Kernel) -> str:
    """Name the side that was kept. If XLA trusts no configuration, it takes the majority's."""
    return "the majority's result" if kernel.fields.is_majority_vote else "the reference"


def _when_dropped(judgement: KernelJudgement, components: list[str], kept: str) -> tuple[Risk, str]:
    verdict = judgement.verdict
    fault = "less precise" if verdict.kind == "rounding" else "wrong"
    if verdict.wrong_side in ("reference", "both"):
        return "yes", f"XLA {_DROPPED}KEPT {kept.upper()}, which is {fault}."
    did = f"XLA {_DROPPED}kept {kept}{_SLOWER}."
    if verdict.wrong_side == "unknown":
        return "unknown", f"{did} That does harm only if it is wrong."
    if not judgement.covers_all:
        return "unknown", f"{did} Some comparisons do not show that the candidate was at fault."
    if verdict.fault == OUT_OF_BOUNDS_WRITE.name and "conv" in components:
        return (
            "unknown",
            "XLA dropped the algorithm, but warns that it may have damaged GPU memory.",
        )
    return "no", f"XLA dropped the {fault} candidate and kept {kept}{_SLOWER}."
