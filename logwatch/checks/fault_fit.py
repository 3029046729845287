"""Choose the registered fault that reproduces a kernel's output on any inputs.

``FaultMatcher`` counts its evidence by the statistics of the autotuner's inputs and of a log's ten
samples. With the whole output and error bounds at hand, ``replay`` and ``verify`` judge the same
simulations by how much of the error they leave unexplained.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from logwatch.checks.errors import rms
from logwatch.faults import registry
from logwatch.faults.hypothesis import Explanation, FaultHypothesis, simulate
from logwatch.faults.target import Target
from logwatch.numerics.arrays import Floats
from logwatch.xla.hlo.places import Indices

#: How many of the failing elements are simulated.
_SAMPLE = 32
#: A simulation must leave less than this share of the error unexplained: an empirical choice.
_MAX_RESIDUAL = 0.1
#: One of thousands of variants could hit fewer values by chance, so those must match more closely.
ENOUGH_VALUES = 8
_MAX_RESIDUAL_OF_FEW = 1e-3


class Prediction(NamedTuple):
    """What one variant of a fault gives at the sampled positions."""

    explanation: Explanation
    values: Floats


def sample_of(failing: Indices) -> Indices:
    """Return an even sample of the failing positions."""
    return failing.take(np.unique(np.linspace(0, failing.size - 1, _SAMPLE).astype(np.int64)))


def hypotheses(target: Target, seen: Floats | None) -> Iterator[FaultHypothesis]:
    """Yield those of every registered fault. Without ``seen``, none is fitted to the values."""
    # Simulations that are fitted to the values match more easily, so they follow the others.
    ordered = sorted(registry.simulations(), key=lambda one: (one.last_resort, one.takes_values))
    for simulation in ordered:
        if seen is not None or not simulation.takes_values:
            yield from simulate(simulation, target, [] if seen is None else seen.tolist())


def likeliest_variants(hypothesis: FaultHypothesis) -> Indices:
    """Return the numbers of the variants, the one with the least penalty first."""
    penalties = np.broadcast_to(hypothesis.penalty_bits, len(hypothesis.predicted))
    return np.argsort(penalties, kind="stable")


def closest_variant(
    hypothesis: FaultHypothesis, variants: Indices, predicted: Floats, seen: Floats
) -> Prediction:
    """Return the one of ``variants`` whose row in ``predicted`` is closest to the values seen."""
    misses = np.nan_to_num(np.abs(predicted[variants] - seen).max(axis=-1), nan=np.inf)
    best = int(variants[misses.argmin()])
    return Prediction(hypothesis.explanation(best), predicted[best])


def best_fit(
    predictions: Iterable[Prediction], seen: Floats, true: Floats, floor: Floats, bound: Floats
) -> Explanation | None:
    """Return the prediction that reproduces the values seen, if any does.

    Args:
        floor: what storing each value in the output's type can cost.
        bound: how far the rounding of a correct kernel can move each value.
    """
    best: tuple[float, Explanation] | None = None
    has_enough = seen.size >= ENOUGH_VALUES
    limit = _MAX_RESIDUAL if has_enough else _MAX_RESIDUAL_OF_FEW
    for explanation, predicted in predictions:
        gaps = np.abs(predicted - seen)
        residual = rms(np.maximum(0, gaps - floor) if has_enough else gaps) / rms(seen - true)
        # A bug must leave nothing but rounding. The order of a narrow sum is not known that well.
        is_complete = explanation.kind == "rounding" or bool((gaps <= bound).all())
        # Simpler faults come first, and give way only to one that is clearly better.
        is_better = best is None or residual < best[0] / 2
        if np.isfinite(predicted).all() and residual <= limit and is_complete and is_better:
            best = residual, explanation
    return best[1] if best else None
