"""Share the total work between the kernels of a log: a cheap pass for all, then deeper ones."""

from collections.abc import Callable, Iterable, Iterator

from logwatch.judge.log_rules.defects import starts_at_tile_edge
from logwatch.judge.recover import passes
from logwatch.judge.recover.exact import LEAD_BITS
from logwatch.judge.recover.passes import DEEP, FUSED, GLANCE, PLAIN, WIDE, PassResult
from logwatch.judge.recover.pool import Pool
from logwatch.judge.recover.search import ShapeFit
from logwatch.judge.recover.series import KernelSeries, SampleSeries

#: Told the steps done, and the steps that there are at most.
Progress = Callable[[int, int], None]

#: The work to diagnose a kernel, and to try faults on one side: at least, and for each term.
_DIAGNOSIS_WORK, _FAULT_WORK, _FAULT_TERM_WORK = 3e6, 1e7, 1.5e4
#: Of the other sides of one matmul's kernels, so many get a search of their own.
_MAX_COUNTER_SEARCHES = 2
_MAX_SIMULATED = 16
_HINTS = -1
_ROUNDS = (GLANCE, PLAIN, FUSED, WIDE, _HINTS, DEEP, _HINTS, _HINTS)


class Schedule:
    """The order is decided by the values alone, and so is the result."""

    def __init__(self, sides: Iterable[KernelSeries], budget: float, total: float) -> None:
        # High indices first: they fix sizes that the first row leaves open.
        self.sides = sorted(
            {one for one in sides if one.every},
            key=lambda one: (-one.every[0].indices[-1], one.every, one.reference is None),
        )
        self.pool = Pool(series for one in self.sides for series in one.every)
        self.budget, self.left = budget, total
        #: The kernels that got no pass at all, and those that missed some.
        self.unsearched: set[KernelSeries] = set()
        self.cut_short: set[KernelSeries] = set()
        self._hinted: dict[SampleSeries, tuple[int, ...]] = {}
        #: Other sides of a match that no further block supports. They get a wider search later.
        self._doubted: set[SampleSeries] = set()
        self._holders: dict[SampleSeries, list[KernelSeries]] = {}
        for one in self.sides:
            for series in one.every:
                self._holders.setdefault(series, []).append(one)

    def run(self, progress: Progress | None) -> None:
        steps = len(_ROUNDS) * len(self.sides)
        for number, depth in enumerate(_ROUNDS):
            for place, sides in enumerate(self.sides, 1):
                if not self._is_open(sides):
                    if depth == WIDE and self.left > 0:
                        self._search_doubted(sides)
                elif self.left > 0:
                    self._search(sides, depth)
                elif depth != _HINTS:
                    (self.unsearched if depth == GLANCE else self.cut_short).add(sides)
                if progress:
                    progress(number * len(self.sides) + place, steps)
        self.unsearched = set(filter(self._is_open, self.unsearched))
        self.cut_short = set(filter(self._is_open, self.cut_short)) - self.unsearched

    def _is_open(self, sides: KernelSeries) -> bool:
        """A candidate's match alone settles nothing: it may hold what an earlier kernel left."""
        return sides.every[0] not in self.pool.explained

    def _search(self, sides: KernelSeries, depth: int) -> None:
        for series in _worth_searching(sides, depth):
            if series in self.pool.explained or not self._is_open(sides):
                continue
            for outcome in self._outcomes(series, depth):
                if fit := self._take(outcome, series):
                    self.left -= self._diagnosis_work(fit)
                    self._counter_search(fit, self.pool.latest, depth)
                    break

    def _diagnosis_work(self, fit: ShapeFit) -> float:
        kernels = {sides for series in self.pool.latest for sides in self._holders[series]}
        faulty = sum(len(sides.every) > 1 for sides in kernels)
        each = _FAULT_WORK + _FAULT_TERM_WORK * fit.shape[0]
        return len(kernels) * _DIAGNOSIS_WORK + min(faulty, _MAX_SIMULATED) * each

    def _search_doubted(self, sides: KernelSeries) -> None:
        for other in sides.every:
            for depth in (FUSED, WIDE):
                if other in self._doubted and other not in self.pool.explained:
                    self._take(passes.search(other, depth, self.budget), other)
            self._doubted.discard(other)

    def _outcomes(self, series: SampleSeries, depth: int) -> Iterator[PassResult]:
        hints = self.pool.hints() if depth in (DEEP, _HINTS) else ()
        if hints and self._hinted.get(series) != hints:
            self._hinted[series] = hints
            yield passes.search_with_hints(series, hints, self.budget)
        if depth != _HINTS:
            yield passes.search(series, depth, self.budget)

    def _take(self, outcome: PassResult, series: SampleSeries) -> ShapeFit | None:
        """Pay for a search, and return its fit if that is believed."""
        fit, work = outcome
        self.left -= work + (self.pool.add(fit, series) if fit else 0.0)
        return fit if series in self.pool.explained else None

    def _counter_search(self, fit: ShapeFit, explained: list[SampleSeries], depth: int) -> None:
        """Look for a matmul on the other side too. The cap does not stop this: verdicts need it."""
        others = {
            other
            for series in explained
            for sides in self._holders[series]
            for other in sides.every
            if other not in self.pool.explained
        }
        for other in sorted(others)[:_MAX_COUNTER_SEARCHES]:
            if other in self.pool.explained:
                continue
            if len(explained) == 1 and depth in (GLANCE, PLAIN, FUSED):
                self._doubted.add(other)
            rival, work = passes.search_nearby(other, fit.form, fit.shape)
            self.left -= work
            if rival:
                # Its relative is proven, so little more is needed to take it seriously.
                rival = rival._replace(bits_searched=rival.bits_searched + fit.bits_searched)
                self.left -= self.pool.add(rival, other, needed=LEAD_BITS - fit.bits_searched)
            deepest = WIDE if depth in (DEEP, _HINTS) else depth
            for level in range(min(PLAIN, deepest), deepest + 1):
                if other not in self.pool.explained:
                    self._take(passes.search(other, level, self.budget), other)


def _worth_searching(sides: KernelSeries, depth: int) -> tuple[SampleSeries, ...]:
    """The deep passes go to the side that is likeliest to be right."""
    first, *others = sides.every
    if depth == WIDE:
        # A candidate that fails from a tile's edge on is most often not a result at all.
        return first, *(other for other in others[:1] if not starts_at_tile_edge(other.indices))
    return sides.every if depth in (PLAIN, FUSED) else (first,)
