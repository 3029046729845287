"""A match does not prove a side right: the verdict when the sides are two recovered matmuls."""

from dataclasses import replace

from logwatch.judge.recover.matmul import Matmul
from logwatch.judge.truth import Diagnosis


def contested(found: Diagnosis, matmul: Matmul, rival: Matmul) -> Diagnosis:
    """Judge a kernel whose sides are two matmuls that the evidence does not separate."""
    reason = (
        f"The sides are two different matmuls, which rounding cannot cause: {matmul}, and {rival}. "
        "Either could be the kernel, with the other a faulty run of it. "
        "An XLA dump (--dump) would settle it."
    )
    verdict = replace(found.verdict, kind="bug", wrong_side="unknown", fault=None, reason=reason)
    return replace(found, verdict=verdict, covers_all=False, in_doubt=True)
