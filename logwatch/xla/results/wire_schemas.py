"""The field numbers of XLA's tuning results, for the files that it writes in binary.

They are those of autotune_results.proto, autotuning.proto, autotune_cache.proto,
backend_config.proto and dnn.proto.
"""

from logwatch.xla.autotune_log.textproto import ProtoMessage, Value
from logwatch.xla.autotune_log.wire import Schema, decode_message


def _numbers(*names: str) -> Schema:
    """Return the schema of number fields that count from 1. An empty name skips a number."""
    return {number: (name, "integers") for number, name in enumerate(names, 1) if name}


_SWITCHES = ("is_tma_allowed", "is_warp_specialization_allowed")
_GEMM = _numbers("algorithm", "autotune_workspace_size")
_TILE = ("block_m", "block_n", "block_k", "split_k", "num_stages", "num_warps", "num_ctas")
_TRITON = _numbers(*_TILE, *_SWITCHES, "waves_per_eu", "group_size")
_CUDNN: Schema = {
    **_numbers("algo_id", "math_type", "", "", "is_cudnn_frontend"),
    4: ("tuning_knobs", _numbers("key", "value")),
    6: ("workspace_size", _numbers("value")),
}
_BLOCK_LEVEL: Schema = {
    **_numbers("", "num_warps", "", "num_ctas", "num_stages", *_SWITCHES, "waves_per_eu"),
    3: ("output_tiles", _numbers("sizes")),
    9: ("num_tiles_per_pid", "integers"),
}
_ANY: Schema = {1: ("type_url", "bytes"), 2: ("value", "bytes")}
_RESULT: Schema = {
    5: ("conv", _numbers("algorithm", "tensor_ops_enabled")),
    6: ("gemm", _GEMM),
    7: ("failure", {1: ("kind", "integers"), 2: ("msg", "bytes")}),
    8: ("scratch_bytes", "integers"),
    9: ("run_time", _numbers("seconds", "nanos")),
    15: ("cuda_conv_plan", {1: ("exec_plan_id", "bytes")}),
    16: ("algorithm", _CUDNN),
    17: ("triton", _TRITON),
    18: ("custom_kernel_fusion", _numbers("kernel_index")),
    19: ("other", {1: ("name", "bytes"), 2: ("config", _ANY)}),
}
_OLD_ENTRY: Schema = {
    1: ("device", "bytes"),
    2: ("hlo", "bytes"),
    3: ("result", _RESULT),
    4: ("version", "integers"),
}
OLD_FILE: Schema = {1: ("version", "integers"), 4: ("results", _OLD_ENTRY)}

_BACKEND_CONFIG: Schema = {
    1: ("gemm", _GEMM),
    2: ("triton", _TRITON),
    3: ("block_level", _BLOCK_LEVEL),
    4: ("algorithm", _CUDNN),
    6: ("native_emitter", _numbers("type", "unroll_factor")),
}
_CONFIG: Schema = {1: ("backend", "integers"), 2: ("backend_config", _BACKEND_CONFIG)}
_TARGET: Schema = {
    1: ("device", "bytes"),
    2: ("explicit_version", "bytes"),
    3: ("hlo_fingerprint", "bytes"),
}
_ENVIRONMENT: Schema = {
    1: ("codegen_version", "bytes"),
    2: ("codegen_options_fingerprint", "bytes"),
}
NEW_ENTRY: Schema = {
    1: ("key", {1: ("target", _TARGET), 2: ("environment", _ENVIRONMENT)}),
    2: ("value", {1: ("optimal_config", _CONFIG), 2: ("optimal_backend_version", "bytes")}),
}
NEW_FILE: Schema = {
    1: ("device_scope", "bytes"),
    2: ("explicit_version_scope", "bytes"),
    3: ("entries", NEW_ENTRY),
}

_BACKENDS = (
    "UNSPECIFIED_BACKEND CUDNN TRITON CUBLAS CUBLASLT ROCBLAS HIPBLASLT MIOPEN CUSTOM_KERNEL "
    "BLOCK_LEVEL_EMITTER NATIVE_EMITTER LLVM_KERNEL_EMITTER CUBLAS_FISSION CUBLASLT_FISSION "
    "CUSTOM_KERNEL_FISSION ROCBLAS_FISSION HIPBLASLT_FISSION"
)
#: The words that the text form has for the numbers of these fields, from 0.
_WORDS = {
    "backend": _BACKENDS.split(),
    "kind": ["UNKNOWN", "REDZONE_MODIFIED", "WRONG_RESULT", "DISQUALIFIED"],
    "math_type": ["DEFAULT_MATH", "TENSOR_OP_MATH"],
    **{name: ["false", "true"] for name in (*_SWITCHES, "is_cudnn_frontend", "tensor_ops_enabled")},
}


def decode(data: bytes, schema: Schema) -> ProtoMessage:
    """Read a binary message as its text form would read, with words and signs.

    Raises:
        MalformedError: the bytes are damaged.
    """
    return _as_text(decode_message(data, schema))


def _as_text(message: ProtoMessage) -> ProtoMessage:
    return ProtoMessage([(name, _spelled(name, value)) for name, value in message.fields])


def _spelled(name: str, value: Value) -> Value:
    if isinstance(value, ProtoMessage):
        return _as_text(value)
    if isinstance(value, bytes):
        return value
    number, words = int(value), _WORDS.get(name, ())
    if number < len(words):
        return words[number]
    return str(number - (1 << 64)) if number >= 1 << 63 else value
