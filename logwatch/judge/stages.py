"""Judge each kernel on the best evidence there is: HLO, a recovered matmul, or the log alone."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from logwatch.judge.describe import describe
from logwatch.judge.evidence import Established
from logwatch.model.kernel import Kernel
from logwatch.model.report import KernelReport, Location, Notice

if TYPE_CHECKING:
    from logwatch.judge.hlo_match.stage import HloStage

#: Told how much of the search is done, and how much there is at most.
Progress = Callable[[int, int], None]
_Judged = list[tuple[Kernel, Established]]


class Ladder:
    """Can be climbed again and again: it rereads only the dump files that have changed.

    Args:
        dumps: ``--xla_dump_to`` folders and HLO files. One that is missing gives a notice.
        search: whether to look for the matmul of kernels that no HLO settles.
        progress: called during that search.
    """

    def __init__(
        self, dumps: Sequence[str] = (), search: bool = True, progress: Progress | None = None
    ) -> None:
        self._dumps = list(dumps)
        self._search = search
        self._progress = progress
        self._hlo: HloStage | None = None
        #: What limited the last climb.
        self.notices: list[Notice] = []

    def climb(
        self, kernels: list[Kernel], locate: Callable[[Kernel], Location]
    ) -> list[tuple[Kernel, KernelReport]]:
        """Return the kernels and their reports, in order of first sight.

        Kernels that fit one operation come back as one, which holds the same Block objects and has
        their ids as aliases. The kernels passed in are not changed.
        """
        self.notices = []
        judged: _Judged = [(k, Established()) for k in kernels if not _has_values(k)]
        settled, unsettled = self._by_hlo([kernel for kernel in kernels if _has_values(kernel)])
        if self._search and unsettled:
            taken = {kernel.id for kernel, found in settled + unsettled if found.judgement}
            unsettled = self._by_search(unsettled, taken)
        judged += settled + unsettled
        judged.sort(key=lambda pair: (pair[0].origin, pair[0].id))
        return [(kernel, describe(kernel, locate(kernel), found)) for kernel, found in judged]

    def _by_hlo(self, kernels: list[Kernel]) -> tuple[_Judged, _Judged]:
        if not self._dumps and not any(kernel.hlo for kernel in kernels):
            return [], [(kernel, Established()) for kernel in kernels]
        # Imported late, as NumPy takes longer to load than most logs take to read.
        from logwatch.judge.hlo_match.stage import HloStage

        self._hlo = self._hlo or HloStage(self._dumps)
        settled, unsettled, notices = self._hlo.run(kernels)
        self.notices += notices
        return settled, unsettled

    def _by_search(self, unsettled: _Judged, taken: set[str]) -> _Judged:
        from logwatch.judge.recover.stage import search

        judged, notices = search(unsettled, taken, self._progress)
        self.notices += notices
        return judged


def _has_values(kernel: Kernel) -> bool:
    """Say whether a kernel has elements that were computed from XLA's test inputs."""
    return any(block.indices and block.source == "xla" for block in kernel.blocks)
