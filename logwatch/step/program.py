"""Trace the user's step once, and run it as the job compiles it."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import jax
import numpy as np

from logwatch.model.errors import LogwatchError
from logwatch.step import compat
from logwatch.step.jaxprs import as_function

#: Takes nothing, runs a compiled program on the step's inputs, and returns its flat outputs.
Runner = Callable[[], list[Any]]

_MAX_ERROR_CHARACTERS = 400


@dataclass
class Program:
    """A step as one jaxpr, with flat inputs and outputs."""

    name: str
    #: Closed. For a jitted step it is one ``jit`` equation, which holds shardings and donation.
    jaxpr: Any
    #: The caller's own arrays, which must never be donated.
    inputs: list[Any]
    #: Where each flat output is in the step's result.
    paths: list[str]
    compiler_options: dict[str, Any] = field(default_factory=dict)
    #: Calls the user's ``jax.jit`` function itself on flat inputs, if the step is one.
    call: Callable[..., list[Any]] | None = None

    @property
    def is_jitted(self) -> bool:
        return _is_one_jit(self.jaxpr)

    def run_compiled(self) -> list[Any]:
        """Run the step as the job does, on copies of whatever it donates."""
        if self.call is None:
            return self.compile()()
        inputs = _spared(self.jaxpr, self.inputs)[len(self.jaxpr.consts) :]
        return _finished(self.call(*inputs))

    def compile(self, jaxpr: Any = None, compiler_options: dict[str, Any] | None = None) -> Runner:
        """Prepare the step, or a closed jaxpr rewritten from it, with further compiler options.

        The job's shardings, donation and options apply. The first call compiles.
        """
        closed = self.jaxpr if jaxpr is None else jaxpr
        options = self.compiler_options | (compiler_options or {})
        top, eqns = closed.jaxpr, closed.jaxpr.eqns
        if _is_one_jit(closed):
            params = eqns[0].params | {"compiler_options_kvs": tuple(options.items())}
            eqns = [eqns[0].replace(params=params)]
        function = as_function(eqns, [*top.constvars, *top.invars], top.outvars)
        if not _is_one_jit(closed):
            function = jax.jit(function, compiler_options=options or None)
        return lambda: _finished(function(*_spared(closed, self.inputs)))

    @functools.cached_property
    def mesh(self) -> Any:
        """The mesh of devices that the step runs on, or None."""
        given = [getattr(array, "sharding", None) for array in (*self.inputs, *self.jaxpr.consts)]
        for eqn in self.jaxpr.jaxpr.eqns:
            given += [*eqn.params.get("in_shardings", ()), *eqn.params.get("out_shardings", ())]
        meshes = [getattr(sharding, "mesh", None) for sharding in given]
        found = (mesh for mesh in meshes if isinstance(mesh, jax.sharding.Mesh))
        return compat.current_mesh() or next(found, None)


def _is_one_jit(closed: Any) -> bool:
    eqns = closed.jaxpr.eqns
    return len(eqns) == 1 and eqns[0].primitive.name in compat.JIT_NAMES


def _spared(closed: Any, inputs: Sequence[Any]) -> list[Any]:
    """Return the constants and the inputs, with a copy in place of each that may be donated."""
    top = closed.jaxpr
    donated = {
        id(atom)
        for eqn in top.eqns
        for atom, gives in zip(eqn.invars, eqn.params.get("donated_invars", ()), strict=False)
        if gives
    }
    # An input that the step returns unchanged can be missing from the equation, and yet donated.
    taken = {id(atom) for eqn in top.eqns for atom in eqn.invars}
    is_known = _is_one_jit(closed)
    return [
        array.copy()
        if isinstance(array, jax.Array)
        and (not is_known or id(var) in donated or id(var) not in taken)
        else array
        for var, array in zip([*top.constvars, *top.invars], [*closed.consts, *inputs], strict=True)
    ]


def _finished(outputs: Sequence[Any]) -> list[Any]:
    arrays = [out if _is_array(out) else np.asarray(out) for out in outputs]
    untyped: Any = jax
    untyped.block_until_ready(arrays)
    untyped.effects_barrier()
    return arrays


def _is_array(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind not in "OSU" and leaf.dtype != jax.dtypes.float0
    return isinstance(leaf, jax.Array) and leaf.dtype != jax.dtypes.float0


class _Arguments:
    """A call's arguments as a list of arrays, and a way to put other arrays in their places.

    Flax NNX objects are rebuilt for each call, because a step updates them in place.
    """

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._nnx = cast(Any, sys.modules.get("flax.nnx"))
        named = {f"args[{index}]": value for index, value in enumerate(args)}
        named |= {f"kwargs[{key!r}]": value for key, value in kwargs.items()}
        self._given, self._keywords = list(named.values()), list(kwargs)
        self._flat: list[tuple[Any, Any]] = [
            jax.tree_util.tree_flatten_with_path(value, self._is_object) for value in self._given
        ]
        leaves = {
            name + jax.tree_util.keystr(path): leaf
            for name, (found, _) in zip(named, self._flat, strict=True)
            for path, leaf in found
        }
        objects = {path: leaf for path, leaf in leaves.items() if self._is_object(leaf)}
        self._object_paths = list(objects)
        parts: Any = self._nnx.split(list(objects.values())) if objects else (None, None)
        self._graph, state = parts
        self._state = jax.tree.leaves(state)
        self._state_tree: Any = jax.tree.structure(state)
        given = [leaf for found, _ in self._flat for _, leaf in found]
        self.arrays = [leaf for leaf in (*self._state, *given) if self._is_input(leaf)]

    def _is_object(self, value: Any) -> bool:
        names = ("Pytree" if hasattr(self._nnx, "Pytree") else "Object", "Variable")
        return self._nnx is not None and isinstance(
            value, tuple(getattr(self._nnx, name) for name in names)
        )

    def _is_input(self, leaf: Any) -> bool:
        return not self._is_object(leaf) and _is_array(leaf)

    def call(self, step: Callable[..., Any], arrays: Sequence[Any]) -> list[tuple[str, Any]]:
        """Call the step, and return the arrays that it returns or updates, with their paths."""
        supply = iter(arrays)
        state = [next(supply) if self._is_input(leaf) else leaf for leaf in self._state]
        objects = []
        if self._object_paths:
            objects = self._nnx.merge(self._graph, self._state_tree.unflatten(state))
        fresh = iter(objects)

        def replaced(leaf: Any) -> Any:
            if self._is_object(leaf):
                return next(fresh)
            return next(supply) if _is_array(leaf) else leaf

        values = [
            tree.unflatten([replaced(leaf) for _, leaf in found])
            if any(self._is_object(leaf) or _is_array(leaf) for _, leaf in found)
            else value
            for value, (found, tree) in zip(self._given, self._flat, strict=True)
        ]
        count = len(values) - len(self._keywords)
        keywords = dict(zip(self._keywords, values[count:], strict=True))
        results = {"out": step(*values[:count], **keywords)}
        for path, updated in zip(self._object_paths, objects, strict=True):
            results[path] = (
                updated if isinstance(updated, self._nnx.Variable) else self._nnx.state(updated)
            )
        # What the step left as it was is no output, and may have been donated.
        unchanged = {id(leaf) for leaf in state}
        return [
            (name + jax.tree_util.keystr(path), leaf)
            for name, result in results.items()
            for path, leaf in jax.tree_util.tree_leaves_with_path(result)
            if _is_array(leaf) and (name == "out" or id(leaf) not in unchanged)
        ]


def trace(step: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Program:
    """Trace a step on its arguments. Leaves that are not arrays are passed as they are."""
    if not callable(step):
        raise LogwatchError(f"the step must be a function, and is a {type(step).__name__}")
    while type(step) is functools.partial:
        bound: Any = step
        step, args, kwargs = bound.func, (*bound.args, *args), bound.keywords | kwargs
    if isinstance(step, jax.stages.Compiled):
        raise LogwatchError(
            "a step that is already compiled cannot be traced. Pass the jitted function that it "
            "was lowered from"
        )
    name = str(getattr(step, "__name__", type(step).__name__))
    paths: list[str] = []
    with explained(f"{name} cannot be traced"):
        arguments = _Arguments(args, kwargs)
        _require_usable(arguments.arrays)
        is_jit = isinstance(step, type(jax.jit(abs)))
        options = compat.jit_options(step) if is_jit else {}
        traceable = compat.without_options(step) if options else step

        def flat(*arrays: Any) -> list[Any]:
            results = arguments.call(traceable, arrays)
            paths[:] = [path for path, _ in results]
            return [leaf for _, leaf in results]

        def call(*arrays: Any) -> list[Any]:
            copies = [a.copy() if options and isinstance(a, jax.Array) else a for a in arrays]
            return [leaf for _, leaf in arguments.call(step, copies)]

        jaxpr = jax.make_jaxpr(flat)(*arguments.arrays)
    if any(compat.is_reference(var.aval) for var in (*jaxpr.jaxpr.constvars, *jaxpr.jaxpr.invars)):
        raise LogwatchError(
            f"{name} uses a mutable array (jax.Ref) from outside, which running it would change. "
            "Check a function that takes its value, makes the Ref and returns the new value"
        )
    return Program(name, jaxpr, arguments.arrays, paths, options, call if is_jit else None)


def _require_usable(arrays: Sequence[Any]) -> None:
    for array in arrays:
        if isinstance(array, jax.core.Tracer):
            raise LogwatchError(
                "check_step needs real arrays, so call it outside jit, grad and vmap"
            )
        if isinstance(array, jax.Array) and array.is_deleted():
            raise LogwatchError(
                "an argument has been deleted, probably donated to an earlier call of the step. "
                "Pass the state that the call returned"
            )
        if not getattr(array, "is_fully_addressable", True):
            raise LogwatchError(
                "an argument is spread over several processes. Check the step on the devices of one"
            )


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or "resource_exhausted" in text or "out of memory" in text


def summary(error: BaseException) -> str:
    """Return an exception's type and the start of its message, on one line."""
    first = " ".join(str(error).strip().split("\n\n")[0].split())
    return f"{type(error).__name__}: {first[:_MAX_ERROR_CHARACTERS]}"


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turn any error into a ``LogwatchError`` that starts with ``failure``, or blames memory."""
    try:
        yield
    except LogwatchError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise LogwatchError(
                "the check does not fit in memory: it needs up to about three times what the step "
                f"does. Try a smaller batch or fewer layers ({summary(error)})"
            ) from error
        raise LogwatchError(f"{failure} ({summary(error)})") from error
