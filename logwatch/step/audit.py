"""Hold one primitive against its own wide version on the same operands.

A primitive that is wrong even by itself would spoil the yardstick, and so hide the same fault in
the compiled step. The bounds here are loose: they look for faults, not for a lost bit.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from logwatch.checks import probes
from logwatch.step import compat, primitives
from logwatch.step.arrays import (
    F32_ROUNDOFF,
    HOST_ELEMENTS,
    is_float,
    limits,
    placed_like,
    roundoff,
    to_host,
)

#: The error allowed without a closer look, in roundings of the result's type: as a root mean
#: square, and for the worst element. One rounding costs about 0.4 and 1, and XLA builds some
#: primitives, such as ``logistic``, from three or four.
_RMS_ROUNDINGS, _MAX_ROUNDINGS = 3, 12
#: The least rounding assumed. XLA's special functions lose up to about ten bits of float32.
_LEAST_ROUNDOFF = 2.0**-14
#: What an accelerator may round a matmul's operands to by default: TF32 on a GPU, bf16 on a TPU.
_OPERAND_ROUNDOFF = {"cpu": 0.0, "gpu": 2.0**-10}
_BF16_OPERANDS = 2.0**-8


def _figures(xp: Any, plain: Any, exact: Any) -> Any:
    """Return the squared errors' sum and the largest error, the same of the true values, and
    how many elements are not finite though their true value is well within range."""
    in_range = xp.abs(exact) < float(limits(plain.dtype).max) / 2
    errors = xp.abs(plain.astype(exact.dtype) - exact)
    stray = in_range & ~xp.isfinite(errors)
    errors = xp.where(in_range & ~stray, errors, 0)
    sizes = xp.where(in_range, xp.abs(exact), 0)
    return (errors * errors).sum(), errors.max(), (sizes * sizes).sum(), sizes.max(), stray.sum()


_figures_on_device = jax.jit(lambda plain, exact: _figures(jnp, plain, exact))


def _measure(plain: Any, exact: Any) -> list[float]:
    if plain.size <= HOST_ELEMENTS or jax.default_backend() == "cpu":
        return [0.0] * 5 if _is_close(plain, exact) else _measure_on_host(plain, exact)
    with compat.float64_enabled():
        return [float(figure) for figure in _figures_on_device(plain, exact)]


def _measure_on_host(plain: Any, exact: Any) -> list[float]:
    with np.errstate(all="ignore"):
        return [float(figure) for figure in _figures(np, to_host(plain), to_host(exact))]


def _is_close(plain: Any, exact: Any) -> bool:
    """Clear the usual case, finite and close, in a few passes over pieces that fit in a cache."""
    unit = max(roundoff(plain.dtype), _LEAST_ROUNDOFF)
    found, true = to_host(plain).reshape(-1), to_host(exact).reshape(-1)
    with np.errstate(all="ignore"):
        for start in range(0, found.size, _PIECE):
            piece = true[start : start + _PIECE]
            errors = found[start : start + _PIECE].astype(true.dtype)
            errors -= piece
            squares, size = np.vdot(errors, errors).real, np.vdot(piece, piece).real
            if not squares <= unit**2 * size < np.inf:
                return False
            if np.abs(errors).max() > _MAX_ROUNDINGS * unit * np.abs(piece).max():
                return False
    return True


_PIECE = 1 << 15


def is_wrong(
    eqn: Any, operands: Sequence[Any], plain: Any, exact: Any, rerun: Callable[[list[Any]], Any]
) -> bool:
    """Say whether a result is further from its wide version than any rounding explains.

    ``operands`` are widened, and ``rerun`` gives the same wide result for other operands.
    """
    if not plain.size or eqn.primitive.name in primitives.CHAINS:
        return False
    if not is_float(plain):
        return not np.array_equal(to_host(plain), to_host(exact))
    squares, largest, true_squares, true_largest, stray = _measure(plain, exact)
    unit, tiny = max(roundoff(plain.dtype), _LEAST_ROUNDOFF), float(limits(plain.dtype).tiny)
    rms_allowed = _RMS_ROUNDINGS * unit * true_squares**0.5 + tiny * plain.size**0.5
    max_allowed = _MAX_ROUNDINGS * unit * true_largest + tiny
    if stray and not _may_overflow(operands, plain.dtype):
        return True
    if squares**0.5 <= rms_allowed and largest <= max_allowed:
        return False
    with np.errstate(all="ignore"):
        true = to_host(exact)
        errors = np.abs(to_host(plain).astype(true.dtype) - true)
        excess = errors - _conditioning(eqn, operands, plain.dtype, true, rerun)
        excess = excess[np.isfinite(excess) & (excess > 0)]
    return bool(np.linalg.norm(excess) > rms_allowed or excess.max(initial=0) > max_allowed)


def _may_overflow(operands: Sequence[Any], dtype: Any) -> bool:
    """Say whether the operands are extreme enough for a step on the way to be out of range."""
    limit = float(limits(dtype).max) ** 0.25
    sizes = [np.abs(to_host(operand)) for operand in operands if is_float(operand)]
    return any((~(size < limit) | ((size > 0) & (size < limit**-2))).any() for size in sizes)


def _conditioning(
    eqn: Any, operands: Sequence[Any], dtype: Any, true: Any, rerun: Callable[[list[Any]], Any]
) -> Any:
    """Return the error that cancellation can add to each element of a correct result."""
    name = eqn.primitive.name
    if name in primitives.PRODUCTS | primitives.SUMS:
        if name in primitives.SUMS:
            share = primitives.terms(eqn) * roundoff(dtype)
        else:
            share = primitives.terms(eqn) * F32_ROUNDOFF + 2 * operand_roundoff(eqn)
        signed = 1 if name == "select_and_scatter_add" else None  # that operand only selects
        with compat.float64_enabled():
            sizes = [
                abs(operand).astype(operand.dtype)
                if is_float(operand) and at != signed
                else operand
                for at, operand in enumerate(operands)
            ]
        return share * np.abs(to_host(rerun(sizes)))
    nudge = probes.nudge(_LEAST_ROUNDOFF, direction=0).change
    nudged = [
        placed_like(np.asarray(nudge(to_host(operand))), operand) if is_float(operand) else operand
        for operand in operands
    ]
    changes = np.abs(to_host(rerun(nudged)) - true)
    return changes[np.isfinite(changes)].max(initial=0)


def operand_roundoff(eqn: Any) -> float:
    """Return the rounding that a matmul's precision lets the back end give float32 operands."""
    precision = eqn.params.get("precision")
    chosen = precision if isinstance(precision, tuple) else (precision,)
    if eqn.invars[0].aval.dtype != np.float32 or all(
        p == jax.lax.Precision.HIGHEST for p in chosen
    ):
        return 0.0
    if not all(p is None or isinstance(p, jax.lax.Precision) for p in chosen):
        return _BF16_OPERANDS  # a named algorithm, such as BF16_BF16_F32
    return _OPERAND_ROUNDOFF.get(jax.default_backend(), _BF16_OPERANDS)
