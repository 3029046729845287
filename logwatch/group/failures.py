"""Which of a test's failures are kept whole, when it fails again and again with other numbers.

Each has a score under several reasons, and a block keeps the highest under each. So the choice
does not depend on the order, and a bug among a million rounding errors is still judged.
"""

import math
from collections.abc import Iterator
from zlib import crc32

from logwatch.model.failure import AssertionFailure
from logwatch.model.kernel import AssertionBlock

#: Fields that mean something only beside the others of their failure.
FIGURES = frozenset(
    {"max_abs", "max_rel", "mean_abs", "max_abs_at", "max_rel_at", "maxima_over", "positions"}
    | {"shown_candidate", "shown_reference", "first", "first_reference", "gates"}
    | {"rtol", "atol", "decimal", "exact", "printed_label"}
)
#: Fields that say where a failure is, and nothing about its kind.
_PLACES = frozenset(
    {"name", "test", "test_file", "source_line", "runner", "config", "printed_label"}
)
_DRAWN = 8


def keep(block: AssertionBlock, failure: AssertionFailure, *, with_draw: bool = True) -> int:
    """Count a failure's figures into its block. Return by how many characters that has grown."""
    text = failure.text(without=_PLACES)
    block.non_finite += failure.non_finite
    block.max_abs = max(block.max_abs, _finite(failure.max_abs))
    block.max_rel = max(block.max_rel, _finite(failure.max_rel))
    before = _size(block)
    scores = dict(_scores(failure))
    if with_draw or not block.failures:
        ticket = crc32(text.encode())
        scores[f"draw {ticket % _DRAWN}"] = ticket
    for reason, score in scores.items():
        block.failures[reason] = max(block.failures.get(reason, (score, text)), (score, text))
    return _size(block) - before


def withdraw(block: AssertionBlock, failure: AssertionFailure) -> None:
    """Take back the start of a failure, as the whole of it is about to be counted."""
    text = failure.text(without=_PLACES)
    block.non_finite -= failure.non_finite
    block.failures = {reason: kept for reason, kept in block.failures.items() if kept[1] != text}


def kept_failures(blocks: list[AssertionBlock]) -> list[AssertionFailure]:
    texts = {text for block in blocks for _, text in block.failures.values()}
    return list(map(AssertionFailure.from_text, sorted(texts)))


def _scores(failure: AssertionFailure) -> Iterator[tuple[str, float]]:
    for name, figure in (("absolute", failure.max_abs), ("relative", failure.max_rel)):
        if figure is not None:
            yield (name, figure) if math.isfinite(figure) else (f"{name} {figure}", 0.0)
    if counts := failure.counts:
        yield "share", counts[0] / counts[1]
    if scale := max((abs(reference) for _, reference in failure.pairs), default=0.0):
        yield "scaled", _finite((failure.max_abs or 0.0) / scale)
    fields = failure.fields
    for name, text in (
        ("misplaced", fields.misplaced),
        ("shape_mismatch", fields.shape_mismatch),
        ("gates", fields.gates),
    ):
        if text is not None:
            yield name, len(text)


def _finite(figure: float | None) -> float:
    return figure if figure is not None and math.isfinite(figure) else -1.0


def _size(block: AssertionBlock) -> int:
    return sum(map(len, {text for _, text in block.failures.values()}))
