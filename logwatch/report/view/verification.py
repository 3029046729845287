"""What ``logwatch verify`` prints, and what a failed assertion says."""

import json

from logwatch.faults.registry import find_fault
from logwatch.model.verification import FailingSeed, Search, Tolerance, Verification
from logwatch.report.terminal import Page, Style

_WORDS = {"passed": "passed", "failed": "FAILED", "not_applicable": "n/a"}
_STYLES: dict[str, Style] = {"bug": "red", "undetermined": "yellow"}
_SEEDS_SHOWN = 5
_SEEDS_LISTED = 20
_HEADING = ["seed", "failing", "worst at", "candidate", "reference", "truth", "further"]


def render_verification_json(result: Verification) -> str:
    return json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n"


def render_verification(result: Verification, *, width: int, colour: bool) -> str:
    page = Page(width, colour)
    page.paragraph(_headline(result), "green" if result.is_cleared else "red")
    page.paragraph(f"{result.name}: {result.signature}")
    page.blank()
    verdict = result.verdict
    page.row("Verdict", _verdict(result), _STYLES.get(verdict.kind))
    page.row("Why", verdict.reason)
    if fault := find_fault(verdict.fault):
        page.row("Next", fault.advice)
    _add_search(page, result)
    page.blank()
    for gate in result.gates.values():
        lead = f"   {gate.id}  {gate.name:<14} {_WORDS[gate.status]:<7} "
        saved = f" Saved as {gate.saved_as}." if gate.saved_as else ""
        page.paragraph(gate.reason + saved, "red" if gate.status == "failed" else None, lead=lead)
    warnings = [f"{gate.id}: {gate.warning}" for gate in result.gates.values() if gate.warning]
    if warnings or result.notes:
        page.blank()
    for warning in warnings:
        page.paragraph(warning, "yellow", lead="Warning: ")
    for note in result.notes:
        page.paragraph(note, lead="Note: ")
    return str(page)


def _headline(result: Verification) -> str:
    gates = result.gates.values()
    passed = sum(gate.status == "passed" for gate in gates)
    failed = [gate.id for gate in result.failed_gates]
    counts = f"{passed} passed, {len(gates) - passed - len(failed)} not applicable"
    if failed:
        return f"Failed {', '.join(failed)}. Of the other gates, {counts}."
    warned = sum(bool(gate.warning) for gate in gates)
    warning = f", with {warned} {'warning' if warned == 1 else 'warnings'} below" if warned else ""
    doubt = "" if result.is_cleared else " But the seeds do not clear it."
    return f"No gate failed: {counts}{warning}.{doubt}"


def _verdict(result: Verification) -> str:
    verdict = result.verdict
    text: str = verdict.kind
    if result.is_cleared and result.search.identical:
        return "no difference on any seed"
    if verdict.wrong_side == "both":
        text += " in both sides"
    elif verdict.wrong_side != "unknown":
        text += f" in the {verdict.wrong_side}"
    return f"{text}: {verdict.fault.replace('_', ' ')}" if verdict.fault else text


def _add_search(page: Page, result: Verification) -> None:
    search = result.search
    failing = search.failing
    count = f"{len(failing):,} of {search.seeds:,} ({search.rate:.1%}) fail"
    if not failing:
        count = f"None of {search.seeds:,} fails"
    listed = ", ".join(str(one.seed) for one in failing[:_SEEDS_LISTED])
    listed = f": {listed}{', ...' if failing[_SEEDS_LISTED:] else '.'}" if failing else "."
    page.row("Seeds", f"{count} {_tolerance(search.tolerance)}{listed}")
    compared = [one for one in failing if one.worst]
    if search.identical or (failing and not compared):
        return
    page.row("Truth", _truth(search))
    if search.suggested and failing:
        page.row("Suggest", f"Rounding justifies {_tolerance(search.suggested)}.")
    if compared:
        page.blank()
        page.table([_HEADING, *map(_row, compared[:_SEEDS_SHOWN])])


def _tolerance(tolerance: Tolerance) -> str:
    return f"rtol={tolerance.rtol:g}, atol={tolerance.atol:g}"


def _truth(search: Search) -> str:
    if not search.truth or search.candidate_error is None:
        return "None more precise than the sides can be had, so neither is called the further one."
    further = "Neither is clearly" if search.further == "unknown" else f"The {search.further} is"
    return (
        f"Against {search.truth}, the candidate is off by up to {search.candidate_error:.2g} and "
        f"the reference by {search.reference_error:.2g}. {further} further."
    )


def _row(seed: FailingSeed) -> list[str]:
    worst = seed.worst
    assert worst
    where = f"{worst.index}" + (f" of output {worst.output}" if worst.output else "")
    truth = "-" if worst.truth is None else f"{worst.truth:.9g}"
    further = "-" if seed.further == "unknown" else seed.further
    return [
        str(seed.seed),
        f"{seed.failing:,} of {seed.elements:,}",
        where,
        *worst.printed,
        truth,
        further,
    ]
