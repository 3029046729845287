"""``check_step``'s verdict on small programs, one for each way of being fooled."""

import functools
import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from jax.interpreters import mlir

import logwatch
from logwatch.step import interpreter, lockstep, program, trial

check = logwatch.StepChecker(locate=False, cure=False).check


def normal(*shape, dtype="float32", seed=0):
    """Most tests use one shape, so that they share their compiled primitives."""
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape or (32, 32)), dtype)


def same(x):
    return x


def identity(compiled=same, alone=same):
    """An identity that does one thing inside a compiled program, and another by itself."""
    primitive = Primitive("identity")
    primitive.def_impl(alone)
    primitive.def_abstract_eval(same)
    mlir.register_lowering(primitive, mlir.lower_fun(compiled, multiple_results=False))
    return primitive.bind


def short(x):
    return x * 0.9


def short_unless_wide(x):
    return x if x.dtype == np.float64 else short(x)


def one_step_up(x):
    """Differs from the identity as another order of operations might."""
    return jnp.nextafter(x, jnp.inf)


def test_a_fault_is_reported_for_the_outputs_that_it_reaches():
    def step(x, *, scale):
        return {"good": jnp.tanh(x), "bad": [identity(short)(x @ x) * scale]}

    result = check(jax.jit(step), normal(), scale=2.0)
    assert (result.affected, result.wrong_side, bool(result)) == ("yes", "compiled", False)
    (leaf,) = result.off_leaves
    assert leaf.path == "out['bad'][0]"
    assert leaf.compiled.rms == pytest.approx(0.1 * leaf.scale, rel=1e-3)
    assert leaf.plain.rms < 1e-6 * leaf.scale
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["schema"] == 1


def test_one_wrong_element_does_not_drown_in_a_large_leaf():
    wrong = identity(lambda x: x.at[5, 7].add(0.25))
    (leaf,) = check(lambda x: wrong(x * 1.1), normal(256, 256, dtype="bfloat16")).off_leaves
    assert leaf.rms_ratio < leaf.rms_limit
    assert leaf.wrong_elements == 1


def test_a_mask_does_not_hide_the_values_beside_it():
    def step(x, wrong):
        return jnp.where(x > 0, -1e30, wrong(x * 1.1))

    assert check(step, normal(), same).affected == "no"
    assert check(step, normal(), identity(short)).affected == "yes"


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_large_values_do_not_hide_a_fault_in_small_ones(dtype):
    def step(x, wrong):
        return jnp.where(x > 0, x * 1.1e4, wrong(x * 1.1e-4))

    assert check(step, normal(dtype=dtype), same).affected == "no"
    (leaf,) = check(step, normal(dtype=dtype), identity(lambda x: x / 2)).off_leaves
    assert leaf.worst_ratio < leaf.rms_limit
    assert "small values" in leaf.reason


@pytest.mark.parametrize(("roundings", "verdict"), [(1, "no"), (2.2, "unknown"), (4, "yes")])
def test_an_output_near_its_limit_is_not_cleared(roundings, verdict):
    def step(x, change):
        return change(x * 1.1).astype("bfloat16")

    x = normal()
    (leaf,) = check(step, x, same).leaves
    excess = (roundings**2 - 1) ** 0.5 * leaf.yardstick.rms / leaf.scale
    assert check(step, x, identity(lambda x: x * (1 + excess))).affected == verdict


def test_a_nan_that_rounding_can_make_is_no_proof():
    def step(x, change):
        return jnp.arccos(change(x * 0.5))

    assert check(step, jnp.full((32, 32), 2.0), identity(one_step_up)).affected == "unknown"
    assert check(step, jnp.full((32, 32), 1.0), identity(lambda x: x + 1)).affected == "yes"


def test_an_output_that_is_mostly_rounding_is_named():
    def step(x):
        return x @ x, jax.lax.fori_loop(0, 60, lambda _, x: 4 * x * (1 - x), abs(x[0]) / 5)

    assert "so much of out[1] that a fault may not show" in check(jax.jit(step), normal()).notes[0]


def test_a_scalar_is_not_blamed_for_the_plain_runs_luck():
    def step(x):
        return identity(one_step_up)(x * 3) - x * 3  # exactly 0 in the plain run

    assert check(step, jnp.float32(0.7)).affected == "no"
    assert check(lambda x: identity(short)(x * 3), jnp.float32(0.7)).affected == "yes"


@pytest.mark.parametrize(
    ("compiled", "verdict"), [(short_unless_wide, ("yes", "both")), (same, ("no", "plain"))]
)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_primitive_that_is_wrong_by_itself_is_no_yardstick(compiled, verdict, dtype):
    wrong = identity(compiled, alone=short_unless_wide)
    result = check(lambda x: wrong(x @ x), normal(dtype=dtype))
    assert (result.affected, result.wrong_side) == verdict
    assert [operation.primitive for operation in result.wrong_alone] == ["identity"]
    assert "test_verdict.py:" in result.wrong_alone[0].source_line


HEALTHY = {
    "casts": lambda x: x.astype(jnp.float8_e4m3fn).astype("float32") @ x,
    "reduce_precision": lambda x: jax.lax.reduce_precision(x @ x, 8, 3),
    "overflow": lambda x: (x * 5e4).astype("float16"),
    "random": lambda x: x * jax.random.normal(jax.random.key(1), (32,), "bfloat16"),
    "bitcast": lambda x: jax.lax.bitcast_convert_type(x @ x, "int32"),
    "cancelling": lambda x: (x - x.mean(0)).sum(0).astype("bfloat16") + x[0],
    "some_nan": lambda x: jnp.log(x),
    "complex": lambda x: jnp.fft.rfft(x) * 2,
    "solve": lambda x: jnp.linalg.solve(x, x[0]),
    "scatter": lambda x: x.at[jnp.array([1, 1, 2])].add(x[:3] * 1.1),
    "nan_metric": lambda x: (x * 1.1, (x[0, 0] * 0) / 0),
    "device_put": lambda x: jax.device_put(x * 1.1),
    "float0": lambda x: jax.grad(lambda p: (p[0] ** 3).sum(), allow_int=True)((x, 2)),
    "empty": lambda x: (x[:0] * 2, x * 2, 3, None),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_what_the_user_chose_is_no_fault(name):
    result = check(jax.jit(HEALTHY[name]), normal())
    assert (result.affected, result.wrong_side) == ("no", "none"), result.to_dict()


DECISIONS = {
    "threshold": lambda x: jnp.where(x > 3, 100.0, x),
    "argmax": lambda x: x.argmax(-1),
    "top_k": lambda x: jax.lax.top_k(x, 2),
    "argsort": lambda x: x.argsort(-1),
    "floor": lambda x: jnp.floor(x),
    "to_integer": lambda x: x.astype("int8"),
    "sign": lambda x: jnp.sign(x - 3),
    "in_scan": lambda x: jax.lax.map(lambda row: row.argmax(), x),
}


def tied(decide, change):
    """A step whose compiled run changes some of the values, which all tie at about 3."""
    moved = identity(lambda x: x.at[::2, 5].set(change(x[::2, 5])))
    return lambda x: decide(moved(x * 3))


def nudge(x):
    return one_step_up(one_step_up(x))


def ties(decision):
    return jnp.full((32, 32), 1 - 2**-24 if decision in ("floor", "to_integer") else 1, "float32")


@pytest.mark.parametrize("name", DECISIONS)
def test_a_tie_may_go_either_way_but_nothing_else_may(name):
    step, x = tied(DECISIONS[name], nudge), ties(name)
    assert not np.array_equal(*(jax.tree.leaves(f(x))[-1] for f in (step, jax.jit(step))))
    assert check(step, x).affected == "no"
    assert check(tied(DECISIONS[name], lambda x: x + 9), normal()).affected == "yes"


def test_a_small_fault_that_only_moves_choices_is_not_cleared():
    def step(change):
        return lambda x: identity(change)(x * 1.1).argmax(-1)

    x = normal(1024, 32, dtype="bfloat16")
    assert check(step(same), x).affected == "no"
    result = check(step(lambda x: x.at[:, ::2].multiply(0.96)), x)
    assert (result.affected, "Return the values" in result.reason) == ("unknown", True)


def test_ties_that_cannot_be_read_give_no_false_alarm_and_hide_no_fault(monkeypatch):
    monkeypatch.setattr(trial, "observe", lambda *_: 1 / 0)
    threshold = DECISIONS["threshold"]
    assert check(tied(threshold, nudge), ties("threshold")).affected != "yes"
    assert check(tied(threshold, lambda x: x + 1.5), normal()).affected == "yes"


def test_an_update_that_magnifies_rounding_is_judged_from_the_compiled_gradient():
    def step(x, change):
        gradient = change(x * 3) - x * 3 + jnp.where(x > 2.9, 0, x)
        return gradient, gradient / (abs(gradient) + 1e-12)

    assert check(step, normal(), identity(one_step_up)).affected == "no"
    assert len(check(step, normal(), identity(short)).off_leaves) == 2


def test_integers_keys_and_nan_must_match():
    def step(x, key):
        count = identity(lambda n: n + 1)(jnp.int32(3))
        return count, jax.random.fold_in(key, count), key, identity(lambda x: x / 0)(x)

    leaves = check(step, normal(), jax.random.key(0)).leaves
    assert [leaf.status for leaf in leaves] == ["off", "off", "ok", "off"]
    assert leaves[3].non_finite == 32 * 32


def with_custom_derivative(f, x):
    custom = jax.custom_vjp(f)
    custom.defvjp(lambda x: (f(x), None), lambda _, cotangent: (cotangent,))
    return custom(x)


def with_mutable_array(f, x):
    if not hasattr(jax, "new_ref"):
        pytest.skip("this jax has no mutable arrays")
    held = jax.new_ref(x)
    held[...] += f(x * 1.1)
    return held[...]


NESTINGS = {
    "jit": lambda f, x: jax.jit(f)(x),
    "scan": lambda f, x: jax.lax.scan(lambda c, r: (c + r, f(c)), x[0], x, reverse=True)[1],
    "while": lambda f, x: jax.lax.while_loop(lambda c: c.max() < 99, lambda c: f(c * 3), x),
    "batched_while": lambda f, x: jax.vmap(
        lambda r: jax.lax.while_loop(lambda c: c.max() < 99, lambda c: c * 3, r)
    )(f(x)),
    "cond": lambda f, x: jax.lax.cond(x.max() > 0, f, jnp.cos, x),
    "remat": lambda f, x: jax.checkpoint(f)(x),
    "custom_vjp": with_custom_derivative,
    "mutable_array": with_mutable_array,
}


@pytest.mark.parametrize("name", NESTINGS)
def test_sub_programs_are_entered(name):
    assert check(NESTINGS[name], identity(), normal()).affected == "no"
    assert check(NESTINGS[name], identity(short), normal()).affected == "yes"


def test_what_hides_a_fault_gives_unknown():
    def chaos(x):
        return jax.lax.fori_loop(0, 60, lambda _, x: 4 * x * (1 - x), abs(x) / 5)

    for step in (lambda x: x * jnp.nan, lambda x: None, lambda x: (x * 0) @ x, chaos):
        result = check(step, normal())
        assert (result.affected, result.wrong_side) == ("unknown", "unknown")


def test_a_failure_of_the_plain_run_gives_unknown():
    result = check(identity(alone=lambda x: 1 / 0), normal())
    assert result.affected == result.leaves[0].status == "unknown"
    assert "ZeroDivisionError" in result.unchecked[0]


def test_callbacks_are_taken_on_trust_and_effects_are_not_multiplied():
    from jax.experimental import io_callback

    printed, drawn = [], []

    def draw():
        drawn.append(1)
        return np.float32(len(drawn))

    def step(x):
        jax.debug.callback(printed.append, x)
        return jax.pure_callback(np.sin, x, x * 3) * 3

    result = check(step, normal())
    assert (result.affected, len(printed)) == ("no", 1)
    assert [operation.primitive for operation in result.trusted] == ["pure_callback"]
    assert check(lambda x: jax.pure_callback(np.sin, x, x), normal()).affected == "unknown"
    result = check(lambda x: x * io_callback(draw, x[0, 0]), normal())
    assert (result.affected, len(drawn)) == ("unknown", 2)


@pytest.mark.parametrize("options", [None, {"xla_cpu_enable_fast_min_max": True}])
def test_the_users_jit_is_run_as_it_is_and_their_arrays_survive(options):
    @functools.partial(jax.jit, static_argnames="how", donate_argnums=0, compiler_options=options)
    def step(state, rate, how):
        return [getattr(jnp, how)(state[0]) * rate.astype("float32"), state[1]]

    state, before = [normal(), normal()], dict(jax.config.values)
    assert program.trace(step, (state, 0.5), {"how": "sin"}).compiler_options == (options or {})
    assert check(step, state, 0.5, how="sin").affected == "no"
    assert check(functools.partial(step, state, how="sin"), 0.5).affected == "no"
    if not options:
        assert check(lambda: step(state, 0.5, "sin")).affected == "no"
    assert all(np.array_equal(array, normal()) for array in state)
    assert jax.config.values == before


def test_flax_variables_are_outputs_only_if_the_step_updates_them():
    nnx = pytest.importorskip("flax.nnx")

    def double(state):
        return jax.tree.map(lambda x: x * 1.1, state)

    def update(first, second):
        first[...] = first[...] * second[...]

    first, second = nnx.Param(normal()), nnx.Param(normal())
    result = check(jax.jit(double, donate_argnums=0), {"w": first})
    assert (result.affected, [leaf.path[:8] for leaf in result.leaves]) == ("no", ["out['w']"])
    result = check(update, first, second)
    assert (result.affected, [leaf.path[:7] for leaf in result.leaves]) == ("no", ["args[0]"])
    assert np.array_equal(first[...], normal())


def test_values_are_dropped_after_their_last_use():
    counts = []

    def count(x):
        counts.append(sum(array.shape == (3, 11) for array in jax.live_arrays()))
        return x

    def step(x):
        for _ in range(20):
            x = jax.jit(jnp.sin)(x)
        return identity(alone=count)(x)

    interpreter.run_plain(program.trace(jax.jit(step), (normal(3, 11),), {}))
    assert counts == [2]


def test_what_cannot_be_checked_gets_a_clear_message(monkeypatch):
    def branches(x):
        return x if x.sum() > 0 else -x

    def refused(message, *call):
        with pytest.raises(logwatch.LogwatchError, match=message):
            check(*call)

    def no_memory(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    refused("branches cannot be traced .TracerBool", branches, normal())
    refused("must be a function", 3)
    refused("already compiled", jax.jit(same).lower(normal()).compile(), normal())
    (gone := normal()).delete()
    refused("has been deleted", jnp.sin, gone)
    with jax.disable_jit():
        refused("jit is disabled", jnp.sin, normal())
    monkeypatch.setattr(lockstep.Lockstep, "_wide", no_memory)
    refused("does not fit in memory", jnp.sin, normal())
    monkeypatch.setitem(sys.modules, "jax", None)
    refused("needs jax", jnp.sin, 1.0)


def on_four_devices():
    """Runs in a process of its own, because the number of devices is fixed when jax starts."""
    from jax.extend.mlir.dialects import stablehlo as hlo
    from jax.sharding import NamedSharding, PartitionSpec

    from logwatch.step import compat

    rows = PartitionSpec("data")
    plain_mesh = jax.sharding.Mesh(np.array(jax.devices()), ("data",))
    for mesh in (plain_mesh, jax.make_mesh((4,), ("data",))):

        def step(x, change, mesh=mesh):
            def part(x):
                x = jax.lax.cond(jax.lax.axis_index("data") == 1, jnp.negative, same, x)
                return jax.lax.psum(jnp.where(change(x * 3) > 3, 100.0, x), "data")

            return compat.shard_map(part, {"mesh": mesh}, rows, rows)(x) + jnp.ones(32)

        x = jax.device_put(jnp.ones((32, 32)), NamedSharding(mesh, rows))
        for change, expected in ((same, "no"), (nudge, "no"), (lambda x: x + 1, "yes")):
            given = x if expected == "no" else x * 0.9
            result = check(step, given, identity(change))
            assert (result.affected, result.device_count) == (expected, 4), result.to_dict()
            assert len(result.notes) == 1, result.notes

    if hasattr(jax, "set_mesh"):

        def checked(x, change):
            x = jax.lax.with_sharding_constraint(x * 1.1, rows)
            summed = jax.shard_map(
                lambda x: jax.lax.psum(change(x), "data"), in_specs=rows, out_specs=PartitionSpec()
            )
            return summed(x)

        with jax.set_mesh(plain_mesh):
            assert check(checked, normal(), same).affected == "no"
            assert check(checked, normal(), identity(short)).affected == "yes"

    # A stand-in for a fault of the partitioner: one of jax's own primitives goes wrong, in every
    # type, whenever it is compiled for several devices.
    def reversed_wrongly(context, x, *, dimensions):
        is_partitioned = context.module_context.axis_context.num_devices > 1
        return [x if is_partitioned else hlo.reverse(x, mlir.dense_int_array(dimensions))]

    mlir.register_lowering(jax.lax.rev_p, reversed_wrongly)
    for dtype in ("float32", "int32"):
        x = jax.device_put((normal() * 9).astype(dtype), NamedSharding(plain_mesh, rows))
        result = check(lambda x: jax.lax.rev(x, (0,)), x)
        assert (result.affected, result.wrong_side) == ("yes", "both"), result.to_dict()


def test_shard_map_is_entered_with_its_collectives_branches_and_ties(request):
    script = f"import {__name__} as tests; tests.on_four_devices()"
    env = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    root = request.config.rootpath
    done = subprocess.run([sys.executable, "-c", script], env=env, cwd=root, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
