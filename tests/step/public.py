"""What ``check_step`` says of miscompiles from public trackers that can happen on a CPU.

    python -m tests.step.public [NUMBER...]

Each program is written for this project around the pattern in a report, and comes with its true
result from NumPy. That shows, without logwatch, whether this jax and this processor have the fault.
"""

import inspect
import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import logwatch

IS_SUPPORTED = jax.__version_info__ >= (0, 5)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@contextmanager
def double_precision():
    jax.config.update("jax_enable_x64", True)
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", False)


def squared_distances():
    """A thin matmul fused with a sum of squares. Only some numbers of points go wrong."""

    def step(points, rotation):
        def distance(point):
            turned = rotation @ point  # here
            return jnp.sum(turned**2)  # here

        return jax.vmap(distance)(points)

    points, rotation = normal(36_000, 3), normal(3, 3)
    yield step, (points, rotation), ((points @ rotation.T) ** 2).sum(-1)


def overlapping_windows():
    """A padded signal that is sliced in two nested scans."""

    def step(signal):
        padded = jnp.pad(signal, ((0, 1), (0, 0)))  # here

        def frame(start):
            window = jax.lax.dynamic_slice_in_dim(padded, 19 * start, 23)  # here

            def channels(pair):
                return jax.lax.dynamic_slice_in_dim(window, 2 * pair, 2, axis=1)  # here

            return jax.lax.map(channels, jnp.arange(2))

        return jax.lax.map(frame, jnp.arange(3))

    signal = normal(60, 4)
    padded = np.pad(signal, ((0, 1), (0, 0)))
    yield step, (signal,), np.array([np.split(padded[i : i + 23], 2, 1) for i in (0, 19, 38)])


def ring_buffer():
    """A slice of a slice, whose start is past the end and so has to be clamped."""

    def step(ring, head, start):
        ordered = jnp.roll(ring, head)  # here
        return jax.lax.dynamic_slice_in_dim(ordered, start, 8)  # here

    ring = normal(32)
    yield step, (ring, np.int32(11), np.int32(29)), np.roll(ring, 11)[-8:]


def shifted_rows():
    """Rows moved down by one in place, and then reshaped."""

    def step(history):
        decayed = history * 0.5
        moved = decayed.at[1:].set(decayed[:-1])  # here
        return moved[None]  # here

    history = normal(12, 16)
    yield step, (history,), 0.5 * history[[0, *range(11)]][None]


def scatter_without_indices():
    """Updates that all go to the one element, so that their index vectors are empty."""
    dimensions = jax.lax.ScatterDimensionNumbers((1,), (), ())

    def step(total, nowhere, terms):
        return jax.lax.scatter_add(total, nowhere, terms, dimensions)  # here

    total, terms = normal(1), normal(5, 1)
    yield step, (total, np.zeros((5, 0), np.int32), terms), total + terms.sum(0)


def arctangent():
    """The arctangent of a vector that is long enough to be computed in vector registers."""

    def step(slopes):
        return jnp.arctan(slopes)  # here

    slopes = normal(200)
    yield step, (slopes,), np.arctan(slopes)


def constant_lookup():
    """A batched gather from a constant, which the compiler evaluates itself."""
    table = np.arange(15, dtype=np.int32).reshape(3, 5)
    constant = jnp.asarray(table)

    def step(x):
        rows = jax.vmap(lambda row: row[jnp.arange(5)])(constant)  # here
        return x * (rows + 2)  # here

    x = normal(3, 5)
    yield step, (x,), x * (table + 2)


def exp_of_nan():
    """The exponential of a product with a constant NaN, in f64."""

    def step(x):
        return jnp.exp(jnp.nan * x)  # here

    with double_precision():
        yield step, (np.float64(0.7),), np.float64(np.nan)


def two_sided_padding():
    """Padding with one value before and another after. The fault was in jax's Python."""

    def step(x):
        return jnp.pad(x, 2, constant_values=(-1, 1))  # here

    x = normal(4, 4)
    yield step, (x,), np.pad(x, 2, constant_values=(-1, 1))


def sharded_concatenation():
    """Arrays joined along a sharded axis, on a mesh with a second axis."""

    def step(first, second):
        return jnp.concatenate([first, second])  # here

    mesh = Mesh(np.array(jax.devices()).reshape(4, 2), ("data", "model"))
    parts = normal(8), normal(24)
    yield step, jax.device_put(parts, NamedSharding(mesh, P("data"))), np.concatenate(parts)


def sharded_running_sum():
    """A cumulative sum along a sharded axis."""

    def step(x):
        return jnp.cumsum(x, axis=1)  # here

    mesh = Mesh(np.array(jax.devices()).reshape(4, 2), ("data", "sequence"))
    x = np.sign(normal(8, 1024))
    yield step, (jax.device_put(x, NamedSharding(mesh, P("data", "sequence"))),), x.cumsum(1)


def mean_gradient():
    """The gradient of a linear and a quadratic term, averaged over a million points."""
    slope, curvature = np.float32([0.5, 2, -3]), np.zeros((3, 3), np.float32)

    def step(centre, points):
        def cost(centre, point):
            offset = point - centre
            return offset @ slope + offset @ curvature @ offset  # here

        return jax.grad(lambda c: jax.vmap(cost, (None, 0))(c, points).mean())(centre)

    yield step, (normal(3), normal(10**6, 3)), -slope


def double_tanh():
    """A taper in f64 that relies on tanh reaching -1. It stops one last place short."""

    def step(slopes):
        return (1 + jnp.tanh(1 - slopes)) * slopes**2  # here

    slopes = np.logspace(-1, 12, 99)
    with double_precision():
        yield step, (slopes,), (1 + np.tanh(1 - slopes)) * slopes**2


#: The programs by the report that each follows, with the version of jax that the report names.
REPORTS = {
    "jax-ml/jax#39103": (squared_distances, "0.10.2"),
    "jax-ml/jax#39120": (overlapping_windows, "of July 2026"),
    "openxla/xla#49121": (ring_buffer, "of September 2026"),
    "openxla/xla#49176": (shifted_rows, "of September 2026"),
    "openxla/xla#48716": (scatter_without_indices, "of September 2026"),
    "jax-ml/jax#39352": (arctangent, "0.10.2"),
    "jax-ml/jax#33479": (constant_lookup, "0.8.1"),
    "jax-ml/jax#29537": (exp_of_nan, "0.6.2"),
    "jax-ml/jax#26888": (two_sided_padding, "0.4.36 to 0.5.1"),
    "jax-ml/jax#24576": (sharded_concatenation, "0.4.34"),
    "jax-ml/jax#21403": (sharded_running_sum, "of May 2024"),
    "openxla/xla#13054": (mean_gradient, "of May 2024"),
    "jax-ml/jax#23590": (double_tanh, "0.4.32"),
}


def is_wrong(output, truth):
    """Far beyond rounding: more than half of the type's digits are lost."""
    tolerance = 4 * np.finfo(output.dtype).eps ** 0.5
    return not np.allclose(output, truth, rtol=tolerance, atol=tolerance, equal_nan=True)


def marked_lines(program):
    lines, first = inspect.getsourcelines(program)
    return {first + i for i, line in enumerate(lines) if line.endswith("# here\n")}


def allow_older_jax():
    """Let the check run under jax 0.4, which it refuses, as some reports need that version.

    That jax has no compiler options and no barrier, so there are no cures or reproducers.
    """
    from logwatch import checker
    from logwatch.step import compat

    jit = jax.jit

    def jit_without_options(function, *, compiler_options=None, **keywords):
        return jit(function, **keywords)

    jax.jit = jit_without_options
    checker._require_jax = lambda: None
    compat.jit_options = lambda _: {}
    if not hasattr(jax.core.JaxprEqn, "ctx"):
        jax.core.JaxprEqn.ctx = SimpleNamespace(manager=nullcontext())


def examine(program):
    """Whether the fault is present, and the check's result or its refusal."""
    with contextmanager(program)() as (function, arguments, truth):
        step = jax.jit(function)
        present = is_wrong(np.asarray(step(*arguments)), truth)
        try:
            return present, logwatch.StepChecker(cure=IS_SUPPORTED).check(step, *arguments)
        except logwatch.LogwatchError as error:
            return present, error


def row(report):
    program, version = REPORTS[report]
    present, result = examine(program)
    cells = [report, version, "yes" if present else "no"]
    if isinstance(result, Exception):
        return [*cells, f"refused: {result}", "", "", ""]
    numbers = [int(line.rsplit(":", 1)[1]) for line in result.source_lines]
    line = ("right" if numbers[0] in marked_lines(program) else "wrong") if numbers else ""
    cures = ", ".join(sorted({cure.kind for cure in result.cures if cure.works}))
    reproducer = reproduces(result) if result.place and IS_SUPPORTED else ""
    return [*cells, result.affected, line, cures, reproducer]


def reproduces(result):
    """Whether the reproducer, with made-up inputs, shows the fault in a process of its own."""
    try:
        script = result.reproducer()
    except logwatch.LogwatchError as error:
        return f"refused: {error}"
    ran = subprocess.run([sys.executable, "-"], input=script, capture_output=True, text=True)
    return "yes" if ran.stdout.endswith("WRONG.\n") else "no"


def main():
    os.environ["XLA_FLAGS"] = (
        f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=8"
    )
    if not IS_SUPPORTED:
        allow_older_jax()
    print(f"jax {jax.__version__} on {jax.default_backend()}\n")
    print("| Report | For jax | Wrong here | Affected | First line | Cures | Reproducer |")
    print("| --- " * 7 + "|")
    for report in REPORTS:
        if not sys.argv[1:] or report.split("#")[1] in sys.argv[1:]:
            print(f"| {' | '.join(row(report))} |", flush=True)


if __name__ == "__main__":
    main()
