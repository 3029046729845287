"""A configuration that Helion's autotuner dropped. No line names the kernel."""

from logwatch.parse.decoders.torch import failure_of, patience
from logwatch.parse.python.message import DecodedFailure, Decoder, OpenMessage

#: A larger output is flattened and compared in chunks of so many elements (the second on a TPU),
#: up to the first chunk that fails.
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
        fields["failing"], fields["one_way"] = (
            str(above + below),
            "above" if above > below else "below",
        )
    known = {"seed": fields.pop("seed", None), "elements": fields.get("elements")}
    if key := " ".join(f"{name}={text}" for name, text in known.items() if text):
        fields["operation_key"] = key
    return [failure]


DECODER = Decoder(decode, patience)
