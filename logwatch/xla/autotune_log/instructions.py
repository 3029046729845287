"""The instruction that an entry holds as an ``HloInstructionProto``, in binary or as text."""

import json
from typing import Any, NamedTuple

from logwatch.xla.autotune_log.records import digest
from logwatch.xla.autotune_log.textproto import ProtoMessage
from logwatch.xla.autotune_log.wire import Schema, decode_message

# The numbers are those of xla_data.proto and hlo.proto.
_SHAPE: dict[int, Any] = {
    2: ("element_type", "integers"),
    3: ("dimensions", "integers"),
    5: ("layout", {1: ("minor_to_major", "integers")}),
}
_SHAPE[4] = ("tuple_shapes", _SHAPE)
#: Fields that two instructions of one name and shape may differ in. Ids would tell more of them
#: apart, but change with any edit of the program.
_IDENTIFYING: Schema = {
    11: ("fusion_kind", "bytes"),
    15: ("window", "bytes"),
    16: ("convolution_dimension_numbers", "bytes"),
    30: ("dot_dimension_numbers", "bytes"),
    43: ("backend_config", "bytes"),
    50: ("feature_group_count", "integers"),
    57: ("operand_shapes_with_layout", "bytes"),
    58: ("batch_group_count", "integers"),
    99: ("backend_config_payload", "bytes"),
}
_IDENTIFYING_NAMES = frozenset(name for name, _ in _IDENTIFYING.values())
_METADATA: Schema = {
    2: ("op_name", "bytes"),
    3: ("source_file", "bytes"),
    4: ("source_line", "integers"),
}
_INSTRUCTION: Schema = {
    1: ("name", "bytes"),
    2: ("opcode", "bytes"),
    3: ("shape", _SHAPE),
    7: ("metadata", _METADATA),
    28: ("custom_call_target", "bytes"),
    **_IDENTIFYING,
}
_TYPES = (
    "invalid pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 tuple opaque c64 bf16 token c128 "
    "f8e5m2 f8e4m3fn s4 u4 f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz s2 u2 f8e4m3 f8e3m4 s1 u1 "
    "f4e2m1fn f8e8m0fnu buffer f6e3m2fn f6e2m3fn"
)
_TYPE_NAMES = {str(number): name for number, name in enumerate(_TYPES.split())}


class InstructionSummary(NamedTuple):
    name: str | None = None
    hlo: str | None = None
    shape: str | None = None
    op_name: str | None = None
    fingerprint: str | None = None


def describe_packed(packed: ProtoMessage) -> InstructionSummary:
    """Describe the instruction in a ``google.protobuf.Any``.

    Raises:
        MalformedError: its binary form is damaged.
    """
    instruction = _unpacked(packed)
    name, metadata = instruction.text("name"), instruction.child("metadata")
    op_name = metadata.text("op_name")
    if not instruction.child("shape").fields:
        return InstructionSummary(name or None, op_name=op_name or None)
    shape = _shape(instruction.child("shape"))
    hlo = f"{shape} {instruction.text('opcode') or 'unknown'}(...)"
    if target := instruction.text("custom_call_target"):
        hlo += f", custom_call_target={_quoted(target)}"
    identifying = [field for field in instruction.fields if field[0] in _IDENTIFYING_NAMES]
    fingerprint = digest(hlo, op_name, str(ProtoMessage(identifying)))
    hlo = f"%{name} = {hlo}" if name else hlo
    return InstructionSummary(
        name or None, hlo + _metadata(metadata), shape, op_name or None, fingerprint
    )


def _unpacked(packed: ProtoMessage) -> ProtoMessage:
    for name, value in packed.fields:
        if name.startswith("[") and isinstance(value, ProtoMessage):
            return value
        if name == "value" and isinstance(value, bytes):
            return decode_message(value, _INSTRUCTION)
    return ProtoMessage()


def _shape(shape: ProtoMessage) -> str:
    stated = shape.text("element_type").lower()
    dtype = _TYPE_NAMES.get(stated, stated if stated[:1].isalpha() else "unknown")
    if dtype == "tuple":
        return f"({', '.join(map(_shape, shape.children('tuple_shapes')))})"
    sizes = ",".join(map(str, shape.integers("dimensions")))
    order = ",".join(map(str, shape.child("layout").integers("minor_to_major")))
    return f"{dtype}[{sizes}]{{{order}}}" if order else f"{dtype}[{sizes}]"


def _metadata(metadata: ProtoMessage) -> str:
    parts = []
    if op_name := metadata.text("op_name"):
        parts.append(f"op_name={_quoted(op_name)}")
    if file := metadata.text("source_file"):
        parts.append(f"source_file={_quoted(file)} source_line={metadata.integer('source_line')}")
    return f", metadata={{{' '.join(parts)}}}" if parts else ""


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
