"""Find one's way in a jaxpr: its sub-programs, its live equations and its source lines."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from logwatch.step import compat

T = TypeVar("T")

#: The way from the top to a sub-program: at each level an equation's index, and which of its
#: ``bodies``.
Path = tuple[tuple[int, int], ...]
#: An equation: the path to its jaxpr, and its index there.
Site = tuple[Path, int]

#: Primitives that only call a sub-program, and the parameter that holds it.
_CALLS = {
    **dict.fromkeys((*compat.JIT_NAMES, "remat2", "checkpoint", "remat", "composite"), "jaxpr"),
    **dict.fromkeys(("call", "core_call", "closed_call", "custom_jvp_call"), "call_jaxpr"),
    "custom_vjp_call": "call_jaxpr",
    "custom_vjp_call_jaxpr": "fun_jaxpr",
    "custom_dce_call": "fun_jaxpr",
    "custom_vmap_call": "call",
    "custom_partitioning": "call",
    "remat_opt": "fwd_jaxpr",
    "linear_call": "callee",
}


def _body_keys(eqn: Any) -> tuple[str, ...]:
    name = eqn.primitive.name
    if name in ("scan", "shard_map"):
        return ("jaxpr",)
    if name == "while":
        return ("cond_jaxpr", "body_jaxpr")
    body = eqn.params.get(_CALLS.get(name))
    if body is None:
        return ()
    arity = len(opened(body).invars), len(opened(body).outvars)
    return (_CALLS[name],) if arity == (len(eqn.invars), len(eqn.outvars)) else ()


def closed_bodies(eqn: Any) -> list[Any]:
    """Return the sub-programs that are entered, as the equation holds them: open or closed."""
    if eqn.primitive.name == "cond":
        return list(eqn.params["branches"])
    if eqn.primitive.name == "custom_linear_solve":
        return [eqn.params["jaxprs"].solve]
    return [eqn.params[key] for key in _body_keys(eqn)]


def bodies(eqn: Any) -> list[Any]:
    """Return the sub-programs that are entered. A simple or an opaque equation has none."""
    return [opened(body) for body in closed_bodies(eqn)]


def with_bodies(eqn: Any, new: Sequence[Any]) -> Any:
    """Return an equation with other ``bodies`` of the same types."""
    held = [
        body if opened(old) is old else old.replace(jaxpr=body)
        for old, body in zip(closed_bodies(eqn), new, strict=True)
    ]
    changes: dict[str, Any]
    if eqn.primitive.name == "cond":
        changes = {"branches": tuple(held)}
    elif eqn.primitive.name == "custom_linear_solve":
        changes = {"jaxprs": eqn.params["jaxprs"]._replace(solve=held[0])}
    else:
        changes = dict(zip(_body_keys(eqn), held, strict=True))
    return eqn.replace(params=eqn.params | changes)


def call_operands(eqn: Any, operands: list[T]) -> list[T]:
    """Return those of a call's operands that its body takes."""
    if eqn.primitive.name != "custom_linear_solve":
        return list(operands)
    lengths = eqn.params["const_lengths"]
    start = lengths.matvec + lengths.vecmat
    return operands[start : start + lengths.solve] + operands[sum(lengths) :]


def opened(jaxpr: Any) -> Any:
    """Return a jaxpr without its constants."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def jaxpr_at(jaxpr: Any, path: Path) -> Any:
    jaxpr = opened(jaxpr)
    for index, body in path:
        jaxpr = bodies(jaxpr.eqns[index])[body]
    return jaxpr


def equations(jaxpr: Any) -> Iterator[Any]:
    """Yield every equation, at every depth that is entered."""
    for eqn in opened(jaxpr).eqns:
        yield eqn
        for body in bodies(eqn):
            yield from equations(body)


def variables(atoms: Sequence[Any]) -> list[Any]:
    """Leave out the literals."""
    return [atom for atom in atoms if not isinstance(atom, compat.Literal)]


def live_equations(jaxpr: Any, wanted: Sequence[Any]) -> list[int]:
    """Return the indices of the equations that some variables depend on."""
    needed, live = set(wanted), []
    for index in reversed(range(len(jaxpr.eqns))):
        eqn = jaxpr.eqns[index]
        may_write = any(compat.is_reference(atom.aval) for atom in eqn.invars)
        if may_write or not needed.isdisjoint(eqn.outvars):
            needed.update(variables(eqn.invars))
            live.append(index)
    return live[::-1]


def span_ends(jaxpr: Any, start: int, stop: int) -> tuple[list[Any], list[Any]]:
    """Return the variables that some equations take from before them, and give to what follows."""
    inside = jaxpr.eqns[start:stop]
    made = dict.fromkeys(var for eqn in inside for var in eqn.outvars)
    taken = dict.fromkeys(var for eqn in inside for var in variables(eqn.invars))
    later = {var for eqn in jaxpr.eqns[stop:] for var in variables(eqn.invars)}
    later.update(variables(jaxpr.outvars))
    return [var for var in taken if var not in made], [var for var in made if var in later]


def as_function(
    eqns: Sequence[Any], invars: Sequence[Any], outvars: Sequence[Any]
) -> Callable[..., list[Any]]:
    """Return a function that binds some equations as they are, and so can be jitted."""

    def function(*operands: Any) -> list[Any]:
        values = dict(zip(invars, operands, strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, compat.Literal) else values[atom]

        for eqn in eqns:
            results = compat.bind(eqn, [read(atom) for atom in eqn.invars])
            values.update(zip(eqn.outvars, results, strict=True))
        return [read(atom) for atom in outvars]

    return function
