"""Make the plain run and the wide run together, equation by equation.

Going in step lets the wide run follow the plain one through ties and control flow, and lets each
output be measured and dropped as soon as it exists.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from logwatch.model.step import Operation
from logwatch.step import audit, compat, decisions, primitives
from logwatch.step.arrays import (
    F32_ROUNDOFF,
    HOST_ELEMENTS,
    cast,
    is_float,
    is_split,
    placed_like,
    roundoff,
    shaken,
    to_host,
    widen,
)
from logwatch.step.decisions import Value
from logwatch.step.devices import Devices, largest_array, program_key
from logwatch.step.interpreter import Interpreter
from logwatch.step.jaxprs import Site
from logwatch.step.observe import Choices
from logwatch.step.program import Program, is_out_of_memory
from logwatch.step.source import source_line

#: Uniform noise of this many roundoffs has the root mean square of real rounding errors.
_NOISE = 0.75
#: The length of sum assumed inside an opaque operation, whose rounding the wide run cannot show.
_OPAQUE_TERMS = 256
#: How many times one primitive with the same large shapes is audited. It is the same machine code
#: each time, and only the first operands may be as telling as zeros.
_LARGE_AUDITS = 2
#: An audit gathers divided arrays of up to this many elements, 128 MB in float64, in one place.
_GATHERED_ELEMENTS = 1 << 24


@dataclass
class Findings:
    """What the runs of one check learn about the step's equations, and share."""

    devices: Devices = field(default_factory=Devices)
    #: The decisions whose operands had been rounded.
    decisions: set[Site] = field(default_factory=set)
    trusted: dict[Site, Operation] = field(default_factory=dict)
    #: Sub-programs that could not be entered, and primitives that could not be widened.
    unchecked: dict[Site, Operation] = field(default_factory=dict)
    wrong_alone: dict[Site, Operation] = field(default_factory=dict)
    #: The results of each call that can be made only once, such as an ``io_callback``.
    unrepeatable: dict[tuple[Site, int], list[Any]] = field(default_factory=dict)
    #: Whether each primitive from outside jax calls foreign code.
    foreign: dict[Any, bool] = field(default_factory=dict)
    #: Whether any arithmetic was run wide.
    has_widened: bool = False


@dataclass(frozen=True)
class Variation:
    """How one pair of runs differs from the first."""

    #: Whether to hold each primitive against its wide version.
    audits: bool = False
    #: The compiled run's choices, to follow at near ties.
    choices: Choices | None = None
    #: How many times their rounding error two values may be apart in such a tie.
    near: float = decisions.NEAR
    #: If given, the wide run gets random errors the size of each rounding, from this seed.
    noise_seed: int | None = None
    #: If not 0, decisions see their operands moved by this many times their rounding error, in
    #: directions that ``tie_seed`` picks and that the sign reverses.
    tie_push: float = 0.0
    tie_seed: int = 0


class Lockstep(Interpreter):
    """Runs the step on ``Value`` pairs, and hands each output to ``receive``.

    What ``receive`` returns takes the output's place in later equations.
    """

    def __init__(
        self,
        program: Program,
        findings: Findings,
        variation: Variation,
        receive: Callable[[int, Value], Value],
    ) -> None:
        super().__init__(program, findings.devices)
        self._findings, self._variation, self._receive = findings, variation, receive
        self._visits: Counter[Site] = Counter()
        self._audit_counts: Counter[Hashable] = Counter()
        self._draws = 0

    def lift(self, array: Any) -> Value:
        return Value(array)

    def array(self, value: Value) -> Any:
        return value.plain

    def move(self, function: Callable[..., Any], *values: Value) -> Value:
        plain = function(*(value.plain for value in values))
        if all(value.wide is None for value in values):
            return Value(plain)
        with compat.float64_enabled():
            wide = [value.truest for value in values]
            if len({array.dtype for array in wide}) > 1:
                wide = [widen(array) for array in wide]
            return Value(plain, function(*wide))

    def output(self, index: int, value: Value) -> Value:
        return self._receive(index, value)

    def primitive(self, eqn: Any, site: Site, operands: list[Value]) -> list[Value]:
        self._visits[site] += 1
        name = eqn.primitive.name
        if any(compat.is_reference(atom.aval) for atom in (*eqn.invars, *eqn.outvars)):
            if not primitives.holds_program(eqn):
                return self._mutate(eqn, operands)
            raise NotImplementedError(f"{name} writes to a mutable array")
        if self._is_opaque(eqn, site):
            return self._in_own_types(eqn, site, operands)
        if positions := decisions.deciding_operands(eqn):
            return self._decide(eqn, site, operands, positions)
        return [value.compact() for value in self._compute(eqn, site, operands)]

    def _plain(self, eqn: Any, arrays: Sequence[Any]) -> list[Any]:
        return self.devices.primitive(eqn, arrays, eqn.params)

    def _wide(self, eqn: Any, arrays: Sequence[Any], gathered: int = HOST_ELEMENTS) -> list[Any]:
        with compat.float64_enabled():
            results = self.devices.wide(eqn, arrays, primitives.wide_params(eqn), gathered)
        return [widen(result) for result in results]

    def _is_opaque(self, eqn: Any, site: Site) -> bool:
        """Say whether an equation has to run in its own types, and note why."""
        found, primitive = self._findings, eqn.primitive
        if primitive.name in primitives.OPAQUE:
            self._note(found.trusted, eqn, site, primitives.OPAQUE[primitive.name])
            return True
        if primitives.holds_program(eqn):
            self._note(found.unchecked, eqn, site, "its sub-program could not be entered")
        elif not compat.is_part_of_jax(primitive):
            if primitive not in found.foreign:
                found.foreign[primitive] = primitives.makes_custom_call(eqn)
            if found.foreign[primitive]:
                self._note(found.trusted, eqn, site, "a custom call")
                return True
            if compat.is_compiled_alone(primitive):
                self._note(found.trusted, eqn, site, "a library's primitive, compiled in every run")
        return site in found.unchecked or primitive.name in primitives.UNREPEATABLE

    def _compute(self, eqn: Any, site: Site, operands: list[Value]) -> list[Value]:
        """Run an ordinary primitive on both sides."""
        name = eqn.primitive.name
        if name in primitives.TYPE_BOUND:
            return self._in_own_types(eqn, site, operands)
        plain = self._plain(eqn, [value.plain for value in operands])
        has_floats = any(is_float(value.plain) for value in operands)
        is_partitioned = any(is_split(value.plain) for value in operands) and (
            self.devices.is_movable(eqn, _GATHERED_ELEMENTS)
        )
        if not any(map(is_float, plain)) or not (has_floats or name == "convert_element_type"):
            if is_partitioned and not has_floats and self._audits(eqn, site):
                plain, _ = self._audited(eqn, site, operands, plain)
            return [Value(result) for result in plain]
        if name in ("convert_element_type", "reduce_precision"):
            return [self._rounded(eqn, operands[0], plain[0])]
        is_exact = all(value.wide is None for value in operands)
        stays_exact = is_exact and name in primitives.EXACT
        audits = (
            (is_partitioned or name not in primitives.RELABELS)
            and not self.devices.prefers_host(eqn, [value.plain for value in operands])
            and self._audits(eqn, site)
        )
        if stays_exact and not audits:
            return [Value(result) for result in plain]
        try:
            wide = None
            if audits:
                plain, wide = self._audited(eqn, site, operands, plain)
            if wide is None or not is_exact:
                del wide
                size = _GATHERED_ELEMENTS if site in self._findings.wrong_alone else HOST_ELEMENTS
                wide = self._wide(eqn, [value.widened() for value in operands], size)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self._note(self._findings.unchecked, eqn, site, "it could not be run in float64")
            return self._in_own_types(eqn, site, operands)
        if name not in primitives.EXACT:
            self._findings.has_widened = True
            wide = [self._noisy(eqn, *pair) for pair in zip(plain, wide, strict=True)]
        return [
            Value(one, other if is_float(one) and not stays_exact else None)
            for one, other in zip(plain, wide, strict=True)
        ]

    def _audits(self, eqn: Any, site: Site) -> bool:
        """Say whether to hold this run of a primitive against its wide version."""
        if not self._variation.audits:
            return site in self._findings.wrong_alone
        if self._findings.wrong_alone or largest_array(eqn) <= HOST_ELEMENTS:
            return True
        key = program_key(eqn, eqn.params), *(atom.aval for atom in eqn.invars)
        self._audit_counts[key] += 1
        return self._audit_counts[key] <= _LARGE_AUDITS

    def _audited(
        self, eqn: Any, site: Site, operands: Sequence[Value], plain: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        """Return the plain results, mended if wrong, and the wide ones on the same operands."""
        widened = [widen(value.plain) for value in operands]
        exact = self._wide(eqn, widened, _GATHERED_ELEMENTS)
        # Equal elements may come in any order, so the positions that go with values are not held.
        held = [at for at, result in enumerate(plain) if is_float(result)] or range(len(plain))
        for at in held:

            def rerun(others: list[Any], at: int = at) -> Any:
                return self._wide(eqn, others)[at]

            if audit.is_wrong(eqn, widened, plain[at], exact[at], rerun):
                reason = f"by itself in {plain[at].dtype}, it disagrees with its float64 version"
                self._note(self._findings.wrong_alone, eqn, site, reason)
                return [cast(e, p.dtype) for p, e in zip(plain, exact, strict=True)], exact
        return plain, exact

    def _rounded(self, eqn: Any, operand: Value, plain: Any) -> Value:
        """Follow a cast, which the wide run leaves out: its cost is part of the yardstick."""
        source = operand.plain.dtype
        if eqn.primitive.name == "reduce_precision":
            unit = 2.0 ** -(eqn.params["mantissa_bits"] + 1)
        else:
            unit = roundoff(plain.dtype)
        if is_float(operand.plain):
            is_lossless = unit <= roundoff(source)
        else:
            is_lossless = 2.0 ** (1 if source == np.bool_ else 8 * source.itemsize) * unit <= 1
        if is_lossless and operand.wide is None:
            return Value(plain)
        if is_float(operand.plain) and (source.kind == "c") == (plain.dtype.kind == "c"):
            wide = operand.truest
        else:
            (wide,) = self._wide(eqn, [operand.widened()])
            if not is_float(operand.plain) and _are_equal(plain, wide):
                return Value(plain)
        return Value(plain, wide if is_lossless else self._shaken(wide, unit))

    def _in_own_types(self, eqn: Any, site: Site, operands: Sequence[Value]) -> list[Value]:
        """Run a primitive unwidened on both sides, each on that side's operands."""
        given = [value.plain for value in operands]
        if eqn.primitive.name in primitives.UNREPEATABLE:
            key, made = (site, self._visits[site]), self._findings.unrepeatable
            if key not in made:
                made[key] = self._plain(eqn, given)
            return [Value(result) for result in made[key]]
        plain = other = self._plain(eqn, given)
        if any(value.wide is not None for value in operands):
            narrowed = [
                v.plain if v.wide is None else cast(v.wide, v.plain.dtype) for v in operands
            ]
            other = self._plain(eqn, narrowed)
        elif eqn.primitive.name in primitives.TYPE_BOUND:
            return [Value(result) for result in plain]
        return [
            Value(one, self._noisy(eqn, one, widen(two), _OPAQUE_TERMS) if is_float(one) else None)
            for one, two in zip(plain, other, strict=True)
        ]

    def _mutate(self, eqn: Any, operands: Sequence[Value]) -> list[Value]:
        """Make, read or write a mutable array. Each side has its own."""
        plain = self._plain(eqn, [value.plain for value in operands])
        with compat.float64_enabled():
            wide = compat.bind(eqn, [value.widened() for value in operands])
        return [
            Value(one, other if compat.is_reference(var.aval) or is_float(one) else None)
            for var, one, other in zip(eqn.outvars, plain, wide, strict=True)
        ]

    def _noisy(self, eqn: Any, plain: Any, wide: Any, terms: int = 0) -> Any:
        """Add what rounding the result, and adding its terms in another order, could do."""
        if self._variation.noise_seed is None or not is_float(plain):
            return wide
        unit = roundoff(plain.dtype)
        summing = min(unit, F32_ROUNDOFF) * (terms or primitives.terms(eqn)) ** 0.5
        if eqn.primitive.name in primitives.PRODUCTS:
            unit = max(unit, audit.operand_roundoff(eqn))
        return self._shaken(wide, max(unit, summing))

    def _shaken(self, wide: Any, unit: float) -> Any:
        if self._variation.noise_seed is None:
            return wide
        self._draws += 1
        # Noise of less than a whole step of float64 would be rounded away.
        size = max(_NOISE * unit, 2.0**-51)
        return shaken(widen(wide), size, self._variation.noise_seed * 1_000_003 + self._draws)

    def _decide(
        self, eqn: Any, site: Site, operands: list[Value], positions: list[int]
    ) -> list[Value]:
        """Make one choice for both sides."""
        name = eqn.primitive.name
        is_rounded = any(operands[at].wide is not None for at in positions)
        given = [value.plain for value in operands]
        if is_rounded:
            self._findings.decisions.add(site)
            if self._variation.tie_push:
                for at in positions:
                    given[at] = self._pushed(operands[at])
        if name in decisions.BY_OPERAND:
            (at,) = positions
            operands[at] = Value(self._followed(eqn, site, operands, given[at]))
            return self._compute(eqn, site, operands)
        if name == "sort":
            (order,) = self.devices.compiled(
                (name, *eqn.params.items()), lambda *keys: [decisions.choice(eqn, keys, ())], given
            )
            places = to_host(self._followed(eqn, site, operands, order))
            axis = eqn.params["dimension"] + self.devices.leading
            return [self.move(lambda a: _reordered(a, places, axis), value) for value in operands]
        plain = self._plain(eqn, given)
        if name != "approx_top_k" and self._audits(eqn, site):
            plain, _ = self._audited(eqn, site, [Value(array) for array in given], plain)
        chosen = Value(self._followed(eqn, site, operands, plain[-1]))
        # The largest values themselves do not jump when their order does.
        return [*self._compute(eqn, site, operands)[:-1], chosen] if plain[:-1] else [chosen]

    def _pushed(self, value: Value) -> Any:
        self._draws += 1
        rng = np.random.default_rng([self._variation.tie_seed, self._draws])
        with np.errstate(all="ignore"):
            true, spread = decisions.uncertainty(value)
            moved = true + self._variation.tie_push * spread * rng.choice([-1, 1], true.shape)
        return placed_like(cast(np.asarray(moved), value.plain.dtype), value.plain)

    def _followed(self, eqn: Any, site: Site, operands: Sequence[Value], own: Any) -> Any:
        """Return our own choice, changed to the compiled run's at near ties."""
        choices, visit = self._variation.choices or {}, self._visits[site] - 1
        if not any((site, device) in choices for device in range(self.devices.count)):
            return own
        ours = to_host(own)
        rows = ours if self.devices.leading else ours[None]
        made = [choices.get((site, device), []) for device in range(self.devices.count)]
        seen = np.stack(
            [m[visit] if visit < len(m) else row for m, row in zip(made, rows, strict=True)]
        )
        seen = seen.reshape(ours.shape).astype(ours.dtype)
        if np.array_equal(seen, ours):
            return own
        with np.errstate(all="ignore"):
            leading, near = self.devices.leading, self._variation.near
            return placed_like(decisions.follow(eqn, operands, ours, seen, leading, near), own)

    def _note(self, notes: dict[Site, Operation], eqn: Any, site: Site, reason: str) -> None:
        if site not in notes:
            line = source_line(self.program.jaxpr, site)
            notes[site] = Operation(eqn.primitive.name, line, reason)


def _are_equal(plain: Any, wide: Any) -> bool:
    return bool(np.array_equal(widen(to_host(plain)), to_host(wide)))


def _reordered(array: Any, places: Any, axis: int) -> Any:
    if jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key):
        return jax.numpy.take_along_axis(array, places, axis)
    return placed_like(np.take_along_axis(to_host(array), places, axis), array)
