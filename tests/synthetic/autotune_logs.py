"""Synthetic autotune logs, laid out as protobuf's text printer lays them out."""

from typing import NamedTuple

from tests.support import FUSION, Thread

CLUSTER = (
    "Output disagrees with winning cluster (member of cluster -1 of 1; winning cluster has 21 "
    "member(s), trusted=1)."
)
REDZONE = "Redzone mismatch in RHS redzone of buffer 0x7f10 at offset 96; expected ff but was 00."
FORMS = ("legacy", "unified", "profiles")
_KINDS = {
    "wrong": ("DISQUALIFIED", "WRONG_RESULT", "WRONG_RESULTS"),
    "bounds": ("REDZONE_MODIFIED", "REDZONE_MODIFIED", "REDZONE_CHECK_FAILED"),
    "memory": ("DISQUALIFIED", "DISQUALIFIED", "EXECUTION_FAILED"),
}
_ESCAPES = {10: "\\n", 13: "\\r", 9: "\\t", 34: '\\"', 39: "\\'", 92: "\\\\"}


class Try(NamedTuple):
    """A configuration: a Triton tile's size, or 0 for cuBLAS."""

    tile: int
    nanoseconds: int
    failure: str | None = None
    message: str | None = None


USUAL = (
    Try(0, 8200),
    Try(16, 9900),
    Try(32, 7100, "wrong"),
    Try(64, 4100, "wrong"),
    Try(128, 0, "memory"),
)


def value_report(samples):
    """Return the message of jax 0.11.2 for a configuration with these failing elements."""
    return "\n".join([CLUSTER, *Thread().unified(samples)[1:-1], ""])


def quoted(data):
    return (
        '"'
        + "".join(_ESCAPES.get(b) or (chr(b) if 32 <= b < 127 else f"\\{b:03o}") for b in data)
        + '"'
    )


def text(fields, indent=""):
    """Print (name, value) pairs. A list is a message, bytes are a string; zeros are left out."""
    lines = []
    for name, value in fields:
        if isinstance(value, list):
            lines.append(f"{indent}{name} {{\n{text(value, indent + '  ')}{indent}}}\n")
        elif value:
            lines.append(
                f"{indent}{name}: {quoted(value) if isinstance(value, bytes) else value}\n"
            )
    return "".join(lines)


def varint(number):
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + varint(rest) if rest else bytes([low])


def binary(*fields):
    """Encode (number, value) pairs, where a value is an integer or bytes."""
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
    )


def instruction(name, sizes=(64, 128), op_name="jit(f)/dot_general"):
    shape = binary((2, 16), (3, b"".join(map(varint, sizes))), (5, binary((1, b"\1\0"))))
    metadata = binary((2, op_name.encode()), (3, b"model.py"), (4, 12))
    return binary((1, name.encode()), (2, b"fusion"), (3, shape), (7, metadata), (35, 1 << 33))


def _settings(one):
    tile = [("block_m", one.tile), ("block_n", 64), ("block_k", 32), ("split_k", 1)]
    return ("triton", [*tile, ("num_warps", 4)]) if one.tile else ("gemm", [("algorithm", -1)])


def _time(one):
    seconds, nanos = divmod(one.nanoseconds, 10**9)
    return ("run_time", [("seconds", seconds), ("nanos", nanos)])


def failure(one, form, message_field):
    usual = {
        "wrong": FUSION if form == "legacy" else CLUSTER,
        "bounds": REDZONE,
        "memory": "RESOURCE_EXHAUSTED: Out of memory",
    }
    message = one.message or usual[one.failure]
    return [("kind", _KINDS[one.failure][FORMS.index(form)]), (message_field, message.encode())]


def _profile(one):
    backend = "TRITON" if one.tile else "CUBLASLT_FISSION"
    config = ("config", [("backend", backend), ("backend_config", [_settings(one)])])
    if one.failure:
        return ("failed_configs", [config, *failure(one, "profiles", "message")])
    return ("config_profiles", [config, _time(one)])


def entry(form, name="gemm_fusion_dot.3", tries=USUAL, *, fingerprint="9f3c", extra=(), **more):
    """Return one entry, with the header that each append repeats."""
    if form == "profiles":
        hlo = (
            f"%{name} = bf16[64,128]{{1,0}} fusion(%a, %b), kind=kCustom, calls=%c, "
            'metadata={op_name="jit(f)/dot_general"}'
        )
        fields = [
            ("hlo_fingerprint", fingerprint.encode()),
            *map(_profile, sorted(tries, key=lambda one: bool(one.failure))),
            ("hlo_text", more.get("hlo", hlo).encode()),
        ]
        header = [
            ("device", b"NVIDIA A10"),
            ("codegen_version", b"1"),
            ("per_backend_versions", [("key", b"TRITON"), ("value", b"3")]),
        ]
        return text([*header, ("instruction_profiles", fields)])
    results = [
        (
            "results",
            [
                *([("failure", failure(one, form, "msg"))] if one.failure else []),
                _time(one),
                _settings(one),
            ],
        )
        for one in tries
    ]
    if form == "legacy":
        return text([("logs", [*results, ("fusion_name", name.encode()), *extra])])
    packed = [
        ("type_url", b"type.googleapis.com/xla.HloInstructionProto"),
        ("value", more.get("packed") or instruction(name, **more)),
    ]
    return text([("logs", [("instr", packed), *results])])
