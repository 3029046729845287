"""The place of a fault: the fewest operations, and the user's own line."""

import importlib.util
import inspect
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import logwatch
from logwatch.step import compat
from logwatch.step.jaxprs import as_function
from logwatch.step.locate import Locator, Region
from logwatch.step.narrow import narrow
from logwatch.step.program import trace
from logwatch.step.rewrite import InlinedStep, gathered
from logwatch.step.source import user_frame
from tests.step.corpus import planted
from tests.support import SHARED

X = jnp.asarray(np.random.default_rng(0).standard_normal((8, 16)), jnp.float32)
FORWARD = planted.plant("columns_shifted", "forward")
BACKWARD = planted.plant("columns_shifted", "backward")


def locate(step, *args, **options):
    return logwatch.StepChecker(cure=False, **options).check(jax.jit(step), *args)


def marked(function):
    lines, first = inspect.getsourcelines(function)
    (number,) = (first + i for i, line in enumerate(lines) if line.endswith("# here\n"))
    return f"{inspect.getsourcefile(inspect.unwrap(function))}:{number}"


def layer(x):
    y = jnp.tanh(x)
    y = FORWARD(y)  # here
    return y * x


def test_a_second_fault_in_another_output_gets_its_line():
    def step(x):
        return layer(x), FORWARD(jnp.sin(x))  # here

    result = locate(step, X)
    assert set(result.source_lines[:2]) == {marked(layer), marked(step)}
    assert "two faults" in result.notes[0]


@jax.custom_jvp
def with_own_derivative(x):
    return layer(x)


with_own_derivative.defjvp(lambda xs, dxs: (layer(*xs), *dxs))


def sharded(x):
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("rows",))
    rows = jax.sharding.PartitionSpec("rows")
    return compat.shard_map(layer, {"mesh": mesh}, (rows,), rows)(x)


def last_turn_only(x):
    def turn(carry, index):
        return lax.cond(index == 2, layer, jnp.tanh, carry), None

    return lax.scan(turn, x, jnp.arange(3))[0]


def looped(x):
    return lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, layer(c[1])), (0, x))[1]


@pytest.mark.parametrize(
    ("inner", "within"),
    [
        (jax.jit(layer), ["jit layer"]),
        (jax.checkpoint(layer), ["remat"]),
        (with_own_derivative, ["custom_jvp_call"]),
        (last_turn_only, ["scan", "cond"]),
        (looped, ["while"]),
        (sharded, ["shard_map"]),
    ],
)
def test_a_fault_is_found_inside_a_sub_program(inner, within):
    result = locate(lambda x: inner(jnp.tanh(x)) * x, X)
    assert result.source_lines[0] == marked(layer)
    assert result.place.operations == ["f32[8,16] = relayout(f32[8,16])"]
    assert result.place.within[1:] == within
    assert result.place.code == "y = FORWARD(y)  # here"
    assert result.place.is_minimal


def test_a_fault_in_the_backward_pass_has_its_forward_line():
    def loss(x):
        y = jnp.tanh(x)
        y = BACKWARD(y)  # here
        return (y * x).sum()

    result = locate(jax.grad(jax.checkpoint(loss)), X)
    assert result.source_lines == [marked(loss)]
    assert result.place.within[-1] == "backward pass"


def test_a_cached_sub_program_does_not_lend_its_first_caller_s_line():
    library = jax.jit(FORWARD)

    def step(x):
        library(x)
        return library(jnp.tanh(x))  # here

    assert locate(step, X).source_lines == [marked(step)]


def test_a_fault_in_every_layer_is_narrowed_to_one_and_its_share_is_said():
    fault = planted.plant("one_percent_short", "forward")

    def step(x):
        for _ in range(80):
            x = x * 1.01
            x = fault(x)  # here
        return x

    result = locate(step, X)
    assert (result.source_lines, len(result.place.operations)) == ([marked(step)], 1)
    assert result.place.trials <= 16
    assert "gives 2% of the step's error" in result.notes[0]


def test_a_helper_s_line_comes_with_the_call_that_went_wrong():
    def helper(x):
        return FORWARD(x)  # here

    def step(x):
        same_columns = helper(jnp.ones_like(x))
        return same_columns * helper(x)  # here

    assert locate(step, X).source_lines == [marked(helper), marked(step)]


def test_a_scalar_argument_is_not_folded_into_the_place():
    program = trace(jax.jit(lambda x, rate: x * rate), (X, 0.5), {})
    locator = Locator(program, None, 0, None)
    assert not any(isinstance(v, compat.Literal) for e in locator.step.jaxpr.eqns for v in e.invars)
    assert np.array_equal(locator.run(Region((), (0,))), [X * 0.5])


def test_the_budget_ends_the_search_and_the_result_says_so():
    said = []
    result = locate(lambda x: layer(jnp.tanh(x * x) * x), X, budget=2, progress=said.append)
    assert result.affected == "yes"
    assert (result.place.trials, result.place.is_minimal) == (2, False)
    assert any("budget of 2 compilations ended" in note for note in result.notes)
    assert sum("finding the place" in line for line in said) == 2

    result = locate(layer, X, budget=0)
    assert (result.affected, result.place, result.source_lines) == ("yes", None, [])


# Not by the fixture, whose tests may not skip for another reason.
@pytest.mark.skipif(not SHARED.is_dir(), reason="the known cases in ../shared are not here")
def test_a_real_miscompile_gets_its_line_and_a_cure():
    step, args = load(SHARED / "cases/steps.py").real_miscompile()
    with jax.disable_jit():
        plain = step(*args)
    if np.allclose(step(*args), plain, atol=1e-3):
        pytest.skip(f"jax {jax.__version__} compiles it correctly on this processor")
    result = logwatch.check_step(step, *args)
    assert "jnp.square(frame @ velocity)" in result.place.code
    assert result.cures[0].works


@pytest.mark.parametrize("culprits", [(0,), (999,), (499, 500), (3, 700, 701), (10, 400, 990)])
def test_narrowing_needs_few_trials(culprits):
    tried = set()

    def fails(operations):
        tried.add(operations)
        return set(culprits) <= set(operations)

    producers = [[i - 1] if i else [] for i in range(1000)]
    *_, last = narrow(tuple(range(1000)), fails, producers)
    assert last == culprits
    assert len(tried) <= 25 * len(culprits)


def test_gathering_any_operations_keeps_the_result():
    def step(x):
        a = jnp.tanh(x)
        b = a * x
        return jnp.tanh(b) * a, b

    jaxpr = InlinedStep(jax.make_jaxpr(step)(X)).jaxpr.jaxpr
    for size in (1, 2, 3):
        for chosen in itertools.combinations(range(4), size):
            eqns, start = gathered(jaxpr.eqns, chosen)
            assert eqns[start : start + size] == [jaxpr.eqns[i] for i in chosen]
            assert np.array_equal(as_function(eqns, jaxpr.invars, jaxpr.outvars)(X), step(X))


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def line_of(step):
    return str(user_frame([jax.make_jaxpr(step)(X).eqns[0]]))


def test_installed_code_is_the_user_s_only_if_the_step_is_in_it_or_it_came_from_a_folder(tmp_path):
    site = tmp_path / "site-packages"
    (site / "mine-1.dist-info").mkdir(parents=True)
    for name, text in {"direct_url.json": "{}", "INSTALLER": "pip", "RECORD": "mine.py,,"}.items():
        (site / "mine-1.dist-info" / name).write_text(text)
    for name in ("mine", "theirs", "job"):
        (site / f"{name}.py").write_text("def call(f):\n    return lambda x: f(x)\n")
    mine, theirs, job = (load(site / f"{name}.py").call for name in ("mine", "theirs", "job"))

    def script(x):
        return theirs(lax.sin)(x)  # here

    assert line_of(script) == marked(script)
    assert line_of(job(theirs(lax.sin))) == f"{site / 'job.py'}:2"
    assert line_of(lambda x: mine(theirs(lax.sin))(x)) == f"{site / 'mine.py'}:2"


def test_a_line_in_optax_is_not_given():
    optax = pytest.importorskip("optax")

    def step(x):
        return optax.l2_loss(x)  # here

    assert line_of(step) == marked(step)
