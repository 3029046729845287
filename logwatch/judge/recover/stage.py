"""The rung ``recovered``: kernels judged by the matmul that a search finds for their values."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from logwatch.group.joining import joined
from logwatch.judge.evidence import Established
from logwatch.judge.hlo_match.to_report import established
from logwatch.judge.recover import Recovery, recover
from logwatch.model.kernel import Kernel
from logwatch.model.report import Notice

Judged = list[tuple[Kernel, Established]]


class Searched(NamedTuple):
    judged: Judged
    notices: list[Notice]


def search(
    unsettled: Judged, taken: Collection[str], progress: Callable[[int, int], None] | None
) -> Searched:
    """Return all the kernels, with those that are one matmul as one. ``taken`` ids are avoided."""
    result = recover([kernel for kernel, _ in unsettled], progress=progress)
    left = {id(kernel): (kernel, found) for kernel, found in unsettled}
    judged: Judged = []
    for recovery in result.recoveries:
        before = [left[id(kernel)][1] for kernel in recovery.kernels]
        # What HLO suggested gives way only to a matmul that accounts for both sides.
        if any(one.judgement for one in before) and not recovery.diagnosis.accounted:
            continue
        for kernel in recovery.kernels:
            del left[id(kernel)]
        judged.append((_kernel(recovery, taken), _established(recovery, before)))
    notices = []
    if missed := result.unsearched + result.cut_short:
        message = (
            f"The search for matmuls reached its cap, with {missed:,} of the kernels searched in "
            "part or not at all. Explain fewer logs at a time, or add --dump."
        )
        notices.append(Notice(message, 1, None))
    return Searched([*judged, *left.values()], notices)


def _kernel(recovery: Recovery, taken: Collection[str]) -> Kernel:
    """With every size fixed, the id is the one that a dump of the same computation gives."""
    matmul = recovery.matmul
    if not recovery.rival and None not in (matmul.m, matmul.n, matmul.batch):
        kernel = joined(recovery.kernels, recovery.operation.program().key, by_hlo=False)
        if kernel.id not in taken:
            return kernel
    return joined(recovery.kernels, None, by_hlo=False)


def _established(recovery: Recovery, before: list[Established]) -> Established:
    odds = round(recovery.bits_matched - recovery.bits_searched, 1)
    found = established(recovery.diagnosis, odds)
    found.recovered = recovery.recovered
    found.recovered.odds_bits = odds
    found.had_dump = any(one.had_dump for one in before)
    found.details = {"matmul": [str(one) for one in (recovery.matmul, recovery.rival) if one]}
    if unsupported := {text for one in before for text in one.details.get("unsupported", ())}:
        found.details["unsupported"] = sorted(unsupported)
    return found
