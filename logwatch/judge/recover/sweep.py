"""Try every size of the first operand at once, by FFT.

Where the first parameter is stored with k minor, its other size only moves the start of the second.
One circular correlation with the ring gives an element for every start, and so for every size.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from logwatch.judge.recover.forms import FusionForm
from logwatch.judge.recover.screen import near
from logwatch.judge.recover.series import SampleSeries
from logwatch.judge.recover.shapes import B_K_MAJOR, Shapes
from logwatch.judge.recover.sizes import Ints
from logwatch.judge.recover.sums import repeats, wrap
from logwatch.xla.inputs import RING_SIZE, ring

#: Transforms are fastest at these lengths. A sum of k terms needs ``RING_SIZE + k - 1``.
_TRANSFORMS = (10240, 12288, 16384, 20480)
_ROWS = np.arange(1, RING_SIZE + 1, dtype=np.int32)


def sweep(form: FusionForm, k: int, widths: Ints, series: SampleSeries) -> Shapes:
    """Return the shapes ``a[m,k] @ b`` with any ``m`` that come near the last row's samples.

    ``m`` counts only modulo the ring's size: the result has the least that holds every sample.
    """
    length = min(k, RING_SIZE)
    size = next(size for size in _TRANSFORMS if size >= RING_SIZE + length - 1)
    starts = wrap(_ROWS * (k % RING_SIZE))
    found = []
    spectra: dict[int, Any] = {}
    for n in widths.tolist():
        row = series.indices[-1] // n
        if row not in spectra:
            terms = ring(form.types[0])[wrap(row * k + np.arange(length))] * repeats(k)
            spectra[row] = np.fft.rfft(terms, size).conj().astype(np.complex64)
        samples = [sample for sample in series.samples if sample[0] // n == row]
        for layout, stride, column_step in ((0, 1, k), (B_K_MAJOR, n % RING_SIZE, 1)):
            if not stride:
                continue
            sums = np.fft.irfft(spectra[row] * _spectrum(form.types[1], stride, size), size)
            inverse = pow(stride, -1, RING_SIZE)
            rows, offsets = _ROWS, starts
            for index, value, step in samples:
                computed = sums.take(
                    wrap((offsets + index % n * column_step % RING_SIZE) * inverse)
                )
                alive = np.flatnonzero(near(computed, value, step, k))
                rows, offsets = rows[alive], offsets[alive]
                if not len(rows):
                    break
            else:
                m = row + 1 + wrap(rows.astype(np.int64) - row - 1)
                found.append(Shapes.grid(k, layout, 1, m, n).pick(np.arange(len(m))))
    return Shapes.joined(found)


@lru_cache(maxsize=128)
def _spectrum(dtype: str, stride: int, size: int) -> Any:
    return np.fft.rfft(ring(dtype)[wrap(np.arange(size) * stride)]).astype(np.complex64)
