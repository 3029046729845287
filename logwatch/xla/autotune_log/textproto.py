"""Protocol buffers in text form, read without their schema."""

import re
from dataclasses import dataclass, field
from typing import TypeAlias

MAX_DEPTH = 24
#: A quoted string is bytes, as it may hold a binary message. A number or an enum's name is text.
Value: TypeAlias = "bytes | str | ProtoMessage"

STRING = rb""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'"""
GAP = rb"(?:[\s,;]++|#[^\n]*+)*+"
WORD = rb"[\w.+\-]++"
_NAME = rb"\w++|\[[\w./\-]++\]"
_STRINGS = rb"(?:%b)(?:\s*+(?:%b))*+" % (STRING, STRING)
_LIST = rb"\[(?:[\s,]++|%b|%b)*+\]" % (WORD, STRING)
#: A field or the start of one, a closing brace, or else all the rest, which cannot be read.
_TOKEN = re.compile(
    rb"%b(?:(%b)\s*+(?::?\s*+\{|:\s*+(?:(%b)|(%b|%b)))|(\}|(?s:.+)|\Z))"
    % (GAP, _NAME, WORD, _STRINGS, _LIST)
)
_ITEM = re.compile(rb"(%b)|(%b)" % (WORD, STRING))
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|(.))")
_NAMED_ESCAPES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_INTEGER = re.compile(r"-?[0-9]{1,20}")


class MalformedError(ValueError):
    """The bytes are not a message."""


@dataclass(slots=True)
class ProtoMessage:
    """Fields in the order of the file. One that is absent, or of another type, reads as empty."""

    fields: list[tuple[str, Value]] = field(default_factory=list)

    def get(self, name: str) -> "Value | None":
        for key, value in self.fields:
            if key == name:
                return value
        return None

    def child(self, name: str) -> "ProtoMessage":
        value = self.get(name)
        return value if isinstance(value, ProtoMessage) else ProtoMessage()

    def children(self, name: str) -> list["ProtoMessage"]:
        return [
            value for key, value in self.fields if key == name and isinstance(value, ProtoMessage)
        ]

    def text(self, name: str) -> str:
        value = self.get(name)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value if isinstance(value, str) else ""

    def integers(self, name: str) -> list[int]:
        words = (value for key, value in self.fields if key == name and isinstance(value, str))
        return [int(word) for word in words if _INTEGER.fullmatch(word)]

    def integer(self, name: str) -> int:
        value = self.get(name)
        return int(value) if isinstance(value, str) and _INTEGER.fullmatch(value) else 0

    def __str__(self) -> str:
        """Return the fields on one line, as XLA's log messages print them."""
        return " ".join([_spelled(name, value) for name, value in self.fields])


def _spelled(name: str, value: Value) -> str:
    if isinstance(value, str):
        return f"{name}: {value}"
    if isinstance(value, bytes):
        return f'{name}: "{repr(value)[2:-1]}"'
    return f"{name} {{ {value} }}" if value.fields else f"{name} {{ }}"


def parse_message(text: bytes) -> ProtoMessage:
    """Read the fields of one message.

    Raises:
        MalformedError: the text is damaged, or nested deeper than ``MAX_DEPTH``.
    """
    root = ProtoMessage()
    fields = root.fields
    outer: list[list[tuple[str, Value]]] = []
    for token in _TOKEN.finditer(text):
        name, word, quoted, rest = token.groups()
        if word:
            fields.append((name.decode(), word.decode()))
        elif quoted:
            fields += [(name.decode(), value) for value in _values(quoted)]
        elif name and len(outer) < MAX_DEPTH:
            child = ProtoMessage()
            fields.append((name.decode(), child))
            outer.append(fields)
            fields = child.fields
        elif rest == b"}" and outer:
            fields = outer.pop()
        elif name or rest or outer:
            raise MalformedError
    return root


def _values(text: bytes) -> list[Value]:
    """Return the items of a list, or the one string that adjacent strings make."""
    items = _ITEM.findall(text)
    if text.startswith(b"["):
        return [word.decode() if word else _unquoted(string) for word, string in items]
    return [b"".join([_unquoted(string) for _, string in items])]


def _unquoted(string: bytes) -> bytes:
    return _ESCAPE.sub(_unescaped, string[1:-1])


def _unescaped(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, code_point, letter = escape.groups()
    if letter:
        return bytes([_NAMED_ESCAPES.get(letter[0], letter[0])])
    if code_point:
        return chr(int(code_point, 16)).encode(errors="replace")
    return bytes([int(octal, 8) & 0xFF if octal else int(hexadecimal, 16)])
