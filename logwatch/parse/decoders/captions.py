"""Tell the caller's own words in a NumPy message from a line that another writer printed."""

import re

from logwatch.parse.plain_words import is_plain
from logwatch.parse.python.message import OpenMessage

#: What JAX's check_grads passes. The verdict depends on it, and no other line reads like this.
_GRADIENT_CHECK = re.compile(
    r"(?:(?:JVP|VJP|LIN) of )*(?:JVP|VJP|LIN) (?:primal|tangent|cotangent projection)"
)


def callers_words(message: OpenMessage) -> str | None:
    """Return the caller's ``err_msg``, or None if the text in its place may be something else.

    NumPy prints it on the one line between the heading and the figures, which is otherwise blank.
    For scalars it is on the heading's line. If a log has lost its blank lines, another writer's
    line can stand there, so the text must also look like plain words.
    """
    heading, *rest = message.parts
    between = message.values("other")
    figures = rest[len(between) :]
    if "message" in heading.fields:
        on_own_line = figures and "failing" in figures[0].fields and figures[0].line > heading.line
        said = "" if on_own_line else heading.fields["message"]
    elif "message" in message.fields:  # NumPy's own remark on the types
        return message.fields["message"]
    elif known := next(filter(None, map(_GRADIENT_CHECK.match, between)), None):
        return known[0]
    else:
        said = between[0] if figures and len(between) == 1 else ""
    return said if said and is_plain(said) else None
