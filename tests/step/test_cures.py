"""Cures and reproducers, on planted faults and on the example's real one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import logwatch
from logwatch.step import cures, script
from logwatch.step.barriers import can_differentiate_barrier, with_barrier
from logwatch.step.compiler_settings import Setting, settings_for
from logwatch.step.jaxprs import equations
from logwatch.step.rewrite import InlinedStep
from logwatch.step.source import user_frame
from tests.step.corpus import planted
from tests.step.test_locate import X, load, locate, marked

EXAMPLE = Path(__file__).parents[2] / "examples/point_cloud.py"


def is_right(step, points, centre, whitening):
    truth = np.linalg.norm(np.asarray(points - centre, float) @ np.asarray(whitening).T, axis=1)
    return np.allclose(step(points, centre, whitening), truth, atol=1e-4)


@pytest.fixture(scope="module")
def real_fault():
    step, args = load(EXAMPLE).distances()
    if is_right(step, *args):
        pytest.skip(f"jax {jax.__version__} compiles the example correctly on this processor")
    return step, args, logwatch.check_step(step, *args)


def run_script(text, folder, *arguments):
    (folder / "repro.py").write_text(text)
    command = [sys.executable, "repro.py", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def shows_fault(text):
    names = {"__name__": "repro"}
    exec(text, names)
    return names["shows_fault"]()


def test_the_example_is_narrowed_to_the_three_operations_that_are_fused(real_fault):
    place = real_fault[2].place
    names = [operation.split(" = ")[1].split("(")[0] for operation in place.operations]
    assert names == ["dot_general", "square", "reduce_sum"]
    assert place.code.startswith("whitened = ")
    assert len(place.source_lines) == 3


def test_the_real_fault_is_found_in_a_scanned_module_beside_dead_code(real_fault):
    nn = pytest.importorskip("flax.linen")

    class Distance(nn.Module):
        @nn.compact
        def __call__(self, points):
            matrix = self.param("matrix", nn.initializers.ones, (3, 3))
            whitened = jnp.einsum("ij,nj->in", matrix, points)  # here
            return jnp.square(whitened).sum(axis=0), whitened.max()

    def step(matrix, clouds):
        return lax.map(lambda c: Distance().apply({"params": {"matrix": matrix}}, c)[0], clouds)

    points, _, whitening = real_fault[1]
    result = locate(step, whitening, jnp.stack([points, 2 * points]))
    assert result.source_lines[0] == marked(Distance.__call__)
    assert (len(result.place.operations), result.place.within[-1]) == (3, "scan")
    assert shows_fault(result.reproducer())


def test_each_cure_works_when_it_is_copied(real_fault):
    step, args, result = real_fault
    working = [cure for cure in result.cures if cure.works]
    assert {cure.kind for cure in working} == {"barrier", "setting"}
    assert result.cures[: len(working)] == sorted(working, key=lambda cure: cure.step_seconds)
    assert len(working) < len(result.cures)
    assert result.step_seconds
    for cure in working:
        function, edits = step.__wrapped__, cure.change.splitlines()
        if cure.kind == "barrier":
            lines, names = EXAMPLE.read_text().splitlines(), {}
            lines[int(re.search(r"\.py:(\d+)", cure.description)[1]) - 1] = f"    {edits.pop(0)}"
            exec("\n".join(lines), names)
            function = names["mahalanobis"].__wrapped__
        jitted = edits[0] if edits else "jax.jit(...)"
        cured = eval(jitted.replace("...", "f"), {"jax": jax, "f": function})
        assert is_right(cured, *args), cure


def test_the_example_s_reproducer_stands_alone(real_fault, tmp_path):
    text = real_fault[2].reproducer()
    assert "logwatch" not in text
    assert "point_cloud" not in text
    assert len(text) < 5000
    ran = run_script(text, tmp_path)
    assert (ran.returncode, ran.stdout.splitlines()[-1]) == (1, "The compiled result is WRONG.")
    assert run_script(text, tmp_path, "--help").stdout.startswith("usage:")
    cure = next(c for c in real_fault[2].cures if c.works and c.kind == "setting")
    options = cure.change.split("compiler_options=")[1][:-1]
    assert not shows_fault(text.replace("COMPILER_OPTIONS = {}", f"COMPILER_OPTIONS = {options}"))


def test_no_cure_is_claimed_where_none_works_and_an_unknown_setting_is_passed_over(monkeypatch):
    settings = [Setting("xla_of_another_version", True, ""), *settings_for("tpu", (0, 5, 0))]
    monkeypatch.setattr(cures, "settings_for", lambda *_: settings)
    fault, x = planted.plant("nan", "forward"), X.copy()
    result = logwatch.check_step(jax.jit(lambda x: fault(x) * x, donate_argnums=0), x)
    assert [(cure.kind, cure.works) for cure in result.cures] == [
        ("barrier", False),
        ("setting", False),
    ]
    assert result.notes == ["None of the 2 changes that were tried restores the result."]
    assert np.array_equal(x, X)


def test_a_change_that_mends_one_of_two_faults_is_no_cure(real_fault):
    step, args, _ = real_fault
    slight = planted.plant("one_percent_short", "forward")
    result = logwatch.check_step(jax.jit(lambda *a: (step(*a), slight(a[2]))), *args)
    assert result.cures
    assert not any(cure.works for cure in result.cures)


def test_a_setting_is_tried_only_where_it_changes_something(monkeypatch):
    def tried(options):
        return {s.name for s in settings_for("cpu", (0, 10, 2)) if s.can_change(options)}

    assert "xla_cpu_enable_fast_math" not in tried({})
    assert tried({}) - tried({"xla_backend_optimization_level": 0})
    monkeypatch.setitem(os.environ, "XLA_FLAGS", "--xla_cpu_enable_fast_math")
    assert "xla_cpu_enable_fast_math" in tried({})


def test_this_jax_takes_every_gpu_setting_that_is_listed_for_it():
    for setting in settings_for("gpu", jax.__version_info__):
        jax.jit(lambda x: x + 1, compiler_options=setting.added_to({}))(1.0)


def test_settings_depend_on_back_end_and_version(monkeypatch):
    def names(*target):
        return {setting.name for setting in settings_for(*target)}

    assert "xla_gpu_cublas_fallback" in names("gpu", (0, 10, 2)) - names("gpu", (0, 9, 0))
    assert not any("gpu" in name for name in names("cpu", (0, 10, 2)))
    monkeypatch.setitem(os.environ, "XLA_FLAGS", "--xla_disable_hlo_passes=one")
    options = Setting("xla_disable_hlo_passes", "three", "").added_to(
        {"xla_disable_hlo_passes": "two"}
    )
    assert options == {"xla_disable_hlo_passes": "one,two,three"}


@pytest.mark.skipif(not can_differentiate_barrier(), reason="this jax has no such derivative")
def test_a_barrier_goes_where_the_edited_source_would_have_it():
    def traced(wrap):
        def turn(x, _):
            return lax.sin(wrap(x @ x)), None

        return jax.make_jaxpr(jax.grad(lambda x: lax.scan(turn, x, length=2)[0].sum()))(X[:, :8])

    def names(jaxpr):
        return [eqn.primitive.name for eqn in equations(jaxpr)]

    step = InlinedStep(plain := traced(lambda x: x))
    dot = next(eqn for eqn in equations(step.jaxpr) if eqn.primitive.name == "dot_general")
    changed = with_barrier(plain.jaxpr, user_frame(step.origin(dot)))
    assert names(changed) == names(traced(lax.optimization_barrier))
    assert names(changed).count("optimization_barrier") == 2


def test_a_reproducer_holds_none_of_the_user_s_data_unless_asked(tmp_path, monkeypatch):
    secret = np.full((8, 16), 1.2345678, np.float32)
    fault = planted.plant("tile_doubled", "forward")
    # After one trial the place is the first half of the step, constants and all.
    result = locate(lambda x: fault(x * secret * 7.654321 + 31337) * x * x * x * x, X, budget=1)
    with monkeypatch.context() as patch:
        patch.setenv("XLA_FLAGS", "--xla_dump_to=hidden --xla_cpu_enable_fast_min_max=true")
        text, with_data = result.reproducer(), result.reproducer(with_data=True)
    assert "XLA_FLAGS = '--xla_cpu_enable_fast_min_max=true'" in text
    for private in ("1.23456", "7.6543", "31337", "3.1337", "base64", "test_cures", "tests/"):
        assert private not in text
    assert "31337" in with_data or "3.1337" in with_data
    assert run_script(text, tmp_path).stdout.endswith("WRONG.\n")
    names = {}
    exec(with_data, names)
    assert np.array_equal(names["make_inputs"](), [X, secret])
    assert names["shows_fault"]()


def test_a_reproducer_in_stablehlo_has_none_of_the_user_s_names(monkeypatch):
    def secret_layer(x):
        return x[::-1]

    monkeypatch.setitem(planted.DAMAGE, "named", jax.jit(secret_layer))
    text = locate(planted.plant("named", "forward"), X).reproducer()
    assert "secret" not in text
    assert "from outside jax" in " ".join(text.split())
    assert shows_fault(text)


def test_a_fault_that_needs_the_real_inputs_is_said_to(monkeypatch):
    monkeypatch.setitem(planted.DAMAGE, "rare", lambda x: jnp.where(x == 1234.5, 0, x))
    result = locate(planted.plant("rare", "forward"), X.at[2, 3].set(1234.5))
    assert result.reproducer().startswith("# The fault did NOT show")
    assert "does not show the fault with made-up inputs" in result.notes[-1]
    assert shows_fault(result.reproducer(with_data=True))


def test_common_primitives_are_written_as_python_and_a_sound_program_shows_no_fault():
    def step(x, rows):
        picked = x.astype(jnp.bfloat16)[rows].at[rows].add(1.5)
        image = lax.conv(picked[None, None], picked[None, None, :3, :3], (1, 1), "SAME")
        return jax.nn.softmax(jnp.dot(image[0, 0], x.T, precision="highest")), x.argmax(0)

    jaxpr = InlinedStep(jax.make_jaxpr(step)(X, jnp.arange(4))).jaxpr.jaxpr
    program = script.python_program(jaxpr.invars, jaxpr.eqns, jaxpr.outvars)
    inputs = script.made_up_inputs([var.aval for var in jaxpr.invars], script.MADE_UP[0])
    assert not shows_fault(script.whole_script(program, inputs, {}, found_with="", data=""))
