"""Drop the shapes that do not come near the logged values, one sample at a time."""

from typing import Any

import numpy as np

from logwatch.judge.recover import magnitudes
from logwatch.judge.recover.forms import FusionForm
from logwatch.judge.recover.series import SampleSeries
from logwatch.judge.recover.shapes import Shapes, reads
from logwatch.judge.recover.sizes import Ints
from logwatch.judge.recover.sums import elements

#: Truncating both inputs to TF32 leaves a long sum about this much too low.
_TRUNCATION = 7e-4
#: Rounded inputs (bf16 at worst) move a sum by up to this share over the root of its length.
_INPUT_NOISE = 9e-3
#: The error of summing in single precision, here and in the kernel.
_SUM_NOISE = 1.5e-4
#: From this length on, asking whether a value is plausible costs less than the sum.
LONG = 64
#: How many samples are asked that, and with what relative tolerance.
_PLAUSIBLE_SAMPLES, _PLAUSIBLE_ERROR = 3, 2e-3
#: With no more terms left than this, all other samples are done in one go.
_FEW_TERMS = 1 << 15


def near(computed: Any, value: Any, step: Any, k: Any) -> Any:
    """Say whether some precision of the inputs could turn a computed element into a logged one."""
    noise = _TRUNCATION / 2 + _SUM_NOISE + _INPUT_NOISE / np.sqrt(k)
    return np.abs(computed - value * (1 + _TRUNCATION / 2)) <= value * noise + step


def has_magnitude_test(form: FusionForm) -> bool:
    """Say whether single parameters move the elements enough to rule shapes out."""
    return magnitudes.has_shared_factor(form) or magnitudes.is_scaled(form)


def screen(form: FusionForm, shapes: Shapes, series: SampleSeries) -> Shapes:
    """Return a flat list of the shapes that come near every sample."""
    count = shapes.batch * shapes.m * shapes.n
    has_room = count == series.elements if series.elements else count > series.indices[-1]
    samples = series.samples
    # The last sample says most about the sizes. After it come those that differ most in size.
    by_size = sorted(samples[:-1], key=lambda sample: sample[1])
    samples = [samples[-1], *by_size[-1:], *by_size[:-1]]
    alive = np.broadcast_to(has_room, shapes.extent)
    if has_magnitude_test(form) and shapes.k.max(initial=0) >= LONG:
        for index, value, step in samples[:_PLAUSIBLE_SAMPLES]:
            where = reads(form, shapes, index)
            slack = step + value * _PLAUSIBLE_ERROR
            alive = alive & magnitudes.plausible(form, shapes.k, where, value, slack)
            shapes = shapes.pick(np.flatnonzero(alive))
            alive = np.ones(shapes.extent, bool)
    for done, (index, value, step) in enumerate(samples):
        if not shapes.total:
            break
        if done and int(shapes.k.sum()) * (len(samples) - done) <= _FEW_TERMS:
            return _finish(form, shapes, samples[done:])
        k, computed = elements(form, shapes.k, reads(form, shapes, index), alive)
        shapes = shapes.pick(np.flatnonzero(alive)[near(computed, value, step, k)])
        alive = np.ones(shapes.extent, bool)
    return shapes


def _finish(form: FusionForm, shapes: Shapes, samples: list[tuple[int, float, float]]) -> Shapes:
    indices, values, steps = map(np.array, zip(*samples, strict=True))
    computed = table(form, shapes, indices)
    return shapes.pick(np.flatnonzero(near(computed, values, steps, shapes.k[:, None]).all(1)))


def table(form: FusionForm, shapes: Shapes, indices: Ints) -> Any:
    """Return a row for each of a flat list of shapes, with its elements at some indices."""
    columns = Shapes(*(column[:, None] for column in shapes))
    everywhere = np.ones((shapes.total, len(indices)), bool)
    _, computed = elements(form, columns.k, reads(form, columns, indices), everywhere)
    return computed.reshape(everywhere.shape)
