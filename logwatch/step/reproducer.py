"""Turn the place of a fault into a stand-alone script, and check that the script shows it."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from logwatch.model.errors import LogwatchError
from logwatch.model.step import StepCheck
from logwatch.step import script
from logwatch.step.compat import Literal, is_part_of_jax, is_reference
from logwatch.step.interpreter import run_plain
from logwatch.step.jaxprs import as_function, closed_bodies
from logwatch.step.program import explained, trace
from logwatch.step.rewrite import map_bodies
from logwatch.step.verdict import judge

#: How many wrong elements of each output a script in StableHLO checks.
_EXPECTED_ELEMENTS = 8
#: Whole numbers up to this are shifts, exponents and small sizes, which are part of the program.
_LARGEST_KEPT = 128
#: Custom calls that hold addresses in this process, or a kernel with the paths of its source.
_NOT_PORTABLE = re.compile(r"custom_call @\S*(callback|triton|mosaic|tpu_custom_call)")


class Operands:
    """Watches a compiled span, and keeps the operands of the call at which it was most wrong."""

    def __init__(self, eqns: Sequence[Any]) -> None:
        self._eqns, self._worst = eqns, -1.0
        self.invars: list[Any] = []
        self.outvars: list[Any] = []
        self.arrays: list[Any] = []

    def __call__(self, invars: Any, inputs: Any, outvars: Any, outputs: Any) -> None:
        self.invars, self.outvars = list(invars), list(outvars)
        if not all(_is_plain_array(var) for var in (*invars, *outvars)):
            return
        # Inside shard_map an array has a row for each device.
        ins, outs = (
            [
                np.array(a).reshape(-1 if a.size else 1, *var.aval.shape)
                for var, a in zip(*side, strict=True)
            ]
            for side in ((invars, inputs), (outvars, outputs))
        )
        for device in range(max(map(len, outs), default=0)):
            arrays = [rows[device % len(rows)] for rows in ins]
            try:
                plain = as_function(self._eqns, invars, outvars)(*arrays)
                pairs = zip(outs, plain, strict=True)
                error = max(_errors(rows[device], p).max(initial=0) for rows, p in pairs)
            except Exception:  # as from a collective, which cannot run on one device's part
                error = 0.0
            if error > self._worst:
                self._worst, self.arrays = error, arrays


class Reproducer:
    """The operations at the place of a fault. Calling it returns their script."""

    def __init__(
        self, eqns: Sequence[Any], operands: Operands, options: dict[str, Any], result: StepCheck
    ) -> None:
        self._eqns, self._operands, self._notes = list(eqns), operands, result.notes
        self._options = options
        self._found_with = f"jax {result.jax_version} on {result.device}"

    def __call__(self, with_data: bool) -> str:
        with explained("the faulty operations cannot be written as a stand-alone script"):
            attempts = self._attempts(with_data)
            first = next(attempts)
            if first[1]:
                return first[0]
            if found := next((text for text, shows in attempts if shows), None):
                return found
        note = (
            "The reproducer does not show the fault, even with the step's own values. It may need "
            "the step's devices or the rest of its program."
            if with_data
            else "The reproducer does not show the fault with made-up inputs. Ask for it with the "
            "step's own values, if they may be shared."
        )
        if note not in self._notes:
            self._notes.append(note)
        return f"# The fault did NOT show when this script was tried.\n{first[0]}"

    def _attempts(self, with_data: bool) -> Iterator[tuple[str, bool]]:
        """Yield scripts with one set of inputs after another, and whether each shows the fault."""
        eqns, constants = _with_constants_as_inputs(self._eqns)
        invars, outvars = [*self._operands.invars, *constants], self._operands.outvars
        if not all(map(_is_plain_array, (*invars, *outvars))):
            raise LogwatchError(
                "there is no reproducer for operations on random keys or references"
            )
        if with_data:
            choices = [script.real_inputs([*self._operands.arrays, *constants.values()])]
            data = "Its inputs are real values from the program in which it was found."
        else:
            eqns = [_disguised(eqn) for eqn in eqns]
            choices = [script.made_up_inputs([v.aval for v in invars], r) for r in script.MADE_UP]
            data = "Its inputs are made up, and its constants are rounded to one digit."
        if not all(is_part_of_jax(eqn.primitive) for eqn in eqns):
            data += " It has a primitive from outside jax, whose lowering may be what is wrong."
        whole = functools.partial(
            script.whole_script, options=self._options, found_with=self._found_with, data=data
        )
        for inputs in choices:
            try:
                text = whole(script.python_program(invars, eqns, outvars), inputs)
                shows = _loaded(text)["shows_fault"]()
            except Exception:  # a primitive or a parameter that public names cannot express
                arrays = _loaded(whole("", inputs))["make_inputs"]()
                text = whole(self._as_stablehlo(as_function(eqns, invars, outvars), arrays), inputs)
                shows = _loaded(text)["shows_fault"]()
            yield text, shows

    def _as_stablehlo(self, function: Any, arrays: list[Any]) -> str:
        """Write operations that Python cannot express, as those of the user's own primitive."""
        compiled = jax.jit(function, keep_unused=True, compiler_options=self._options or None)
        module = _anonymous(compiled.lower(*arrays).as_text())
        if found := _NOT_PORTABLE.search(module):
            raise LogwatchError(f"there is no reproducer for operations with a {found[1]} call")
        program = trace(compiled, arrays, {})
        expected = []
        leaves = judge(program).result.leaves
        sides = zip(leaves, compiled(*arrays), run_plain(program), strict=True)
        for output, (leaf, wrong, right) in enumerate(sides):
            if leaf.status == "off":
                right = np.asarray(right).ravel()
                allowed = leaf.yardstick.max * leaf.rms_limit
                worst = np.argsort(-_errors(wrong, right))[:_EXPECTED_ELEMENTS]
                finite = (index for index in worst if np.isfinite(right[index]))
                expected += [(output, int(i), right[i].item(), float(allowed)) for i in finite]
        return script.stablehlo_program(module, expected)


def _anonymous(module: str) -> str:
    """Number the inner functions of a module, which are named after the user's."""
    names = re.findall(r"func\.func private (@\S+?)\(", module)
    numbered = {name: f"@inner{number}" for number, name in enumerate(names)}
    return re.sub(r"@[^\s(]+", lambda found: numbered.get(found[0], found[0]), module)


def _loaded(text: str) -> dict[str, Any]:
    """Load a script in this process, which holds the devices, and keep it from printing."""
    names: dict[str, Any] = {"__name__": "reproducer", "print": lambda *_: None}
    exec(compile(text, "<reproducer>", "exec"), names)
    return names


def _errors(one: Any, other: Any) -> Any:
    """Return the distance at each element, which is infinite where just one side is not finite."""
    kind = complex if np.iscomplexobj(one) else float
    one, other = (np.asarray(side).astype(kind).ravel() for side in (one, other))
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(abs(one - other), nan=np.inf, posinf=np.inf)
    return np.where(np.isfinite(one) | np.isfinite(other), errors, 0)


def _is_plain_array(var: Any) -> bool:
    return not is_reference(var.aval) and isinstance(getattr(var.aval, "dtype", None), np.dtype)


def _with_constants_as_inputs(eqns: Sequence[Any]) -> tuple[list[Any], dict[Any, Any]]:
    """Put a variable in the place of each closed-over array. Return those with their values."""
    constants = {}

    def lifted(atom: Any) -> Any:
        if not isinstance(atom, Literal) or not atom.aval.shape:
            return atom
        (var,) = jax.make_jaxpr(lambda array: array)(atom.val).jaxpr.invars
        constants[var] = np.asarray(atom.val)
        return var

    return [eqn.replace(invars=list(map(lifted, eqn.invars))) for eqn in eqns], constants


def _disguised(eqn: Any) -> Any:
    """Replace the constants of an equation, at every depth, by ones that give nothing away."""

    def hidden(atoms: Sequence[Any]) -> list[Any]:
        return [
            Literal(_stand_in(a.val, a.aval), a.aval) if isinstance(a, Literal) else a
            for a in atoms
        ]

    def inside(body: Any) -> Any:
        return body.replace(eqns=list(map(_disguised, body.eqns)), outvars=hidden(body.outvars))

    if any(getattr(body, "consts", ()) for body in closed_bodies(eqn)):
        raise LogwatchError("there is no reproducer without the data that this loop closes over")
    return map_bodies(eqn, inside).replace(invars=hidden(eqn.invars))


def _is_common(number: float) -> bool:
    """Say whether a number is small and whole, a power of two, or a mask of bits."""
    whole = int(number)
    return whole == number and (
        whole <= _LARGEST_KEPT or 1 in (whole.bit_count(), (whole + 1).bit_count())
    )


def _stand_in(value: Any, aval: Any) -> Any:
    if aval.shape:
        return np.random.default_rng(0).uniform(0, 2, aval.shape).astype(aval.dtype)
    number = np.asarray(value).real.item()
    if not np.isfinite(number) or _is_common(abs(number)):
        return np.asarray(number, aval.dtype)
    limits: Any = (jnp.finfo if jnp.issubdtype(aval.dtype, jnp.inexact) else jnp.iinfo)(aval.dtype)
    kind = type(number)
    rounded = kind(float(f"{number:.0e}"))
    return np.asarray(min(max(rounded, kind(limits.min)), kind(limits.max)), aval.dtype)
