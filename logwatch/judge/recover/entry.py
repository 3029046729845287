"""Kernels in, recovered matmuls out."""

from collections.abc import Sequence
from dataclasses import dataclass

from logwatch.judge.recover.assign import Recovery, assign
from logwatch.judge.recover.diagnosed import forget_diagnoses
from logwatch.judge.recover.passes import BUDGET, forget_searches
from logwatch.judge.recover.schedule import Progress, Schedule
from logwatch.judge.recover.series import sides_of
from logwatch.model.kernel import Kernel

#: The work for all kernels together: under a minute.
TOTAL = 4e10


@dataclass(slots=True)
class RecoveryResult:
    #: Sorted by key. No kernel is in more than one.
    recoveries: list[Recovery]
    #: How many kernels the total cap left without any search, and how many with part of theirs.
    unsearched: int
    cut_short: int


def recover(
    kernels: Sequence[Kernel],
    *,
    progress: Progress | None = None,
    budget: float = BUDGET,
    total: float = TOTAL,
) -> RecoveryResult:
    """Search for the matmuls that give the logged values, and judge their kernels by them.

    The result depends on the kernels' contents alone: not on their order, the machine, or earlier
    calls. Searches are remembered, so a second call costs little more than its new kernels.

    Args:
        kernels: any kernels. Convolutions, and those without values, are passed over.
        progress: called with the steps done and the steps in all.
        budget: the work for one kernel. Work is counted from the shapes tried and the length of
            their sums, in units of about a nanosecond.
        total: the work for all kernels. Each gets a cheap pass before any gets a deep one.
    """
    sides = [(kernel, sides_of(kernel)) for kernel in kernels if _may_be_matmul(kernel)]
    schedule = Schedule((own for _, own in sides), budget, total)
    schedule.run(progress)
    recoveries = assign(sides, schedule.pool.matches())
    placed = {id(kernel) for recovery in recoveries for kernel in recovery.kernels}
    left = [own for kernel, own in sides if id(kernel) not in placed]
    return RecoveryResult(
        recoveries,
        unsearched=sum(own in schedule.unsearched for own in left),
        cut_short=sum(own in schedule.cut_short for own in left),
    )


def forget() -> None:
    """Empty the memory of searches and diagnoses, as for a measurement."""
    forget_searches()
    forget_diagnoses()


def _may_be_matmul(kernel: Kernel) -> bool:
    is_conv = "conv" in kernel.components or "__cudnn$conv" in (kernel.hlo or "")
    return kernel.blocks[0].source == "xla" and not is_conv
