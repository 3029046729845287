"""Decode what a script prints of its own check: an error, and nearby whether the check passed.

Besides the fields of the result, these names are used while the lines are read:

- ``lead`` and ``tail``: the text before and after the error or the verdict.
- ``tag``: the check's label, by which an error finds its verdict on another line.
- ``named``: set if the verdict follows the name of a check, as in ``allclose: False``.
- ``metric``: set if the line seems to report on training.
- ``score``: set if a model's scores stand beside the error, which is then one of them.
- ``absolute``: set if the error is called absolute, which is the wording of a check.
"""

import re

import regex

from logwatch.parse.plain_words import mentions_credential, naming_words
from logwatch.parse.python.message import DecodedFailure, Decoder, Fields, OpenMessage, Part

#: The captured fields that a failure keeps.
_KEPT = ("source", "verdict", "max_abs", "max_rel", "mean_abs", "rtol", "atol", "first")
_PASSED = ("true", "pass", "passed", "ok", "success", "succeeded", "yes", "match", "✓", "✅")
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)"
_GIVEN = rf"\w*\)?\s*[=:]?\s*(?:[\w.]+\()?({_NUMBER})"
_FIGURES = {
    name: re.compile(pattern, re.IGNORECASE)
    for name, pattern in {
        "max_rel": rf"max(?:imum)?[ _]rel\w*(?:[ _](?:err|diff))?{_GIVEN}",
        "mean_abs": rf"(?:mean|avg)[ _](?:abs\w*[ _])?(?:abs|err|diff){_GIVEN}",
        "rtol": rf"\brtol{_GIVEN}",
        "atol": rf"(?:\b(?:a?tol|threshold|limit)\w*\s*[=:]?|(?<![-=])[<>]=?)\s*({_NUMBER})",
    }.items()
}
_FIRST = re.compile(rf"\bfirst ?[=:] ?({_NUMBER})")
_VERDICT = re.compile(
    r"[\w.]*(?:close|match(?:es)?|equal|pass(?:ed)?|ok|correct)(?:\([^()]*\))?\W{1,4}(true|false)\b"
    r"|\[?(?<![\w:])(pass(?:ed)?|ok|fail(?:ed|s)?|mismatch|exceeds|too large)\b(?![=:] ?\d)\]?"
    r"|([✓✅✗❌])",
    re.IGNORECASE,
)
_IN_TAIL = (*_FIGURES.values(), _VERDICT)
#: Words of a line that reports on training, where an error is a metric and not a check.
_METRICS = re.compile(
    r"(?<![a-z])(?:steps?|epochs?|iter(?:ation)?s?|loss|lr|batch(?!_?(?:norm|size))"
    r"|train(?:ing|er)?|val(?:idation)?|eval|metrics?|mae|rmse|accuracy|calibrat\w+|quantiz\w+"
    r"|residual|converge[ds])(?![a-z])",
    re.IGNORECASE,
)
#: What stands before a tag: a logger's level, the name of an exception, or pytest's progress.
_BEFORE_TAG = re.compile(
    r".*(?:\b(?:DEBUG|INFO|WARNING|ERROR)\b(?::[\w.]+:|\])?|Error:|\[\d+s\]|\S::\S+ )|\.+"
)
_UNITTEST_PROGRESS = re.compile(r"\w+ \(\w+(?:\.\w+)+\) \.\.\. ")
#: Longer text before an error is a sentence and not a label. It enters kernel ids, so it is fixed.
_MAX_TAG = 60
#: A verdict follows its error within this many other lines. Empirical.
_MAX_GAP_LINES = 4
#: A verdict with a label is matched to one of this many latest errors. Empirical.
_MAX_OPEN_CHECKS = 8


def decode(message: OpenMessage) -> list[DecodedFailure]:
    checks = _checks(message)
    failures: list[DecodedFailure] = []
    first_reference = None
    for check in checks:
        raw = check.fields
        raised = message.raised and check is checks[0]
        if not (raised or _failed(raw)):
            first_reference = raw.get("first", first_reference)
            continue
        label, name = raw["tag"], naming_words(raw["tag"])
        given = {field: raw.get(field) for field in _KEPT} | {
            "name": name,
            # The id is a digest of the whole label, unless a password could be guessed from that.
            "printed_label": None if label == name or mentions_credential(label) else label,
            "tag": f"{check.line} {len(failures)}",
            "maxima_over": "all" if "max_abs" in raw else None,
            "first_reference": first_reference if "first" in raw else None,
            "outcome": "failed" if raised or "verdict" in raw or _over_limit(raw) else "unstated",
        }
        line = message.line if check is checks[0] else check.line
        fields = {name: text for name, text in given.items() if text}
        failures.append(DecodedFailure(line, fields, raw=check.raw))
    return failures


def _checks(message: OpenMessage) -> list[Part]:
    """Put each error together with its verdict, whichever came first."""
    checks: list[Part] = []
    for part in message.parts:
        if "other" in part.fields:
            continue
        fields = _read(part.fields)
        own = fields.keys() & {"max_abs", "verdict"}
        same = [
            check for check in checks[-_MAX_OPEN_CHECKS:] if check.fields["tag"] == fields["tag"]
        ]
        mate = next(reversed(same or checks), None)
        # Any text may precede a bare verdict such as FAILED, so that text is not a label.
        is_tagged = fields["tag"] and ("max_abs" in fields or "named" in fields)
        if (
            mate
            and not own & mate.fields.keys()
            and (same or not (is_tagged and mate.fields["tag"]))
        ):
            tag = mate.fields["tag"] or (fields["tag"] if is_tagged else "")
            mate.fields = fields | mate.fields | {"tag": tag}
            mate.raw += part.raw
        elif "max_abs" in fields or "named" in fields:
            checks.append(Part(part.line, fields, raw=list(part.raw)))
    return checks


def _read(matched: Fields) -> Fields:
    """Return a line's fields, including those found in the text before and after its error."""
    fields = dict(matched)
    lead, tail = fields.pop("lead", ""), fields.pop("tail", "")
    if progress := _UNITTEST_PROGRESS.match(lead):
        lead = lead[progress.end() :]
    # An error on a progress line of unittest is no failure. unittest reports those at the end.
    if "max_abs" in fields and (progress or _METRICS.search(f"{lead} {tail}")):
        fields["metric"] = "yes"
    for name, pattern in _FIGURES.items():
        if found := pattern.search(tail):
            fields[name] = found[1]
    if first := _FIRST.search(lead):
        fields["first"], lead = first[1], lead[: first.start()]
    if before := _BEFORE_TAG.match(lead):
        lead = lead[before.end() :]
    if "verdict" not in fields and (said := _VERDICT.search(tail) or _VERDICT.search(lead)):
        fields["verdict"] = said[1] or said[2] or said[3]
        if said[1]:
            fields["named"] = "yes"
        if said.string is tail:  # a metric has no verdict
            fields.pop("metric", None)
    tag = _VERDICT.sub("", lead).strip(" \t:,;|-=>(")
    tag = tag[1:-1] if re.fullmatch(r"\[[^\[\]]*\]", tag) else tag
    return fields | {"tag": tag if len(tag) <= _MAX_TAG else ""}


def _label_of(matched: Fields) -> str | None:
    """Return a line's label, or None for a line that only adds to the check before it."""
    fields = _read(matched)
    return fields["tag"] or None if "max_abs" in fields or "named" in fields else None


def spans_of(hit: "regex.Match[str]") -> list[tuple[int, int]]:
    """Return where a line has the words that name its check, its figures and its verdict."""
    line = hit.string
    matched = {name: text for name, text in hit.groupdict().items() if text}
    if "max_abs" in matched:
        spans = [(hit.start(), hit.end("max_abs"))]
    elif "named" in matched:
        spans = [hit.span()]
    else:
        spans = [hit.span("verdict")] if "verdict" in matched else []
    if "tail" in matched:
        found = (pattern.search(line, *hit.span("tail")) for pattern in _IN_TAIL)
        spans += [one.span() for one in found if one]
    if label := _label_of(matched):
        at = line.rfind(label, *hit.span("lead"))
        for word in naming_words(label).split():
            if (start := line.find(word, max(at, 0), hit.end("lead"))) >= 0:
                spans.append((start, at := start + len(word)))
    if "lead" in matched and (first := _FIRST.search(line, *hit.span("lead"))):
        spans.append(first.span())
    return spans


def _over_limit(raw: Fields) -> bool:
    """Say whether the error exceeds atol. With an rtol too, the limit is not known."""
    return "atol" in raw and "rtol" not in raw and not float(raw["max_abs"]) <= float(raw["atol"])


def _failed(raw: Fields) -> bool:
    """Say whether a check failed, by its verdict or else by its error."""
    if "metric" in raw and "named" not in raw:
        return False
    if "verdict" in raw:
        return raw["verdict"].lower() not in _PASSED
    if _over_limit(raw):
        return True
    if "score" in raw:
        return False
    return "absolute" in raw and not float(raw["max_abs"]) <= float(raw.get("atol", 0))


DECODER = Decoder(decode, lambda message: _MAX_GAP_LINES, gathers=True)
