"""What ``logwatch replay`` prints."""

import json

from logwatch.faults.registry import find_fault
from logwatch.model.replay import Accuracy, Replay, ReplayedSide, ReplayReport
from logwatch.report.terminal import Page, Style

_NAMES = {"triton": "Triton", "cublas": "cuBLAS"}
_STYLES: dict[str | None, Style] = {"bug": "red", None: "green"}
_HEADING = ["inputs", "side", "median", "99%", "max rel", "ulps (median, max)", "bits", "off"]
_LEGEND = (
    "ulps are units of the last place; bits are the bits that are right, over all elements; off "
    "counts the elements that are further off than a reordered sum can be."
)
#: A call from Python takes about this long, whatever the kernel.
_DISPATCH_MICROSECONDS = 30


def render_replays_json(report: ReplayReport) -> str:
    return json.dumps(report.model_dump(mode="json"), indent=2, allow_nan=False) + "\n"


def render_replays(report: ReplayReport, *, width: int, colour: bool) -> str:
    page = Page(width, colour)
    for number, replay in enumerate(report.replays):
        if number:
            page.blank()
        _tell(page, replay)
    for notice in report.notices:
        page.blank()
        page.paragraph(notice, lead="Note: ")
    return str(page)


def add_replay(page: Page, replay: Replay | None) -> None:
    """Add the gist of a replay to a kernel in the report of ``explain``."""
    if not replay or not replay.conclusion:
        return
    page.row("Replay", f"On {replay.device}, with jax {replay.jax_version}. {_check(replay)}")
    bits = [
        f"{name} {_bits(side.accuracy[0])} on XLA's inputs and {_bits(one)} on normal ones"
        for name, side in _named(replay)
        for one in side.accuracy
        if one.inputs == "normal"
    ]
    page.row("Bits", "; ".join(bits))
    page.row("Time", _timing(replay))
    for note in replay.notes:
        page.row("Note", note)


def _named(replay: Replay) -> list[tuple[str, ReplayedSide]]:
    return [(_NAMES.get(one.backend, f"CPU {n}"), one) for n, one in enumerate(replay.sides, 1)]


def _tell(page: Page, replay: Replay) -> None:
    page.paragraph(f"{replay.name or 'unnamed'}: {replay.operation}", "bold")
    page.row("Source", replay.source_line)
    if replay.error:
        page.row("Not run", f"{replay.error[0].upper()}{replay.error[1:]}.", "red")
        return
    where = replay.device if replay.conclusion else "the CPU, not a GPU"
    page.row("Ran on", f"{where}, with jax {replay.jax_version}")
    if found := replay.conclusion:
        page.row("Result", found.reason, _STYLES.get(found.kind, "yellow"))
        if fault := find_fault(found.fault):
            page.row("Fault", fault.name.replace("_", " "))
            page.row("Next", fault.advice_for_xla)
    sides = _named(replay)
    page.row("Tile", replay.sides[0].tile)
    page.row("Check", _check(replay))
    page.row("Time", _timing(replay))
    for note in replay.notes:
        page.row("Note", note)
    page.blank()
    covered = f"a sample of {replay.sampled:,} of the" if replay.sampled else "all"
    page.paragraph(f"Relative error against float64, in {covered} {replay.elements:,} elements:")
    rows = [
        _row(name, side.accuracy[number], first=side is replay.candidate)
        for number in range(len(replay.sides[0].accuracy))
        for name, side in sides
    ]
    page.table([_HEADING, *rows])
    page.paragraph(_LEGEND)
    page.blank()
    gates = zip(*(side.gates for side in replay.sides), strict=True)
    statuses = [[pair[0].name, *(g.status.replace("_", " ") for g in pair)] for pair in gates]
    page.table([["gate", *(name for name, _ in sides)], *statuses])
    for name, side in sides:
        for gate in side.gates:
            if gate.status in ("fail", "undecided"):
                page.row(name, f"{gate.name}: {gate.reason}")


def _check(replay: Replay) -> str:
    count = f"{replay.mismatches:,}" if replay.mismatches else "None"
    told = f"{count} of {replay.elements:,} elements fail XLA's comparison on its own inputs."
    for name, side in _named(replay):
        if side.logged_values is not None:
            told += f" {name} {'gave' if side.logged_values else 'did not give'} the logged values."
    return told


def _timing(replay: Replay) -> str:
    """Say how long each side takes, and on a GPU what the fallback costs."""
    times = [side.microseconds or 0.0 for side in replay.sides]
    if not (replay.conclusion and replay.conclusion.fallback_slowdown):
        return f"{times[0]:,.1f} and {times[1]:,.1f} microseconds a call."
    told = (
        f"Triton takes {times[0]:,.1f} microseconds a call and cuBLAS {times[1]:,.1f}, so the "
        f"fallback takes {replay.conclusion.fallback_slowdown:.2f} times as long."
    )
    if min(times) < _DISPATCH_MICROSECONDS:
        told += " Times this short are mostly the cost of the call."
    return told


def _row(side: str, one: Accuracy, *, first: bool) -> list[str]:
    errors = [_figure(value, ".1e") for value in (one.median_rel, one.p99_rel, one.max_rel)]
    ulps = f"{_figure(one.median_ulps, '.2g')}, {_figure(one.max_ulps, '.2g')}"
    return [one.inputs if first else "", side, *errors, ulps, _bits(one), f"{one.beyond_bound:,}"]


def _bits(one: Accuracy) -> str:
    return "exact" if one.rms == 0 else _figure(one.effective_bits, ".1f")


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form) if value else "0"
