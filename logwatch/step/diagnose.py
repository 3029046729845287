"""What follows when a compiled step is wrong: its place, its cures and its reproducer."""

import functools
from collections.abc import Callable
from typing import Any

from logwatch.step.barriers import candidates
from logwatch.step.cures import Leads, find_cures
from logwatch.step.locate import MAX_LISTED_OPERATIONS, MAX_SOURCE_LINES, Locator, Region
from logwatch.step.program import Program, summary
from logwatch.step.reproducer import Operands, Reproducer
from logwatch.step.verdict import Judgement

#: A place that gives less than this share of the step's error is not the only one.
_MOST_OF_THE_ERROR = 0.8


def diagnose(
    program: Program,
    judgement: Judgement,
    budget: int,
    progress: Callable[[str], None] | None,
    *,
    locate: bool,
    cure: bool,
) -> None:
    """Add to ``judgement.result``. A failure here becomes a note, and never costs the verdict."""
    progress = progress or (lambda _: None)
    notes = judgement.result.notes
    leads = Leads()
    if locate:
        try:
            leads = _find_place(program, judgement, budget, progress)
        except Exception as error:
            notes.append(f"The search for the place failed ({summary(error)}).")
    if cure:
        try:
            find_cures(program, judgement, leads, progress)
        except Exception as error:
            notes.append(f"The search for a cure failed ({summary(error)}).")


def _find_place(
    program: Program, judgement: Judgement, budget: int, progress: Callable[[str], None]
) -> Leads:
    """Add the place and its reproducer, and return what they say about cures."""
    result = judgement.result
    locator = Locator(program, judgement.fault_share, budget, progress)
    if locator.is_off_uncompiled():
        result.notes.append(
            "The place was not searched for, because the outputs are as far off when no two "
            "operations are compiled together."
        )
        return Leads()
    locator.search()
    region = locator.region
    if locator.errors:
        result.notes.append(
            f"{len(locator.errors)} of {locator.trials} trials in the search for the place could "
            f"not run ({locator.errors[0]})."
        )
    if not locator.is_minimal:
        left = f", with {len(region.operations):,} operations left" if region else ""
        result.notes.append(
            f"The budget of {budget} compilations ended the search for the place{left}. "
            "Raise it to narrow the place further."
        )
    elif region is None:
        result.notes.append(
            "The place was not found: no part of the step showed the fault when it alone was "
            "compiled. The fault may come and go, or need donated arguments or the whole program."
        )
    if region is None:
        return Leads()

    result.place = locator.place(region)
    lines = dict.fromkeys([*result.place.source_lines, *result.source_lines])
    result.source_lines = list(lines)[:MAX_SOURCE_LINES]
    if locator.share < _MOST_OF_THE_ERROR:
        result.notes.append(
            f"By itself this place gives {locator.share:.0%} of the step's error. The rest comes "
            "from the same line in other layers, or from another fault."
        )
    if not result.source_lines and len(region.operations) <= MAX_LISTED_OPERATIONS:
        result.notes.append("jax recorded no line of yours for these operations.")
    try:
        _add_reproducer(program, judgement, locator, region)
    except Exception as error:
        result.notes.append(f"The place's inputs could not be kept ({summary(error)}).")
    if locator.is_minimal and len(result.off_leaves) > 1:
        shares = judgement.fault_shares(locator.run(region))
        if others := [index for index, share in shares.items() if not share]:
            _add_second_place(program, judgement, others, budget - locator.trials, progress)
    eqns = locator.equations(region)
    if len(eqns) > MAX_LISTED_OPERATIONS:
        return Leads()
    stays_with = functools.partial(locator.stays_with, region)
    return Leads(candidates(locator.step, eqns), len(eqns) > 1, stays_with)


def _add_second_place(
    program: Program,
    judgement: Judgement,
    outputs: list[int],
    budget: int,
    progress: Callable[[str], None],
) -> None:
    """Add the line that spoils some outputs which the first place leaves right."""

    def fault_share(found: Any) -> float:
        shares = judgement.fault_shares(found)
        return max(shares[index] for index in outputs)

    result, locator = judgement.result, Locator(program, fault_share, budget, progress)
    locator.search()
    lines = locator.place(locator.region).source_lines[:1] if locator.region else []
    if lines and lines == result.source_lines[:1]:  # the same line in another layer
        return
    ranked = dict.fromkeys([*result.source_lines[:1], *lines, *result.source_lines])
    result.source_lines = list(ranked)[:MAX_SOURCE_LINES]
    cause = f"{lines[0]} does, so there are two faults" if lines else "there may be another fault"
    result.notes.append(f"This place does not spoil {result.leaves[outputs[0]].path}: {cause}.")


def _add_reproducer(
    program: Program, judgement: Judgement, locator: Locator, region: Region
) -> None:
    eqns, result = locator.equations(region), judgement.result
    operands = Operands(eqns)
    locator.run(region, operands)
    result._reproducer = Reproducer(eqns, operands, program.compiler_options, result)
