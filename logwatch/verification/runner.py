"""The whole of a verification: the gates, the seed search, and the verdict."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from logwatch.model.errors import LogwatchError
from logwatch.model.verification import GATES, GateResult, Tolerance, Verification
from logwatch.numerics.formats import BF16, F16, F32, F64
from logwatch.verification import (
    arrays,
    bounds,
    gates_edges,
    gates_forms,
    gates_gradient,
    gates_runtime,
    gates_values,
    small_bias,
    verdict,
)
from logwatch.verification.calls import Callee, name_of
from logwatch.verification.gate_outcome import GateOutcome, failure_of, not_applicable
from logwatch.verification.operation import MatmulModel, recognise
from logwatch.verification.pair import KernelPair
from logwatch.verification.reference import objection_to
from logwatch.verification.request import VerifyRequest, short_name, validate
from logwatch.verification.seed_search import Searcher, modelled, truth_of, usual_tolerance
from logwatch.verification.trial import TrialRun
from logwatch.verification.values import KernelInputs
from logwatch.version import VERSION

#: Told the name of a stage, the steps done, and the steps in all.
Progress = Callable[[str, int, int], None]


def run(case: VerifyRequest, progress: Progress | None = None) -> Verification:
    validate(case)
    with arrays.generators_kept(), np.errstate(all="ignore"):
        return _run(case, progress or (lambda *_: None))


def _run(case: VerifyRequest, progress: Progress) -> Verification:
    pair = KernelPair(case.candidate, case.reference, case.make_inputs, case.truth)
    _allow(pair, case)
    _allow_for_the_reference(pair)
    first = TrialRun(pair, pair.first)
    operation = _operation(pair, case, first)
    objection = objection_to(pair, case.make_inputs) if first.has_values else None
    outcomes = _gates(pair, case, first, progress, is_unfit=objection is not None)

    usual = usual_tolerance(pair)
    rtol = usual.rtol if case.rtol is None else float(case.rtol)
    tolerance = Tolerance(rtol, usual.atol if case.atol is None else float(case.atol))
    is_fixed = all(inputs.same_as(pair.first) for inputs in pair.draws[1:])
    seeds = 1 if is_fixed or not first.has_values else int(case.seeds)
    truth = truth_of(pair, operation, first)
    whole = partial(_whole, case)
    if not operation and first.has_values and first.fails:
        computed = whole(first)
        truth = modelled(computed) if computed and verdict.in_reference(first, computed) else truth
    searcher = Searcher(pair, tolerance, truth)
    for seed in range(seeds):
        searcher.step(seed)
        progress("Seeds", seed + 1, seeds)
    # The search is CMP-01 on more seeds, and what it finds counts even if that gate is skipped.
    if searcher.beyond and outcomes["CMP-01"].inputs not in pair.draws:
        outcomes["CMP-01"] = failure_of(searcher.beyond[0])

    closer = small_bias.BiasFinding()
    is_clean = not objection and not any(one.cause for one in outcomes.values())
    if is_clean and not searcher.result.identical:
        closer = small_bias.look_closer(pair, first)
        if closer.failure and "PRC-01" not in case.skip:
            outcomes["PRC-01"] = closer.failure

    judgement = verdict.from_gates(outcomes, operation, whole)
    cause = outcomes["CMP-01"].cause if searcher.beyond else None
    if objection:
        outcomes["CMP-01"], judgement = objection
        cause = objection.outcome.cause
        searcher.distrust()
    search = searcher.finish()
    sample = TrialRun(pair, next(iter(searcher.kept.values()), pair.first))
    is_modelled = bool(operation or (judgement and judgement.fault))
    result = Verification(
        schema=1,
        logwatch=VERSION,
        name=case.name or name_of(case.candidate),
        signature=f"{pair.first} -> {pair.expected}",
        precision=pair.precision(pair.first, pair.expected).name,
        passed=judgement is None,
        verdict=judgement or verdict.from_search(search, operation, sample, outcomes, closer.doubt),
        gates={gate: _result(gate, outcome) for gate, outcome in outcomes.items()},
        search=search,
        notes=_notes(pair, case, is_modelled=is_modelled, is_fixed=is_fixed),
    )
    # A tolerance that passes these seeds would also pass whatever else is wrong with the kernel.
    may_be_bug = any(one.may_be_bug for one in outcomes.values())
    if result.is_cleared and not (may_be_bug or closer.failure or closer.doubt):
        search.suggested = searcher.suggestion()
    result.notes += [closer.note] if closer.note else []
    if cause and cause.kind == result.verdict.kind == "rounding" and case.precision is None:
        result.notes.append("If the candidate is meant to compute in less, set the precision.")
    kept: dict[str | int, KernelInputs | None] = {
        gate: one.inputs for gate, one in outcomes.items()
    }
    kept.update(searcher.kept.items())
    result._reproducer = partial(_reproducer, pair, kept)
    return result


def _allow(pair: KernelPair, case: VerifyRequest) -> None:
    """A narrow output is meant if the test's tolerance leaves room for it."""
    returned = bounds.coarsest([one.dtype for one in pair.output.tensors] if pair.output else [])
    if case.precision is not None:
        pair.allowed = bounds.GRIDS[short_name(case.precision)]
    elif (case.rtol or 0) >= bounds.unit(returned) and not returned.name.startswith("f8"):
        pair.allowed = returned


def _allow_for_the_reference(pair: KernelPair) -> None:
    """Errors that fall at random are the reference's if the candidate has no narrow step."""
    trial = TrialRun(pair, pair.first)
    if not (trial.has_values and trial.fails) or pair.oracle_is_float64:
        return
    if (
        not pair.candidate_is_float64
        or not np.isfinite(trial.output.flat).all()
        or trial.error_persists
    ):
        return
    wide = pair.candidate.attempt(pair.first.cast(F64.name), wide=True)
    if not wide or not trial.matches_model(trial.output.flat, wide.flat, lambda _: None):
        return
    before = pair.hidden_precision
    for grid in (F32, F16, BF16):
        pair.hidden_precision = bounds.coarsest([grid.name, before.name])
        if not TrialRun(pair, pair.first).fails:
            return
    pair.hidden_precision = before


def _operation(pair: KernelPair, case: VerifyRequest, first: TrialRun) -> MatmulModel | None:
    if not first.has_values:
        return None
    given = Callee(case.product, "product", pair.first) if case.product else None
    trials = [one for one in (first, TrialRun(pair, pair.draws[1])) if one.has_values]
    return recognise(trials, lambda trial: trial.expected, case.epilogue, given)


def _whole(case: VerifyRequest, trial: TrialRun) -> MatmulModel | None:
    """Return the operation that the candidate computes."""
    given = Callee(case.product, "product", trial.inputs) if case.product else None
    with suppress(LogwatchError):
        return recognise([trial], lambda one: one.output, case.epilogue, given)
    return None


def _gates(
    pair: KernelPair, case: VerifyRequest, first: TrialRun, progress: Progress, *, is_unfit: bool
) -> dict[str, GateOutcome]:
    checks: dict[str, Callable[[KernelPair], GateOutcome]] = {
        "CMP-01": gates_values.varied_values,
        "CMP-02": gates_gradient.gradient,
        "CMP-03": gates_forms.other_shapes,
        "ORD-01": gates_values.long_sums,
        "ORD-02": gates_runtime.repeatability,
        "ORD-03": gates_values.cancellation,
        "PRC-01": gates_forms.other_types,
        "PRC-02": gates_forms.accumulator,
        "EXC-01": gates_edges.non_finite,
        "EXC-02": gates_edges.subnormals,
        "RES-01": gates_runtime.device,
        "RES-02": partial(gates_runtime.resources, compiled=case.compiled),
    }
    outcomes = {}
    for done, (gate, check) in enumerate(checks.items()):
        progress("Gates", done, len(checks))
        # A kernel that takes too many resources cannot be launched.
        if not first.has_values and gate != "RES-02":
            outcomes[gate] = not_applicable("The candidate gives nothing to compare on seed 0.")
        elif is_unfit and not gate.startswith("RES"):
            outcomes[gate] = not_applicable("The reference is not fit to be compared with.")
        elif gate in case.skip:
            outcomes[gate] = not_applicable("The caller left it out.")
        else:
            outcomes[gate] = check(pair)
    if not first.has_values:
        outcomes["CMP-01"] = failure_of(first)
    elif first.fails:
        # That it is off on other shapes and types as well is no news.
        for gate in [gate for gate, one in outcomes.items() if one.is_unclaimed]:
            outcomes[gate] = not_applicable("The candidate is off on seed 0 already.")
    return outcomes


def _result(gate: str, outcome: GateOutcome) -> GateResult:
    return GateResult(
        id=gate,
        name=GATES[gate],
        status=outcome.status,
        reason=outcome.reason,
        inputs=outcome.inputs.label if outcome.inputs else None,
        kind=outcome.cause.kind if outcome.cause else None,
        worst=outcome.worst,
        warning=outcome.warning,
    )


def _reproducer(
    pair: KernelPair, kept: dict[str | int, KernelInputs | None], of: str | int
) -> KernelInputs | None:
    if of in kept or isinstance(of, str):
        return kept.get(of.upper() if isinstance(of, str) else of)
    with arrays.generators_kept():
        return pair.draw(of)


def _notes(
    pair: KernelPair, case: VerifyRequest, *, is_modelled: bool, is_fixed: bool
) -> list[str]:
    notes = [
        f"The {side.role} did not take the inputs as they are, so it got {side.library} arrays."
        for side in (pair.candidate, pair.reference)
        if side.library
    ]
    if is_fixed:
        notes.append("make_inputs gives the same inputs for every seed, so only one was tried.")
    elif not pair.draw(0).same_as(pair.first):
        notes.append("make_inputs does not follow its seed, so a seed's number reproduces nothing.")
    if (case.epilogue or case.product) and not is_modelled and pair.output:
        notes.append(
            "No fault was simulated: the epilogue raises, or the reference is not the epilogue of "
            + ("the given product." if case.product else "a matmul of the inputs. Pass product.")
        )
    hidden = pair.hidden_precision
    given = bounds.coarsest([one.dtype for one in (*pair.first.tensors, *pair.expected.tensors)])
    if hidden.precision < given.precision:
        notes.append(f"The reference itself rounds to {hidden.name}, so the candidate may as well.")
    elif pair.precision(pair.first, pair.expected).precision < given.precision:
        narrow = pair.precision(pair.first, pair.expected).name
        notes.append(f"The candidate is held to the rounding of {narrow}, not of {given.name}.")
    return notes
