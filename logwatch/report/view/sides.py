"""Call the two sides by their libraries, where the report knows those.

The judge writes "the candidate" and "the reference", which the JSON keeps. A reader knows Triton
and cuBLAS.
"""

import re

from logwatch.model.report import KernelReport

_MENTION = re.compile(
    r"\b(?:(?P<dropped>dropped the (?:wrong |less precise )?)candidate"
    r"|(?P<kept>kept|KEPT) (?:the reference|THE REFERENCE)"
    r"|[Tt]he (?P<side>candidate|reference)"
    r"|(?P<some>(?:[Aa]|[Oo]ne|another|other) )candidate)\b"
)


def name_of(kernel: KernelReport, side: str) -> str | None:
    """Return the library of the side "candidate" or "reference", if it is known."""
    if not kernel.sides:
        return None
    return {"candidate": kernel.sides.candidate, "reference": kernel.sides.reference}.get(side)


def label_of_side(kernel: KernelReport, side: str) -> str:
    """Return the word that stands before a side's figure."""
    return name_of(kernel, side) or side


def heading_of_side(kernel: KernelReport, side: str) -> str:
    """Return the heading of a side's values. It keeps the role, to tie them to the log's lines."""
    return f"{name} ({side})" if (name := name_of(kernel, side)) else side.capitalize()


def named(text: str, kernel: KernelReport) -> str:
    """Return some of logwatch's sentences about a kernel, with its sides named."""
    candidate, reference = name_of(kernel, "candidate"), name_of(kernel, "reference")

    def replacement(found: re.Match[str]) -> str:
        if found["side"]:
            return name_of(kernel, found["side"]) or found[0]
        # XLA drops one configuration, and may keep another that agrees with the reference.
        if found["kept"]:
            return f"{found['kept']} {reference}'s result" if reference else found[0]
        lead = found["dropped"] or found["some"]
        return f"{lead}{candidate} configuration" if candidate else found[0]

    return _MENTION.sub(replacement, text) if kernel.sides else text
