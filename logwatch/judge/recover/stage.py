"""The evidence stage ``recovered``: kernels judged by the matmul that a search finds."""

from collections.abc import Callable, Collection, Sequence

from logwatch.group.merge import joined
from logwatch.judge.evidence import KernelEvidence
from logwatch.judge.hlo_match.to_report import evidence_from
from logwatch.judge.recover import Recovery, recover
from logwatch.judge.stages import JudgedKernel, StageResult
from logwatch.model.kernel import Kernel
from logwatch.model.report import Notice


class RecoveryStage:
    def __init__(self, progress: Callable[[int, int], None] | None = None) -> None:
        self._progress = progress

    def run(self, kernels: Sequence[JudgedKernel]) -> StageResult:
        """Search for the matmuls of the open kernels. Those of one matmul come back as one."""
        result = recover([one.kernel for one in kernels if one.is_open], progress=self._progress)
        taken = {one.kernel.id for one in kernels if one.evidence.judgement}
        left = {id(one.kernel): one for one in kernels}
        judged = []
        for recovery in result.recoveries:
            before = [left[id(kernel)].evidence for kernel in recovery.kernels]
            # What HLO suggested gives way only to a matmul that accounts for both sides.
            if any(one.judgement for one in before) and not recovery.diagnosis.accounted:
                continue
            for kernel in recovery.kernels:
                del left[id(kernel)]
            evidence = _evidence(recovery, before)
            judged.append(JudgedKernel(_kernel(recovery, taken), evidence, is_settled=True))
        notices = []
        if missed := result.unsearched + result.cut_short:
            message = (
                f"The search for matmuls reached its cap, with {missed:,} of the kernels searched "
                "in part or not at all. Explain fewer logs at a time, or add --dump."
            )
            notices.append(Notice(message, 1, None))
        return StageResult([*judged, *left.values()], notices)


def _kernel(recovery: Recovery, taken: Collection[str]) -> Kernel:
    """With every size fixed, the id is the one that a dump of the same computation gives."""
    matmul = recovery.matmul
    if not recovery.rival and None not in (matmul.m, matmul.n, matmul.batch):
        kernel = joined(recovery.kernels, recovery.operation.program().key, by_hlo=False)
        if kernel.id not in taken:
            return kernel
    return joined(recovery.kernels, None, by_hlo=False)


def _evidence(recovery: Recovery, before: list[KernelEvidence]) -> KernelEvidence:
    odds = round(recovery.bits_matched - recovery.bits_searched, 1)
    found = evidence_from(recovery.diagnosis, odds)
    found.recovered = recovery.recovered
    found.recovered.odds_bits = odds
    found.had_dump = any(one.had_dump for one in before)
    found.details = {"matmul": [str(one) for one in (recovery.matmul, recovery.rival) if one]}
    if unsupported := {text for one in before for text in one.details.get("unsupported", ())}:
        found.details["unsupported"] = sorted(unsupported)
    return found
