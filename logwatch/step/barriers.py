"""Change a traced step as an ``optimization_barrier`` in the user's source would."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from logwatch.step.jaxprs import bodies, variables
from logwatch.step.rewrite import Calls, InlinedStep, fresh, map_bodies, renamed
from logwatch.step.source import Frame, is_backward, user_frame


def candidates(step: InlinedStep, eqns: Sequence[Any]) -> list[Frame]:
    """Return the user's expressions around which a barrier would part the equations ``eqns``.

    If they all come from one expression, that is returned: it is all that the user can wrap.
    """
    origins = [step.origin(eqn) for eqn in eqns]
    frames = [user_frame(origin) for origin in origins]
    made_by = {var: index for index, eqn in enumerate(eqns) for var in eqn.outvars}
    found = []
    for reader, eqn in enumerate(eqns):
        for writer in (made_by[var] for var in variables(eqn.invars) if var in made_by):
            if frames[writer] != frames[reader]:
                # The backward pass runs from an expression's result to its operands.
                found.append(frames[reader if is_backward(origins[writer]) else writer])
    return [frame for frame in dict.fromkeys(found or frames) if frame]


def with_barrier(jaxpr: Any, expression: Frame, calls: Calls = ()) -> Any:
    """Return ``jaxpr`` with a barrier on the result of ``expression``, each time it is evaluated.

    The result's gradient passes one too, as it does when jax differentiates a barrier.
    """
    inside = [user_frame((*calls, eqn)) == expression for eqn in jaxpr.eqns]
    backward = [is_backward((*calls, eqn)) for eqn in jaxpr.eqns]
    results, gradients = set(), set()
    for eqn, is_inside, is_back in zip(jaxpr.eqns, inside, backward, strict=True):
        if is_inside and not is_back:
            results.update(eqn.outvars)
        elif is_back and not is_inside:
            gradients.update(eqn.outvars)

    eqns: list[Any] = []
    guarded: dict[Any, Any] = {}

    def through_barrier(atoms: Sequence[Any], crossing: set[Any], beside: Any) -> list[Any]:
        chosen = [var for var in variables(atoms) if var in crossing and _is_array(var)]
        for var in chosen:
            if var not in guarded:
                (guarded[var],) = fresh([var])
                eqns.append(
                    _barrier().replace(invars=[var], outvars=[guarded[var]], ctx=beside.ctx)
                )
        return renamed(atoms, {var: guarded[var] for var in chosen})

    for eqn, is_inside, is_back in zip(jaxpr.eqns, inside, backward, strict=True):
        crossing = results if not is_inside else gradients if is_back else set()
        operands = through_barrier(eqn.invars, crossing, eqn)
        if not is_inside:
            eqn = map_bodies(eqn, functools.partial(_in_body, expression, (*calls, eqn)))
        eqns.append(eqn.replace(invars=operands))
    outvars = through_barrier(jaxpr.outvars, results, eqns[-1]) if eqns else jaxpr.outvars
    return jaxpr.replace(eqns=eqns, outvars=outvars)


def _in_body(expression: Frame, calls: Calls, body: Any) -> Any:
    is_there = any(frame == expression for frame in _expressions(body, calls))
    return with_barrier(body, expression, calls) if is_there else body


def _expressions(jaxpr: Any, calls: Calls) -> Iterator[Frame | None]:
    for eqn in jaxpr.eqns:
        yield user_frame((*calls, eqn))
        for body in bodies(eqn):
            yield from _expressions(body, (*calls, eqn))


def _is_array(var: Any) -> bool:
    return type(var.aval).__name__ == "ShapedArray" and var.aval.dtype != jax.dtypes.float0


@functools.cache
def _barrier() -> Any:
    return jax.make_jaxpr(jax.lax.optimization_barrier)(1.0).eqns[-1]


def can_differentiate_barrier() -> bool:
    """Say whether this jax allows a barrier under ``grad``, which older ones do not."""
    try:
        jax.eval_shape(jax.grad(jax.lax.optimization_barrier), 1.0)
    except NotImplementedError:
        return False
    return True
