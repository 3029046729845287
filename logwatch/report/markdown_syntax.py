"""Markdown in which text from a log stays text.

GitHub acts on much more than CommonMark's syntax: @names, #numbers, addresses, :emoji: and
$formulas$. It leaves code alone, so every word that is not plainly harmless becomes code.
"""

import html
import re
from collections.abc import Iterable, Sequence

from logwatch.report.terminal import printable

#: A sentence or a cell is cut at this length, so that one long name cannot fill an issue.
_MAX_TEXT = 1200
#: A word that GitHub leaves alone: a number or an ordinary word, but no address or commit hash.
_PLAIN = re.compile(
    r"""\(?(?!(?i:www\.|gh-\d|cve-|ghsa-)|(?=\d*[a-f])[0-9a-f]{7,40}\b)
    (?:[-+]?\d[\d,.]*(?:e[-+]?\d+)?[%x]?|[A-Za-z0-9]+(?:[-'][A-Za-z]+)*'?|-)
    \)?[.,;:]?\)?[.,;]?""",
    re.VERBOSE,
)
#: A word, or several that must stay together: a variable with its value, a call or a command.
_WORD = re.compile(
    r"(?:[A-Z_]+='[^']{0,200}'|[\w.]{1,60}\([^()]{0,200}\)|\{[^{}]{0,400}\}"
    r"|logwatch (?:verify|check-step) |--format (?=markdown)"
    r"|\w{1,60}=\[[^\[\]]{0,200}\]|--[a-z-]{1,40} (?=[A-Z]{3,}\b))?\S*"
)
#: Splits off what belongs to the sentence and not to the code before it: final punctuation, and a
#: closing bracket that the code did not open.
_ENDING = re.compile(r"([^(]+)(\)[.,;:]?)|(.+?)([.,;:]?)")
_UNCLOSED = re.compile(r"\(\w[^()]*")
_TICKS = re.compile(r"`+")
_OPENS_A_LIST = re.compile(r"(?:-|\d+[.)])(?: |$)")


def code(text: str) -> str:
    """Return any text as one span of code."""
    text = _line(text).strip() or "-"
    ticks = "`" * (_longest_run(text) + 1)
    space = " " * ("`" in text)
    return f"{ticks}{space}{text}{space}{ticks}"


def prose(text: str) -> str:
    """Escape any text by making code of the words that GitHub would act on.

    The result is safe anywhere in a line, also at its start.
    """
    words = [word for word in _WORD.findall(_line(text)) if word]
    parts: list[str] = []
    run: list[str] = []
    for word in [*words, ""]:
        if (word and not _PLAIN.fullmatch(word)) or (not parts and _OPENS_A_LIST.match(word)):
            run.append(word)
            continue
        if ending := _ENDING.fullmatch(" ".join(run)):
            typed = ending[1] or ending[3]
            bracket = "(" * bool(_UNCLOSED.fullmatch(typed))
            parts.append(bracket + code(typed[len(bracket) :]) + (ending[2] or ending[4]))
        parts.append(word)
        run = []
    return " ".join(parts).strip()


def fenced(text: str, language: str = "text") -> str:
    """Return a block of code, with a fence longer than any run of backticks in it."""
    body = "\n".join(map(printable, text.rstrip("\n").split("\n")))
    fence = "`" * max(3, _longest_run(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def folded(summary: str, body: str) -> str:
    """Return a part that starts closed. GitHub acts on @names in its summary: keep logs out."""
    return f"<details><summary>{html.escape(summary)}</summary>\n\n{body}\n\n</details>"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Return a table of plain texts. The first row is its heading."""
    heading, *rest = [[_cell(text) for text in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rest])


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _cell(text: str) -> str:
    if text == "-":
        return text
    # A bar ends a cell even inside code, so it is escaped. Renderers disagree on a backslash before
    # that escape, so a space keeps the two apart.
    return prose(text).replace("\\|", "\\ |").replace("|", "\\|")


def _line(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}..."


def _longest_run(text: str) -> int:
    return max(map(len, _TICKS.findall(text)), default=0)
