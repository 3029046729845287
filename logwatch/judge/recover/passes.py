"""The searches that a series goes through, from cheap to deep, each remembered for the process.

Each returns the work that it took, also when it is answered from memory. What the total cap lets
through then does not depend on earlier calls.
"""

import math
from functools import lru_cache

from logwatch.judge.recover.exact import LEAD_BITS, PROOF_BITS
from logwatch.judge.recover.forms import FusionForm
from logwatch.judge.recover.plan import most_bits, plan, plan_in_two, plan_nearby, plan_with_hints
from logwatch.judge.recover.search import ShapeFit, run
from logwatch.judge.recover.series import SampleSeries

PassResult = tuple[ShapeFit | None, float]

#: The work for one series in all passes together: about 2 s.
BUDGET = 2e9
#: The passes: the commonest plain matmuls, more of them, fused ones, and two stretches of the rest.
GLANCE, PLAIN, FUSED, WIDE, DEEP = range(5)
_PLAIN_WORK = {GLANCE: 3e6, PLAIN: 2e7}
#: No shape costs less than this to name.
_LEAST_COST = 8.0
_FUSED_WORK = 1e8
_WIDE_SHARE = 0.25
_HINT_SHARE = 0.25
_NEARBY_WORK = 2e8
#: What drawing up a plan takes, for one form and for all.
_SMALL_PLAN, _FULL_PLAN = 5e5, 5e7
_REMEMBERED = 1 << 16
#: Tensor cores stay this close to the exact sum. A looser fit may lack a small term, like a bias.
_TIGHT = 5e-5


@lru_cache(maxsize=_REMEMBERED)
def search(series: SampleSeries, depth: int, budget: float) -> PassResult:
    """Run one pass."""
    if most_bits(series) < _LEAST_COST + (LEAD_BITS if depth <= PLAIN else PROOF_BITS):
        return None, _SMALL_PLAN / 10
    if depth <= PLAIN:
        jobs, planning = plan(series, min(_PLAIN_WORK[depth], budget), "plain"), _SMALL_PLAN
    elif depth == FUSED:
        jobs, planning = plan(series, min(_FUSED_WORK, budget), "usual_types"), _FULL_PLAN / 4
    else:
        jobs, planning = plan_in_two(series, budget * _WIDE_SHARE, budget)[depth - WIDE], _FULL_PLAN
    return _tightened(run(jobs, series), series, planning)


@lru_cache(maxsize=_REMEMBERED // 8)
def search_with_hints(series: SampleSeries, hints: tuple[int, ...], budget: float) -> PassResult:
    """Try sizes that other kernels of the log have."""
    if most_bits(series) < _LEAST_COST + PROOF_BITS:
        return None, _SMALL_PLAN / 10
    jobs = plan_with_hints(series, hints, budget * _HINT_SHARE)
    return _tightened(run(jobs, series), series, _FULL_PLAN)


@lru_cache(maxsize=_REMEMBERED // 8)
def search_nearby(series: SampleSeries, form: FusionForm, shape: tuple[int, ...]) -> PassResult:
    """Try the near relatives of a matmul, all of them."""
    k, _, _, m, n = shape
    fit, work = run(plan_nearby(series, form, k, m, n, _NEARBY_WORK), series, enough=math.inf)
    return fit, work + _FULL_PLAN / 10


def forget_searches() -> None:
    for remembering in (search, search_with_hints, search_nearby):
        remembering.cache_clear()


def _tightened(outcome: PassResult, series: SampleSeries, planning: float) -> PassResult:
    """Swap a loose fit for a near relative that is far better."""
    fit, work = outcome
    if not fit or not _is_loose(fit, series):
        return fit, work + planning
    better, more = search_nearby(series, fit.form, fit.shape)
    if better and better.agreement.bits.sum() > fit.agreement.bits.sum() + PROOF_BITS / 2:
        fit = better._replace(bits_searched=fit.bits_searched + better.bits_searched)
    return fit, work + more + planning


def _is_loose(fit: ShapeFit, series: SampleSeries) -> bool:
    error = fit.agreement.looseness * series.steps[0] / 2 / series.values[0]
    return fit.agreement.looseness > 1.5 and error > _TIGHT
