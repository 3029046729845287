"""The view of ``logwatch replay``, and what a replay adds to a kernel in ``explain``."""

from collections.abc import Iterator

from logwatch.faults.registry import find_fault
from logwatch.model.replay import Accuracy, Gate, Replay, ReplayedSide, ReplayReport
from logwatch.report.view.model import (
    Block,
    Fold,
    Notes,
    Paragraph,
    ReportView,
    Row,
    Section,
    Table,
    Tone,
    rows_of,
)
from logwatch.report.view.phrases import number

_BACKEND_NAMES = {"triton": "Triton", "cublas": "cuBLAS"}
#: By a conclusion's kind, which is None if both sides are as precise as their types allow.
_TONES: dict[str | None, Tone] = {"bug": "bad", None: "good"}
_HEADING = ["inputs", "side", "median", "99%", "max rel", "ulps (median, max)", "bits", "off"]
_LEGEND = (
    "ulps are units of the last place; bits are the bits that are right, over all elements; off "
    "counts the elements that are further off than a reordered sum can be."
)
#: A call from Python takes about this long, whatever the kernel.
_DISPATCH_MICROSECONDS = 30


def replay_view(report: ReplayReport) -> ReportView:
    """Return the view of each replayed fusion, followed by the notices."""
    sections = [section for replay in report.replays for section in _sections(replay)]
    notes = [Section("", [Notes("Note", [notice])]) for notice in report.notices]
    return ReportView(None, before_entries=sections, after_entries=notes)


def replay_summary_rows(replay: Replay | None) -> list[Row]:
    """Return the main results of a replay on a GPU, as rows of a kernel. Some may be empty."""
    if not replay or not replay.conclusion:
        return []
    bits = [
        f"{name} {_bits(side.accuracy[0])} on XLA's inputs and {_bits(accuracy)} on normal ones"
        for name, side in _named_sides(replay)
        for accuracy in side.accuracy
        if accuracy.inputs == "normal"
    ]
    return [
        Row("Replay", f"On {replay.device}, with jax {replay.jax_version}. {_check(replay)}"),
        Row("Bits", "; ".join(bits)),
        Row("Time", _timing(replay)),
        *_note_rows(replay),
    ]


def replay_folds(replay: Replay | None) -> list[Fold]:
    """Return a kernel's replay with each side's errors, for Markdown and the page."""
    if not replay:
        return []
    if replay.conclusion:
        rows = [Row("Result", replay.conclusion.reason), *replay_summary_rows(replay)]
        rows += [
            Row(f"Gate {gate.name}", f"{side.backend}: {gate.status}. {gate.reason}")
            for side in replay.sides
            for gate in _open_gates(side)
        ]
    else:
        why = replay.error or "it ran on a CPU, which says nothing about Triton or cuBLAS"
        rows = [Row("Replay", f"No result: {why}."), *_note_rows(replay)]
    return [Fold("replay", "Replay", [rows_of(*rows), _short_error_table(replay)], "replay")]


def _sections(replay: Replay) -> Iterator[Section]:
    title = f"{replay.name or 'unnamed'}: {replay.operation}"
    source = Row(
        "Source", "; through ".join(filter(None, (replay.source_line, replay.library_line)))
    )
    if replay.error:
        why = f"{replay.error[0].upper()}{replay.error[1:]}."
        yield Section(title, [rows_of(source, Row("Not run", why, "bad"))])
        return
    yield Section(title, [rows_of(source, *_result_rows(replay))])
    yield Section("", _errors(replay))
    yield Section("", _gates(replay))


def _result_rows(replay: Replay) -> Iterator[Row]:
    where = replay.device if replay.conclusion else "the CPU, not a GPU"
    yield Row("Ran on", f"{where}, with jax {replay.jax_version}")
    if conclusion := replay.conclusion:
        yield Row("Result", conclusion.reason, _TONES.get(conclusion.kind, "doubtful"))
        if fault := find_fault(conclusion.fault):
            yield Row("Fault", fault.name.replace("_", " "))
            yield Row("Next", fault.advice_for_xla or "")
    yield Row("Tile", replay.sides[0].tile or "")
    yield Row("Check", _check(replay))
    yield Row("Time", _timing(replay))
    yield from _note_rows(replay)


def _note_rows(replay: Replay) -> list[Row]:
    return [Row("Note", note) for note in replay.notes]


def _errors(replay: Replay) -> list[Block]:
    covered = f"a sample of {replay.sampled:,} of the" if replay.sampled else "all"
    lead = f"Relative error against float64, in {covered} {replay.elements:,} elements:"
    rows = [
        _error_row(name, side.accuracy[index], names_inputs=side is replay.candidate)
        for index in range(len(replay.sides[0].accuracy))
        for name, side in _named_sides(replay)
    ]
    return [Paragraph(lead), Table(_HEADING, rows), Paragraph(_LEGEND)]


def _error_row(side: str, accuracy: Accuracy, *, names_inputs: bool) -> list[str]:
    return [
        accuracy.inputs if names_inputs else "",
        side,
        *(_figure(error, ".1e") for error in _relative_errors(accuracy)),
        f"{_figure(accuracy.median_ulps, '.2g')}, {_figure(accuracy.max_ulps, '.2g')}",
        _bits(accuracy),
        f"{accuracy.beyond_bound:,}",
    ]


def _short_error_table(replay: Replay) -> Table:
    rows = [
        [
            accuracy.inputs,
            side.backend,
            *(number(error, 2) for error in _relative_errors(accuracy)),
            "exact" if accuracy.rms == 0 else number(accuracy.effective_bits, 3),
            f"{accuracy.beyond_bound:,} of {accuracy.elements:,}",
        ]
        for side in replay.sides
        for accuracy in side.accuracy
    ]
    heading = ["Inputs", "Side", "Median error", "99%", "Largest", "Bits right", "Elements off"]
    return Table(heading, rows)


def _gates(replay: Replay) -> list[Block]:
    sides = _named_sides(replay)
    pairs = zip(*(side.gates for side in replay.sides), strict=True)
    statuses = [[pair[0].name, *(gate.status.replace("_", " ") for gate in pair)] for pair in pairs]
    reasons = [
        Row(name, f"{gate.name}: {gate.reason}")
        for name, side in sides
        for gate in _open_gates(side)
    ]
    return [Table(["gate", *(name for name, _ in sides)], statuses), rows_of(*reasons)]


def _open_gates(side: ReplayedSide) -> list[Gate]:
    """Return the gates that a side failed, or that could not be decided."""
    return [gate for gate in side.gates if gate.status in ("fail", "undecided")]


def _named_sides(replay: Replay) -> list[tuple[str, ReplayedSide]]:
    numbered = enumerate(replay.sides, 1)
    return [(_BACKEND_NAMES.get(side.backend, f"CPU {n}"), side) for n, side in numbered]


def _check(replay: Replay) -> str:
    """Say how XLA's own comparison went, and whether each side gave the values in the log."""
    failed = f"{replay.mismatches:,}" if replay.mismatches else "None"
    text = f"{failed} of {replay.elements:,} elements fail XLA's comparison on its own inputs."
    for name, side in _named_sides(replay):
        if side.logged_values is not None:
            text += f" {name} {'gave' if side.logged_values else 'did not give'} the logged values."
    return text


def _timing(replay: Replay) -> str:
    """Say how long each side takes, and on a GPU what the fallback costs."""
    times = [side.microseconds or 0.0 for side in replay.sides]
    if not (replay.conclusion and replay.conclusion.fallback_slowdown):
        return f"{times[0]:,.1f} and {times[1]:,.1f} microseconds a call."
    text = (
        f"Triton takes {times[0]:,.1f} microseconds a call and cuBLAS {times[1]:,.1f}, so the "
        f"fallback takes {replay.conclusion.fallback_slowdown:.2f} times as long."
    )
    if min(times) < _DISPATCH_MICROSECONDS:
        text += " Times this short are mostly the cost of the call."
    return text


def _relative_errors(accuracy: Accuracy) -> tuple[float | None, ...]:
    return accuracy.median_rel, accuracy.p99_rel, accuracy.max_rel


def _bits(accuracy: Accuracy) -> str:
    return "exact" if accuracy.rms == 0 else _figure(accuracy.effective_bits, ".1f")


def _figure(value: float | None, spec: str) -> str:
    if value is None:
        return "-"
    return format(value, spec) if value else "0"
