"""Run one primitive, on whole arrays or on each device's part of them inside ``shard_map``."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from logwatch.step import compat, host
from logwatch.step.arrays import HOST_ELEMENTS, is_split, to_host

#: Primitives that change only where a value is kept or how jax types it.
_ANNOTATIONS = frozenset({"pvary", "pcast", "name", "stop_gradient"})
#: On a GPU these are autotuned even by themselves, so the yardstick could share the step's fault.
_MATMULS = frozenset({"dot_general", "ragged_dot", "ragged_dot_general"})
_WITHOUT_TRITON = {"xla_gpu_enable_triton_gemm": False}
#: A step has hundreds of distinct primitives, and on a CPU most of a check goes into compiling
#: them. Each of these nearly halves that time. The second makes slow code, so it is for small work.
_QUICK_EMITTER = {"xla_cpu_use_fusion_emitters": False}
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
#: How many compiled primitives are kept for later checks.
_KEPT_PRIMITIVES = 4096


def program_key(eqn: Any, params: dict[str, Any]) -> Hashable:
    """Return what two equations have in common if they can share one compiled program."""
    key = (eqn.primitive, tuple(params.items()), repr(eqn.ctx))
    try:
        hash(key)
    except TypeError:
        return eqn.primitive, id(eqn), repr(params)
    return key


def largest_array(eqn: Any) -> int:
    """Return how many elements the largest of an equation's operands and results has."""
    avals = (atom.aval for atom in (*eqn.invars, *eqn.outvars))
    return max((math.prod(getattr(aval, "shape", ())) for aval in avals), default=0)


def _options(eqn: Any) -> dict[str, Any]:
    """Return the compiler options for a primitive that is run by itself."""
    backend = jax.default_backend()
    if backend == "cpu":
        is_small = largest_array(eqn) <= HOST_ELEMENTS and eqn.primitive.name not in _MATMULS
        return _quick_emitter() | (_UNOPTIMISED if is_small else {})
    return _WITHOUT_TRITON if backend == "gpu" and eqn.primitive.name in _MATMULS else {}


@functools.cache
def _quick_emitter() -> dict[str, Any]:
    """Return the option if this version of XLA has it."""
    try:
        jax.jit(abs, compiler_options=_QUICK_EMITTER).lower(1).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _QUICK_EMITTER


@functools.lru_cache(maxsize=_KEPT_PRIMITIVES)
def _kept(_: Hashable) -> list[Any]:
    """Return the place in which the compiled program for a key is kept."""
    return []


def _has_typed_sharding(eqn: Any) -> bool:
    """Say whether sharding is part of an equation's types, so that arrays must stay in place."""
    shardings = (getattr(atom.aval, "sharding", None) for atom in (*eqn.invars, *eqn.outvars))
    return any(any(getattr(sharding, "spec", ())) for sharding in shardings)


class Devices:
    """Runs primitives outside ``shard_map``, where a value is simply its array."""

    #: How many axes an array has in front of those that the jaxpr gives it.
    leading = 0
    #: How many copies of the program run side by side.
    count = 1
    #: The mesh and the axes that each primitive is mapped over, if it is.
    _mapping: Hashable = None

    def __init__(self) -> None:
        self._compiled: dict[Hashable, Any] = {}
        self._inner: dict[Hashable, Shards] = {}

    def constant(self, value: Any) -> Any:
        return value

    def primitive(self, eqn: Any, operands: Sequence[Any], params: dict[str, Any]) -> list[Any]:
        """Run an equation's primitive by itself."""
        if eqn.primitive.name in _ANNOTATIONS:
            return list(operands)
        if self.prefers_host(eqn, operands):
            result = host.run(eqn, operands, is_wide=False)
            if result is not None:
                return [result]
        return self._with_xla(eqn, operands, params)

    def prefers_host(self, eqn: Any, operands: Sequence[Any]) -> bool:
        """Say whether NumPy stands in for XLA in the step's own types."""
        # A sum over devices rounds in its own way, so arrays that are divided stay so.
        return (
            eqn.primitive.name in host.DEFINITE
            and jax.default_backend() == "cpu"
            and self.is_movable(eqn, HOST_ELEMENTS)
            and not any(map(is_split, operands))
        )

    def wide(
        self, eqn: Any, operands: Sequence[Any], params: dict[str, Any], elements: int
    ) -> list[Any]:
        """Run a widened primitive. With arrays of up to ``elements`` it is not partitioned.

        A fault in XLA's partitioning of one primitive would otherwise be in all three runs.
        """
        if eqn.primitive.name in _ANNOTATIONS:
            return list(operands)
        has_split = any(map(is_split, operands))
        if self.is_movable(eqn, elements if has_split else HOST_ELEMENTS):
            if eqn.primitive.name == "sharding_constraint":
                return list(operands)
            if (result := host.run(eqn, operands, is_wide=True)) is not None:
                return [result]
            if has_split:
                operands = [np.asarray(operand) for operand in operands]
        return self._with_xla(eqn, operands, params)

    def is_movable(self, eqn: Any, elements: int) -> bool:
        """Say whether an equation of jax's own, on arrays up to a size, may leave its devices."""
        return (
            not self.leading
            and all(isinstance(getattr(v.aval, "dtype", None), np.dtype) for v in eqn.invars)
            and largest_array(eqn) <= elements
            and compat.is_part_of_jax(eqn.primitive)
            and not eqn.effects
            and not _has_typed_sharding(eqn)
        )

    def _with_xla(self, eqn: Any, operands: Sequence[Any], params: dict[str, Any]) -> list[Any]:
        if self._is_eager(eqn):
            results = self._eagerly(eqn, operands, params)
        else:
            results = list(self._alone(eqn, params)(*operands))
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

    def _alone(self, eqn: Any, params: dict[str, Any]) -> Any:
        """Return an equation's primitive as a jitted function."""
        options = _options(eqn)
        kept = _kept((program_key(eqn, params), tuple(options), self._mapping))
        if not kept:
            function = self._mapped(functools.partial(_bind, eqn, params))
            kept.append(jax.jit(function, compiler_options=options or None))
        return kept[0]

    def _is_eager(self, eqn: Any) -> bool:
        """Say whether to leave a primitive to jax, which may have other code for it than XLA's."""
        if eqn.primitive.name == "sharding_constraint":
            return False
        return bool(eqn.effects) or not (_options(eqn) and compat.is_compiled_alone(eqn.primitive))

    def _eagerly(self, eqn: Any, operands: Sequence[Any], params: dict[str, Any]) -> list[Any]:
        if eqn.primitive.name == "device_put" and "copy_semantics" in params:
            kinds = [type(given).__members__ for given in params["copy_semantics"]]
            copy = [kind.get("ALWAYS_COPY", kind.get("COPY")) for kind in kinds]
            params = params | {"copy_semantics": tuple(copy)}
        # A library's own code for a primitive may use what only jax's arrays have.
        operands = [jax.device_put(x) if isinstance(x, np.ndarray) else x for x in operands]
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
        self._mapping = mesh, axes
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
