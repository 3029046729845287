"""Run the jobs of a plan, and keep the shapes that match by more bits than they cost."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from logwatch.judge.recover.exact import ACCEPT_BITS, PROVISIONAL_BITS, Agreement, agreement
from logwatch.judge.recover.forms import FusionForm
from logwatch.judge.recover.plan import SearchJob
from logwatch.judge.recover.screen import screen, table
from logwatch.judge.recover.series import SampleSeries
from logwatch.judge.recover.shapes import ANY_SIZE, Shapes, layouts_without
from logwatch.judge.recover.sweep import sweep

#: Shapes are screened this many at a time, which bounds the memory.
_BLOCK = 1 << 15
#: Of the shapes that pass the screen, so many are kept, and so many of those checked in full.
_MAX_KEPT = 512
_MAX_CHECKED = 4


class ShapeFit(NamedTuple):
    """One shape that gives the values of a series."""

    form: FusionForm
    #: k, layout, batch, m and n, as in ``Shapes``.
    shape: tuple[int, ...]
    agreement: Agreement
    #: The cost of the shape.
    bits_searched: float

    @property
    def shapes(self) -> Shapes:
        return Shapes(*(np.array([size]) for size in self.shape))

    @property
    def margin(self) -> float:
        return round(float(self.agreement.bits.sum()) - self.bits_searched, 3)


def run(
    jobs: Iterable[SearchJob], series: SampleSeries, enough: float = ACCEPT_BITS
) -> tuple[ShapeFit | None, float]:
    """Return the best fit and the work done. The search ends at a margin of ``enough`` bits."""
    best, work = None, 0.0
    for job in jobs:
        work += job.work
        fit = _best_of_job(job, series)
        if fit and (not best or fit.margin > best.margin):
            best = fit
        if best and best.margin >= enough:
            break
    return best, work


def _best_of_job(job: SearchJob, series: SampleSeries) -> ShapeFit | None:
    passed = _screened(job, series)
    if not passed.total:
        return None
    passed = passed.pick(slice(_MAX_KEPT))
    computed = table(job.form, passed, np.array(series.indices))
    # Shapes that differ only in a size that the samples do not depend on count as one.
    _, firsts, counts = np.unique(computed, axis=0, return_index=True, return_counts=True)
    errors = np.abs(computed[firsts] / np.array(series.values) - 1)
    fits = []
    for place in np.argsort(errors.std(axis=1), kind="stable")[:_MAX_CHECKED]:
        shape = passed.pick(firsts[place : place + 1])
        found = agreement(job.form, shape, series, job.output)
        sizes = _with_open_sizes(job.form, [int(column[0]) for column in shape], series)
        fits.append(ShapeFit(job.form, sizes, found, job.bits - math.log2(counts[place])))
    best = max(fits, key=lambda fit: fit.margin)
    return best if best.margin >= PROVISIONAL_BITS else None


def _with_open_sizes(form: FusionForm, shape: list[int], series: SampleSeries) -> tuple[int, ...]:
    """Leave open a size that the samples do not depend on."""
    k, layout, batch, m, n = shape
    if series.elements:
        return tuple(shape)
    if layout in layouts_without(form, "m"):
        m = ANY_SIZE
    elif layout in layouts_without(form, "n") and n > series.indices[-1]:
        n = ANY_SIZE
    return k, layout, batch, m, n


def _screened(job: SearchJob, series: SampleSeries) -> Shapes:
    """Return the shapes of a job that come near every sample."""
    if job.kind == "sweep":
        blocks: Iterable[Shapes] = (sweep(job.form, k, job.n, series) for k in job.k.tolist())
    else:
        blocks = _blocks(job, series)
    found, count = [], 0
    for block in blocks:
        if block.total and count < _BLOCK:
            found.append(screen(job.form, block, series))
            count += found[-1].total
    return Shapes.joined(found)


def _blocks(job: SearchJob, series: SampleSeries) -> Iterator[Shapes]:
    axes = [job.k, job.layouts, job.batch, job.m, job.n]
    for part in _split(axes):
        grid = Shapes.grid(*part)
        if job.kind in ("square_a", "square_b"):
            grid = grid._replace(**{"m" if job.kind == "square_a" else "n": grid.k})
        elif job.kind == "stated":
            grid = grid.filling(series.elements)
        if grid.batch.max() * grid.m.max() * grid.n.max() > series.indices[-1]:
            yield grid


def _split(axes: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Cut a grid into blocks, along the outer axes first."""
    total = math.prod(map(len, axes))
    if total <= _BLOCK:
        yield axes
        return
    place = next(place for place, axis in enumerate(axes) if len(axis) > 1)
    step = max(1, _BLOCK * len(axes[place]) // total)
    for start in range(0, len(axes[place]), step):
        yield from _split([*axes[:place], axes[place][start : start + step], *axes[place + 1 :]])
