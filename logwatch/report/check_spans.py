"""Which parts of a line of Python's output belong to a failed check's message.

Mostly that is what a pattern matches. A few patterns take the rest of the line, and leave it to
their decoder to pick from it. Those are narrowed here to what the decoder reads.
"""

import re
from collections.abc import Mapping

import regex

from logwatch.parse.catalog import Rule
from logwatch.parse.decoders import printout
from logwatch.report.wording import Span

_NUMBER = r"[-+]?(?:(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?+|nan|inf)"
_TYPE = r"(?:(?:np|jnp|torch)\.)?(?:b?float|u?int|complex|bool)\d{0,3}(?:_e\dm\d[a-z]{0,4})?"
_ITEM = rf"(?:{_NUMBER}(?: *{_NUMBER}j|j)?|True|False|\.\.\.|shape=\([\d, ]*\)|dtype={_TYPE})(?!\w)"
#: The repr of an array or a scalar, or a further line of one.
_ARRAY = re.compile(
    rf"(?:(?:[Aa]rray|tensor|matrix|{_TYPE})\()?"
    rf"(?:[\[ ]*+{_ITEM}[\] ]*+,)*+(?:[\[ ]*+{_ITEM})?(?:[\[\] ]*+(?:\)|\.\.\.))?"
)
#: For each decoder, the groups that take any text, and the syntax of what they are meant to hold.
_LOOSE_GROUPS = {
    "numpy": dict.fromkeys(("actual", "desired", "row", "got", "wanted"), _ARRAY),
    "kernelbench": {
        "issue": re.compile(
            r"Output (?:shape )?mismatch(?:(?:: Expected|, got) torch\.Size\(\[[\d, ]*\]\))*"
        )
    },
}
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_ROW_FIELD = re.compile(rf'"(?:id|op_class)" ?: ?{_STRING}|"native_shape" ?: ?\[[\d, ]*\]|"gates"')
_GATE = re.compile(rf'(?P<name>"[A-Z]{{3}}-\d\d") ?: ?\{{(?:{_STRING}|[^{{}}"]++)*+')
_GATE_FIELD = re.compile(rf'"(?:status|reason)" ?: ?{_STRING}')
_FAILED = re.compile(r'"status" ?: ?"fail"')


def spans_of(rule: Rule, hit: "regex.Match[str]", own: Mapping[str, str]) -> list[Span]:
    """Return what may be quoted of a match. ``own`` holds the fields that the message gave."""
    decoder = rule.owner.decoder if rule.built_in else None
    if decoder == "printout":
        return printout.spans_of(hit)
    if decoder == "verifier":
        return _row_spans(hit, own)
    end, groups = hit.end(), hit.groupdict()
    for name, syntax in _LOOSE_GROUPS.get(decoder or "", {}).items():
        if groups.get(name):
            fitting = syntax.match(hit.string, *hit.span(name))
            if not fitting or fitting.end() < hit.end(name):
                end = min(end, fitting.end() if fitting else hit.start(name))
    # Any JSON on the line can have an "id", and only one names the result.
    if decoder == "kernelbench" and (groups.get("problem") or "") not in own.get("name", ""):
        return []
    if decoder and groups.get("message") not in (None, own.get("message")):
        end = min(end, hit.start("message"))
    return [(hit.start(), end)] if end > hit.start() else []


def _row_spans(hit: "regex.Match[str]", own: Mapping[str, str]) -> list[Span]:
    """Return the verifier's failed gates and what names them. A row can hold any other field."""
    line, start = hit.string, hit.start("row")
    spans = [
        found.span()
        for found in _ROW_FIELD.finditer(line, start)
        if not found[0].startswith('"id"') or found[0].endswith(f'"{own.get("name")}"')
    ]
    for gate in _GATE.finditer(line, start):
        if _FAILED.search(gate[0]):
            fields = _GATE_FIELD.finditer(line, *gate.span())
            spans += [gate.span("name"), *(field.span() for field in fields)]
    return spans
