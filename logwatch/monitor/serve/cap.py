"""Which kernels have series of their own. The others are folded into an overflow series."""

from collections.abc import Callable, Mapping

from logwatch.monitor.records import Run, TrackedKernel

#: A kernel that has had no cause to alert for this long gives way to a new one.
STALE_SECONDS = 3600.0
#: One run may take this share of the series, if that is more than a handful.
_SHARE_OF_ONE_RUN = 0.25
_HANDFUL = 100
_MAX_OWN_OVERFLOWS = 50


class SeriesCap:
    def __init__(
        self, limit: int, runs: Mapping[str, Run], on_fold: Callable[[TrackedKernel], None]
    ) -> None:
        self._limit = limit
        self._limit_each = max(_HANDFUL, int(limit * _SHARE_OF_ONE_RUN))
        self._runs = runs
        self._on_fold = on_fold
        self._shown: dict[TrackedKernel, None] = {}
        self._shown_by_run: dict[Run, dict[TrackedKernel, None]] = {}
        #: No kernel with a series has been silent since before this.
        self._oldest = 0.0
        kernels = [k for run in runs.values() for k in run.kernels.values() if not k.folded]
        for kernel in sorted(kernels, key=_age):  # the limit may have been lowered
            self.admit(kernel)

    def admit(self, kernel: TrackedKernel) -> None:
        """Give a new kernel a series, if need be a stale one's, or else fold it."""
        own = self._shown_by_run.get(kernel.run, {})
        rivals = own if len(own) >= self._limit_each else None
        rivals = rivals or (self._shown if len(self._shown) >= self._limit else None)
        if rivals:
            stale = kernel.last_mismatch - STALE_SECONDS
            stalest = min(rivals, key=_age) if self._oldest < stale else None
            if stalest is None or _age(stalest) >= stale:
                if stalest:
                    self._oldest = min(map(_age, self._shown))
                self.fold(kernel)
                return
            self.fold(stalest)
        self._shown[kernel] = None
        self._shown_by_run.setdefault(kernel.run, {})[kernel] = None
        self._oldest = min(self._oldest, kernel.last_mismatch)

    def fold(self, kernel: TrackedKernel) -> None:
        self.release(kernel)
        kernel.folded = True
        facts = kernel.run.facts
        if facts.own_overflow is None:
            taken = sum(bool(run.facts.own_overflow) for run in self._runs.values())
            facts.own_overflow = taken < min(_MAX_OWN_OVERFLOWS, self._limit)
        self._on_fold(kernel)

    def release(self, kernel: TrackedKernel) -> None:
        if kernel in self._shown:
            del self._shown[kernel], self._shown_by_run[kernel.run][kernel]
            if not self._shown_by_run[kernel.run]:
                del self._shown_by_run[kernel.run]


def _age(kernel: TrackedKernel) -> float:
    """Return when a kernel last had cause to alert. One at risk has whenever its run writes."""
    return max(kernel.last_mismatch, kernel.run.facts.active if kernel.is_at_risk else 0.0)
