"""How far each kind of operation can move a value by rounding.

Arrays here have three layers: the values, the bound for the types as written, and the bound for
any rounding down to bfloat16.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from logwatch.numerics.formats import BF16, F16, F32, FORMATS
from logwatch.xla.hlo import elementwise
from logwatch.xla.hlo.graph import Node
from logwatch.xla.hlo.places import Values

_COARSE = 2.0**-BF16.precision
_SMALLEST_NORMAL = 2.0**F32.min_exponent
#: These only pick a value.
_EXACT = ("abs", "clamp", "copy", "maximum", "minimum", "negate", "select", "sign")
_CORRECTLY_ROUNDED = ("add", "convert", "multiply", "reduce-precision", "subtract")
#: Library functions are good to a few places, and these only to a few places of 1.
_FEW_PLACES = 16
_NEAR_ONE = ("cosine", "erf", "log", "log-plus-one", "logistic", "sine", "tanh")
#: The bits that a dot keeps of an f32 operand, by a word in its precision. TF32 is the default.
_OPERAND_BITS = (
    ("tf32_f32_x3", 20), ("_x3", 14), ("_x", 20), ("dot_bf16", 8), ("dot_f32", 24),
    ("dot_f64", 24), ("{highest,highest}", 24), ("", 11),
)  # fmt: skip
#: What tensor cores keep of a sum of fp8 products.
_FP8_SUM_BITS = 13


def rounded(node: Node, layers: Values, places: float = 1) -> Values:
    """Widen the bounds by the rounding of a node's result. Overflow leaves no bound."""
    grid = FORMATS.get(node.shape.dtype)
    if grid is None:
        return layers
    size = np.abs(layers[0])
    unit = 2.0**-grid.precision
    fine = 2 * unit + (places - 1) * min(2 * unit, 2.0 ** (1 - F32.precision))
    # Types with f32's range may flush their subnormal numbers to zero.
    floor = 2.0**grid.min_exponent * (2 * unit if grid.min_exponent > F32.min_exponent else 1)
    bounds = []
    for bound, share in zip(layers[1:], (fine, max(fine, 2 * _COARSE)), strict=True):
        bound = bound + share * (size + bound) + floor
        bounds.append(np.where(size + bound > grid.largest, np.inf, bound))
    return np.stack([layers[0], *bounds])


def elementwise_layers(node: Node, operands: Sequence[Values]) -> Values:
    """Find how far the result moves when each operand moves by its bound."""
    # XLA may leave out a conversion between floats, so its rounding counts as error, not as truth.
    is_float_convert = node.opcode == "convert" and node.shape.dtype in FORMATS

    def apply(values: list[Values]) -> Values:
        return values[0] if is_float_convert else elementwise.apply(node, values)

    values = [operand[0] for operand in operands]
    result = apply(values)
    bounds = [_moved(node, apply, result, values, [one[n] for one in operands]) for n in (1, 2)]
    layers = np.stack([result, *(bound + np.zeros(result.shape) for bound in bounds)])
    if node.opcode in _EXACT or (is_float_convert and _widens(node)):
        return layers
    if node.opcode in _NEAR_ONE:
        layers[1:] += _FEW_PLACES * 2.0 ** -(53 if node.shape.dtype == "f64" else F32.precision)
    return rounded(node, layers, 1 if node.opcode in _CORRECTLY_ROUNDED else _FEW_PLACES)


def _moved(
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
    # Around zero lie the poles and the turning points.
    choices = [
        (x - bound, x + bound, np.clip(0, x - bound, x + bound)) if bound.any() else (x,)
        for x, bound in zip(values, bounds, strict=True)
    ]
    moved = np.zeros(result.shape)
    if any(choice[1:] for choice in choices):
        for corner in itertools.product(*choices):
            moved = np.maximum(moved, np.abs(apply(list(corner)) - result))
    # These repeat, so the ends of a range say nothing of a jump within it.
    if node.opcode == "tan":
        branches = [np.round(x / math.pi) for x in choices[0]]
    elif node.opcode == "remainder":
        branches = [np.trunc(x / y) for x, y in itertools.product(*choices)]
    else:
        return moved
    return np.where(np.ptp(np.broadcast_arrays(*branches), axis=0) == 0, moved, np.inf)


def flushable(dtype: str, values: Values) -> Values:
    """Return the layers of an operand. Hardware may read its subnormal numbers as zero."""
    layers = np.zeros((3, *values.shape))
    layers[0] = values
    if dtype in (F32.name, BF16.name):
        size = np.abs(values)
        layers[1:] = np.where(size < _SMALLEST_NORMAL, size, 0.0)
    return layers


def _widens(convert: Node) -> bool:
    before, after = convert.operands[0].shape.dtype, FORMATS[convert.shape.dtype]
    if before in elementwise.INTEGERS:
        return elementwise.INTEGERS[before] <= after.precision
    old = FORMATS[before]
    return old.precision <= after.precision and old.largest <= after.largest


def summed(
    node: Node, left: Values, right: Values, contract: Callable[[Values, Values], Values]
) -> Values:
    """Return the layers of a sum of products. ``contract`` takes one such sum."""
    values = contract(left[0], right[0])
    if node.shape.dtype in elementwise.INTEGERS:
        values = elementwise.wrapped(values, node.shape.dtype)
    a, b = np.abs(left[0]), np.abs(right[0])
    mass = contract(a, b)
    # Adding a zero is exact, so sparse inputs keep even the coarse bound small.
    additions = contract(_counts(a, left[2]), _counts(b, right[2]))
    coarse = np.expm1((additions + 6) * _COARSE)
    fine = coarse if node.precision.endswith(("f16_f16_f16", "bf16_bf16_bf16")) else _share(node)
    # Each product and each partial sum may be flushed to zero.
    flushed = 0.0 if node.shape.dtype == "f64" else 2 * additions * _SMALLEST_NORMAL
    bounds = []
    for layer, share in ((1, fine), (2, coarse)):
        inherited = contract(left[layer], b + right[layer]) if left[layer].any() else 0.0
        inherited += contract(a, right[layer]) if right[layer].any() else 0.0
        exact = node.shape.dtype in elementwise.INTEGERS
        bounds.append(inherited + (0 * mass if exact else share * (mass + inherited) + flushed))
    if node.operands[0].shape.dtype == F16.name:
        bounds[1] = np.where(mass > F16.largest, np.inf, bounds[1])
    return rounded(node, np.stack([values, *bounds]))


def _counts(size: Values, bound: Values) -> Values:
    """Return 1 for a factor that is not zero. Underflow alone does not make it one."""
    return np.asarray((size > 0) | (bound > 2.0**-20), np.float64)


def _share(node: Node) -> float:
    """Return the error of a sum in any order, as a share of its terms' sizes."""
    dtype = node.operands[0].shape.dtype
    bits = 53 if node.shape.dtype == "f64" else F32.precision
    # Rounding errors add up as the root of the terms. Tensor cores truncate, which adds up in full.
    share = (2 * math.sqrt(node.terms) + node.terms / 4 + 2) * 2.0**-bits
    if node.opcode == "dot" and node.shape.dtype in (BF16.name, F16.name):
        # Split-K rounds each of its parts to the output type, by default in XLA and in cuBLAS.
        share += 2.0 ** -FORMATS[node.shape.dtype].precision
    if dtype.startswith("f8"):
        share += (node.terms / 32 + 2) * 2.0**-_FP8_SUM_BITS
    if node.opcode == "dot" and "f32" in (one.shape.dtype for one in node.operands):
        precision = "{" + node.precision.strip("{}").replace(" ", "") + "}"
        kept = next(bits for word, bits in _OPERAND_BITS if word in precision)
        share += 4 * 2.0**-kept
    return share
