"""The decoder without logic: every field is the first value that a pattern gave it."""

import math
from collections.abc import Iterable
from contextlib import suppress

from logwatch.parse.python.message import DecodedFailure, Decoder, OpenMessage
from logwatch.xla.autotuners import PRINTED_FAILURES

#: Lines of others, or of the caller's own message, that may stand between two of a message.
PATIENCE = 12
_SAMPLE = ("index", "candidate", "reference")


def decode(message: OpenMessage) -> list[DecodedFailure]:
    samples: list[tuple[int, str, str]] = []
    for part in message.parts:
        with suppress(KeyError, ValueError):
            index, candidate, reference = (part.fields[name] for name in _SAMPLE)
            if not samples or int(index) > samples[-1][0]:
                samples.append((int(index), repr(float(candidate)), repr(float(reference))))
    fields = {name: text for name, text in message.fields.items() if name not in _SAMPLE}
    return [DecodedFailure(message.line, fields, samples[:PRINTED_FAILURES])]


def largest(numbers: Iterable[str]) -> str | None:
    """Return the largest of some printed numbers, or a NaN if there is one."""
    return max(numbers, key=lambda text: (math.isnan(float(text)), float(text)), default=None)


def index_of(text: str) -> str:
    """Turn ``(3, 25)`` or ``(3,)`` into ``3,25`` or ``3``."""
    return text.replace(" ", "").strip("()[],")


DECODER = Decoder(decode, lambda message: PATIENCE)
