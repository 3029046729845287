"""The view of ``check-step``, which is also what its result prints.

It gives the answer, the outputs, the line and the cures, in that order. Text and Markdown list
only the worst outputs. The page plots them all, and has a row for each.
"""

import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from logwatch.model.step import Cure, LeafResult, LeafStatus, Operation, StepCheck
from logwatch.model.words import Risk
from logwatch.report.figures.leaves import leaf_figures
from logwatch.report.forms import Form
from logwatch.report.view.model import (
    Answer,
    Block,
    Bullets,
    Code,
    Entry,
    EntryRow,
    FigureSet,
    Omission,
    PageFrame,
    Paragraph,
    ReportView,
    Row,
    Section,
    Span,
    Table,
    rows_of,
)
from logwatch.report.view.phrases import count

# These keep the text to about a screen, and Markdown far below GitHub's limit.
_MAX_LEAVES = {Form.TEXT: 8, Form.MARKDOWN: 20}
_MAX_HEALTHY_LEAVES = 3
_MAX_OPERATIONS = 12
_MAX_FAILED_CURES = 3
_MAX_REMARKS = 10
_RISKS: dict[LeafStatus, Risk] = {"off": "yes", "unknown": "unknown", "ok": "no"}
_STATUS_WORDS: dict[LeafStatus, str] = {"off": "Wrong", "unknown": "Unknown", "ok": "Right"}
_ABOUT_FIGURES = (
    "Error is the compiled step's distance from a run in float64. Rounding is what the step's own "
    "types cost. Both are root mean squares, or the largest (max) where that is further off."
)
#: The page's script parses sort keys, so they are finite.
_INFINITE_KEY = 1e308


def step_view(result: StepCheck, form: Form = Form.TEXT) -> ReportView:
    """Return the view of a step's check."""
    leaves = _worst_first(result.leaves)
    is_page = form is Form.HTML
    outputs = _plotted(result) if is_page else _listed(leaves, _MAX_LEAVES.get(form, 0))
    sections = [
        Section("Outputs", outputs, "outputs"),
        Section("Where", _place(result), "where"),
        Section("Cures", _cures(result, form), "cures"),
        Section("Not checked", _remarks(result.unchecked, form), "unchecked"),
        Section("Wrong even when run alone", _remarks_on(result.wrong_alone, form), "alone"),
        Section("Taken on trust", _remarks_on(result.trusted, form), "trusted"),
        Section("Notes", _remarks(result.notes, form), "notes"),
    ]
    if result.unchecked == [result.reason]:  # the answer has said it
        sections = [section for section in sections if section.key != "unchecked"]
    devices = f"{result.device_count} x " * (result.device_count > 1) + result.device
    return ReportView(
        _answer(result),
        before_entries=[section for section in sections if section.blocks],
        entries=[_entry(n, leaf) for n, leaf in enumerate(leaves, 1)] if is_page else (),
        footer=[
            f"Checked on {devices} with jax {result.jax_version}, by logwatch {result.logwatch}."
        ],
        page=_frame(result),
    )


def _answer(result: StepCheck) -> Answer:
    statuses = Counter(leaf.status for leaf in result.leaves)
    words: dict[LeafStatus, str] = {"off": "wrong", "unknown": "unknown", "ok": "within rounding"}
    tally = ", ".join(f"{statuses[key]:,} {word}" for key, word in words.items() if statuses[key])
    outputs = f"{result.name} has {count(len(result.leaves), 'output')}{tally and ': '}{tally}."
    if result.affected == "unknown":  # its reason can be too long for a headline
        headline = "Affected: unknown. The step could not be cleared."
        reason = _from_here(result.reason)
        return Answer(headline, "unknown", [Paragraph(reason), Paragraph(outputs)])
    headline = f"Affected: {result.affected}. {result.reason}"
    return Answer(headline, result.affected, [Paragraph(outputs)])


def _worst_first(leaves: Sequence[LeafResult]) -> list[LeafResult]:
    order = list(_RISKS)
    return sorted(leaves, key=lambda leaf: (order.index(leaf.status), -leaf.worst_ratio))


def _listed(leaves: Sequence[LeafResult], limit: int) -> list[Block]:
    """List the outputs that are not right, or if all are, those that are furthest off."""
    if not leaves:
        return []
    troubled = [leaf for leaf in leaves if leaf.status != "ok"]
    shown = troubled[:limit] or leaves[:_MAX_HEALTHY_LEAVES]
    heading = ["output", "error", "rounding", "ratio", "wrong elements"]
    rows = [[leaf.path, *_figures(leaf), _wrong_elements(leaf)] for leaf in shown]
    columns = len(heading) if troubled else len(heading) - 1
    blocks: list[Block] = [Table(heading[:columns], [row[:columns] for row in rows])]
    if hidden := len(troubled or leaves) - len(shown):
        which = "which the JSON and the HTML page list" if troubled else "with no larger ratio"
        blocks.append(Omission(f"and {hidden:,} more, {which}"))
    paths: dict[str, list[str]] = {}
    for leaf in shown:
        if leaf.reason:
            paths.setdefault(leaf.reason, []).append(leaf.path)
    reasons = [
        f"{first}{f' and {len(others)} more' if others else ''}: {reason}"
        for reason, (first, *others) in paths.items()
    ]
    return [*blocks, Bullets(reasons), Paragraph(_ABOUT_FIGURES)]


def _plotted(result: StepCheck) -> list[Block]:
    figures = leaf_figures(result.leaves)
    return [FigureSet(figures), Paragraph(_ABOUT_FIGURES, style="quiet")] if figures else []


def _decisive_measure(leaf: LeafResult) -> tuple[float, float, str]:
    """Return the error and the yardstick that give the larger ratio, and a mark for the latter."""
    if leaf.max_ratio > leaf.rms_ratio:
        return leaf.compiled.max, leaf.yardstick.max, " (max)"
    return leaf.compiled.rms, leaf.yardstick.rms, ""


def _figures(leaf: LeafResult) -> tuple[str, str, str]:
    """Return an output's error, yardstick and ratio."""
    if not leaf.is_measured:
        return "-", "-", "-"
    error, yardstick, mark = _decisive_measure(leaf)
    if leaf.non_finite:
        return "NaN/inf", f"{yardstick:.2g}", "inf"
    return f"{error:.2g}", f"{yardstick:.2g}", _ratio(leaf.worst_ratio) + mark


def _ratio(ratio: float) -> str:
    return f"{ratio:,.0f}" if 10 <= ratio < 1e6 else f"{ratio:.2g}"


def _wrong_elements(leaf: LeafResult) -> str:
    if leaf.status == "unknown":
        return "unknown"
    if leaf.status == "off" and not leaf.wrong_elements:
        # No single element is beyond the output's limit, but together they are, or small ones are.
        return "small ones" if leaf.reason else "spread out"
    return f"{leaf.wrong_elements:,} of {math.prod(leaf.shape):,}"


def _from_here(text: str) -> str:
    """Shorten the paths in a text that lie under the working directory."""
    with suppress(FileNotFoundError):  # the directory has been deleted
        text = re.sub(rf"(?<!\S){re.escape(os.getcwd() + os.sep)}", "", text)
    return text


def _place(result: StepCheck) -> list[Block]:
    place = result.place
    lines = [_from_here(line) for line in result.source_lines]
    if not (place or lines):
        return []
    rows = rows_of(
        Row("Line", [Span(line, "code") for line in lines[:1]], "bad"),
        Row("Code", [Span(place.code.strip(), "code")] if place and place.code else ""),
        Row("Or", ", ".join(lines[1:])),
        Row("Within", ", then ".join(place.within) if place else ""),
    )
    if not place:
        return [rows]
    operations = place.operations
    subject = (
        "This operation goes wrong when it is compiled"
        if len(operations) == 1
        else f"These {len(operations):,} operations go wrong when they are compiled together"
    )
    blocks: list[Block] = [rows, Paragraph(f"{subject}:")]
    blocks.append(Code("\n".join(operations[:_MAX_OPERATIONS])))
    if len(operations) > _MAX_OPERATIONS:
        blocks.append(Omission(f"and {len(operations) - _MAX_OPERATIONS:,} more, in the JSON"))
    if not place.is_minimal:
        blocks.append(Paragraph("A larger budget may narrow this down further.", "doubtful"))
    return blocks


def _cures(result: StepCheck, form: Form) -> list[Block]:
    working = [cure for cure in result.cures if cure.works]
    failed = [cure for cure in result.cures if not cure.works]
    blocks: list[Block] = []
    if working:
        order = " The cheapest comes first." if len(working) > 1 else ""
        subject = "each of these" if order else "this change"
        blocks.append(Paragraph(f"With {subject}, every output was within rounding.{order}"))
    for cure in working:
        cost = _cost(cure, result.step_seconds)
        blocks += [Bullets([f"{_described(cure)}.{cost}"]), Code(cure.change)]
    if working and len(failed) > _MAX_FAILED_CURES and form is not Form.HTML:
        blocks.append(Paragraph(f"{len(failed)} other changes did not help. The JSON lists them."))
    elif failed:
        tried = f"Tried without success: {'; '.join(map(_described, failed))}."
        blocks.append(Paragraph(tried) if working else Paragraph(tried, "doubtful"))
    return blocks


def _described(cure: Cure) -> str:
    return _from_here(cure.description).rstrip(".")


def _cost(cure: Cure, original: float | None) -> str:
    if cure.step_seconds is None:
        return ""
    beside = f", against {_duration(original)} now" if original else ""
    return f" A step then takes {_duration(cure.step_seconds)}{beside}."


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _remarks_on(operations: Sequence[Operation], form: Form) -> list[Block]:
    texts = [
        f"{one.primitive}{f' at {one.source_line}' if one.source_line else ''}: {one.reason}"
        for one in operations
    ]
    return _remarks(texts, form)


def _remarks(texts: Sequence[str], form: Form) -> list[Block]:
    texts = [_from_here(text) for text in texts]
    if form is Form.HTML or len(texts) <= _MAX_REMARKS:
        return [Bullets(texts)] if texts else []
    hidden = f"and {len(texts) - _MAX_REMARKS:,} more, which the JSON and the HTML page list"
    return [Bullets(texts[:_MAX_REMARKS]), Omission(hidden)]


def _frame(result: StepCheck) -> PageFrame:
    statuses = Counter(leaf.status for leaf in result.leaves)
    return PageFrame(
        subject=result.name,
        table_label="Outputs",
        filter_hint="Filter by path or type",
        columns={
            "risk": "Affected",
            "name": "Output",
            "error": "Error",
            "rounding": "Rounding",
            "ratio": "Ratio",
            "elements": "Wrong elements",
        },
        filters=[(risk, _STATUS_WORDS[key], f"{statuses[key]:,}") for key, risk in _RISKS.items()],
    )


def _entry(number: int, leaf: LeafResult) -> Entry:
    error, yardstick, _ = _decisive_measure(leaf)
    keys = {
        "risk": list(_RISKS).index(leaf.status),
        "error": math.inf if leaf.non_finite else error,
        "rounding": yardstick,
        "ratio": leaf.worst_ratio,
        "elements": leaf.wrong_elements,
    }
    cells = [*_figures(leaf), _wrong_elements(leaf)]
    row = EntryRow(
        id=f"output-{number}",
        risk=_RISKS[leaf.status],
        name=leaf.path,
        beside_name=[Span(f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]", "small")],
        cells=dict(zip(("error", "rounding", "ratio", "elements"), cells, strict=True)),
        sort_keys={key: f"{min(value, _INFINITE_KEY):.6g}" for key, value in keys.items()},
    )
    return Entry(leaf.path, _details(leaf), row=row)


def _details(leaf: LeafResult) -> list[Block]:
    rows = rows_of(
        Row("Why", leaf.reason),
        Row("True values", f"root mean square {leaf.scale:.3g}" if leaf.is_measured else ""),
        Row("NaN or inf", count(leaf.non_finite, "element") if leaf.non_finite else ""),
    )
    if not leaf.is_measured:
        return [rows]
    sizes = (leaf.compiled, leaf.plain, leaf.yardstick)
    measures = {
        "Root mean square": [*(size.rms for size in sizes), leaf.rms_ratio, leaf.rms_limit],
        "Largest": [*(size.max for size in sizes), leaf.max_ratio, leaf.max_limit],
    }
    table = Table(
        ["Error", "Compiled", "Plain", "Rounding", "Ratio", "Limit"],
        [[name, *(f"{value:.3g}" for value in values)] for name, values in measures.items()],
        is_numeric=True,
    )
    return [rows, table]
