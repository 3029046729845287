"""Run seed after seed under the test's own tolerance, and find the side that is less precise."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from logwatch.checks.errors import differs, largest_error, rms
from logwatch.model.errors import LogwatchError
from logwatch.model.report import Tolerance
from logwatch.model.verification import SEEDS, FailingSeed, Search
from logwatch.model.words import Side
from logwatch.numerics.arrays import Floats, Mask
from logwatch.numerics.formats import F32, F64
from logwatch.numerics.grids import roundoff
from logwatch.verification.gates.outcome import describe_breakage
from logwatch.verification.operation import MatmulModel
from logwatch.verification.pair import DRAWS, KernelPair
from logwatch.verification.trial import TrialRun
from logwatch.verification.values import KernelInputs

#: The default of ``allclose`` in NumPy, JAX, PyTorch and MLX.
_ALLCLOSE_TOLERANCE = Tolerance(1e-5, 1e-8)
#: The defaults of PyTorch's ``assert_close`` for narrow types.
_NARROW_TOLERANCES = {
    "f16": Tolerance(1e-3, 1e-5),
    "tf32": Tolerance(1e-3, 1e-5),
    "bf16": Tolerance(0.016, 1e-5),
}
#: A side is the less precise one if its error is this many times the other's (empirical).
_LESS_PRECISE_FACTOR = 1.5
#: Once this many seeds are beyond rounding, later ones get a cheaper check.
_MAX_FULL_FAILURES = 4
#: A suggested ``rtol`` is at least this many unit roundoffs: two roundings on each side.
_MIN_RTOL_ROUNDOFFS = 4
#: A suggested ``atol`` is at least the first of these times what the seeds needed. Where enough
#: seeds failed to show the size of the errors, it is at most the second.
_MIN_MARGIN, _MAX_MARGIN = 2, 3
#: The typical bound costs two more runs, and varies little, so only this many seeds compute it.
_SEEDS_WITH_BOUND = 2


class TruthSource(NamedTuple):
    """A way to get values that are more precise than both sides'."""

    description: str
    values: Callable[[TrialRun], Floats | None]


def default_tolerance(pair: KernelPair) -> Tolerance:
    return _NARROW_TOLERANCES.get(pair.usual_precision.name, _ALLCLOSE_TOLERANCE)


def truth_from_model(operation: MatmulModel) -> TruthSource:
    return TruthSource(f"{operation.name} in float64", lambda trial: operation.values(trial.inputs))


def best_truth(
    pair: KernelPair, operation: MatmulModel | None, first: TrialRun
) -> TruthSource | None:
    """Return the most trustworthy source of true values, or None if there is none."""
    if pair.oracle is not pair.reference:
        return TruthSource("the given truth", lambda trial: trial.true)
    precision = pair.usual_precision
    if precision is F64 or not any(tensor.is_float for tensor in pair.expected.tensors):
        return None
    if pair.oracle_is_float64:
        return TruthSource("the reference in float64", lambda trial: trial.true)
    if operation:
        return truth_from_model(operation)
    wide = _candidate_in_float64(first) if pair.candidate_is_float64 else None
    if wide is not None and not first.check(first.rounding, wide).failing.any():
        description = "the candidate in float64, which the reference agrees with"
        return TruthSource(description, _candidate_in_float64)
    if pair.wide_type and precision.precision < F32.precision and pair.widens_to_float32:
        return TruthSource("the reference in float32", lambda trial: trial.true)
    return None


def _candidate_in_float64(trial: TrialRun) -> Floats | None:
    output = trial.pair.candidate.attempt(trial.inputs.cast(F64.name), wide=True)
    if not output or output.flat.size != trial.expected.flat.size:
        return None
    # Where the reference has no finite value, nothing confirms the candidate's.
    return np.where(np.isfinite(trial.expected.flat), output.flat, np.nan)


def _outside_tolerance(trial: TrialRun, tolerance: Tolerance) -> Mask:
    """Mark the elements that fail the test. NaN for NaN passes, and integers must be equal."""
    output, expected = trial.output, trial.expected
    allowed = expected.floats * (tolerance.atol + tolerance.rtol * expected.moduli(expected.flat))
    is_close = np.isfinite(expected.flat) & (
        expected.moduli(output.flat - expected.flat) <= allowed
    )
    failing = differs(output.flat, expected.flat) & ~is_close
    return np.asarray(failing | output.last_digits_differ(expected))


class SeedSearcher:
    """Call ``try_seed`` for each seed from 0, and then ``finish``."""

    def __init__(self, pair: KernelPair, tolerance: Tolerance, truth: TruthSource | None) -> None:
        self._pair = pair
        self._truth = truth
        self.result = Search(tolerance, 0, truth=truth.description if truth else None)
        #: The first few trials that rounding in the kernel's types does not explain.
        self.beyond_rounding: list[TrialRun] = []
        #: The inputs of the first seeds that failed, as ``make_inputs`` may not repeat itself.
        self.failing_inputs: dict[int, KernelInputs] = {}
        self._min_rtol = _round_up(_MIN_RTOL_ROUNDOFFS * roundoff(pair.usual_precision))
        self._suggested_rtol = max(tolerance.rtol, self._min_rtol)
        #: The absolute tolerance that the seeds needed, and the one that the bound justifies.
        self._needed_atol = self._justified_atol = 0.0
        self._largest_gap = 0.0
        #: The candidate's and the reference's errors against the true values, summed in quadrature.
        self._total_errors = np.zeros(2)

    def try_seed(self, seed: int) -> None:
        pair, result = self._pair, self.result
        trial = TrialRun(pair, pair.draws[seed] if seed < DRAWS else pair.draw(seed))
        if error := trial.reference_raised:
            raise LogwatchError(
                f"on seed {seed}, the reference raised {error}"
            ) from error.__cause__
        result.seeds += 1
        check_fully = len(self.beyond_rounding) < _MAX_FULL_FAILURES
        if check_fully and trial.fails:
            self.beyond_rounding.append(trial)
        if trial.has_values:
            failure = self._compare(trial, seed, check_fully=check_fully)
        else:
            size, result.identical = trial.expected.flat.size, False
            breakage = describe_breakage(trial)
            failure = FailingSeed(seed, size, size, None, "candidate", False, breakage)
        if failure:
            result.failing.append(failure)
            if len(self.failing_inputs) < DRAWS:
                self.failing_inputs[seed] = trial.inputs

    def _compare(self, trial: TrialRun, seed: int, *, check_fully: bool) -> FailingSeed | None:
        tolerance = self.result.tolerance
        failing = _outside_tolerance(trial, tolerance)
        if failing.any() or differs(trial.output.flat, trial.expected.flat).any():
            self.result.identical = False
        self._record_needed_tolerance(trial, seed)
        # True values cost a further run, so they are taken only for the first seeds and failures.
        if not failing.any() and seed >= DRAWS:
            return None
        true = self._truth.values(trial) if self._truth else None
        further: Side = "unknown" if true is None else self._record_errors(trial, true)
        if not failing.any():
            return None
        allowed = tolerance.atol + tolerance.rtol * np.abs(trial.expected.flat)
        worst = trial.worst_element(failing, allowed, true)
        if worst.truth is not None:
            ours, theirs = (_distance(v, worst.truth) for v in (worst.candidate, worst.reference))
            further = _less_precise(ours, theirs, factor=1.0)
        is_beyond = trial.fails if check_fully else trial.exceeds_typical_bound
        is_rounding = not is_beyond and worst.is_finite
        return FailingSeed(seed, int(failing.sum()), failing.size, worst, further, is_rounding)

    def _record_needed_tolerance(self, trial: TrialRun, seed: int) -> None:
        expected = trial.expected
        gaps = expected.moduli(trial.output.flat - expected.flat)
        needed = gaps - self._suggested_rtol * expected.moduli(expected.flat)
        known = expected.floats & np.isfinite(needed)
        self._needed_atol = max(self._needed_atol, needed[known].max(initial=0.0))
        self._largest_gap = max(self._largest_gap, gaps[known].max(initial=0.0))
        if seed < _SEEDS_WITH_BOUND:
            justified = trial.typical_bound - self._min_rtol * np.abs(expected.flat)
            justified = justified[expected.floats & np.isfinite(justified)]
            self._justified_atol = max(self._justified_atol, justified.max(initial=0.0))

    def _record_errors(self, trial: TrialRun, true: Floats) -> Side:
        """Add each side's errors to the totals, and return the side that is further off."""
        result, known = self.result, np.isfinite(true) & np.isfinite(trial.expected.flat)
        errors = [np.abs(side.flat - true)[known] for side in (trial.output, trial.expected)]
        ours, theirs = map(largest_error, errors)
        result.candidate_error = max(result.candidate_error or 0.0, ours)
        result.reference_error = max(result.reference_error or 0.0, theirs)
        self._total_errors = np.hypot(self._total_errors, [rms(error) for error in errors])
        return _less_precise(ours, theirs)

    def retract_rounding(self) -> None:
        """Mark no seed as within rounding, because the reference has turned out to be unfit."""
        for seed in self.result.failing:
            seed.within_rounding = False

    def finish(self) -> Search:
        result = self.result
        result.rate = len(result.failing) / max(1, result.seeds)
        result.further = _less_precise(*self._total_errors) if self._truth else "unknown"
        return result

    def suggest_tolerance(self) -> Tolerance | None:
        """Return a tolerance that passes every seed, with a margin for those that were not tried.

        It starts from what the bound justifies. Call this only for a kernel that merely rounds.
        """
        if not self._pair.expected.floats.any():
            return None
        result, atol = self.result, self._justified_atol
        if len(result.failing) >= DRAWS:
            atol = min(atol, _MAX_MARGIN * self._needed_atol)
        if result.failing and result.seeds >= SEEDS:
            atol = min(atol, _MAX_MARGIN * self._largest_gap)
        return Tolerance(
            self._suggested_rtol, _round_up(max(_MIN_MARGIN * self._needed_atol, atol))
        )


def _distance(value: float, true: float) -> float:
    return abs(value - true) if math.isfinite(value) else math.inf


def _less_precise(candidate: float, reference: float, factor: float = _LESS_PRECISE_FACTOR) -> Side:
    """Return the side whose error is more than ``factor`` times the other's."""
    if candidate > factor * reference:
        return "candidate"
    return "reference" if reference > factor * candidate else "unknown"


def _round_up(value: float) -> float:
    """Round up to one significant digit. A value that is not positive and finite gives 0."""
    if not 0 < value < 1e300:
        return 0.0
    power = math.floor(math.log10(value))
    return float(f"{math.ceil(value / 10.0**power)}e{power}")
