"""Decode KernelBench's results.

A verbose run prints each failed trial before the result. Both are then one failure.
"""

import re
from itertools import zip_longest

from logwatch.parse.decoders.plain import MAX_GAP_LINES, largest
from logwatch.parse.python.message import DecodedFailure, Decoder, Fields, OpenMessage, Part

_NUMBER = re.compile(r"\d+\.?\d*(?:e[-+]?\d+)?|nan|inf", re.IGNORECASE)
_SHAPES = re.compile(r"Expected torch\.Size\(\[([\d, ]*)\]\), got torch\.Size\(\[([\d, ]*)\]\)")
#: The lines of one result have at most this many other lines between them. Empirical.
_MAX_RESULT_GAP = 2


def decode(message: OpenMessage) -> list[DecodedFailure]:
    trials: list[list[Part]] = []
    records: list[Part] = []
    for part in message.parts:
        own = {name: text for name, text in part.fields.items() if name not in ("source", "other")}
        if "trial" in own:
            if not trials or int(own["trial"]) <= int(trials[-1][-1].fields["trial"]):
                trials.append([])
            trials[-1].append(part)
        elif own:
            if not records or part.gap > _MAX_RESULT_GAP or own.keys() & records[-1].fields.keys():
                records.append(Part(part.line, {}))
            records[-1].fields |= own
            records[-1].raw += part.raw
            if "issue" in own:
                records[-1].line = part.line
    # A result that is not correct may also be a crash.
    results = [record for record in records if record.fields.get("issue", "").startswith("Output")]
    failures = []
    for printed, result in zip_longest(trials, results):
        fields = _fields((result or printed[0]).fields)
        line = min(part.line for part in (result, printed and printed[0]) if part)
        parts = filter(None, [*(printed or ()), result])
        raw = [text for part in parts for text in part.raw if text.line >= line]
        failures.append(
            DecodedFailure(line, {"source": message.fields["source"], **fields}, raw=raw)
        )
    return failures


def _fields(raw: Fields) -> Fields:
    """Return a failure's fields, given the text captured from a result or a trial."""
    problem = raw.get("problem")
    named = {"level": raw.get("level"), "problem": problem, "sample": raw.get("sample")}
    given = {
        "name": problem and " ".join(f"{word} {text}" for word, text in named.items() if text),
        "max_abs": largest(_NUMBER.findall(raw.get("maxima", ""))),
        "mean_abs": largest(_NUMBER.findall(raw.get("means", ""))),
        "maxima_over": "all" if "maxima" in raw else None,
    }
    if "passed" in raw:
        given["trials"] = f"{int(raw['total']) - int(raw['passed'])}/{raw['total']}"
    if "shape" in raw.get("issue", ""):
        found = _SHAPES.search(raw["issue"])
        sizes = (found[2], found[1]) if found else ("?", "?")
        given["shape_mismatch"] = " vs ".join(f"({size}{',' * size.isdigit()})" for size in sizes)
    return {name: text for name, text in given.items() if text}


DECODER = Decoder(decode, lambda message: MAX_GAP_LINES, gathers=True)
