"""Find where a message ends when its pattern does not show that.

Other text can follow a message on its line, and must not get into a report. A field that runs to
the end of the line is therefore cut where its own syntax ends. A line that fits no pattern is shown
from its anchor on, for as long as it holds only numbers and the words that messages use.
"""

import re
from collections.abc import Iterable

from logwatch.model.source import OMITTED
from logwatch.parse.prefixes import LOG_PREFIX

#: The fields whose patterns run on to the end of the line.
OPEN_ENDED = ("hlo", "device")

_HLO_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[({\[]|[)}\]]|[.,]?\s++')
_HLO_ATTRIBUTE = re.compile(r"[\w\-]+=")
_HLO_OPCODE = re.compile(r"(?<=\s)[a-z][a-z\-]*\(")
#: A GPU's name is its maker's words, and model numbers such as A100-SXM4-40GB or 1g.5gb.
_DEVICE_WORD = (
    r"(?:(?i:NVIDIA|AMD|Tesla|Quadro|GeForce|GRID|Titan|Jetson|Tegra|Orin|Xavier|Thor|AGX|Radeon"
    r"|Instinct|[RG]TX?|RX|Pro|Ti|Super|Ada|Blackwell|Generation|Laptop|Mobile|Server|Workstation"
    r"|Edition|Embedded|Graphics|Device|Series|GPU|PCIe|NVL|MIG|OAM|VF|with|Max-Q|Design|XTX?|Xp"
    r"|VII)|[A-Z]{0,4}\d{1,5}[A-Za-z]{0,3}(?:[\-./][A-Za-z]{0,4}\d{0,5}[A-Za-z]{0,3}){0,3})"
)
_DEVICE = re.compile(rf"{_DEVICE_WORD}(?!\S)(?: {_DEVICE_WORD}(?!\S))*")

_MESSAGE_WORDS = (
    "a|abs|absolute|actual|against|algorithms?|allowed|almost|among|and|are|at|buffer|bug|but|by"
    "|close|cluster|config|conv|convolution|cudnn|decimals|desired|diff|difference|different|digits"
    "|does|elements|equal|error|expected|failed|for|gemm|got|in|index|indices|inf|internal|is|leaf"
    "|lhs|likely|linear|loss|match|max|mismatch|nan|not|of|offset|output|precision|redzone"
    "|reference|rel|relative|rhs|[ar]tol|shape|significant|the|this|tilings|to|tolerance|trial"
    "|unexpected|up|violations|vs|was|winning|with"
)
_NUMBER = r"\d{1,19}+(?:\.\d*+)?+(?:e[-+]?\d*+)?+"
_MESSAGE_TEXT = re.compile(
    rf"\d*+(?:[ \t:,.!=/%'()\[\]{{}}+\-]*+(?:{_NUMBER}|{_MESSAGE_WORDS})(?![\w@]))*+"
    r"[.!:,%')\]}]*+",
    re.IGNORECASE,
)


def own_value(name: str, value: str) -> str:
    """Return the value of a field that ends its match, without any text that ran on into it."""
    if name == "hlo":
        return value[: _instruction_length(value)]
    if name == "device":
        found = _DEVICE.match(value)
        return found[0] if found else ""
    return value


def _instruction_length(text: str) -> int:
    """Return the length of the HLO instruction at the start of a text.

    After its opcode, an instruction has a space outside brackets only before an attribute.
    """
    opcode = _HLO_OPCODE.search(text)
    depth = 0
    for token in _HLO_TOKEN.finditer(text, opcode.start()) if opcode else ():
        if token[0] in "({[":
            depth += 1
        elif token[0] in ")}]":
            depth -= 1
        elif depth <= 0 and token[0][0] != '"':
            goes_on = token[0][0] == "," and _HLO_ATTRIBUTE.match(text, token.end())
            if not goes_on:
                return token.start()
    return len(text)


def unparsed_text(line: str, anchors: Iterable[str], limit: int) -> str:
    """Return what may be shown of a line that fits no pattern, in about ``limit`` characters."""
    anchor = re.compile("|".join(map(re.escape, sorted(anchors, key=len, reverse=True))) or "(?!)")
    line = line.strip()
    shown, end = "", 0
    while len(shown) < limit and (found := anchor.search(line, end)):
        start = found.start() if shown else with_log_prefix(line, found.start())
        if shown:
            shown += f" {OMITTED} " if line[end:start].strip() else " "
        words = _MESSAGE_TEXT.match(line, found.end())
        end = min(words.end() if words else 0, found.end() + limit)
        shown += line[start:end].rstrip()
    return f"{shown} {OMITTED}".lstrip() if end < len(line) else shown


def with_log_prefix(line: str, start: int) -> int:
    """Return where a message starts, counting XLA's own prefix if that stands right before it."""
    # No prefix is longer than this, and the line can be megabytes long.
    prefixes = LOG_PREFIX.finditer(line, max(0, start - 400), start)
    return next((found.start() for found in prefixes if found.end() == start), start)
