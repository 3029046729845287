"""Faults that exist only in compiled code, as a miscompile does.

Each is a primitive that is the identity when it is run by itself, and damages its operand when it
is lowered as part of a program.
"""

import inspect

import jax
import jax.numpy as jnp
from jax.extend import source_info_util
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

#: Each takes a matrix. They go from the gross to the slight.
DAMAGE = {
    "nan": lambda x: x.at[0, 1].set(jnp.nan),
    "columns_shifted": lambda x: jnp.roll(x, 1, axis=1),
    "tail_unwritten": lambda x: x.at[:, -max(1, x.shape[1] // 8) :].set(0),
    "tile_doubled": lambda x: x.at[:8, :8].multiply(2),
    "last_row_stale": lambda x: x.at[-1].set(x[0]),
    "one_element": lambda x: x.at[0, 1].set(4 * jnp.abs(x).max()),
    "ten_percent_over": lambda x: x * 1.1,
    "two_bit_mantissa": lambda x: jax.lax.reduce_precision(x, 8, 2),
    "one_percent_short": lambda x: x * 0.99,
    "rounded_to_bf16": lambda x: jax.lax.reduce_precision(x, 8, 7),
}
#: These are no larger than the rounding of a 16-bit step, so they are planted in f32 alone.
SLIGHT = ("one_percent_short", "rounded_to_bf16")
PASSES = ("forward", "backward")

# A real miscompile has no Python frame of its own, and so neither have the rules below.
source_info_util.register_exclusion(__file__)


def _identity(compiled):
    primitive = Primitive("relayout")
    primitive.def_impl(lambda x: x)
    primitive.def_abstract_eval(lambda x: x)
    batching.defvectorized(primitive)
    mlir.register_lowering(primitive, mlir.lower_fun(compiled, multiple_results=False))
    if not hasattr(jax, "shard_map"):  # until then, each primitive had to declare this
        from jax.experimental import shard_map

        shard_map.register_standard_check(primitive)
        shard_map.register_standard_rewrite(primitive)
    return primitive


def plant(damage, during):
    """A function that puts a fault in a value, or in that value's gradient.

    It is the primitive's own ``bind``, so the innermost line outside jax is the program's.
    """

    def compiled(x):
        return DAMAGE[damage](x.reshape(-1, x.shape[-1])).reshape(x.shape)

    faulty, sound = _identity(compiled), _identity(lambda x: x)
    forward, backward = (faulty, sound) if during == "forward" else (sound, faulty)
    ad.primitive_jvps[forward] = lambda xs, dxs: (forward.bind(*xs), backward.bind(*dxs))
    ad.deflinear2(backward, lambda cotangent, _: [backward.bind(cotangent)])
    return forward.bind


def line_in(program):
    """Where a program calls ``plant``, as ``file:line``."""
    lines, first = inspect.getsourcelines(program)
    (number,) = (first + i for i, line in enumerate(lines) if "plant(" in line)
    return f"{inspect.getsourcefile(program)}:{number}"


def healthy(x):
    return x
