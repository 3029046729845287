"""The text of a reproducer: a script that needs only jax and NumPy."""

import base64
import enum
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from logwatch.step.compat import Literal
from logwatch.step.compiler_settings import xla_flags

_HEAD = '''\
"""{summary}

Found with {found_with}.
{data}
Exits with 1 if the fault shows, and with 0 if it does not.
"""

import argparse
{base64}import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
{imports}
COMPILER_OPTIONS = {options!r}
XLA_FLAGS = {flags!r}


def make_inputs():
{inputs}
'''

_PYTHON = '''

def program({arguments}, dtype=jnp.dtype):
{body}


def wide(name):
    return np.dtype("complex128" if "complex" in name else "float64")


def shows_fault():
    inputs = make_inputs()
    compiled = jax.jit(program, compiler_options=COMPILER_OPTIONS)(*inputs)
    plain = program(*inputs)
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        widened = [x.astype(wide(x.dtype.name)) if is_float(x) else x for x in inputs]
        exact = [np.asarray(x) for x in {wide_run}]
    return any([compare(i, *sides) for i, sides in enumerate(zip(compiled, plain, exact))])


def is_float(x):
    return jnp.issubdtype(x.dtype, jnp.inexact)


def compare(output, compiled, plain, exact):
    """Say whether the compiled result is off by far more than rounding explains."""
    rounding = float(jnp.finfo(plain.dtype).eps) / 2 if is_float(plain) else 0.0
    known = np.isfinite(exact) & np.isfinite(np.asarray(plain, wide(exact.dtype.name)))
    if not known.any():
        return False
    compiled, plain, exact = (
        np.asarray(x, wide(exact.dtype.name))[known] for x in (compiled, plain, exact)
    )
    error, plain_error = abs(compiled - exact), abs(plain - exact)
    usual = np.maximum(plain_error, rounding * abs(exact))
    wrong = int((~(error <= 8 * usual.max())).sum())
    is_wrong = wrong > 0 or (error.size > 100 and error.mean() > 4 * usual.mean())
    print(
        f"output {{output}}: largest error {{error.max():.3g}} under jit, "
        f"{{plain_error.max():.3g}} one operation at a time; "
        f"{{wrong}} of {{error.size}} elements far off"
    )
    return is_wrong
'''

_STABLEHLO = """

PROGRAM = {module}

# For the elements that differed most: the output, the flat index, the value that one operation at
# a time gave, and the difference that rounding allows.
EXPECTED = [
{expected}
]


def shows_fault():
    device, options = jax.devices()[0], xla_client.CompileOptions()
    options.env_option_overrides = list(COMPILER_OPTIONS.items())
    if hasattr(device.client, "compile_and_load"):
        executable = device.client.compile_and_load(PROGRAM, [device], options)
    else:
        executable = device.client.compile(PROGRAM, options)
    outputs = executable.execute([jax.device_put(x, device) for x in make_inputs()])
    wrong = 0
    for output, index, expected, allowed in EXPECTED:
        value = np.asarray(outputs[output]).ravel()[index].item()
        if not abs(value - expected) <= allowed:
            print(f"output {{output}}[{{index}}] is {{value:.7g}}, and should be {{expected:.7g}}")
            wrong += 1
    return wrong > 0
"""

_TAIL = """

def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)
{x64}    print(f"jax {{jax.__version__}} on {{jax.devices()[0].device_kind}}")
    is_wrong = shows_fault()
    print("The compiled result is WRONG." if is_wrong else "The fault does not show here.")
    return int(is_wrong)


if __name__ == "__main__":
    sys.exit(main())
"""

#: Made-up inputs, as an expression for floats and one for integers, in the order they are tried.
#: ``RandomState`` gives the same numbers in every version of NumPy.
MADE_UP = (
    ("rng.standard_normal({shape})", "rng.randint(0, 2, {shape})"),
    ("rng.uniform(0.5, 1.5, {shape})", "rng.randint(1, 100, {shape})"),
    ("100 * rng.standard_normal({shape})", "rng.randint(-100, 100, {shape})"),
)

_NAMES_A_FILE = re.compile(r"dump|_(dir|file|filename|path|to|from)(_|$)")


class NotPythonError(Exception):
    """Part of a program cannot be written with jax's public names."""


def made_up_inputs(avals: Sequence[Any], recipe: tuple[str, str]) -> str:
    """Return the body of a ``make_inputs`` that knows only shapes and types."""
    rows = []
    for aval in avals:
        values = recipe[not jnp.issubdtype(aval.dtype, jnp.inexact)].format(shape=aval.shape)
        rows.append(f'    np.asarray({values}).astype(jnp.dtype("{aval.dtype}")),')
    return "\n".join(["rng = np.random.RandomState(0)", "return [", *rows, "]"])


def real_inputs(arrays: Sequence[Any]) -> str:
    """Return the body of a ``make_inputs`` that holds these arrays."""
    rows = [
        f"    np.frombuffer(base64.b64decode({base64.b64encode(array.tobytes())!r}), "
        f'jnp.dtype("{array.dtype}")).reshape({array.shape}),'
        for array in arrays
    ]
    return "\n".join(["return [", *rows, "]"])


def python_program(invars: Sequence[Any], eqns: Sequence[Any], outvars: Sequence[Any]) -> str:
    """Return the part of a script that has the equations as Python, and holds them to float64."""
    names = {var: f"x{index}" for index, var in enumerate(invars)}
    arguments, lines = ", ".join(names.values()) or "*_", []
    for eqn in eqns:
        primitive = eqn.primitive.name.replace("-", "_")
        if getattr(jax.lax, f"{primitive}_p", None) is not eqn.primitive:
            if primitive != "add_any":  # the sum of two gradients
                raise NotPythonError(primitive)
            primitive = "add"
        operands = [_literal(v) if isinstance(v, Literal) else names[v] for v in eqn.invars]
        function, params = f"{primitive}_p.bind", eqn.params
        if "update_jaxpr" in params:  # a scatter, whose public function makes that
            function = primitive
            params = {k: v for k, v in params.items() if not k.startswith("update_")}
        operands += [f"{name}={_parameter(value)}" for name, value in params.items()]
        for var in eqn.outvars:
            names[var] = f"x{len(names)}"
        results = ", ".join(names[var] for var in eqn.outvars)
        results = f"[{results}]" if eqn.primitive.multiple_results else results
        lines.append(f"{results} = lax.{function}({', '.join(operands)})")
    lines.append(f"return [{', '.join(names[var] for var in outvars)}]")
    # Reading a float's bits means something else in a wider type.
    can_widen = all(eqn.primitive.name != "bitcast_convert_type" for eqn in eqns)
    return _PYTHON.format(
        arguments=arguments,
        body=textwrap.indent("\n".join(lines), "    "),
        wide_run="program(*widened, dtype=wide)" if can_widen else "plain",
    )


def stablehlo_program(module: str, expected: Sequence[tuple[int, int, Any, float]]) -> str:
    """Return the part of a script that has the program as StableHLO, with its right results."""
    quoted = module.replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    rows = "\n".join(f"    {row!r}," for row in expected)
    return _STABLEHLO.format(module=f'"""\n{quoted}\n"""', expected=rows)


def whole_script(
    program: str, inputs: str, options: dict[str, Any], *, found_with: str, data: str
) -> str:
    """Put a script together. ``data`` is a sentence on where its inputs come from."""
    is_python = "def program(" in program
    head = _HEAD.format(
        summary="A program that XLA compiles to a wrong result.",
        found_with=found_with,
        data=textwrap.fill(data, 96),
        base64="import base64\n" if "base64" in inputs else "",
        imports="from jax import lax\n" if is_python else "from jaxlib import xla_client\n",
        options=_shareable(options),
        flags=" ".join(f"--{name}={value}" for name, value in _shareable(xla_flags()).items()),
        inputs=textwrap.indent(inputs, "    "),
    )
    x64 = '    jax.config.update("jax_enable_x64", True)\n'
    return head + program + _TAIL.format(x64=x64 if jax.config.values["jax_enable_x64"] else "")


def _shareable(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out those that name a file: they give a path away, and fail on another machine."""
    return {
        name: value
        for name, value in settings.items()
        if not _NAMES_A_FILE.search(name) and re.fullmatch(r"[\w,.+-]*", str(value))
    }


def _literal(literal: Any) -> str:
    value = np.asarray(literal.val).item()
    text = repr(value) if np.isfinite(value) else f'{type(value).__name__}("{value}")'
    return f"np.asarray({text}, {_parameter(literal.aval.dtype)})"


def _parameter(value: Any) -> str:
    kind = type(value).__name__
    is_public = getattr(jax.lax, kind, None) is type(value)
    if isinstance(value, enum.Enum) and is_public:
        return f"lax.{kind}.{value.name}"
    if isinstance(value, np.dtype):
        return f'{"dtype" if jnp.issubdtype(value, jnp.inexact) else "jnp.dtype"}("{value}")'
    if isinstance(value, np.integer | np.bool_):
        return repr(value.item())
    if value is None or type(value) in (bool, int, str):
        return repr(value)
    if isinstance(value, jax.sharding.Sharding):
        return "None"  # The script runs on one device.
    if isinstance(value, tuple | list | frozenset):
        items = ", ".join(map(_parameter, value))
        if is_public:
            return f"lax.{kind}({items})"
        if type(value) is tuple:
            return f"({items}{',' * (len(value) == 1)})"
        if type(value) in (list, frozenset):
            return f"{kind}([{items}])"
    raise NotPythonError(kind)
