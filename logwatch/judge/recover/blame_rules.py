"""A match does not prove a side right: verdicts that take more than one recovered matmul."""

from dataclasses import replace

from logwatch.judge.hlo_match.diagnosis import Diagnosis
from logwatch.judge.recover.matmul import Matmul
from logwatch.model.kernel import Kernel


def contested(found: Diagnosis, matmul: Matmul, rival: Matmul) -> Diagnosis:
    """Judge a kernel whose sides are two matmuls that the evidence does not separate."""
    reason = (
        f"The sides are two different matmuls, which rounding cannot cause: {matmul}, and {rival}. "
        "Either could be the kernel, with the other a faulty run of it. "
        "An XLA dump (--dump) would settle it."
    )
    verdict = replace(found.verdict, kind="bug", wrong_side="unknown", fault=None, reason=reason)
    return replace(found, verdict=verdict, covers_all=False, in_doubt=True)


def unwritten_like_others(found: Diagnosis, kernel: Kernel) -> Diagnosis:
    """Blame a candidate that fails from a tile's edge, in a job where others are known to."""
    reason = (
        "The reference has the true values. The candidate fails from a tile's edge on, and other "
        "candidates in this log are shown to leave their output unwritten."
    )
    verdict = replace(found.verdict, wrong_side="candidate", fault=None, reason=reason)
    shows_all = all(block.indices and not block.extreme for block in kernel.blocks)
    return replace(found, verdict=verdict, covers_all=shows_all, in_doubt=False)
