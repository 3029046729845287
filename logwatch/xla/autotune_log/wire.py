"""Protocol buffers in binary form, read into the messages that their text would give."""

from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias

from logwatch.xla.autotune_log.textproto import MAX_DEPTH, MalformedError, ProtoMessage

#: For each field number of interest, its name and what it holds.
Schema: TypeAlias = Mapping[int, tuple[str, "Literal['bytes', 'integers'] | Schema"]]
_FIXED_SIZES = {1: 8, 5: 4}


def decode_message(data: bytes, schema: Schema, depth: int = 0) -> ProtoMessage:
    """Read the fields that the schema names, and pass over the others.

    Raises:
        MalformedError: the bytes are damaged, or nested deeper than ``MAX_DEPTH``.
    """
    if depth > MAX_DEPTH:
        raise MalformedError
    message = ProtoMessage()
    for number, value in _fields(data):
        if number not in schema:
            continue
        name, kind = schema[number]
        if isinstance(value, int):
            message.fields.append((name, str(value)))
        elif kind == "integers":
            message.fields += [(name, str(item)) for item in _packed(value)]
        elif isinstance(kind, str):
            message.fields.append((name, value))
        else:
            message.fields.append((name, decode_message(value, kind, depth + 1)))
    return message


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        number, form = divmod(tag, 8)
        if form == 0:
            value, at = _varint(data, at)
            yield number, value
            continue
        if form == 2:
            size, at = _varint(data, at)
        elif form in _FIXED_SIZES:
            size = _FIXED_SIZES[form]
        else:
            raise MalformedError
        if at + size > len(data):
            raise MalformedError
        yield number, data[at : at + size]
        at += size


def _packed(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        value, at = _varint(data, at)
        yield value


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, at + count + 1
    raise MalformedError
