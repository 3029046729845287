"""Name and compare configurations, which each of XLA's files and messages spells its own way."""

import re
from typing import TypeAlias

from logwatch.xla.autotune_log.textproto import MalformedError, ProtoMessage, parse_message

#: What decides the code that runs: the kind of settings, and those that are not zero, sorted.
ConfigKey: TypeAlias = tuple[str, tuple[tuple[str, str], ...]]

_TITLES = {
    "TRITON": "Triton",
    "CUBLAS": "cuBLAS",
    "CUBLASLT": "cuBLAS",
    "CUDNN": "cuDNN",
    "CUSTOM_KERNEL": "custom kernel",
}
#: Sizes of scratch memory, and which of cuDNN's interfaces is used.
_INCIDENTAL = frozenset({"autotune_workspace_size", "workspace_size", "is_cudnn_frontend"})
_DEFAULTS = frozenset({"0", "false", "DEFAULT_MATH"})
#: For these, 1 and leaving them out mean the same.
_ONE_BY_DEFAULT = frozenset({"split_k", "num_ctas", "group_size"})
#: How the convolution picker prints an algorithm: ``eng28{k2=4,k3=0}``, or once ``1+TC``.
_ENGINE = re.compile(r"eng(\d+)\{((?:k\d+=-?\d+,?)*)\}")
_LEGACY_ALGORITHM = re.compile(r"(-?\d+)([+#]TC)?")


def backend_title(name: str | None) -> str | None:
    """Return what to call a back end that XLA names, such as ``CUBLASLT_FISSION``."""
    return _TITLES.get(name.upper().removesuffix("_FISSION"), name) if name else None


def config_key(settings: str) -> ConfigKey | None:
    """Return a value that is equal for every spelling of one configuration. None if unreadable."""
    if engine := _ENGINE.fullmatch(settings):
        knobs = [(f"k{k}", value) for k, value in re.findall(r"k(\d+)=(-?\d+)", engine[2] or "")]
        number = [("algo_id", engine[1])] if engine[1] != "0" else []
        return "algorithm", tuple(sorted(number + knobs))
    if legacy := _LEGACY_ALGORITHM.fullmatch(settings):
        math = "TENSOR_OP_MATH" if legacy[2] else "DEFAULT_MATH"
        settings = f"algorithm {{ algo_id: {legacy[1]} math_type: {math} }}"
    try:
        fields = parse_message(settings.encode(errors="replace")).fields
    except MalformedError:
        return None
    if len(fields) != 1 or not isinstance(inner := fields[0][1], ProtoMessage):
        return None
    return fields[0][0], tuple(sorted(_decisive(inner), key=lambda pair: pair[0]))


def engine_name(settings: str) -> str | None:
    """Return a cuDNN engine's settings as the convolution picker prints them: ``eng28{k2=4}``."""
    key = config_key(settings)
    if not key or key[0] != "algorithm" or not re.search("tuning_knobs|cudnn_frontend", settings):
        return None
    values = dict(key[1])
    number = values.pop("algo_id", "0")
    knobs = sorted(values.items(), key=lambda knob: (len(knob[0]), knob[0]))
    return f"eng{number}{{{','.join(map('='.join, knobs))}}}"


def _decisive(settings: ProtoMessage) -> list[tuple[str, str]]:
    pairs = []
    # An engine's knobs fix its arithmetic, and the picker prints no math type for it.
    is_engine = settings.get("tuning_knobs") or settings.text("is_cudnn_frontend") == "true"
    for name, value in settings.fields:
        if name == "tuning_knobs" and isinstance(value, ProtoMessage):
            pairs.append((f"k{value.integer('key')}", str(value.integer("value"))))
        elif name not in _INCIDENTAL and not (is_engine and name == "math_type"):
            text = str(value)
            if text not in _DEFAULTS and not (name in _ONE_BY_DEFAULT and text == "1"):
                pairs.append((name, text))
    return pairs
