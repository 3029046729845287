"""Decode the message about a configuration that Helion's autotuner dropped.

No line names the kernel, so the seed and the number of elements identify it.
"""

from logwatch.parse.decoders.torch import failure_of, patience
from logwatch.parse.python.message import DecodedFailure, Decoder, OpenMessage

#: Helion flattens a larger output and compares it in chunks of this many elements (the second size
#: is for a TPU). It stops at the first chunk that fails.
_CHUNKS = (str(2**22), str(2**26))


def decode(message: OpenMessage) -> list[DecodedFailure]:
    failure = failure_of(message)
    fields = failure.fields
    place = fields.get("max_abs_at") or fields.get("positions", "")
    if fields.get("elements") in _CHUNKS and "," not in place and "dtype" not in fields:
        fields["figures_cover"] = "the first failing chunk"
    if fields.pop("not_finite", None):
        fields["misplaced"] = "nan or inf"
    if "above" in fields:
        above, below = int(fields.pop("above")), int(fields.pop("below"))
        fields["failing"] = str(above + below)
        fields["one_way"] = "above" if above > below else "below"
    known = {"seed": fields.pop("seed", None), "elements": fields.get("elements")}
    if key := " ".join(f"{name}={text}" for name, text in known.items() if text):
        fields["operation_key"] = key
    return [failure]


DECODER = Decoder(decode, patience)
