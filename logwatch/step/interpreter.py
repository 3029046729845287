"""Run a jaxpr one primitive at a time, entering its control flow and its sub-programs."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from logwatch.step import compat, jaxprs
from logwatch.step.arrays import is_on_host, to_host
from logwatch.step.devices import Devices
from logwatch.step.jaxprs import Path, Site, span_ends, variables
from logwatch.step.program import Program

#: Called after each run of a span with its input variables and their arrays, then its outputs'.
Watch = Callable[[list[Any], list[Any], list[Any], list[Any]], None]


class Span(NamedTuple):
    """The equations from ``start`` up to ``stop`` of the sub-program at ``path``."""

    path: Path
    start: int
    stop: int


class Demand(NamedTuple):
    """What the caller of a sub-program wants of one of its results."""

    #: Whether a later equation reads it.
    is_read: bool = True
    #: The outputs of the whole step that it becomes, by index.
    leaves: tuple[int, ...] = ()


class Interpreter:
    """Runs the plain side. Each value is dropped after its last use, and dead code is not run.

    A subclass can hold more than an array for each value by overriding ``lift``, ``array``,
    ``move`` and ``primitive``.
    """

    def __init__(self, program: Program, devices: Devices | None = None) -> None:
        self.program = program
        self.devices = devices or Devices()
        self._outputs: dict[int, Any] = {}

    def run(self, jaxpr: Any = None, inputs: Sequence[Any] | None = None) -> list[Any]:
        """Run the step, or another closed jaxpr, and return what ``output`` kept of each result."""
        jaxpr = self.program.jaxpr if jaxpr is None else jaxpr
        given = self.program.inputs if inputs is None else inputs
        typed = zip(given, jaxpr.jaxpr.invars, strict=True)
        operands = [self.lift(_typed(array, var.aval)) for array, var in typed]
        demands = [Demand(False, (index,)) for index in range(len(jaxpr.jaxpr.outvars))]
        # An explicit sharding in an equation names the mesh's axes, but not its devices.
        mesh = self.program.mesh
        is_explicit = "Explicit" in str(getattr(mesh, "axis_types", ""))
        self._outputs = {}
        with compat.mesh_in_use(mesh) if is_explicit else nullcontext():
            self.block(jaxpr, (), operands, demands)
        return [self._outputs.get(index) for index in range(len(demands))]

    def lift(self, array: Any) -> Any:
        """Turn an input or a constant into a value."""
        return array

    def array(self, value: Any) -> Any:
        """Return the array by which a value steers control flow."""
        return value

    def move(self, function: Callable[..., Any], *values: Any) -> Any:
        """Apply a function that only moves elements about."""
        return function(*values)

    def primitive(self, eqn: Any, site: Site, operands: list[Any]) -> list[Any]:
        """Run an equation that is not entered."""
        return self.devices.primitive(eqn, operands, eqn.params)

    def output(self, index: int, value: Any) -> Any:
        """Take an output of the step as soon as it exists. Return what later equations read."""
        self._outputs[index] = value
        return value

    def block(
        self, body: Any, path: Path, operands: list[Any], demands: Sequence[Demand] | None = None
    ) -> list[Any]:
        """Run a jaxpr, emptying ``operands``. A result that is not read comes back as None."""
        jaxpr = jaxprs.opened(body)
        demands = demands or [Demand()] * len(jaxpr.outvars)
        values = dict(zip(jaxpr.invars, operands, strict=True))
        operands.clear()
        for var, constant in zip(jaxpr.constvars, getattr(body, "consts", ()), strict=False):
            values[var] = self._constant(constant, var.aval)

        def read(atom: Any) -> Any:
            is_literal = isinstance(atom, compat.Literal)
            return self._constant(atom.val, atom.aval) if is_literal else values[atom]

        leaves: dict[int, tuple[int, ...]] = {}
        for atom, demand in zip(jaxpr.outvars, demands, strict=True):
            if isinstance(atom, compat.Literal) or atom in values:
                self._deliver(demand.leaves, read(atom))
            else:
                leaves[id(atom)] = leaves.get(id(atom), ()) + demand.leaves
        steps, last_use = self._schedule(jaxpr, path, demands)
        for index, eqn in steps:
            taken = [read(atom) for atom in eqn.invars]
            for var in variables(eqn.invars):
                if last_use[var] == index:
                    values.pop(var, None)
            wanted = [Demand(var in last_use, leaves.get(id(var), ())) for var in eqn.outvars]
            results = zip(
                eqn.outvars, self.equation(eqn, (path, index), taken, wanted), strict=True
            )
            values.update((var, result) for var, result in results if var in last_use)
            del taken, results
        ends = zip(jaxpr.outvars, demands, strict=True)
        return [read(atom) if demand.is_read else None for atom, demand in ends]

    def equation(
        self, eqn: Any, site: Site, operands: list[Any], demands: Sequence[Demand]
    ) -> list[Any]:
        """Run any equation, at any depth, and hand those of its results that are outputs on."""
        name, bodies = eqn.primitive.name, jaxprs.closed_bodies(eqn)
        control = {"scan": self._scan, "while": self._while, "cond": self._cond}
        if name == "sharding_constraint" and not self.devices.leading:
            eqn = _on_mesh(eqn, self.program.mesh)
        if not bodies or (name == "shard_map" and self.devices.leading):
            results = self.primitive(eqn, site, operands)
        elif name == "shard_map":
            results = self._shard_map(eqn, site, operands)
        elif name in control:
            results = control[name](eqn, site, operands)
        else:
            taken = self._placed(eqn, jaxprs.call_operands(eqn, operands))
            operands.clear()
            return self.block(bodies[0], _into(site, 0), taken, demands)
        pairs = zip(demands, results, strict=True)
        return [self._deliver(demand.leaves, result) for demand, result in pairs]

    def steps(self, jaxpr: Any, path: Path, wanted: list[Any]) -> list[tuple[int, Any]]:
        """Return the equations of a jaxpr that have to run, each with its index."""
        return [(index, jaxpr.eqns[index]) for index in jaxprs.live_equations(jaxpr, wanted)]

    def _schedule(
        self, jaxpr: Any, path: Path, demands: Sequence[Demand]
    ) -> tuple[list[tuple[int, Any]], dict[Any, int]]:
        """Return the equations to run, and for each variable the index of its last reader."""
        ends = list(zip(jaxpr.outvars, demands, strict=True))
        wanted = variables([atom for atom, demand in ends if demand.is_read or demand.leaves])
        steps = self.steps(jaxpr, path, wanted)
        last_use = {var: index for index, eqn in steps for var in variables(eqn.invars)}
        returned = variables([atom for atom, demand in ends if demand.is_read])
        return steps, last_use | dict.fromkeys(returned, len(jaxpr.eqns))

    def _deliver(self, leaves: Sequence[int], value: Any) -> Any:
        return [value, *(self.output(index, value) for index in leaves)][-1]

    def _constant(self, value: Any, aval: Any) -> Any:
        return self.lift(self.devices.constant(_typed(value, aval)))

    def _placed(self, eqn: Any, operands: list[Any]) -> list[Any]:
        """Spread a jitted function's operands over the devices, as its ``in_shardings`` say."""
        for index, sharding in enumerate(eqn.params.get("in_shardings", ())):
            if isinstance(getattr(sharding, "mesh", None), jax.sharding.Mesh):
                put = functools.partial(jax.device_put, device=sharding)
                operands[index] = self.move(put, operands[index])
        return operands

    def _scan(self, eqn: Any, site: Site, operands: list[Any]) -> list[Any]:
        fixed, carried = compat.scan_counts(eqn.params)
        constants, carry = operands[:fixed], operands[fixed : fixed + carried]
        sequences, axis = operands[fixed + carried :], self.devices.leading
        operands.clear()
        order = slice(None, None, -1 if eqn.params["reverse"] else 1)
        stacked = eqn.outvars[carried:]
        columns: list[list[Any]] = [[] for _ in stacked]
        for turn in range(eqn.params["length"])[order]:
            take = functools.partial(_take, turn=np.int32(turn), axis=axis)
            taken = [*constants, *carry, *(self.move(take, rows) for rows in sequences)]
            carry = self.block(eqn.params["jaxpr"], _into(site, 0), taken)
            for column in columns:
                column.append(carry.pop(carried))
        for var in stacked:
            rows = columns.pop(0)[order]
            if rows:
                carry.append(self.move(functools.partial(_stack, axis=axis), *rows))
            else:
                carry.append(self._constant(np.zeros(var.aval.shape, var.aval.dtype), var.aval))
        return carry

    def _while(self, eqn: Any, site: Site, operands: list[Any]) -> list[Any]:
        test, body = jaxprs.closed_bodies(eqn)
        first = eqn.params["cond_nconsts"]
        second = first + eqn.params["body_nconsts"]
        carry = operands[second:]
        while True:
            (flag,) = self.block(test, _into(site, 0), [*operands[:first], *carry])
            goes_on = to_host(self.array(flag))
            if not goes_on.any():
                return carry
            after = self.block(body, _into(site, 1), [*operands[first:second], *carry])
            carry = self._chosen(goes_on, after, carry)

    def _cond(self, eqn: Any, site: Site, operands: list[Any]) -> list[Any]:
        branches = jaxprs.closed_bodies(eqn)
        chosen = np.clip(to_host(self.array(operands[0])), 0, len(branches) - 1)
        results: list[Any] = []
        for branch in map(int, np.unique(chosen)):
            found = self.block(branches[branch], _into(site, branch), operands[1:])
            results = self._chosen(chosen == branch, found, results) if results else found
        return results

    def _chosen(self, mask: Any, new: list[Any], old: list[Any]) -> list[Any]:
        """Take the new values on the devices, or in the rows of a ``vmap``, that ``mask`` marks."""
        if mask.all():
            return new

        def select(one: Any, other: Any) -> Any:
            return jnp.where(mask.reshape(mask.shape + (1,) * (one.ndim - mask.ndim)), one, other)

        return [self.move(select, *pair) for pair in zip(new, old, strict=True)]

    def _shard_map(self, eqn: Any, site: Site, operands: list[Any]) -> list[Any]:
        shards = self.devices.inside(eqn.params, self.program.mesh)

        def convert(function: Callable[..., Any], side: str, values: list[Any]) -> list[Any]:
            specs = zip(compat.shard_specs(eqn.params, side), values, strict=True)
            return [self.move(functools.partial(function, spec), value) for spec, value in specs]

        parts = convert(shards.split, "in", operands)
        operands.clear()
        with self._on(shards):
            results = self.block(eqn.params["jaxpr"], _into(site, 0), parts)
        return convert(shards.join, "out", results)

    @contextmanager
    def _on(self, devices: Devices) -> Iterator[None]:
        outer, self.devices = self.devices, devices
        try:
            yield
        finally:
            self.devices = outer


def _into(site: Site, body: int) -> Path:
    return (*site[0], (site[1], body))


def _on_mesh(eqn: Any, mesh: Any) -> Any:
    """Give devices to a sharding constraint that names only the axes of a mesh."""
    sharding = eqn.params["sharding"]
    named = getattr(sharding, "mesh", None)
    if mesh is None or not isinstance(named, jax.sharding.AbstractMesh):
        return eqn
    return eqn.replace(
        params=eqn.params | {"sharding": jax.sharding.NamedSharding(mesh, sharding.spec)}
    )


def _take(rows: Any, turn: Any, axis: int) -> Any:
    if is_on_host(rows):
        return np.asarray(np.take(np.asarray(rows), turn, axis))
    return jax.lax.dynamic_index_in_dim(rows, turn, axis, keepdims=False)


def _stack(*rows: Any, axis: int) -> Any:
    return np.stack(rows, axis) if all(map(is_on_host, rows)) else jnp.stack(rows, axis)


def _typed(value: Any, aval: Any) -> Any:
    """Give a Python or NumPy value the type that the jaxpr has for it."""
    return value if isinstance(value, jax.Array) else np.asarray(value, aval.dtype)


class _SpanInterpreter(Interpreter):
    """Runs one span of equations as a compiled program, and the rest plain."""

    def __init__(self, program: Program, span: Span, watch: Watch | None) -> None:
        super().__init__(program)
        self._span, self._watch = span, watch
        jaxpr = jaxprs.jaxpr_at(program.jaxpr, span.path)
        invars, outvars = span_ends(jaxpr, span.start, span.stop)
        self._function = jaxprs.as_function(jaxpr.eqns[span.start : span.stop], invars, outvars)
        self._whole = jaxpr.eqns[span.start].replace(invars=invars, outvars=outvars)

    def steps(self, jaxpr: Any, path: Path, wanted: list[Any]) -> list[tuple[int, Any]]:
        if path != self._span.path:
            return super().steps(jaxpr, path, wanted)
        steps = list(enumerate(jaxpr.eqns))
        steps[self._span.start : self._span.stop] = [(self._span.start, self._whole)]
        merged = jaxpr.replace(eqns=[eqn for _, eqn in steps])
        return [steps[index] for index in jaxprs.live_equations(merged, wanted)]

    def equation(
        self, eqn: Any, site: Site, operands: list[Any], demands: Sequence[Demand]
    ) -> list[Any]:
        if site != (self._span.path, self._span.start):
            return super().equation(eqn, site, operands, demands)
        options = self.program.compiler_options or None
        results = self.devices.compiled(self._span, self._function, operands, options)
        if self._watch:
            self._watch(eqn.invars, operands, eqn.outvars, results)
        pairs = zip(demands, results, strict=True)
        return [self._deliver(demand.leaves, result) for demand, result in pairs]


def run_plain(program: Program, span: Span | None = None, watch: Watch | None = None) -> list[Any]:
    """Run the step one primitive at a time, but for a span that is compiled as one."""
    if span is None or span.start >= span.stop:
        return Interpreter(program).run()
    return _SpanInterpreter(program, span, watch).run()
