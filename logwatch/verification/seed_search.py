"""Run seed after seed under the test's own tolerance."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from logwatch.checks.errors import differs, rms
from logwatch.model.errors import LogwatchError
from logwatch.model.verification import SEEDS, FailingSeed, Search, Tolerance
from logwatch.model.words import Side
from logwatch.numerics.arrays import Floats
from logwatch.numerics.formats import F32, F64
from logwatch.verification import bounds
from logwatch.verification.gate_outcome import describe_breakage
from logwatch.verification.operation import MatmulModel
from logwatch.verification.pair import DRAWS, KernelPair
from logwatch.verification.trial import Mask, TrialRun
from logwatch.verification.values import KernelInputs

#: Those of ``allclose`` in NumPy, JAX, PyTorch and MLX, and of ``assert_close`` for narrow types.
_USUAL = Tolerance(1e-5, 1e-8)
_NARROW = {
    "f16": Tolerance(1e-3, 1e-5),
    "tf32": Tolerance(1e-3, 1e-5),
    "bf16": Tolerance(0.016, 1e-5),
}
#: A side is the less precise one if its error is this many times the other's.
_FURTHER = 1.5
#: After so many seeds beyond rounding, the others are not measured as closely.
_MAX_BEYOND = 4


class TruthSource(NamedTuple):
    source: str
    values: Callable[[TrialRun], Floats | None]


def usual_tolerance(pair: KernelPair) -> Tolerance:
    return _NARROW.get(pair.precision(pair.first, pair.expected).name, _USUAL)


def modelled(operation: MatmulModel) -> TruthSource:
    return TruthSource(f"{operation.name} in float64", lambda trial: operation.values(trial.inputs))


def truth_of(
    pair: KernelPair, operation: MatmulModel | None, first: TrialRun
) -> TruthSource | None:
    """Return the best source of values that are more precise than both sides."""
    if pair.oracle is not pair.reference:
        return TruthSource("the given truth", lambda trial: trial.true)
    precision = pair.precision(pair.first, pair.expected)
    if precision is F64 or not any(one.is_float for one in pair.expected.tensors):
        return None
    if pair.oracle_is_float64:
        return TruthSource("the reference in float64", lambda trial: trial.true)
    if operation:
        return modelled(operation)

    def widely(trial: TrialRun) -> Floats | None:
        output = pair.candidate.attempt(trial.inputs.cast(F64.name), wide=True)
        if not output or output.flat.size != trial.expected.flat.size:
            return None
        # Where the reference has no value, nothing vouches for the candidate's.
        return np.where(np.isfinite(trial.expected.flat), output.flat, np.nan)

    wide = widely(first) if pair.candidate_is_float64 else None
    if wide is not None and not first.outside(first.rounding, wide)[0].any():
        return TruthSource("the candidate in float64, which the reference agrees with", widely)
    if pair.wide_type and precision.precision < F32.precision and pair.widens_to_float32:
        return TruthSource("the reference in float32", lambda trial: trial.true)
    return None


def outside(trial: TrialRun, tolerance: Tolerance) -> Mask:
    """Mark the elements that fail the test. NaN for NaN passes, and whole numbers must be equal."""
    ours, theirs, like = trial.output.flat, trial.expected.flat, trial.expected
    allowed = like.floats * (tolerance.atol + tolerance.rtol * like.sizes(theirs))
    is_close = np.isfinite(theirs) & (like.sizes(ours - theirs) <= allowed)
    return np.asarray(differs(ours, theirs) & ~is_close | trial.output.last_digits_differ(like))


class Searcher:
    def __init__(self, pair: KernelPair, tolerance: Tolerance, truth: TruthSource | None) -> None:
        self._pair = pair
        self._truth = truth
        self.result = Search(tolerance, 0, truth=truth.source if truth else None)
        #: The first few trials that rounding in the kernel's types does not explain.
        self.beyond: list[TrialRun] = []
        #: The inputs of the first seeds that failed, as ``make_inputs`` may not repeat itself.
        self.kept: dict[int, KernelInputs] = {}
        self._precision = pair.precision(pair.first, pair.expected)
        self._least_rtol = _round_up(4 * bounds.unit(self._precision))
        self._rtol = max(tolerance.rtol, self._least_rtol)
        #: The absolute tolerance that the seeds needed, and the one that the bound gives.
        self._needed = self._justified = 0.0
        self._largest_gap = 0.0
        self._squares = np.zeros(2)

    def step(self, seed: int) -> None:
        pair, result = self._pair, self.result
        trial = TrialRun(pair, pair.draws[seed] if seed < DRAWS else pair.draw(seed))
        if trial.reference_raised:
            message = f"on seed {seed}, the reference raised {trial.reference_raised}"
            raise LogwatchError(message) from trial.reference_raised.__cause__
        result.seeds += 1
        failing = outside(trial, result.tolerance) if trial.has_values else None
        is_measured = len(self.beyond) < _MAX_BEYOND
        if is_measured and trial.fails:
            self.beyond.append(trial)
        if (
            failing is None
            or failing.any()
            or differs(trial.output.flat, trial.expected.flat).any()
        ):
            result.identical = False
        if failing is None:
            size = trial.expected.flat.size
            found = FailingSeed(
                seed, size, size, None, "candidate", False, describe_breakage(trial)
            )
        else:
            self._allow_for(trial, seed)
            if not failing.any() and seed >= DRAWS:
                return
            true = self._truth.values(trial) if self._truth else None
            further = self._weigh(trial, true)
            if not failing.any():
                return
            tolerance = result.tolerance
            allowed = tolerance.atol + tolerance.rtol * np.abs(trial.expected.flat)
            worst = trial.element(failing, allowed, true)
            if worst.truth is not None:
                ours, theirs = (
                    _distance(s, worst.truth) for s in (worst.candidate, worst.reference)
                )
                further = _further(ours, theirs, by=1.0)
            is_rounding = not (trial.fails if is_measured else trial.is_clearly_off)
            is_rounding &= worst.is_finite
            found = FailingSeed(seed, int(failing.sum()), failing.size, worst, further, is_rounding)
        result.failing.append(found)
        if len(self.kept) < DRAWS:
            self.kept[seed] = trial.inputs

    def _allow_for(self, trial: TrialRun, seed: int) -> None:
        like, theirs = trial.expected, trial.expected.flat
        gaps = like.sizes(trial.output.flat - theirs)
        short = gaps - self._rtol * like.sizes(theirs)
        known = like.floats & np.isfinite(short)
        self._needed = max(self._needed, short[known].max(initial=0.0))
        self._largest_gap = max(self._largest_gap, gaps[known].max(initial=0.0))
        if seed < 2:
            spare = trial.typical_bound - self._least_rtol * np.abs(theirs)
            spare = spare[like.floats & np.isfinite(spare)]
            self._justified = max(self._justified, spare.max(initial=0.0))

    def _weigh(self, trial: TrialRun, true: Floats | None) -> Side:
        if true is None:
            return "unknown"
        result, known = self.result, np.isfinite(true) & np.isfinite(trial.expected.flat)
        errors = [np.abs(side.flat - true)[known] for side in (trial.output, trial.expected)]
        ours, theirs = (float(np.nan_to_num(e, nan=np.inf).max(initial=0.0)) for e in errors)
        result.candidate_error = max(result.candidate_error or 0.0, ours)
        result.reference_error = max(result.reference_error or 0.0, theirs)
        self._squares = np.hypot(self._squares, [rms(error) for error in errors])
        return _further(ours, theirs)

    def distrust(self) -> None:
        """Take back what was measured with a reference that turned out to be unfit."""
        for seed in self.result.failing:
            seed.within_rounding = False

    def finish(self) -> Search:
        result = self.result
        result.rate = len(result.failing) / max(1, result.seeds)
        result.further = _further(*self._squares) if self._truth else "unknown"
        return result

    def suggestion(self) -> Tolerance | None:
        """Return a tolerance that passes every seed, for a kernel that only rounds."""
        if not self._pair.expected.floats.any():
            return None
        result = self.result
        # A margin for the seeds that were not tried. Few failures say little of those.
        most = 3 * self._needed if len(result.failing) >= DRAWS else math.inf
        if result.failing and result.seeds >= SEEDS:
            most = min(most, 3 * self._largest_gap)
        return Tolerance(self._rtol, _round_up(max(2 * self._needed, min(self._justified, most))))


def _distance(value: float, true: float) -> float:
    return abs(value - true) if math.isfinite(value) else math.inf


def _further(ours: float, theirs: float, by: float = _FURTHER) -> Side:
    return "candidate" if ours > by * theirs else "reference" if theirs > by * ours else "unknown"


def _round_up(value: float) -> float:
    """Round up to one digit."""
    if not 0 < value < 1e300:
        return 0.0
    power = math.floor(math.log10(value))
    return float(f"{math.ceil(value / 10.0**power)}e{power}")
