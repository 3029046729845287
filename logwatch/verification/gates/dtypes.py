"""The gates that change the inputs' types: PRC-01 and PRC-02."""

import math

from logwatch.checks import probe_sets
from logwatch.checks.bounds import SHORT_SUM_TERMS, coarsest
from logwatch.numerics.formats import BF16, F16, F32, FORMATS
from logwatch.verification.cause import Cause, cause_of
from logwatch.verification.gates.outcome import (
    NO_FLOATS,
    NO_SUM,
    GateOutcome,
    failed,
    failure_of,
    first_failure,
    not_applicable,
    unclaimed,
)
from logwatch.verification.gates.shapes import (
    LONG_SUM_TERMS,
    MAX_ELEMENTS,
    free_lengths,
    grown_to,
    with_long_sums,
)
from logwatch.verification.pair import KernelPair
from logwatch.verification.trial import TrialRun
from logwatch.verification.values import KernelInputs

#: A sum of at most this many terms, such as a small window's, may be meant to stay that short. It
#: is not lengthened unless ``make_inputs`` has sizes.
_FIXED_SUM_TERMS = 32


def other_types(pair: KernelPair) -> GateOutcome:
    """PRC-01: the same inputs in f32, f16 and bf16."""
    if narrowed := _narrowed_output(pair):
        return narrowed
    own = _input_type(pair, pair.first)
    if own is None:
        return not_applicable(NO_FLOATS)
    cases = [_in_type(pair, grid.name) for grid in (F32, F16, BF16) if grid.name != own]
    trials = [trial for inputs in cases if not (trial := TrialRun(pair, inputs)).reference_raised]
    if not trials:
        return not_applicable(f"The reference takes no type but {own}.")
    ran = [t for t in trials if not t.candidate_raised and not _converts_to_own_type(t, own)]
    if not ran:
        error = trials[0].candidate_raised
        why = f"it raised {error}" if error else f"it returns {own}"
        return not_applicable(f"The candidate takes no type but {own}: {why}.")
    names = " and ".join(_input_type(pair, trial.inputs) or "" for trial in ran)
    outcome = first_failure(ran, f"Only their own rounding shows in {names}.")
    return outcome if pair.maker.takes_dtype else unclaimed(outcome, "dtype parameter")


def _input_type(pair: KernelPair, inputs: KernelInputs) -> str | None:
    """Return the coarsest type among the inputs that hold real numbers, if any do."""
    dtypes = [inputs.tensors[number].dtype for number in pair.domain.inexact]
    return coarsest(dtypes).name if dtypes else None


def _in_type(pair: KernelPair, dtype: str) -> KernelInputs:
    """Return the first seed's inputs in a type: from ``make_inputs`` if it can, or else cast."""
    made = pair.maker.attempt(0, None, dtype) if pair.maker.takes_dtype else None
    return made if made and _input_type(pair, made) == dtype else _cast(pair.first, dtype)


def _cast(inputs: KernelInputs, dtype: str) -> KernelInputs:
    return inputs.cast(dtype, f"{inputs.label} cast to {dtype}")


def _converts_to_own_type(trial: TrialRun, own: str) -> bool:
    """Say whether the candidate returned its usual narrow type although it was given a wider."""
    returned = coarsest(trial.output.dtypes)
    return returned.name == own and returned.precision < trial.rounding.precision.precision


def _narrowed_output(pair: KernelPair) -> GateOutcome | None:
    """Fail if the candidate returns a narrower type than the reference, and than is allowed."""
    outputs = (pair.output or pair.expected).tensors
    for ours, theirs in zip(outputs, pair.expected.tensors, strict=False):
        is_narrower = coarsest([ours.dtype]).precision < pair.usual_precision.precision
        if is_narrower and ours.dtype != theirs.dtype:
            reason = f"The candidate returns {ours}, and the reference {theirs}."
            advice = f"If that is meant, set the precision to {ours.dtype}."
            return failed(f"{reason} {advice}", pair.first, Cause("rounding", ""))
    return None


def accumulator(pair: KernelPair) -> GateOutcome:
    """PRC-02: long sums in a narrow type, which need a wider accumulator."""
    own = _input_type(pair, pair.first)
    if own is None or not pair.domain.free:
        return not_applicable(NO_FLOATS)
    if pair.usual_terms == 1:
        return not_applicable(NO_SUM)
    is_narrow = FORMATS[own].precision < F32.precision
    may_grow = not pair.maker.sizes and _FIXED_SUM_TERMS < pair.usual_terms < LONG_SUM_TERMS
    if is_narrow and may_grow and (failure := _rounding_failure_when_grown(pair)):
        return failure
    dtype = own if is_narrow else F16.name
    plain = _longest_trial(pair, dtype, is_own_type=is_narrow)
    if error := plain.reference_raised or plain.candidate_raised:
        side = "reference" if plain.reference_raised else "candidate"
        return not_applicable(f"The {side} does not take {dtype}: it raised {error}.")
    if (terms := plain.rounding.terms) <= SHORT_SUM_TERMS:
        hint = "" if pair.maker.sizes else ", and make_inputs has no size parameter"
        return not_applicable(f"Sums of {terms} terms are too short to show it{hint}.")
    chosen = probe_sets.narrow_accumulator(pair.domain)
    trials = [plain, *(TrialRun.probing(pair, probe, plain.inputs) for probe in chosen)]
    success = f"Sums of {terms:,} terms in {dtype} lose nothing to a narrow accumulator."
    outcome = first_failure((trial for trial in trials if not trial.is_rejected), success)
    return outcome if is_narrow or pair.maker.takes_dtype else unclaimed(outcome, "dtype parameter")


def _longest_trial(pair: KernelPair, dtype: str, *, is_own_type: bool) -> TrialRun:
    """Run the inputs with the longest sums in a type, or the usual ones if the candidate raises."""
    if longer := with_long_sums(
        pair, dtype if pair.maker.takes_dtype and not is_own_type else None
    ):
        inputs = longer[0] if _input_type(pair, longer[0]) == dtype else _cast(longer[0], dtype)
        if not (trial := TrialRun(pair, inputs)).candidate_raised:
            return trial
    return TrialRun(pair, pair.first if is_own_type else _in_type(pair, dtype))


def _rounding_failure_when_grown(pair: KernelPair) -> GateOutcome | None:
    """Grow the inputs, and fail if that loses precision.

    Any other failure on such inputs may only mean that the kernel has its sizes built in.
    """
    for length in free_lengths(pair):
        shapes = [[LONG_SUM_TERMS if n == length else n for n in one] for one in pair.first.shapes]
        if length >= LONG_SUM_TERMS or max(map(math.prod, shapes)) > MAX_ELEMENTS:
            continue
        trial = TrialRun(pair, grown_to(pair, {length: LONG_SUM_TERMS}))
        is_long = trial.has_values and trial.rounding.terms > SHORT_SUM_TERMS
        if is_long and trial.fails and cause_of(trial).kind == "rounding":
            return failure_of(trial)
    return None
