"""Worst-case bounds on how far each HLO operation can move a value by rounding.

The first axis of an array here has three layers: the true values, the bound for the types as they
are written, and the bound if every step were rounded to bfloat16.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from logwatch.numerics.formats import BF16, F16, F32, F64, FORMATS
from logwatch.numerics.grids import roundoff
from logwatch.xla.hlo import elementwise
from logwatch.xla.hlo.graph import Node
from logwatch.xla.hlo.places import Values

_BF16_ROUNDOFF = roundoff(BF16)
_SMALLEST_NORMAL = 2.0**F32.min_exponent
#: These operations only select a value or change its sign, so they never round.
_EXACT = ("abs", "clamp", "copy", "maximum", "minimum", "negate", "select", "sign")
_CORRECTLY_ROUNDED = ("add", "convert", "multiply", "reduce-precision", "subtract")
#: A library function may be off by this many ulps, which is generous for those of CUDA.
_LIBRARY_ULPS = 16
#: These may be off by as many roundings of 1, even where their result is near 0.
_ABSOLUTE_ERROR = ("cosine", "erf", "log", "log-plus-one", "logistic", "sine", "tanh")
#: The bits that a dot keeps of an f32 operand, by a word in its precision. TF32 is the default.
_OPERAND_BITS = (
    ("tf32_f32_x3", 20), ("_x3", 14), ("_x", 20), ("dot_bf16", 8), ("dot_f32", 24),
    ("dot_f64", 24), ("{highest,highest}", 24), ("", 11),
)  # fmt: skip
#: The bits that tensor cores keep of a sum of fp8 products.
_FP8_SUM_BITS = 13
#: A zero with a smaller bound than this has it from underflow alone.
_UNDERFLOW_BOUND = 2.0**-20


def with_rounding(node: Node, layers: Values, ulps: float = 1) -> Values:
    """Widen the bounds by an error of some ulps in a node's result.

    Where the result may overflow, the bound is infinite.
    """
    grid = FORMATS.get(node.shape.dtype)
    if grid is None:
        return layers
    size = np.abs(layers[0])
    unit = roundoff(grid)
    as_typed = 2 * unit + (ulps - 1) * min(2 * unit, F32.spacing(1.0))
    # Types with f32's range may flush their subnormal numbers to zero.
    floor = 2.0**grid.min_exponent * (2 * unit if grid.min_exponent > F32.min_exponent else 1)
    bounds = []
    for bound, relative in zip(
        layers[1:], (as_typed, max(as_typed, 2 * _BF16_ROUNDOFF)), strict=True
    ):
        bound = bound + relative * (size + bound) + floor
        bounds.append(np.where(size + bound > grid.largest, np.inf, bound))
    return np.stack([layers[0], *bounds])


def elementwise_layers(node: Node, operands: Sequence[Values]) -> Values:
    """Return the layers of an elementwise operation's result, given those of its operands."""
    # XLA may leave out a conversion between floats, so its rounding counts as error, not as truth.
    is_float_convert = node.opcode == "convert" and node.shape.dtype in FORMATS

    def apply(values: list[Values]) -> Values:
        return values[0] if is_float_convert else elementwise.apply(node, values)

    values = [operand[0] for operand in operands]
    result = apply(values)
    bounds = [
        _propagated(node, apply, result, values, [one[n] for one in operands]) for n in (1, 2)
    ]
    layers = np.stack([result, *(bound + np.zeros(result.shape) for bound in bounds)])
    if node.opcode in _EXACT or (is_float_convert and _widens(node)):
        return layers
    if node.opcode in _ABSOLUTE_ERROR:
        layers[1:] += _LIBRARY_ULPS * _working_roundoff(node)
    return with_rounding(node, layers, 1 if node.opcode in _CORRECTLY_ROUNDED else _LIBRARY_ULPS)


def _propagated(
    node: Node,
    apply: Callable[[list[Values]], Values],
    result: Values,
    values: list[Values],
    bounds: list[Values],
) -> Values:
    """Return the most that a result moves when all operands move within their bounds at once."""
    if node.opcode in ("sine", "cosine"):
        return np.minimum(bounds[0], 2.0)
    if node.opcode == "compare":
        slack = bounds[0] + bounds[1]
        return np.asarray((slack != 0) & ~(np.abs(values[0] - values[1]) > slack), np.float64)
    # The extremes lie at the ends of each range, or at a pole or a turning point at zero.
    choices = [
        (x - bound, x + bound, np.clip(0, x - bound, x + bound)) if bound.any() else (x,)
        for x, bound in zip(values, bounds, strict=True)
    ]
    moved = np.zeros(result.shape)
    if any(choice[1:] for choice in choices):
        for corner in itertools.product(*choices):
            moved = np.maximum(moved, np.abs(apply(list(corner)) - result))
    # These two are periodic, so they have no bound where a range spans a jump.
    if node.opcode == "tan":
        branches = [np.round(x / math.pi) for x in choices[0]]
    elif node.opcode == "remainder":
        branches = [np.trunc(x / y) for x, y in itertools.product(*choices)]
    else:
        return moved
    return np.where(np.ptp(np.broadcast_arrays(*branches), axis=0) == 0, moved, np.inf)


def operand_layers(dtype: str, values: Values) -> Values:
    """Return the layers of an operand. Hardware may read its subnormal numbers as zero."""
    layers = np.zeros((3, *values.shape))
    layers[0] = values
    if dtype in (F32.name, BF16.name):
        size = np.abs(values)
        layers[1:] = np.where(size < _SMALLEST_NORMAL, size, 0.0)
    return layers


def _widens(convert: Node) -> bool:
    """Say whether a conversion to a float type is always exact."""
    before, after = convert.operands[0].shape.dtype, FORMATS[convert.shape.dtype]
    if before in elementwise.INTEGERS:
        return elementwise.INTEGERS[before] <= after.precision
    old = FORMATS[before]
    return old.precision <= after.precision and old.largest <= after.largest


def sum_layers(
    node: Node, left: Values, right: Values, contract: Callable[[Values, Values], Values]
) -> Values:
    """Return the layers of a sum of products. ``contract`` computes that sum for two arrays."""
    values = contract(left[0], right[0])
    if node.shape.dtype in elementwise.INTEGERS:
        values = elementwise.wrapped(values, node.shape.dtype)
    a, b = np.abs(left[0]), np.abs(right[0])
    absolute_sum = contract(a, b)
    # Adding a zero is exact, so sparse inputs keep even the bf16 bound small.
    additions = contract(_is_non_zero(a, left[2]), _is_non_zero(b, right[2]))
    in_bf16 = np.expm1((additions + 6) * _BF16_ROUNDOFF)
    as_typed = (
        in_bf16 if node.precision.endswith(("f16_f16_f16", "bf16_bf16_bf16")) else _sum_error(node)
    )
    # Each product and each partial sum may be flushed to zero.
    flushed = 0.0 if node.shape.dtype == "f64" else 2 * additions * _SMALLEST_NORMAL
    bounds = []
    for layer, relative in ((1, as_typed), (2, in_bf16)):
        inherited = contract(left[layer], b + right[layer]) if left[layer].any() else 0.0
        inherited += contract(a, right[layer]) if right[layer].any() else 0.0
        exact = node.shape.dtype in elementwise.INTEGERS
        bounds.append(
            inherited
            + (0 * absolute_sum if exact else relative * (absolute_sum + inherited) + flushed)
        )
    if node.operands[0].shape.dtype == F16.name:
        bounds[1] = np.where(absolute_sum > F16.largest, np.inf, bounds[1])
    return with_rounding(node, np.stack([values, *bounds]))


def _is_non_zero(size: Values, bound: Values) -> Values:
    """Return 1 for a factor that may be non-zero. A bound that only underflow caused is ignored."""
    return np.asarray((size > 0) | (bound > _UNDERFLOW_BOUND), np.float64)


def _working_roundoff(node: Node) -> float:
    """Return the unit roundoff of the type that a node computes in, which is at least f32."""
    return roundoff(F64 if node.shape.dtype == F64.name else F32)


def _sum_error(node: Node) -> float:
    """Return the error of a sum in any order, relative to the sum of its terms' sizes."""
    dtype = node.operands[0].shape.dtype
    # Random errors grow as the square root of the length. Tensor cores truncate, which is linear.
    relative = (2 * math.sqrt(node.terms) + node.terms / 4 + 2) * _working_roundoff(node)
    if node.opcode == "dot" and node.shape.dtype in (BF16.name, F16.name):
        # Split-K rounds each of its parts to the output type, by default in XLA and in cuBLAS.
        relative += roundoff(FORMATS[node.shape.dtype])
    if dtype.startswith("f8"):
        relative += (node.terms / 32 + 2) * 2.0**-_FP8_SUM_BITS
    if node.opcode == "dot" and "f32" in (one.shape.dtype for one in node.operands):
        precision = "{" + node.precision.strip("{}").replace(" ", "") + "}"
        kept = next(bits for word, bits in _OPERAND_BITS if word in precision)
        relative += 4 * 2.0**-kept
    return relative
