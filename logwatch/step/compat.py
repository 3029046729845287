"""Everything that differs between versions of jax, or that jax does not make public."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.extend.core
from jax._src import config as _config
from jax._src import debugging as _debugging
from jax._src import dispatch as _dispatch
from jax._src import source_info_util as _source_info

_jax: Any = jax
ClosedJaxpr: Any = jax.extend.core.ClosedJaxpr
Jaxpr: Any = jax.extend.core.Jaxpr
Literal: Any = jax.extend.core.Literal
Primitive: Any = jax.extend.core.Primitive
Var: Any = jax.extend.core.Var

#: The effect that keeps a debug callback from being removed as dead code.
DEBUG_EFFECT: Any = _debugging.debug_effect
#: The primitive of ``jax.jit`` was renamed in 0.7.
JIT_NAMES = ("jit", "pjit")


def bind(eqn: Any, values: Sequence[Any], params: dict[str, Any] | None = None) -> list[Any]:
    """Apply an equation's primitive, eagerly or under a trace, and return a list of results."""
    # These two exist only under the replication check, which ``shard_map`` below turns off.
    if eqn.primitive.name == "pvary":
        return list(values)
    if eqn.primitive.name == "psum_invariant":
        return list(_jax.lax.psum(tuple(values), eqn.params["axes"]))
    found = eqn.primitive.get_bind_params(eqn.params if params is None else params)
    functions, keywords = found if isinstance(found, tuple) else ((), found)
    with eqn.ctx.manager:
        results = eqn.primitive.bind(*functions, *values, **keywords)
    return list(results) if eqn.primitive.multiple_results else [results]


def float64_enabled() -> AbstractContextManager[Any]:
    """Allow 64-bit types in this thread, for the length of a ``with`` block."""
    manager: AbstractContextManager[Any] = _config.enable_x64(True)
    return manager


def mesh_in_use(mesh: Any) -> AbstractContextManager[Any]:
    """Make a mesh the current one, for the length of a ``with`` block."""
    enter = getattr(jax, "set_mesh", None) or getattr(jax.sharding, "use_mesh", None)
    manager: AbstractContextManager[Any] = enter(mesh) if enter else nullcontext()
    return manager


def current_mesh() -> Any:
    """Return the mesh of devices that ``jax.set_mesh`` chose, or None."""
    mesh = getattr(jax.sharding, "get_mesh", lambda: None)()
    return mesh if isinstance(mesh, jax.sharding.Mesh) and not mesh.empty else None


def is_single_device(sharding: Any) -> bool:
    """Say whether a sharding names one device, and no mesh."""
    if hasattr(jax.sharding, "is_single_device_sharding"):
        return bool(_jax.sharding.is_single_device_sharding(sharding))
    return isinstance(sharding, jax.sharding.SingleDeviceSharding)


def manual_axes(params: dict[str, Any]) -> tuple[Any, ...]:
    """Return the mesh axes that a ``shard_map`` equation maps over, in the mesh's order."""
    names = params["mesh"].axis_names
    manual = params.get("newly_manual_axes", params.get("manual_axes"))
    if manual is None:
        manual = set(names) - set(params.get("auto", ()))
    return tuple(name for name in names if name in manual)


def shard_specs(params: dict[str, Any], side: str) -> list[Any]:
    """Return the partition specs of a ``shard_map`` equation. ``side`` is "in" or "out"."""
    if f"{side}_specs" in params:
        return list(params[f"{side}_specs"])
    spec: Any = jax.sharding.PartitionSpec
    return [
        spec(*(names.get(axis) for axis in range(max(names, default=-1) + 1)))
        for names in params[f"{side}_names"]
    ]


def shard_map(
    function: Callable[..., Any], params: dict[str, Any], in_specs: Any, out_specs: Any
) -> Any:
    """Map a function over the same axes as a ``shard_map`` equation, with no replication check."""
    mesh, axes = params["mesh"], frozenset(manual_axes(params))
    specs = {"mesh": mesh, "in_specs": in_specs, "out_specs": out_specs}
    if hasattr(jax, "shard_map"):
        return _jax.shard_map(function, **specs, axis_names=axes, check_vma=False)
    old: Any = __import__("jax.experimental.shard_map", fromlist=["shard_map"])
    return old.shard_map(function, **specs, auto=frozenset(mesh.axis_names) - axes, check_rep=False)


def _jit_info(step: Any) -> Any:
    """Return the arguments that were given to ``jax.jit``. Older jax keeps them in a closure."""
    if hasattr(step, "_jit_info"):
        return step._jit_info
    return inspect.getclosurevars(inspect.unwrap(step.trace)).nonlocals["jit_info"]


def jit_options(step: Any) -> dict[str, Any]:
    """Return the compiler options that were given to ``jax.jit``."""
    return dict(_jit_info(step).compiler_options_kvs)


def without_options(step: Any) -> Any:
    """Return a jitted function without its compiler options, which jax refuses under a trace."""
    info = _jit_info(step)
    names = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames")
    keywords = {name: getattr(info, name) for name in names}
    for side in ("in", "out"):
        leaves = getattr(info, f"{side}_shardings_leaves")
        if any(isinstance(leaf, jax.sharding.Sharding) for leaf in leaves):
            given = [leaf if isinstance(leaf, jax.sharding.Sharding) else None for leaf in leaves]
            keywords[f"{side}_shardings"] = getattr(info, f"{side}_shardings_treedef").unflatten(
                given
            )
    return jax.jit(step.__wrapped__, **keywords)


def is_compiled_alone(primitive: Any) -> bool:
    """Say whether a primitive runs eagerly by compiling itself, and not by code of its own."""
    return getattr(primitive.impl, "func", None) is _dispatch.apply_primitive


@functools.cache
def is_part_of_jax(primitive: Any) -> bool:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax.")]
    return any(value is primitive for module in modules for value in list(vars(module).values()))


def is_reference(aval: Any) -> bool:
    """Say whether a type is that of a mutable array."""
    return hasattr(aval, "inner_aval")


def is_hidden_file(file: str) -> bool:
    """Say whether jax leaves a file out of source lines, as a library can ask it to."""
    return not _source_info.is_user_filename(file)


def name_stack(eqn: Any) -> list[str]:
    """Return an equation's scopes and transformations, the latter as in "transpose(".

    Older jax prints a transformation only if it has a scope inside.
    """
    entries = eqn.source_info.name_stack.stack
    return [entry.name + "(" * isinstance(entry, _source_info.Transform) for entry in entries]


def scan_counts(params: dict[str, Any]) -> tuple[int, int]:
    """Return how many of a ``scan`` equation's operands are constants, and how many are carried."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carry, _ = params["ft_in"].unpack()
    return len(constants), len(carry)


def allow_in_shard_map(primitive: Any) -> None:
    """Give a primitive without results the replication rules that jax before 0.6 asks for."""
    if not hasattr(jax, "shard_map"):
        old: Any = __import__("jax.experimental.shard_map", fromlist=["shard_map"])
        old.register_check(primitive)(lambda *_, **__: [])
        old.register_norewrite(primitive)
