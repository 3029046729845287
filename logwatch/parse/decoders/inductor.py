"""Decode the message about a choice that Inductor's autotuner found to be wrong."""

import re

from logwatch.parse.decoders.plain import MAX_GAP_LINES, bare_index
from logwatch.parse.decoders.torch import failure_of
from logwatch.parse.python.message import DecodedFailure, Decoder, OpenMessage
from logwatch.parse.python.runners import types_in

_EXTERN = re.compile(r"extern_kernels\.\w+")
#: The path of generated code. It is removed, because it differs in every run.
_TEMPORARY = re.compile(r"(?<![^ ])(?:\w+=)?[^\s,=]*[/\\][^\s,]*(?:, |$)")
#: The sizes of this many operands identify the operation. They enter kernel ids, so it is fixed.
_MAX_SIZES = 8


def decode(message: OpenMessage) -> list[DecodedFailure]:
    failure = failure_of(message)
    fields = failure.fields
    caller, arguments = fields.pop("caller", ""), fields.pop("arguments", "")
    target = fields.pop("target", "")
    for name in ("layout", "size"):
        fields.pop(name, None)
    extern = _EXTERN.search(arguments)
    config = _TEMPORARY.sub("", arguments).replace("\\'", "'").rstrip(", ")
    sizes = [f"[{bare_index(size)}]" for size in message.values("size")[:_MAX_SIZES]]
    types = types_in(" ".join(message.values("layout")))
    given = {
        "name": extern[0] if extern else target or caller,
        "config": config or caller,
        "operation_key": " ".join([target, *sizes]).strip(),
        "dtype_hint": types.pop() if len(types) == 1 else "",
    }
    fields.update((name, text) for name, text in given.items() if text)
    return [failure]


DECODER = Decoder(decode, lambda message: MAX_GAP_LINES)
