"""Write a fusion as a function of public ``jax.lax`` calls.

Only numbers and the words in this file's tables reach the code: no name or other text of the HLO.
The function takes and returns buffers as they lie in memory, so that layouts are kept.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence

from logwatch.xla.hlo import UnsupportedError
from logwatch.xla.hlo.graph import Node, below
from logwatch.xla.hlo.shapes import Shape

_TYPES = {
    "pred": "bool_", "bf16": "bfloat16", "f8e4m3fn": "float8_e4m3fn", "f8e5m2": "float8_e5m2",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"s{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}  # fmt: skip
_SAME_NAME = (
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan2", "atanh", "cbrt", "ceil", "clamp",
    "cosh", "erf", "floor", "is-finite", "log", "logistic", "rsqrt", "select", "shift-left",
    "shift-right-arithmetic", "sign", "sinh", "sqrt", "tan", "tanh",
)  # fmt: skip
_FUNCTIONS = {name: name.replace("-", "_") for name in _SAME_NAME} | {
    "and": "bitwise_and", "cosine": "cos", "divide": "div", "exponential": "exp",
    "exponential-minus-one": "expm1", "log-plus-one": "log1p", "maximum": "max", "minimum": "min",
    "multiply": "mul", "negate": "neg", "not": "bitwise_not", "or": "bitwise_or", "power": "pow",
    "remainder": "rem", "round-nearest-afz": "round", "sine": "sin", "subtract": "sub",
    "xor": "bitwise_xor",
}  # fmt: skip
_COMPARISONS = {name: name.lower() for name in ("EQ", "NE", "LT", "LE", "GT", "GE")}
_PRECISIONS = {name: f"lax.Precision.{name.upper()}" for name in ("default", "high", "highest")}
_ALGORITHMS = {
    f"dot_{name.lower()}": f"lax.DotAlgorithmPreset.{name}"
    for name in (
        "ANY_F8_ANY_F8_F32", "ANY_F8_ANY_F8_F32_FAST_ACCUM", "F16_F16_F16", "F16_F16_F32",
        "BF16_BF16_BF16", "BF16_BF16_F32", "BF16_BF16_F32_X3", "BF16_BF16_F32_X6",
        "BF16_BF16_F32_X9", "TF32_TF32_F32", "TF32_TF32_F32_X3", "F32_F32_F32", "F64_F64_F64",
    )
}  # fmt: skip


def source_of(root: Node, operands: Sequence[Shape]) -> str:
    """Return code that defines ``OPERANDS`` and ``fusion``. Raises ``UnsupportedError``."""
    names: dict[Node, str] = {}
    lines: list[str] = []
    for node in sorted(below(root), key=lambda node: node.depth):
        if node.opcode == "parameter":
            code = _to_logical(f"x{operand_number(node, operands)}", node.shape)
        else:
            code = _expression(node, [names[operand] for operand in node.operands])
        names[node] = code if code.isidentifier() else f"v{len(lines)}"
        if not code.isidentifier():
            lines.append(f"    {names[node]} = {code}")
    listed = "".join(f"    ({_ints(s.physical_dims)}, {_type(s)}),\n" for s in operands)
    arguments = ", ".join(f"x{number}" for number in range(len(operands)))
    lines.append(f"    return {_transposed(names[root], root.shape.order)}")
    head = "import jax.numpy as jnp\nimport numpy as np\nfrom jax import lax\n"
    return f"{head}\nOPERANDS = [\n{listed}]\n\n\ndef fusion({arguments}):\n{chr(10).join(lines)}\n"


def operand_number(parameter: Node, operands: Sequence[Shape]) -> int:
    """Return a parameter's position among the operands.

    The node holds only the offset at which it starts in the autotuner's ring of inputs.
    """
    offset = 0
    for number, shape in enumerate(operands):
        if offset == parameter.spec and shape == parameter.shape:
            return number
        offset += shape.size
    raise UnsupportedError("a parameter that is not among its operands")


def _expression(node: Node, x: list[str]) -> str:
    if function := _FUNCTIONS.get(node.opcode):
        return f"lax.{function}({', '.join(x)})"
    if node.opcode not in _RULES:
        raise UnsupportedError(f"the operation {node.opcode}")
    try:
        return _RULES[node.opcode](node, x)
    except (LookupError, ValueError, OverflowError) as error:
        raise UnsupportedError(f"a {node.opcode} whose attributes are not known") from error


def _ints(values: Iterable[int]) -> str:
    return repr(tuple(map(int, values)))


def _type(shape: Shape) -> str:
    if shape.dtype not in _TYPES:
        raise UnsupportedError(f"values of type {shape.dtype}")
    return f"jnp.{_TYPES[shape.dtype]}"


def _transposed(code: str, order: Sequence[int]) -> str:
    return code if list(order) == sorted(order) else f"lax.transpose({code}, {_ints(order)})"


def _to_logical(code: str, shape: Shape) -> str:
    """Return code that turns a buffer in memory order into an array with the logical axes."""
    return _transposed(code, [shape.order.index(axis) for axis in range(len(shape.dims))])


def _bitcast(node: Node, x: list[str]) -> str:
    buffer = _transposed(x[0], node.operands[0].shape.order)
    return _to_logical(f"lax.reshape({buffer}, {_ints(node.shape.physical_dims)})", node.shape)


def _convert(node: Node, x: list[str]) -> str:
    if node.shape.dtype == node.operands[0].shape.dtype:
        return x[0]
    return f"lax.convert_element_type({x[0]}, {_type(node.shape)})"


def _constant(node: Node, x: list[str]) -> str:
    words = [repr(v) if math.isfinite(v) else f'float("{v}")' for v in map(float, node.spec)]
    values = f"np.array([{', '.join(words)}]).reshape({_ints(node.shape.dims)})"
    return f"{values}.astype({_type(node.shape)})"


def _dot(node: Node, x: list[str]) -> str:
    words = re.findall(r"\w+", node.precision.lower()) or ["default"]
    precision = _ALGORITHMS.get(words[0]) or f"({_PRECISIONS[words[0]]}, {_PRECISIONS[words[-1]]})"
    summed, batch = (", ".join(map(_ints, p)) for p in (node.spec.contracted, node.spec.batch))
    return (
        f"lax.dot_general(\n        {x[0]}, {x[1]}, (({summed}), ({batch})),\n"
        f"        precision={precision},\n"
        f"        preferred_element_type={_type(node.shape)},\n    )"
    )


def _slice(node: Node, x: list[str]) -> str:
    starts, strides = zip(*node.spec, strict=True)
    ends = [
        start + (size - 1) * stride + 1
        for (start, stride), size in zip(node.spec, node.shape.dims, strict=True)
    ]
    return f"lax.slice({x[0]}, {_ints(starts)}, {_ints(ends)}, {_ints(strides)})"


def _pad(node: Node, x: list[str]) -> str:
    sizes = zip(node.spec, node.operands[0].shape.dims, node.shape.dims, strict=True)
    edges = [
        _ints((low, after - low - before - (before - 1) * interior, interior))
        for (low, interior), before, after in sizes
    ]
    return f"lax.pad({x[0]}, {x[1]}, [{', '.join(edges)}])"


_RULES: dict[str, Callable[[Node, list[str]], str]] = {
    "bitcast": _bitcast,
    "broadcast": lambda n, x: (
        f"lax.broadcast_in_dim({_convert(n, x)}, {_ints(n.shape.dims)}, {_ints(n.spec)})"
    ),
    "compare": lambda n, x: f"lax.{_COMPARISONS[n.spec]}({x[0]}, {x[1]})",
    "concatenate": lambda n, x: f"lax.concatenate([{', '.join(x)}], {int(n.spec[0])})",
    "constant": _constant,
    "convert": _convert,
    "copy": lambda n, x: x[0],
    "dot": _dot,
    # These bind the primitives, as lax's functions add code for negative starts to the fusion.
    "dynamic-slice": lambda n, x: (
        f"lax.dynamic_slice_p.bind({', '.join(x)}, slice_sizes={_ints(n.shape.dims)})"
    ),
    "dynamic-update-slice": lambda n, x: f"lax.dynamic_update_slice_p.bind({', '.join(x)})",
    "iota": lambda n, x: (
        f"lax.broadcasted_iota({_type(n.shape)}, {_ints(n.shape.dims)}, {int(n.spec)})"
    ),
    "pad": _pad,
    "reduce": lambda n, x: (
        f"lax.reduce({x[0]}, {x[1]}, lax.{_FUNCTIONS[n.spec[1]]}, {_ints(n.spec[0])})"
    ),
    "reduce-precision": lambda n, x: f"lax.reduce_precision({x[0]}, *{_ints(n.spec)})",
    "reshape": lambda n, x: f"lax.reshape({x[0]}, {_ints(n.shape.dims)})",
    "reverse": lambda n, x: f"lax.rev({x[0]}, {_ints(n.spec)})",
    "round-nearest-even": lambda n, x: f"lax.round({x[0]}, lax.RoundingMethod.TO_NEAREST_EVEN)",
    "slice": _slice,
    "transpose": lambda n, x: _transposed(x[0], n.spec),
}
