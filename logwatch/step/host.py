"""Run jax's common primitives with NumPy.

This serves two ends. A truth that XLA had no part in shows faults that XLA makes in every type.
And NumPy is done with a small array long before XLA has compiled a program for its shape.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from logwatch.step.arrays import limits

#: Takes the operands, and the equation's parameters as keywords.
Rule = Callable[..., Any]


def _elementwise(function: Callable[..., Any]) -> Rule:
    return lambda *operands, **_: function(*operands)


def _reduction(function: Any) -> Rule:
    return lambda x, *, axes, **_: function.reduce(x, tuple(axes))


def _broadcast(x: Any, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _reshape(x: Any, *, new_sizes: Any, dimensions: Any, **_: Any) -> Any:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _iota(*, shape: Any, dimension: int, **_: Any) -> Any:
    return _broadcast(np.arange(shape[dimension]), shape=shape, broadcast_dimensions=[dimension])


def _select(which: Any, *cases: Any, **_: Any) -> Any:
    chosen = cases[0]
    for index, case in enumerate(cases[1:], 1):
        chosen = np.where(which >= index, case, chosen)
    return chosen


def _dot(left: Any, right: Any, *, dimension_numbers: Any, **_: Any) -> Any:
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers

    def as_matrices(x: Any, batch: Any, summed: Any) -> tuple[Any, list[int]]:
        free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
        sizes = [math.prod(x.shape[axis] for axis in group) for group in (batch, free, summed)]
        return x.transpose(*batch, *free, *summed).reshape(sizes), [x.shape[at] for at in free]

    one, rows = as_matrices(left, left_batch, left_summed)
    other, columns = as_matrices(right, right_batch, right_summed)
    return (one @ other.swapaxes(1, 2)).reshape(
        [*(left.shape[axis] for axis in left_batch), *rows, *columns]
    )


_ARITHMETIC = {
    **dict.fromkeys(("add", "add_any"), np.add),
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "square": np.square,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "is_finite": np.isfinite,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
}
#: IEEE 754 leaves one right result for each of these, so they can stand in for XLA in any type.
DEFINITE: dict[str, Rule] = {
    **{name: _elementwise(function) for name, function in _ARITHMETIC.items()},
    "convert_element_type": _elementwise(np.asarray),
    "reduce_max": _reduction(np.maximum),
    "reduce_min": _reduction(np.minimum),
    "select_n": _select,
    "iota": _iota,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "slice": _slice,
    "squeeze": lambda x, *, dimensions, **_: x.squeeze(tuple(dimensions)),
    "transpose": lambda x, *, permutation, **_: x.transpose(permutation),
    "rev": lambda x, *, dimensions, **_: np.flip(x, tuple(dimensions)),
    "concatenate": lambda *parts, dimension, **_: np.concatenate(parts, dimension),
}
#: How these round is up to the back end. That belongs in the yardstick, so they are only run wide.
_WIDE_ONLY: dict[str, Rule] = {
    **{
        name: _elementwise(getattr(np, name))
        for name in ("exp", "exp2", "expm1", "log", "log1p", "sin", "cos", "tanh")
    },
    "pow": _elementwise(np.power),
    "rsqrt": _elementwise(lambda x: 1 / np.sqrt(x)),
    "logistic": _elementwise(lambda x: 1 / (1 + np.exp(-x))),
    "integer_pow": lambda x, *, y, **_: x**y,
    "reduce_sum": _reduction(np.add),
    "dot_general": _dot,
}
#: XLA flushes the subnormal numbers of these to zero, and NumPy does not.
_FLUSHED = frozenset(map(np.dtype, (jnp.bfloat16, np.float32, np.float64)))
_FLOATS = _FLUSHED | {np.dtype(np.float16)}
_TYPES = _FLOATS | set(map(np.dtype, "?bBhHiIlLqQ"))


def run(eqn: Any, operands: Sequence[Any], *, is_wide: bool) -> Any:
    """Return an equation's one result, or None if XLA has to compute it.

    With ``is_wide`` the operands have been widened, and so is the result.
    """
    name = eqn.primitive.name
    rule = DEFINITE.get(name) or (_WIDE_ONLY.get(name) if is_wide else None)
    avals = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
    if rule is None or not all(aval.dtype in _TYPES and aval.size for aval in avals):
        return None
    source, dtype = avals[0].dtype, avals[-1].dtype
    # XLA has its own ways to divide integers, and to fit floats into them.
    needs_floats = name == "div" or name in _WIDE_ONLY
    if needs_floats and not (source in _FLOATS and dtype in _FLOATS):
        return None
    if name == "convert_element_type" and source in _FLOATS and dtype not in _FLOATS:
        return None
    if name in _ARITHMETIC and source != dtype and dtype != np.bool_:
        return None
    if is_wide and dtype in _FLOATS:
        dtype = np.dtype(np.float64)
    arrays = [np.asarray(operand) for operand in operands]
    with np.errstate(all="ignore"):
        result = np.asarray(rule(*arrays, **eqn.params)).astype(dtype, order="C", copy=False)
        if not is_wide and any(map(_has_subnormal, (*arrays, result))):
            return None
    return result


def _has_subnormal(array: Any) -> bool:
    if array.dtype not in _FLUSHED:
        return False
    bits, magnitude, smallest_normal = _layout(array.dtype)
    # Zero wraps around to the largest integer.
    return bool(((array.view(bits) & magnitude) - bits.type(1)).min() < smallest_normal - 1)


@functools.cache
def _layout(dtype: Any) -> tuple[Any, Any, int]:
    """Return the integer type of a float's size, its bits but the sign, and the least normal's."""
    bits = np.dtype(f"u{dtype.itemsize}")
    return bits, bits.type(np.iinfo(bits).max >> 1), 1 << int(limits(dtype).nmant)
