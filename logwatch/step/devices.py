"""Run one primitive, on whole arrays or on each device's part of them inside ``shard_map``."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from logwatch.step import compat
from logwatch.step.arrays import to_host

#: Primitives that change only where a value is kept or how jax types it.
_ANNOTATIONS = frozenset({"pvary", "pcast", "name", "stop_gradient"})
#: On a GPU these are autotuned even by themselves, so the yardstick could share the step's fault.
_MATMULS = frozenset({"dot_general", "ragged_dot", "ragged_dot_general"})
_WITHOUT_TRITON = {"xla_gpu_enable_triton_gemm": False}


def _key(eqn: Any, params: dict[str, Any]) -> Hashable:
    """Return what two equations have in common if they can share one compiled program."""
    key = (eqn.primitive, tuple(params.items()))
    try:
        hash(key)
    except TypeError:
        return eqn.primitive, id(eqn), repr(params)
    return key


def _options(eqn: Any) -> dict[str, Any] | None:
    is_tuned = eqn.primitive.name in _MATMULS and jax.default_backend() == "gpu"
    return _WITHOUT_TRITON if is_tuned else None


class Devices:
    """Runs primitives outside ``shard_map``, where a value is simply its array."""

    #: How many axes an array has in front of those that the jaxpr gives it.
    leading = 0
    #: How many copies of the program run side by side.
    count = 1

    def __init__(self) -> None:
        self._compiled: dict[Hashable, Any] = {}
        self._inner: dict[Hashable, Shards] = {}

    def constant(self, value: Any) -> Any:
        return value

    def primitive(self, eqn: Any, operands: Sequence[Any], params: dict[str, Any]) -> list[Any]:
        """Run an equation's primitive by itself."""
        if eqn.primitive.name in _ANNOTATIONS:
            return list(operands)
        if self._is_eager(eqn):
            results = self._eagerly(eqn, operands, params)
        else:
            function = functools.partial(_bind, eqn, params)
            results = self.compiled(_key(eqn, params), function, operands, _options(eqn))
        # Work that is queued holds memory, and its errors would surface at some later equation.
        for result in results:
            if isinstance(result, jax.Array):
                result.block_until_ready()
        return results

    def compiled(
        self,
        key: Hashable,
        function: Callable[..., Sequence[Any]],
        operands: Sequence[Any],
        options: dict[str, Any] | None = None,
    ) -> list[Any]:
        """Run a function as one program, which later calls with the same ``key`` reuse."""
        if key not in self._compiled:
            self._compiled[key] = jax.jit(self._mapped(function), compiler_options=options)
        return list(self._compiled[key](*operands))

    def inside(self, params: dict[str, Any], mesh: Any) -> "Shards":
        """Return a ``shard_map`` equation's devices. ``mesh`` stands in for an abstract one."""
        if isinstance(params["mesh"], jax.sharding.Mesh):
            mesh = params["mesh"]
        key = mesh, compat.manual_axes(params)
        if key not in self._inner:
            self._inner[key] = Shards(params | {"mesh": mesh})
        return self._inner[key]

    def _is_eager(self, eqn: Any) -> bool:
        return _options(eqn) is None

    def _eagerly(self, eqn: Any, operands: Sequence[Any], params: dict[str, Any]) -> list[Any]:
        if eqn.primitive.name == "device_put" and "copy_semantics" in params:
            copy = [
                type(given).__members__.get("ALWAYS_COPY") or type(given).COPY
                for given in params["copy_semantics"]
            ]
            params = params | {"copy_semantics": tuple(copy)}
        return compat.bind(eqn, operands, params)

    def _mapped(self, function: Callable[..., Sequence[Any]]) -> Any:
        return function


def _bind(eqn: Any, params: dict[str, Any], *operands: Any) -> list[Any]:
    return compat.bind(eqn, operands, params)


class Shards(Devices):
    """Runs primitives inside ``shard_map``.

    A value is one array whose first axis counts the devices, each of which holds its own row. Each
    primitive runs under a ``shard_map`` of its own, so collectives are the real ones.
    """

    leading = 1

    def __init__(self, params: dict[str, Any]) -> None:
        super().__init__()
        self._params = params
        axes, mesh = compat.manual_axes(params), params["mesh"]
        self.count = math.prod(mesh.shape[axis] for axis in axes)
        spec: Any = jax.sharding.PartitionSpec
        self._rows = spec(axes)
        self._sharding = jax.sharding.NamedSharding(mesh, self._rows)

    def constant(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self._spread(np.broadcast_to(value, (self.count, *value.shape)))
        return self._spread(jnp.broadcast_to(value, (self.count, *value.shape)))

    def split(self, spec: Any, array: Any) -> Any:
        """Turn an operand of the ``shard_map`` into a value inside it."""
        return self._convert(lambda part: part[None], spec, self._rows, array)

    def join(self, spec: Any, array: Any) -> Any:
        """Turn a value inside the ``shard_map`` into one of its results."""
        return self._convert(lambda rows: rows[0], self._rows, spec, array)

    def _convert(self, function: Callable[[Any], Any], source: Any, target: Any, array: Any) -> Any:
        key = source, target, function.__code__
        if key not in self._compiled:
            self._compiled[key] = jax.jit(
                compat.shard_map(function, self._params, (source,), target)
            )
        sharding = jax.sharding.NamedSharding(self._params["mesh"], source)
        return self._compiled[key](jax.device_put(array, sharding))

    def _spread(self, rows: Any) -> Any:
        return jax.device_put(rows, self._sharding)

    def _is_eager(self, eqn: Any) -> bool:
        """Say whether a library's primitive has eager code, which compiling it would bypass."""
        primitive = eqn.primitive
        return not (
            compat.is_part_of_jax(primitive)
            or compat.is_compiled_alone(primitive)
            or "impl" not in vars(primitive)
            or eqn.effects
            or not all(isinstance(var.aval.dtype, np.dtype) for var in (*eqn.invars, *eqn.outvars))
        )

    def _eagerly(self, eqn: Any, operands: Sequence[Any], params: dict[str, Any]) -> list[Any]:
        held = [to_host(operand) for operand in operands]
        rows = [
            eqn.primitive.impl(*(jnp.asarray(operand[row]) for operand in held), **params)
            for row in range(self.count)
        ]
        columns = zip(*rows, strict=True) if eqn.primitive.multiple_results else [rows]
        return [self._spread(np.stack(column)) for column in columns]

    def _mapped(self, function: Callable[..., Sequence[Any]]) -> Any:
        def on_rows(*rows: Any) -> list[Any]:
            return [jnp.asarray(out)[None] for out in function(*(row[0] for row in rows))]

        return compat.shard_map(on_rows, self._params, self._rows, self._rows)
