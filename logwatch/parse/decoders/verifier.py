"""Decode a JSON row of the twelve-gate verifier. A cut row still gives its complete gates."""

import json
import re
from contextlib import suppress
from typing import Any

from logwatch.parse.decoders.plain import largest
from logwatch.parse.python.message import DecodedFailure, Decoder, OpenMessage

_JSON = json.JSONDecoder(strict=False)
_KEY = re.compile(r'"([A-Z]{3}-\d\d|id|op_class|native_shape)" ?: ?')
_ERROR = re.compile(r"max_err=(\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)")
#: A gate's reason is cut to this length to bound the memory. The size is arbitrary.
_MAX_REASON = 1000


def decode(message: OpenMessage) -> list[DecodedFailure]:
    text = message.fields["row"]
    try:
        row, is_whole = _JSON.raw_decode(text)[0], True
    except (ValueError, RecursionError):
        row, is_whole = _salvaged(text), False
    gates = row.get("gates")
    if not isinstance(gates, dict):
        row, gates = (found := _salvaged(text)), found
    reasons = {
        name: str(gate.get("reason") or "")[:_MAX_REASON]
        for name, gate in gates.items()
        if isinstance(gate, dict) and gate.get("status") == "fail"
    }
    if not reasons:
        if is_whole:
            return []
        raise ValueError("the row ends before any gate that failed")
    shape = row.get("native_shape")
    given = {
        "source": message.fields["source"],
        "name": row.get("id"),
        "op_class": row.get("op_class"),
        "shape": ",".join(map(str, shape)) if isinstance(shape, list) else None,
        "max_abs": largest(_ERROR.findall(" ".join(reasons.values()))),
        "gates": json.dumps(reasons, separators=(",", ":"), sort_keys=True),
    }
    fields = {
        name: str(value).encode(errors="ignore").decode()
        for name, value in given.items()
        if value not in (None, "")
    }
    return [DecodedFailure(message.line, fields)]


def _salvaged(text: str) -> dict[str, Any]:
    """Return the gates and the fields that can be read, at whatever depth they lie."""
    found: dict[str, Any] = {}
    for key in _KEY.finditer(text):
        with suppress(ValueError, RecursionError):
            found.setdefault(key[1], _JSON.raw_decode(text, key.end())[0])
    return found


DECODER = Decoder(decode, lambda message: 0)
