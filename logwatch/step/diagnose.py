"""What follows when a compiled step is wrong: its place, its cures and its reproducer."""

from collections.abc import Callable

from logwatch.step.barriers import candidates
from logwatch.step.cures import find_cures
from logwatch.step.locate import MAX_LISTED_OPERATIONS, MAX_SOURCE_LINES, Locator
from logwatch.step.program import Program, summary
from logwatch.step.reproducer import Operands, Reproducer
from logwatch.step.source import Frame
from logwatch.step.verdict import Judgement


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
    expressions: list[Frame] = []
    if locate:
        try:
            expressions = _find_place(program, judgement, budget, progress)
        except Exception as error:
            notes.append(f"The search for the place failed ({summary(error)}).")
    if cure:
        try:
            find_cures(program, judgement, expressions, progress)
        except Exception as error:
            notes.append(f"The search for a cure failed ({summary(error)}).")


def _find_place(
    program: Program, judgement: Judgement, budget: int, progress: Callable[[str], None]
) -> list[Frame]:
    """Add the place and its reproducer, and return the expressions to try a barrier on."""
    result = judgement.result
    locator = Locator(program, judgement.is_off, budget, progress)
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
        return []

    result.place = locator.place(region)
    lines = dict.fromkeys([*result.place.source_lines, *result.source_lines])
    result.source_lines = list(lines)[:MAX_SOURCE_LINES]
    eqns = locator.equations(region)
    operands = Operands(eqns)
    locator.run(region, operands)
    result._reproducer = Reproducer(eqns, operands, program.compiler_options, result)
    return candidates(locator.step, eqns) if len(eqns) <= MAX_LISTED_OPERATIONS else []
