"""Cut a line of a log down to the message in it.

A quote is built from the spans that the patterns matched, so a job's other output cannot get into
it. A pattern often matches only the start of a sentence, so each span is extended over the fixed
wording that is listed here.
"""

import re
from collections.abc import Iterable

from logwatch.model.source import OMITTED
from logwatch.parse.message_ends import with_log_prefix

Span = tuple[int, int]

#: A quoted line is cut at this length. HLO with its back-end settings mostly fits.
MAX_SHOWN = 3000
#: Fixed wording is looked for in this many characters before a span, which is more than any takes.
_MAX_BEFORE = 200

_NUMBER = r"[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)"
_ALGORITHM = r"(?:eng\d+\{[k\d=,]*\}|-?\d+(?:[+#]TC)?)"
_STATUS = "(?:INTERNAL|NOT_FOUND|FAILED_PRECONDITION|UNKNOWN): "
EXCEPTION = (
    r"(?:jax\.errors\.|jaxlib\.xla_extension\.|torch\._inductor\.exc\.)?"
    r"(?:(?:Assertion|JaxRuntime|XlaRuntime|Inductor)Error|LoweringException)"
)
_BEFORE = re.compile(
    rf"(?:(?:{EXCEPTION}: *|{_STATUS})+|(?:jax\.errors\.)?(?:Jax|Xla)Runtime|\[Eval Result\] "
    r"|Fixed|Flexible)\Z"
)
_SENTENCES = (
    " algorithms.",
    " This is likely a bug/unexpected loss of precision",
    " in cudnn.",
    " This is likely a cudnn bug.",
    " We will skip this algorithm in the future, but your GPU state may already be corrupted, "
    "leading to incorrect results.",
    " Within Google, no action is needed on your part. Outside of Google, please ensure you're "
    "running the latest version of cudnn. If that doesn't fix the problem, please file a bug with "
    "this full error message and we'll contact nvidia.",
    " Triton fusion output does not match emitters output.",
    " to disable this check.",
)
_FORMS = (
    rf" for {_ALGORITHM} vs {_ALGORITHM}",
    r"; expected [\da-f]{1,16} but was [\da-f]{1,16}",
    r" at leaf index \{[\d,]*\}:",
    rf" \(abs diff: {_NUMBER}, rel diff: {_NUMBER}\)",
    r"(?: \(|(?<=\())[\d.e\-]+%\)",
    r", stride=\[[\d, ]*\]\)",
    r"[.!](?!\S)",
)
_AFTER = re.compile(f"(?:{'|'.join([*map(re.escape, _SENTENCES), *_FORMS])})*")
#: Punctuation beside a message holds no information, so it is quoted with the message.
_PUNCTUATION = re.compile(r"""[\s.,:;=|()\[\]{}'"\-]{0,40}""")


def message_in(line: str, spans: Iterable[Span]) -> str:
    """Return the spans of a line, with a mark where text between or after them is left out.

    Text before the first span is dropped without a mark, as it is usually a launcher's label.
    """
    shown, at = "", 0
    for start, end in sorted(spans):
        before = _BEFORE.search(line, max(0, start - _MAX_BEFORE), start)
        start = max(at, with_log_prefix(line, before.start() if before else start))
        if _PUNCTUATION.fullmatch(line, at, start):
            start = at
        elif shown:
            shown += f" {OMITTED} "
        after = _AFTER.match(line, end)
        at = max(at, after.end() if after else end)
        shown += line[start:at]
    if len(shown) > MAX_SHOWN or not _PUNCTUATION.fullmatch(line[at:].rstrip()):
        return f"{shown[:MAX_SHOWN].rstrip()} {OMITTED}".lstrip()
    return (shown + line[at:]).rstrip()
