"""Parse HLO instructions strictly. Old releases print operand shapes, and new ones do not."""

import re
from typing import NamedTuple

from logwatch.xla.hlo.errors import HloError
from logwatch.xla.hlo.shapes import ARRAY, Shape, parse_shape
from logwatch.xla.instruction import ASSIGNMENT, NAME, STRING, without_metadata

#: A tuple's shape ends at the first bracket that an opcode follows.
HEAD = re.compile(
    rf"[ \t]*+(?P<root>ROOT )?(?:%?(?P<name>{NAME}) = )?"
    rf"(?P<shape>{ARRAY}|\(.*?\)) (?P<opcode>[a-z][a-z\d\-]*)\("
)
_STARTS = re.compile(rf"[ \t]*+{ASSIGNMENT}")
#: A line longer than this is first checked for an unclosed quote.
_SHORT = 4096
_CLOSED_QUOTES = re.compile(rf'(?:[^"]++|{STRING})*+')
_COMMENT = re.compile(r"/\*[^*]*+\*/")
_TOKEN = re.compile(rf'{STRING}|\{{[^{{}}"]*+\}}|\[[^\[\]"]*+\]|[(){{}}\[\],]')
_OPERAND = re.compile(rf"(?P<shape>{ARRAY}|\(.*\))?\s*%?(?P<name>{NAME})?", re.DOTALL)


class PrintedOperand(NamedTuple):
    name: str | None
    #: As printed, if it is.
    shape: str | None


class Statement(NamedTuple):
    name: str | None
    is_root: bool
    shape: Shape
    opcode: str
    operands: list[PrintedOperand]
    #: What the brackets of a constant or a parameter hold.
    literal: str
    attributes: dict[str, str]


def parse_statement(line: str) -> Statement:
    # With an unclosed quote, each later quote would start another search to the end of the line.
    if len(line) > _SHORT and not _CLOSED_QUOTES.fullmatch(line):
        raise HloError(f"{line.strip()[:60]!r} is cut off")
    line = without_metadata(line)
    if "/*" in line:
        line = _COMMENT.sub("", line)
    head = HEAD.match(line)
    if not head:
        raise HloError(f"{line.strip()[:60]!r} is not an instruction")
    rest = line[head.end() :]
    # Half of all lines are parameters, which need no search for brackets.
    is_simple = rest[:-1].isdecimal() and rest[-1] == ")"
    inside, after = ([rest[:-1]], []) if is_simple else _split(line, head.end())
    is_literal = head["opcode"] in ("constant", "parameter")
    return Statement(
        name=head["name"],
        is_root=bool(head["root"]),
        shape=parse_shape(head["shape"]),
        opcode=head["opcode"],
        operands=[] if is_literal else [_operand(part) for part in inside if part],
        literal=",".join(inside) if is_literal else "",
        attributes={key: value for key, _, value in (part.partition("=") for part in after)},
    )


def statements(body: str) -> list[Statement]:
    """Parse the inside of a computation. People wrap long instructions, though XLA does not."""
    lines: list[list[str]] = []
    for line in body.split("\n"):
        if _STARTS.match(line):
            lines.append([line])
        elif lines and not line.lstrip().startswith("//"):
            lines[-1].append(line.strip())
    return [parse_statement(" ".join(parts)) for parts in lines]


def _split(line: str, start: int) -> tuple[list[str], list[str]]:
    """Cut at the outermost commas: in the brackets that opened before ``start``, and after them."""
    inside: list[str] = []
    after: list[str] = []
    parts, depth = inside, 0
    for token in _TOKEN.finditer(line, start):
        text = token[0]
        if text in "({[":
            depth += 1
        elif depth and text in ")}]":
            depth -= 1
        elif not depth and text in ",)":
            parts.append(line[start : token.start()].strip())
            start = token.end()
            parts = after if text == ")" else parts
    if depth or parts is inside:
        raise HloError(f"{line.strip()[:60]!r} is cut off")
    return inside, [*after[1:], line[start:].strip()]


def _operand(text: str) -> PrintedOperand:
    found = _OPERAND.fullmatch(text)
    if not found:
        raise HloError(f"{text[:60]!r} is not an operand")
    return PrintedOperand(found["name"], found["shape"])
