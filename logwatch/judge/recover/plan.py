"""What to try for one series, and in which order.

A job is a grid of shapes of one form, each of which has the same cost in bits. Jobs are ordered
by their chance of success for the work they take. Work is counted from the number of shapes and
the length of their sums, never by a clock: a unit is about a nanosecond on a current core.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from logwatch.judge.recover import magnitudes
from logwatch.judge.recover.exact import ACCEPT_BITS, PRECISION_BITS, PROVISIONAL_BITS, capacity
from logwatch.judge.recover.forms import FORMS, FusionForm
from logwatch.judge.recover.screen import LONG, has_magnitude_test
from logwatch.judge.recover.series import SampleSeries
from logwatch.judge.recover.shapes import ANY_SIZE, B_K_MAJOR, layouts, layouts_without
from logwatch.judge.recover.sizes import BATCHES, TIERS, Ints, Tier, divisors
from logwatch.xla.inputs import RING_SIZE

#: The work of starting a job, and for each length, shape and term in it. These are estimates of the
#: time. They decide what is searched, so a change can change verdicts.
_JOB_WORK = 600_000
_LENGTH_WORK = 40_000
_SHAPE_WORK = 90.0
_TERM_WORK = 0.7
#: A stride for which no reordered ring is kept costs this much more a term.
_RARE_TERM_WORK = 1.2
#: A step on an operand makes a shape this many times dearer, where every shape is summed.
_OPERAND_STEP_FACTOR = 1.3
#: Long sums are alike, so more of them pass the first sample: the root of the length over this.
_SECOND_SAMPLE_DIVISOR = 300
#: The work for each length counts in full once one shape in this many is summed.
_FULL_LENGTH_WORK_FROM = 10
#: The share of shapes that pass the test of magnitude is about this over the root of the length.
#: Samples of different sizes test it again, which raises the share to this power.
_MAGNITUDE_WIDTH, _MAGNITUDE_TESTS = 5, 2.5
#: The work of one FFT sweep.
_SWEEP_WORK = 200_000
#: Pairs of very rare sizes are too many to search: their tiers' numbers add up to this at most.
_MAX_TIER_SUM = 6
#: A sweep or a square operand is tried with the other size from this many of the first tiers.
_SWEEP_TIERS = 4
#: The cost of a size that a sweep finds: it tries every size, but only the rare tiers need it.
_SWEEP_BITS = math.log2(RING_SIZE / sum(tier.share for tier in TIERS[3:]))
#: These bits move jobs up the order, without changing their cost. A plain matmul is worth trying
#: in rare sizes, above all by a sweep, which suits a dense layer with any number of rows.
_PLAIN_FAVOUR, _SWEEP_FAVOUR = 4.0, 2.0
#: The cost of a square operand, as in a graph or a projection, in place of that of one size.
_SQUARE_BITS = 4.0
#: The share of a model's sizes that are assumed to recur in its other kernels.
_HINT_SHARE = 0.25
_ONE = np.ones(1, np.int64)
_SWEPT = np.array([0, B_K_MAJOR])
_ANY = np.array([ANY_SIZE])

#: "square_a" sets m to k, and "square_b" sets n to k. "sweep" tries every m, and "stated" takes the
#: one that gives the number of elements that the log states.
JobKind = Literal["grid", "square_a", "square_b", "sweep", "stated"]
#: Which forms to try: the plain one in the usual types, all in those types, or all.
Breadth = Literal["plain", "usual_types", "all"]


class SearchJob(NamedTuple):
    """Every combination of some sizes and layouts, for one form."""

    form: FusionForm
    output: str
    kind: JobKind
    k: Ints
    layouts: Ints
    batch: Ints
    m: Ints
    n: Ints
    #: The cost of each of its shapes.
    bits: float
    work: float

    @property
    def shapes(self) -> int:
        sizes = len(self.k) * len(self.layouts) * len(self.batch) * len(self.m) * len(self.n)
        return sizes * (RING_SIZE if self.kind == "sweep" else 1)


class _Limits(NamedTuple):
    """The most work for a job, and the bits over its cost that a perfect match must have."""

    work: float
    margin: float


class _Outer(NamedTuple):
    """Choices of m and n."""

    kind: JobKind
    m: Ints
    n: Ints
    bits: float
    #: How many of the two are strides for which no reordered ring is kept.
    rare: int
    #: The size that is left open: only layouts that do not depend on it are tried.
    free: str = ""


def _outers(pairs: Iterable[tuple[Tier, Tier]], singles: Iterable[Tier]) -> list[_Outer]:
    """Return choices of both sizes from ``pairs``, and of one from ``singles``, the other open."""
    found = [
        _Outer("grid", m.sizes, n.sizes, m.bits + n.bits, _is_rare(m) + _is_rare(n))
        for m, n in pairs
    ]
    for tier in singles:
        found.append(_Outer("grid", _ANY, tier.sizes, tier.bits, _is_rare(tier), "m"))
        # One bit more, as "any n" stands only for the widths beyond the last sample.
        found.append(_Outer("grid", tier.sizes, _ANY, tier.bits + 1, _is_rare(tier), "n"))
    return found


def _is_rare(tier: Tier) -> int:
    return int(tier is not TIERS[0] and tier is not TIERS[1])


@cache
def _usual_outers(with_squares: bool) -> list[_Outer]:
    """Return the choices of m and n to try without hints."""
    numbers = product(range(len(TIERS)), repeat=2)
    found = _outers(((TIERS[i], TIERS[j]) for i, j in numbers if i + j <= _MAX_TIER_SUM), TIERS)
    for tier in TIERS[:_SWEEP_TIERS]:
        found.append(_Outer("sweep", _ONE, tier.sizes, tier.bits + _SWEEP_BITS, 0))
        if with_squares:
            bits, rare = _SQUARE_BITS + tier.bits, 1 + _is_rare(tier)
            found.append(_Outer("square_a", _ONE, tier.sizes, bits, rare))
            found.append(_Outer("square_b", tier.sizes, _ONE, bits, rare))
    return found


@lru_cache(maxsize=256)
def _stated(elements: int) -> list[_Outer]:
    """Where the log states the number of elements, its divisors are the only possible widths."""
    if not elements:
        return []
    widths = divisors(elements)
    return [_Outer("stated", _ONE, widths, math.log2(len(widths)), 1)]


def _lengths(
    form: FusionForm, series: SampleSeries, tiers: Sequence[Tier]
) -> Iterator[tuple[Tier, Ints, float]]:
    """Yield the lengths in each tier that suit the size of the values, and the cost of one."""
    shortest, longest = magnitudes.lengths(form, min(series.values), max(series.values))
    found = [(t, t.sizes[slice(*t.sizes.searchsorted((shortest, longest + 1)))]) for t in tiers]
    total = sum(len(k) * 2**-tier.bits for tier, k in found)
    return ((tier, k, tier.bits + math.log2(total)) for tier, k in found if len(k))


def most_bits(series: SampleSeries) -> float:
    """Return about the most bits that a match can have: those of the shortest plain sum."""
    plain = (form for output in series.outputs for form in _forms(output, "plain"))
    top = max(series.values)
    return max(capacity(form, magnitudes.lengths(form, top, top)[0], series) for form in plain)


def plan(series: SampleSeries, budget: float, breadth: Breadth) -> list[SearchJob]:
    """Return the most promising jobs that together take no more than the budget."""
    return _within_budget(_every_job(series, budget, breadth), budget, _priority)


def plan_in_two(
    series: SampleSeries, first: float, budget: float
) -> tuple[list[SearchJob], list[SearchJob]]:
    """Return a plan for all forms alike, and one for the rest of the budget that favours plain."""
    jobs = list(_every_job(series, budget, "all"))
    wide = _within_budget(jobs, first, _priority)
    done = set(map(id, wide))
    return wide, _within_budget(
        (job for job in jobs if id(job) not in done), budget - first, _plain_first
    )


def _every_job(series: SampleSeries, budget: float, breadth: Breadth) -> Iterator[SearchJob]:
    # Only a cheap search is worth making for a provisional match.
    limits = _Limits(budget, PROVISIONAL_BITS if breadth == "plain" else ACCEPT_BITS)
    return (
        job
        for output in series.outputs
        for form in _forms(output, breadth)
        for tier, k, bits in _lengths(form, series, TIERS)
        for job in _jobs(form, output, series, k, bits, _usual_outers(bool(_is_rare(tier))), limits)
    )


def plan_with_hints(series: SampleSeries, hints: Sequence[int], budget: float) -> list[SearchJob]:
    """Return jobs that try sizes from elsewhere in the log, however rare, with the usual ones."""
    hinted = Tier(np.array(sorted(hints), np.int64), _HINT_SHARE)
    tiers = [hinted, *TIERS]
    with_hint = _outers(
        ((m, n) for m in tiers for n in tiers if m is hinted or n is hinted), [hinted]
    )
    jobs = (
        job
        for output in series.outputs
        for form in FORMS[output]
        for tier, k, bits in _lengths(form, series, tiers)
        for outers in [with_hint + _usual_outers(True) if tier is hinted else with_hint]
        for job in _jobs(form, output, series, k, bits, outers, _Limits(budget, ACCEPT_BITS))
    )
    return _within_budget(jobs, budget, _priority)


def plan_nearby(
    series: SampleSeries, form: FusionForm, k: int, m: int, n: int, budget: float
) -> list[SearchJob]:
    """Return jobs for similar matmuls: with other forms and layouts, or with another m and n."""
    usual = Tier(np.sort(np.concatenate([tier.sizes for tier in TIERS[:2]])), 1.0)
    rows, columns = (usual if size == ANY_SIZE else Tier(np.array([size]), 1.0) for size in (m, n))
    same = _Outer("grid", rows.sizes, columns.sizes, rows.bits + columns.bits + 1, 1)
    wider = [np.union1d(usual.sizes, own.sizes) for own in (rows, columns)]
    resized = _Outer("grid", wider[0], wider[1], 2 * usual.bits + 1, 0)
    jobs = (
        job
        for output in series.outputs
        for other in FORMS[output]
        if other.types == form.types and any(_lengths(other, series, [Tier(np.array([k]), 1.0)]))
        for outers in [[same, resized] if other == form else [same]]
        for job in _jobs(
            other, output, series, np.array([k]), 0.0, outers, _Limits(budget, PROVISIONAL_BITS)
        )
    )
    return _within_budget(jobs, budget, _priority)


@cache
def _forms(output: str, breadth: Breadth) -> list[FusionForm]:
    forms = list(FORMS[output])
    if breadth == "usual_types":
        return [form for form in forms if form.types == forms[0].types]
    return forms[:1] if breadth == "plain" else forms


def _within_budget(
    jobs: Iterable[SearchJob], budget: float, order: Callable[[SearchJob], float]
) -> list[SearchJob]:
    chosen = []
    for job in sorted(jobs, key=order):
        if job.work <= budget:
            chosen.append(job)
            budget -= job.work
    return chosen


def _priority(job: SearchJob) -> float:
    """Return the logarithm of the work for each chance of success. Lower goes first."""
    # Rounded, so that the last digit of a logarithm cannot change the order between machines.
    return round(job.bits + math.log2(job.work / job.shapes), 6)


def _plain_first(job: SearchJob) -> float:
    is_usual = job.form == _forms(job.output, "plain")[0]
    return _priority(job) - _PLAIN_FAVOUR * is_usual - _SWEEP_FAVOUR * (job.kind == "sweep")


def _jobs(
    form: FusionForm,
    output: str,
    series: SampleSeries,
    k: Ints,
    bits: float,
    outers: list[_Outer],
    limits: _Limits,
) -> Iterator[SearchJob]:
    """Yield the jobs for some lengths, unless they need more bits or more work than there is."""
    batch = BATCHES.sizes if form.batched else _ONE
    choices = len(layouts(form)) * len(batch) * len(series.outputs)
    bits += FORMS[output][form] + math.log2(choices) + PRECISION_BITS
    affordable = capacity(form, int(k[0]), series) - limits.margin - bits
    if affordable < 0:
        return
    arranged = {"": layouts(form), "m": layouts_without(form, "m"), "n": layouts_without(form, "n")}
    summed = _share_summed(form, k, series)
    fixed = _JOB_WORK + _LENGTH_WORK * len(k) * min(1.0, _FULL_LENGTH_WORK_FROM * summed)
    each = [len(k) * len(batch) * _shape_work(form, k, rare, summed) for rare in range(3)]
    for kind, m, n, outer_bits, rare, free in _stated(series.elements) or outers:
        if outer_bits > affordable or (kind == "sweep" and not form.is_plain):
            continue
        tried, unit = (
            (_SWEPT, len(k) * _SWEEP_WORK) if kind == "sweep" else (arranged[free], each[rare])
        )
        work = len(tried) * len(m) * len(n) * unit
        if 0 < work <= limits.work:
            yield SearchJob(
                form, output, kind, k, tried, batch, m, n, bits + outer_bits, fixed + work
            )


def _share_summed(form: FusionForm, k: Ints, series: SampleSeries) -> float:
    """Estimate the share of shapes that pass the test of magnitude, and so have to be summed."""
    if not has_magnitude_test(form) or k[-1] < LONG:
        return 1.0
    width = min(1.0, _MAGNITUDE_WIDTH / math.sqrt(float(k[0] + k[-1]) / 2))
    # Samples of very different sizes have different values of y, so each rules out more shapes.
    sizes_differ = max(series.values) > (1 + 2 * width) * min(series.values)
    return width**_MAGNITUDE_TESTS if sizes_differ else width


def _shape_work(form: FusionForm, k: Ints, rare_strides: int, summed: float) -> float:
    """Estimate the work for one shape, on average over some lengths."""
    terms = min(float(k[0] + k[-1]) / 2, RING_SIZE)
    each = _TERM_WORK + rare_strides * _RARE_TERM_WORK
    if form.before:
        each += _TERM_WORK * (1 + form.before.words("", "").count("tanh"))
    each *= summed * (1 + math.sqrt(terms) / _SECOND_SAMPLE_DIVISOR)
    return _SHAPE_WORK * (_OPERAND_STEP_FACTOR if form.before and summed == 1 else 1) + terms * each
