"""Weaken the verdict on a kernel whose lines could not be separated from other writers' lines.

Each printed sample is true, but the samples of a mixed block may come from several comparisons.
A pattern in their indices, or the absence of a worse sample, then proves nothing.
"""

from dataclasses import replace

from logwatch.judge.log_rules.verdict import KernelJudgement, judge
from logwatch.model.kernel import Kernel
from logwatch.model.report import Verdict

#: Patterns that each sample shows by itself, whichever comparison it came from.
_IN_EACH_SAMPLE = ("nan", "infinity", "garbage")
#: Patterns that show a bug in whatever printed them, and that mixing can hide but hardly make.
_SURVIVE_MIXING = (*_IN_EACH_SAMPLE, "zeros", "constant_offset", "constant_ratio")
_MIXED = "Its lines may be mixed with those of other writers."
_NO_PATTERN = (
    f"{_MIXED} They show no fault sample by sample, and any other pattern could come from the "
    "mixing. A label on each rank's lines, or a file for each rank, would settle it."
)


def allowing_for_mixing(
    kernel: Kernel, judgement: KernelJudgement, dtype: str | None
) -> KernelJudgement:
    """Return the judgement without the parts that assume a mixed block to be one comparison."""
    unmixed = [block for block in kernel.blocks if not block.fields.is_mixed]
    if len(unmixed) == len(kernel.blocks):
        return judgement
    verdict = judgement.verdict
    if verdict.evidence != "log" and verdict.wrong_side != "unknown":
        # This verdict compares each sample with its true value, which mixing does not affect.
        return judgement._replace(covers_all=False)
    if unmixed:
        alone = judge(replace(kernel, blocks=unmixed), dtype)
        if alone.verdict.wrong_side in ("reference", "both"):
            return alone._replace(covers_all=False)
    pattern = verdict.patterns[0] if verdict.patterns else ""
    if verdict.kind != "bug" or not (pattern in _SURVIVE_MIXING or verdict.fault):
        return KernelJudgement(
            Verdict("undetermined", "unknown", "log", None, [], _NO_PATTERN), False
        )
    side = verdict.wrong_side if pattern in _IN_EACH_SAMPLE else "unknown"
    if side == "both":  # the bad candidate may be another kernel's, and XLA keeps the reference
        side = "reference"
    elif side == "candidate" and not judgement.covers_all:
        side = "unknown"
    reason = f"{verdict.reason} {_MIXED}"
    return KernelJudgement(
        replace(verdict, wrong_side=side, patterns=[pattern], reason=reason), False
    )
