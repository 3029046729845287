"""NumPy's stand-ins for jax's primitives give what XLA gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from logwatch.step import compat, host, jaxprs


def definite(x, y):
    flags = (x < y) & (x <= 0) | ~(x > 1) | (x >= y) & (x == y) | (x != 0) & lax.is_finite(y)
    cases = lax.broadcasted_iota("int32", x.shape, 1)
    return [
        *(x + y, x - y, x * y, x / y, -x, abs(x), lax.sqrt(x), jnp.square(x)),
        *(lax.max(x, y), lax.min(x, y), x.max((0, 2)), x.min(1), x.astype("float16")),
        *(lax.select(flags, x, y), lax.select_n(cases, x, y, -x), cases.astype(x.dtype)),
        *(lax.reshape(x, (4, 6), (2, 0, 1)), lax.broadcast_in_dim(x[0], (3, 5, 4), (0, 2))),
        *(lax.slice(x, (0, 1, 0), (2, 3, 4), (1, 1, 2)), x.transpose(1, 2, 0), lax.rev(x, (0, 2))),
        lax.concatenate([x, y], 1),
    ]


def wide_only(x, y):
    functions = (lax.exp, lax.exp2, lax.expm1, lax.log, lax.log1p, lax.sin, lax.cos, lax.tanh)
    return [
        *(function(x) for function in (*functions, lax.rsqrt, lax.logistic)),
        *(lax.pow(x, y), x**3, x**-2, x.sum((0, 2))),
        lax.dot_general(x, y, (((2,), (2,)), ((1,), (1,)))),
        lax.dot_general(x, y.transpose(2, 1, 0), (((2, 0), (0, 2)), ((), ()))),
    ]


def with_numpy(function, operands, is_wide):
    """Return the function's results, with NumPy for every primitive, and the primitives' names."""
    jaxpr = jax.make_jaxpr(function)(*operands).jaxpr
    values = dict(zip(jaxpr.invars, operands, strict=True))
    for eqn in jaxpr.eqns:
        taken = [
            np.asarray(atom.val, atom.aval.dtype)
            if isinstance(atom, compat.Literal)
            else values[atom]
            for atom in eqn.invars
        ]
        values[eqn.outvars[0]] = host.run(eqn, taken, is_wide=is_wide)
    names = {eqn.primitive.name for eqn in jaxprs.equations(jaxpr)}
    return [values[var] for var in jaxpr.outvars], names


def operands(dtype):
    x, y = np.random.default_rng(0).standard_normal((2, 2, 3, 4)).astype(dtype)
    x[0, 0], y[0, 0] = (np.nan, np.inf, 0, -np.inf), (1, np.inf, 0, np.nan)
    return x, y


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.float32])
def test_definite_primitives_match_xla_exactly(dtype):
    found, names = with_numpy(definite, operands(dtype), is_wide=False)
    assert set(host.DEFINITE) - names == {"add_any"}
    for ours, theirs in zip(found, jax.jit(definite)(*operands(dtype)), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours.astype("float32"), np.asarray(theirs, "float32"))


def test_wide_primitives_match_xla_in_float64():
    with compat.float64_enabled():
        found, _ = with_numpy(wide_only, operands("float64"), is_wide=True)
        for ours, theirs in zip(found, jax.jit(wide_only)(*operands("float64")), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "operand"),
    [
        (lambda x: x * x, np.float32([1, 1e-20])),
        (lambda x: x > 0, np.float32([1, 1e-40])),
        (lambda x: lax.div(x, x), np.int32([0, 1])),
        (lambda x: x.astype("int8"), np.float32([300])),
        (lax.exp, np.float32([1])),
    ],
)
def test_what_xla_does_in_its_own_way_is_left_to_it(function, operand):
    assert with_numpy(function, [operand], is_wide=False)[0] == [None]
