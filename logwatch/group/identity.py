"""A kernel's id: a digest of its evidence, and never of a host, a path or a time.

The digest is of the best evidence there is: an assertion's subject, the computation where HLO fixes
it, the indices and rounded values of the samples, or a name. So the same evidence gives the same id
on every host. Saved reports hold ids, so nothing here may change what is digested.
"""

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

#: Reference values vary in the sixth digit between runs, and an id should not. So a value's
#: significand is rounded down to one of this many buckets, which are 0.1 to 0.2% wide.
_BUCKETS = 1024
#: Values of narrow types would lie exactly on the buckets' edges. This moves the edges away.
_BUCKET_OFFSET = 0.37
#: A value this close to an edge, relative to its size, may be in the next bucket in another run.
_RUN_VARIATION = 1e-5
#: A block gets at most this many ids, which is enough for two values near an edge.
_MAX_IDS = 4
#: Forty bits. Among 15,000 kernels, two share an id by chance once in 10,000 reports.
_ID_DIGITS = 10


def block_ids(block: Block) -> list[str]:
    """Return a block's id, and then the ids that it may have in another run."""
    if isinstance(block, AssertionBlock):
        return [subject_id(block.subject)]
    computation, label = hlo_key(block)
    if computation:
        return [_digest(block, [computation])]
    if not block.indices:
        evidence = [label] if label else [block.check, *block.fields.components]
        return [_digest(block, evidence)]
    shifts = (0, _RUN_VARIATION, -_RUN_VARIATION)
    choices = [
        dict.fromkeys(f"{index}:{_bucket(value * (1 + shift))}" for shift in shifts)
        for index, value in zip(block.indices, block.identity, strict=True)
    ]
    return [_digest(block, buckets) for buckets in islice(product(*choices), _MAX_IDS)]


def subject_id(subject: str) -> str:
    """Return an assertion's id. It leaves out the source, as one test can fail in several ways."""
    return _id_of(subject)


def unseeded_ids(block: Block) -> list[str]:
    """Return an alias for a failure of Helion's that is made from the output's size alone.

    Its id includes the autotuner's seed, which is new in each run, so a baseline needs the alias.
    """
    if block.source != "helion" or not block.stated:
        return []
    return [subject_id(f"helion\n{block.stated[1]}")]


def computation_id(block: Block, computation: str) -> str:
    """Return the id of a kernel whose computation has been found, from a digest of that."""
    return _digest(block, ["computation", computation])


def operation_id(computation: str) -> str:
    """Return the id that a computation of a dump would get, if XLA reported a mismatch in it."""
    return _id_of(f"xla\ncomputation\n{computation}")


def exact_id(block: Block) -> str:
    """Return an id from all of a block's digits, for kernels whose usual ids are the same."""
    return _digest(block, map(repr, content_order(block)))


def _bucket(value: float) -> str:
    if not math.isfinite(value):
        return str(value)
    fraction, exponent = math.frexp(value)
    return repr(
        math.ldexp(math.floor(fraction * _BUCKETS + _BUCKET_OFFSET) / _BUCKETS, exponent - 1)
    )


def _digest(block: Block, evidence: Iterable[str]) -> str:
    return _id_of("\n".join([block.source, *evidence]))


def _id_of(text: str) -> str:
    return "k" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_ID_DIGITS]


def hlo_key(block: Block) -> tuple[str | None, str | None]:
    """Return ``(computation, None)`` if a block's HLO fixes that, or else ``(None, name)``."""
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
    """Return the best kind of evidence that identifies a kernel."""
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
    # Big-endian doubles of one sign sort as their values do. Unlike floats, NaN sorts too.
    return struct.pack(f">{len(values)}d", *values)
