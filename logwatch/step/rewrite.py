"""Make changed copies of a traced step. The original is never modified."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from logwatch.step.compat import ClosedJaxpr, Literal
from logwatch.step.jaxprs import (
    Path,
    bodies,
    call_operands,
    closed_bodies,
    live_equations,
    opened,
    variables,
    with_bodies,
)

#: An equation of the original step, after the equations that enclose it.
Calls = tuple[Any, ...]

_CONTROL_FLOW = ("scan", "while", "cond", "shard_map")


class InlinedStep:
    """A step with its calls inlined, as XLA inlines them before it fuses anything.

    Control flow stays, and so does a ``jit`` that sets shardings. Their bodies are inlined too.
    """

    def __init__(self, closed: Any) -> None:
        #: By ``id``, beside the equation itself, so that no other can take its ``id``.
        self._origins: dict[int, tuple[Any, Calls]] = {}
        self.jaxpr = map_closed(closed, lambda jaxpr: self._inlined(jaxpr, ()))

    def origin(self, eqn: Any) -> Calls:
        """Return where one of its equations came from."""
        return self._origins[id(eqn)][1]

    def _inlined(self, jaxpr: Any, calls: Calls) -> Any:
        eqns: list[Any] = []
        names = {var: var for var in (*jaxpr.constvars, *jaxpr.invars)}
        outvars = self._append(jaxpr, names, calls, eqns)
        # XLA drops dead code too. Here it would keep values alive, and so change the fusion.
        live = live_equations(jaxpr.replace(eqns=eqns), variables(outvars))
        return jaxpr.replace(eqns=[eqns[index] for index in live], outvars=outvars)

    def _append(self, jaxpr: Any, names: dict[Any, Any], calls: Calls, eqns: list[Any]) -> Any:
        for eqn in jaxpr.eqns:
            here, operands = (*calls, eqn), renamed(eqn.invars, names)
            if _is_plain_call(eqn):
                (body,) = bodies(eqn)
                inner = dict(zip(body.invars, call_operands(eqn, operands), strict=True))
                constants = getattr(closed_bodies(eqn)[0], "consts", ())
                for var, value in zip(body.constvars, constants, strict=True):
                    inner[var] = Literal(value, var.aval)
                results = self._append(body, inner, here, eqns)
            else:
                # jax shares one sub-program between calls, so each use needs its own variables.
                results = fresh(eqn.outvars)
                new = map_bodies(eqn, functools.partial(self._inlined, calls=here))
                eqns.append(new.replace(invars=operands, outvars=results))
                self._origins[id(eqns[-1])] = eqns[-1], here
            names.update(zip(eqn.outvars, results, strict=True))
        return renamed(jaxpr.outvars, names)


def _is_plain_call(eqn: Any) -> bool:
    shardings = (*eqn.params.get("in_shardings", ()), *eqn.params.get("out_shardings", ()))
    return (
        eqn.primitive.name not in _CONTROL_FLOW
        and len(bodies(eqn)) == 1
        and not any(hasattr(sharding, "device_set") for sharding in shardings)
    )


def with_run_time_operands(closed: Any) -> Any:
    """Return a jaxpr of one ``jit`` with variables for the scalars that are passed to it.

    The job's compiler never sees their values. Inlined as literals, they would be folded.
    """
    top, (call,) = closed.jaxpr, closed.jaxpr.eqns
    pairs = list(zip(call.invars, fresh(bodies(call)[0].invars), strict=True))
    scalars = {var: atom.val for atom, var in pairs if isinstance(atom, Literal)}
    call = call.replace(invars=[var if var in scalars else atom for atom, var in pairs])
    top = top.replace(constvars=[*top.constvars, *scalars], eqns=[call])
    return ClosedJaxpr(top, [*closed.consts, *scalars.values()])


def fresh(variables: Sequence[Any]) -> list[Any]:
    """Return new variables of the same types."""
    return [copy.copy(var) for var in variables]


def renamed(atoms: Sequence[Any], names: dict[Any, Any]) -> list[Any]:
    return [atom if isinstance(atom, Literal) else names.get(atom, atom) for atom in atoms]


def map_closed(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply ``change`` to a jaxpr, and keep its constants if it is closed."""
    jaxpr = opened(value)
    return change(jaxpr) if jaxpr is value else value.replace(jaxpr=change(jaxpr))


def map_bodies(eqn: Any, change: Callable[[Any], Any]) -> Any:
    """Return ``eqn`` with ``change`` applied to each of its sub-programs."""
    return with_bodies(eqn, [change(body) for body in bodies(eqn)]) if bodies(eqn) else eqn


def with_equations(jaxpr: Any, path: Path, eqns: list[Any]) -> Any:
    """Return ``jaxpr`` with ``eqns`` as the equations of the sub-program at ``path``."""
    if not path:
        return jaxpr.replace(eqns=eqns)
    (index, which), outer = path[0], list(jaxpr.eqns)
    inner = bodies(outer[index])
    inner[which] = with_equations(inner[which], path[1:], eqns)
    outer[index] = with_bodies(outer[index], inner)
    return jaxpr.replace(eqns=outer)


def gathered(eqns: Sequence[Any], chosen: Sequence[int]) -> tuple[list[Any], int]:
    """Move the ``chosen`` equations together, to where the last is. Return where they now start.

    An equation that is passed over may read a chosen one's result. It then gets a copy of its own.
    """
    members, first, last = set(chosen), chosen[0], chosen[-1]
    needed: set[Any] = set()
    copied = set()
    for index in range(last, first - 1, -1):
        if index not in members or needed.intersection(eqns[index].outvars):
            copied.add(index)
            needed.update(variables(eqns[index].invars))
    before: list[Any] = list(eqns[:first])
    names: dict[Any, Any] = {}
    for index in sorted(copied):
        eqn = eqns[index]
        if index in members:
            names.update(zip(eqn.outvars, fresh(eqn.outvars), strict=True))
        operands, results = renamed(eqn.invars, names), renamed(eqn.outvars, names)
        before.append(eqn.replace(invars=operands, outvars=results))
    return [*before, *(eqns[index] for index in chosen), *eqns[last + 1 :]], len(before)
