"""The default decoder: each field takes the first value that a pattern gave it."""

import math
from collections.abc import Iterable
from contextlib import suppress

from logwatch.parse.python.message import DecodedFailure, Decoder, OpenMessage
from logwatch.xla.autotuners import PRINTED_FAILURES

#: A message ends after this many lines that fit no pattern. They may be another writer's, or the
#: caller's own text. Empirical: a larger number risks taking the details of a later message.
MAX_GAP_LINES = 12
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


def bare_index(text: str) -> str:
    """Turn ``(3, 25)`` or ``(3,)`` into ``3,25`` or ``3``."""
    return text.replace(" ", "").strip("()[],")


DECODER = Decoder(decode, lambda message: MAX_GAP_LINES)
