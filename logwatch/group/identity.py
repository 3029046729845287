"""A kernel's id: a digest of its evidence, and never of a host, a path or a time."""

import hashlib
import math
import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice, product
from typing import Any

from logwatch.model.kernel import AssertionBlock, Block
from logwatch.model.words import Identity
from logwatch.xla.instruction import parse_instruction

#: Reference values wobble in the sixth digit, and an id should outlast that: it takes values in
#: steps of 0.1 to 0.2%. The offset keeps the values of narrow types away from the steps' edges.
_STEPS = 1024
_OFFSET = 0.37
_WOBBLE = 1e-5
_MAX_NEIGHBOURS = 4


def block_ids(block: Block) -> list[str]:
    """Return a block's id, then those that a wobble across a step's edge would give it.

    Saved reports hold ids, so the recipe must not change.
    """
    if isinstance(block, AssertionBlock):
        return [subject_id(block.subject)]
    computation, label = hlo_key(block)
    if computation:
        return [_digest(block, [computation])]
    if not block.indices:
        evidence = [label] if label else [block.check, *block.fields.components]
        return [_digest(block, evidence)]
    choices = [
        dict.fromkeys(f"{index}:{_step(value * (1 + wobble))}" for wobble in (0, _WOBBLE, -_WOBBLE))
        for index, value in zip(block.indices, block.identity, strict=True)
    ]
    return [_digest(block, steps) for steps in islice(product(*choices), _MAX_NEIGHBOURS)]


def subject_id(subject: str) -> str:
    """Return an assertion's id. It leaves out the source, as one test can fail in several ways."""
    return f"k{hashlib.sha256(subject.encode(errors='replace')).hexdigest()[:10]}"


def unseeded_ids(block: Block) -> list[str]:
    """Helion names no kernel and draws a new seed each run. An alias outlasts that, by the size."""
    if block.source != "helion" or not block.stated:
        return []
    return [subject_id(f"helion\n{block.stated[1]}")]


def computation_id(block: Block, computation: str) -> str:
    """Return the id of a kernel whose computation has been found, from a digest of that."""
    return _digest(block, ["computation", computation])


def exact_id(block: Block) -> str:
    """Return an id from all of a block's digits, for kernels whose usual ids are the same."""
    return _digest(block, map(repr, content_order(block)))


def _step(value: float) -> str:
    if not math.isfinite(value):
        return str(value)
    fraction, exponent = math.frexp(value)
    return repr(math.ldexp(math.floor(fraction * _STEPS + _OFFSET) / _STEPS, exponent - 1))


def _digest(block: Block, evidence: Iterable[str]) -> str:
    digest = hashlib.sha256("\n".join([block.source, *evidence]).encode(errors="replace"))
    return f"k{digest.hexdigest()[:10]}"


def hlo_key(block: Block) -> tuple[str | None, str | None]:
    """Return the block's computation if its HLO fixes it, or else a name that suggests it."""
    if block.is_assertion:
        return None, None
    return _hlo_key(block.hlo) if block.hlo else (None, block.name)


@lru_cache(maxsize=256)
def _hlo_key(hlo: str) -> tuple[str | None, str | None]:
    instruction = parse_instruction(hlo)
    if instruction.complete:
        return instruction.canonical, None
    return None, f"{instruction.name} {instruction.canonical}"


def identified_by(blocks: list[Block]) -> Identity:
    if any(block.hlo for block in blocks):
        return "hlo"
    if any(block.name for block in blocks):
        return "name"
    if blocks[0].is_assertion:
        return "values" if blocks[0].max_abs >= 0 else "nothing"
    return "values" if any(block.indices for block in blocks) else "nothing"


def content_order(block: Block) -> tuple[Any, ...]:
    """Return a sort key that is the same however the log was ordered. Lowest index first."""
    return (
        block.indices,
        _packed(block.identity),
        _packed(block.reference),
        (block.source, block.check, block.name or "", block.hlo or "", block.sides_known),
        block.fields.components,
    )


def _packed(values: Sequence[float]) -> bytes:
    # Big-endian doubles of one sign sort as their values do, and NaN has its place too.
    return struct.pack(f">{len(values)}d", *values)
