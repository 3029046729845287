"""The watcher's records as JSON. This is the stored format: see ``migration``.

A field is only ever added, with a default for rows that lack it.
"""

from array import array
from base64 import b64decode, b64encode
from dataclasses import fields
from typing import Any

from logwatch.model.comparison import Comparison, Element
from logwatch.model.kernel import Block, Origin
from logwatch.model.report import Location
from logwatch.monitor.feed import Progress
from logwatch.monitor.ledger import Shelved
from logwatch.monitor.records import (
    Remnant,
    Run,
    RunFacts,
    Summary,
    Totals,
    Tracked,
    TuningFile,
    Verdict,
)
from logwatch.parse.resume import Checkpoint
from logwatch.read.follow.cursor import Place

Row = dict[str, Any]


def plain(record: Any) -> Row:
    """Return a dataclass's fields, as they are."""
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _with(row: Row, changes: Row) -> Row:
    return row | changes


def _text(data: bytes) -> str:
    return data.decode("latin-1")


def _bytes(text: str) -> bytes:
    return text.encode("latin-1")


def totals_from(row: Row) -> Totals:
    errors = {source: (counts, total) for source, (counts, total) in row["errors"].items()}
    return Totals(**_with(row, {"errors": errors}))


def run_row(run: Run) -> Row:
    remnant = run.facts.remnant._asdict()
    if example := run.facts.remnant.example:
        report = _report_row(example.summary, example.report)
        remnant["example"] = (example.label, example.comparisons, report)
    return plain(run.facts) | {"remnant": remnant}


def run_from(number: int, row: Row) -> Run:
    remnant = row.get("remnant", {})
    if example := remnant.get("example"):
        label, comparisons, report = example
        remnant["example"] = Verdict(label, comparisons, *_report_from(report))
    lines = list(map(tuple, row["unparsed_lines"]))
    changes = {"unparsed_lines": lines, "remnant": Remnant(**remnant)}
    return Run(number, RunFacts(**_with(row, changes)))


def tuning_from(row: Row) -> TuningFile:
    return TuningFile(**_with(row, {"stamp": row["stamp"] and tuple(row["stamp"])}))


def kernel_row(kernel: Tracked) -> Row:
    row = plain(kernel) | {"run": kernel.run.id, "first_seen": plain(kernel.first_seen)}
    del row["id"], row["blocks"], row["report"], row["summary"]
    return row


def kernel_from(number: int, row: Row, runs: dict[int, Run]) -> Tracked:
    links = {"run": runs[row["run"]], "first_seen": Location(**row["first_seen"])}
    return Tracked(number, **_with(row, links))


def report_row(kernel: Tracked) -> Row:
    assert kernel.summary
    return _report_row(kernel.summary, kernel.report)


def report_into(kernel: Tracked, row: Row) -> None:
    kernel.summary, kernel.report = _report_from(row)


def _report_row(summary: Summary, report: bytes) -> Row:
    return summary._asdict() | {"report": b64encode(report).decode()}


def _report_from(row: Row) -> tuple[Summary, bytes]:
    report = b64decode(row.pop("report"))
    return Summary(**_with(row, {"ids": tuple(row["ids"])})), report


def shelf_row(shelved: Shelved) -> Row:
    blocks = [block_row(shelved.kernel, block) for block in shelved.blocks]
    return kernel_row(shelved.kernel) | {"blocks": blocks}


def shelved_from(number: int, row: Row, run: Run) -> Shelved:
    blocks = [block_from(block)[1] for block in row.pop("blocks")]
    return Shelved(kernel_from(number, row, {run.id: run}), blocks)


def block_row(kernel: Tracked, block: Block) -> Row:
    return plain(block) | {
        "kernel": kernel.id,
        "reference": list(block.reference),
        "identity": list(block.identity) if block.identified_by_candidate else None,
        "drawn": [(ticket, packed.hex()) for ticket, packed in block.drawn.items()],
        "outstanding": {
            k: (score, packed.hex()) for k, (score, packed) in block.outstanding.items()
        },
    }


def block_from(row: Row) -> tuple[int, Block]:
    """Return the number of a block's kernel, and the block."""
    kernel, reference = row.pop("kernel"), array("d", row["reference"])
    source, line, stream, clock = row["origin"]
    # A block holds the same values under several reasons, and should hold them once.
    kept = {text: bytes.fromhex(text) for _, text in (*row["drawn"], *row["outstanding"].values())}
    row |= {
        "indices": tuple(row["indices"]),
        "reference": reference,
        "identity": reference if row["identity"] is None else array("d", row["identity"]),
        "origin": Origin(source, line, (stream[0], stream[1]), clock),
        "drawn": {ticket: kept[text] for ticket, text in row["drawn"]},
        "outstanding": {k: (score, kept[text]) for k, (score, text) in row["outstanding"].items()},
        "extreme": row["extreme"] and Element(*row["extreme"]),
        "stated": row["stated"] and tuple(row["stated"]),
        "fields": {name: tuple(values) for name, values in row["fields"].items()},
        "failures": {reason: tuple(kept) for reason, kept in row.get("failures", {}).items()},
    }
    return kernel, Block(**row)


def file_row(place: Place | None, progress: Progress) -> Row:
    """A pipe has no place."""
    checkpoint = progress.checkpoint
    return plain(progress) | {
        "place": place and plain(place) | {"start": _text(place.start)},
        "checkpoint": plain(checkpoint)
        | {
            "held": _text(checkpoint.held),
            "lines": [(number, _text(raw)) for number, raw in checkpoint.lines],
            "pieces": [(number, _text(raw)) for number, raw in checkpoint.pieces],
        },
        "counted": [plain(c) | {"fields": dict(c.fields)} for c in progress.counted],
    }


def file_from(row: Row) -> tuple[Place | None, Progress]:
    place, saved = row.pop("place"), row["checkpoint"]
    if place:
        pairs = {name: place[name] and tuple(place[name]) for name in ("finished", "old_part")}
        place = Place(**_with(place, {"start": _bytes(place["start"]), **pairs}))
    saved |= {
        "held": _bytes(saved["held"]),
        "lines": [(number, _bytes(text)) for number, text in saved["lines"]],
        "pieces": [(number, _bytes(text)) for number, text in saved["pieces"]],
    }
    counted = list(map(_comparison_from, row["counted"]))
    return place, Progress(**_with(row, {"checkpoint": Checkpoint(**saved), "counted": counted}))


def _comparison_from(row: Row) -> Comparison:
    row |= {name: tuple(row[name]) for name in ("stream", "indices", "candidate", "reference")}
    return Comparison(
        **_with(row, {"extremes": [Element(*element) for element in row["extremes"]]})
    )
