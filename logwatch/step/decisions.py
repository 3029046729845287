"""Decisions: primitives such as ``>``, ``argmax`` and ``round``, whose result jumps at a tie.

Near a tie, rounding decides, and either choice is right. So the wide run follows the plain run's
choices, and both can be made to follow the compiled run's wherever those were near ties.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from logwatch.step.arrays import HOST_ELEMENTS, MASK_SIZE, cast, is_float, roundoff, to_host, widen

#: Two values are near a tie if they are within this many times their rounding error. The compiled
#: run's error is unknown but like the plain run's, and this covers its tail over millions of ties.
NEAR = 8.0
#: Rounding seldom swaps two values that are further apart than this many times their errors.
CLOSE = 1.5

_COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_STAIRS: dict[str, Any] = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "sign": np.sign}
#: These decide by an operand in a way that their result does not show. It stands for the choice.
BY_OPERAND = {"select_and_scatter_add": 1, "select_and_gather_add": 1, "bitcast_convert_type": 0}
_RANKINGS = ("argmax", "argmin", "top_k", "approx_top_k")


class Value(NamedTuple):
    """One value in the plain run and in the wide run."""

    plain: Any
    #: None if nothing was rounded on the way to this value, so that the plain one is exact.
    #: It may be stored in float32, so compute with ``widened()``.
    wide: Any = None

    @property
    def truest(self) -> Any:
        return self.plain if self.wide is None else self.wide

    def widened(self) -> Any:
        return widen(self.truest)

    def compact(self) -> "Value":
        """Store the wide side of a large 16-bit value in float32, which has bits to spare.

        Such values, kept for the backward pass, are most of a check's memory.
        """
        is_narrow = self.wide is not None and self.plain.dtype.itemsize <= 2
        if is_narrow and self.plain.size > HOST_ELEMENTS:
            return Value(self.plain, cast(self.wide, np.float32))
        return self


def deciding_operands(eqn: Any) -> list[int]:
    """Return the positions of the real operands by which an equation decides, if it does."""
    name = eqn.primitive.name
    positions: Sequence[int] = ()
    if name in BY_OPERAND:
        positions = [BY_OPERAND[name]]
    elif name == "sort" and len(eqn.invars) > 1:
        positions = range(eqn.params["num_keys"])
    elif name in (*_COMPARISONS, *_STAIRS, *_RANKINGS, "is_finite") or (
        name == "convert_element_type" and not is_float(eqn.outvars[0].aval)
    ):
        positions = range(len(eqn.invars))
    avals = {position: eqn.invars[position].aval for position in positions}
    return [at for at, aval in avals.items() if is_float(aval) and aval.dtype.kind != "c"]


def choice(eqn: Any, operands: Sequence[Any], results: Sequence[Any]) -> Any:
    """Return the one array that says what an equation chose. For a sort it is the order."""
    if eqn.primitive.name in BY_OPERAND:
        return operands[BY_OPERAND[eqn.primitive.name]]
    if eqn.primitive.name != "sort":
        return results[-1]
    axis, count = eqn.params["dimension"], eqn.params["num_keys"]
    places = jax.lax.broadcasted_iota(np.int32, operands[0].shape, axis)
    return jax.lax.sort((*operands[:count], places), axis, eqn.params["is_stable"], count)[-1]


def uncertainty(value: Value) -> tuple[Any, Any]:
    """Return the true values, and about how far rounding moves each of them."""
    true = to_host(value.widened())
    if value.wide is None or not true.size:
        return true, np.zeros(true.shape)
    sizes = np.nan_to_num(np.abs(true), posinf=0)
    errors = np.nan_to_num(np.abs(widen(to_host(value.plain)) - true), posinf=0)
    ordinary = errors[(sizes < MASK_SIZE) & (errors > 0)]
    typical = np.sqrt(np.mean(ordinary**2)) if ordinary.size else 0.0
    spread = np.maximum(np.maximum(errors, typical), sizes * roundoff(value.plain.dtype))
    return true, np.where((true == 0) & (errors == 0), 0, spread)


def follow(
    eqn: Any, operands: Sequence[Value], own: Any, seen: Any, leading: int, near: float
) -> Any:
    """Return the choices ``seen`` in the compiled run where they were near ties, else our ``own``.

    ``leading`` counts the axes in front of those that the equation knows of. ``near`` is the reach
    of a tie, in rounding errors.
    """
    name, positions = eqn.primitive.name, deciding_operands(eqn)
    true, spread = uncertainty(operands[positions[0]])
    slack = near * spread
    if name in _COMPARISONS:
        other, more = uncertainty(operands[1])
        # A scalar inside shard_map has the devices' axis, which must line up with the other's.
        true, slack, other, more = (
            side.reshape(side.shape + (1,) * (seen.ndim - side.ndim))
            for side in map(np.asarray, (true, slack, other, more))
        )
        is_near = np.abs(true - other) <= slack + near * more
        is_near &= slack + more > 0
        is_fair = is_near | (seen == _COMPARISONS[name](true, other))
    elif name in BY_OPERAND:
        is_fair = np.abs(widen(seen) - true) <= slack
    elif name == "is_finite":
        is_fair = seen == np.isfinite(true)
    elif name == "sort" or name in _RANKINGS:
        is_fair = _is_fair_ranking(eqn, true, slack, own, seen, leading)
    elif seen.dtype == bool:
        is_fair = np.abs(true) <= slack
    else:
        stair, found = _STAIRS.get(name, np.trunc), seen.astype(np.float64)
        is_fair = (stair(true - slack) <= found) & (found <= stair(true + slack))
    return np.where(is_fair, seen, own)


def _is_fair_ranking(eqn: Any, true: Any, slack: Any, own: Any, seen: Any, leading: int) -> Any:
    """Mark the rows in which each place is taken by an element about as large as our own choice."""
    params = eqn.params
    is_single = "axes" in params
    keys = ("dimension", "reduction_dimension", "axis")
    axis = params["axes"][0] if is_single else next((params[k] for k in keys if k in params), -1)
    axis += leading if axis >= 0 else 0
    if is_single:
        own, seen = np.expand_dims(own, axis), np.expand_dims(seen, axis)

    def at(values: Any, places: Any) -> Any:
        return np.take_along_axis(values, np.clip(places, 0, true.shape[axis] - 1), axis)

    allowed = at(slack, own) + at(slack, seen)
    is_near = (np.abs(at(true, own) - at(true, seen)) <= allowed) & (allowed > 0)
    # Equal elements go by position in every run, unless a near tie has moved them along.
    is_near |= (own == seen) | (
        (at(true, own) == at(true, seen)) & is_near.any(axis, keepdims=True)
    )
    is_near &= (seen >= 0) & (seen < true.shape[axis])
    is_distinct = (np.diff(np.sort(seen, axis), axis=axis) != 0).all(axis, keepdims=True)
    is_fair = is_near.all(axis, keepdims=True) & is_distinct
    return is_fair.squeeze(axis) if is_single else is_fair
