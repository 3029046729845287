"""Verdicts on failed assertions: the public logs, generated failures, and each rule's edge."""

import json
import math
import subprocess
import sys
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import logwatch
from logwatch.group.merge import group
from logwatch.group.tally import Tally
from logwatch.judge.describe import describe
from logwatch.model.comparison import Comparison
from logwatch.model.fields import parse_fields
from logwatch.model.report import Location
from logwatch.model.source import Writer
from logwatch.report.render import render_text
from logwatch.report.view import phrases
from tests.support import EXAMPLE
from tests.synthetic import assertion_cases as generated
from tests.synthetic.assertion_cases import TYPES, as_pytest
from tests.synthetic.small_faults import MISTAKEN
from tests.verification.support import need

RNG = np.random.default_rng(0)
NORMAL = RNG.standard_normal((8, 8)).astype(np.float32)
NOISE = RNG.standard_normal((8, 8)).astype(np.float32)


def message(actual, expected, check=np.testing.assert_allclose, **options):
    with pytest.raises(AssertionError) as raised:
        check(actual, expected, **options)
    return str(raised.value)


def report_on(fields, samples=()):
    tally = Tally()
    columns = tuple(zip(*samples, strict=True)) or ((), (), ())
    tally.add(Comparison(1, Writer(), "", *columns, parse_fields({"source": "mine", **fields})))
    (kernel,) = group(tally.take_blocks())
    return describe(kernel, Location("job.log", 1))


def test_the_public_logs_give_their_figures_and_no_wrong_verdict(shared):
    folder = shared / "logs" / "other"
    numbered = decided = 0
    for entry in json.loads((folder / "index.json").read_text()):
        report = logwatch.explain(folder / entry["file"]).to_dict()
        assert report["totals"]["comparisons"] == entry["findings"]
        kernels = sorted(report["kernels"], key=lambda kernel: kernel["first_seen"]["line"])
        for kernel, case in zip(kernels, entry["cases"], strict=True):
            error, kind = kernel["error"], kernel["verdict"]["kind"]
            assert kernel["name"] == case["id"]
            assert kind in (case["truth"], "undetermined"), case["id"]
            if case["max_abs"] is not None or not kernel["samples"]:
                assert (error["max_abs"], error["max_rel"]) == (case["max_abs"], case["max_rel"])
            counts = error["failing"] or {}
            assert (counts.get("count"), counts.get("among")) == (case["mismatched"], case["total"])
            coarse = ("finite_difference", "rounded_inputs", "running_sum")
            is_coarse = kernel["verdict"]["patterns"][0] in coarse
            is_cleared = kind == "rounding" and not is_coarse
            assert kernel["at_risk"] == ("no" if is_cleared else "unknown")
            assert kernel["next_steps"]
            numbered += kernel["verdict"]["patterns"] != ["no_values"]
            decided += kind != "undetermined"
    # A right bf16 matmul prints what a wrong factor does, and one gradient check is too noisy.
    assert numbered - decided == 2


def test_reports_on_the_public_logs_do_not_speak_of_xla(shared):
    for log in (shared / "logs" / "other").glob("*.log"):
        text = render_text(logwatch.explain(log), everything=True, width=10_000)
        for word in ("XLA", "autotuning", "first ten", "dump", "None"):
            assert word not in text, log.name


@pytest.mark.parametrize("library", ["numpy", "torch", "mlx"])
def test_generated_failures_get_no_wrong_verdict(library, tmp_path):
    need(library)
    results = generated.judged(generated.cases(range(200), [library]), tmp_path)
    outcomes = {case.seed: generated.outcome(case, kernel) for case, kernel in results}
    assert [seed for seed, outcome in outcomes.items() if outcome == "wrong"] == []
    assert list(outcomes.values()).count("right") > len(results) * (
        0.1 if library == "torch" else 0.3
    )
    for case, kernel in results:
        assert bool(kernel.suggested_tolerance) == (kernel.verdict.kind == "rounding")
        if tolerance := kernel.suggested_tolerance:
            assert generated.passes(case, tolerance)
            assert not generated.passes(case, tolerance, 1.1 * case.expected.astype(float))
            assert phrases.tolerance(tolerance) in kernel.next_steps[0]


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("name", ["bf16", "f16", "f32"])
def test_small_faults_are_never_cleared(library, name, explain_log):
    need(library)
    x = np.random.default_rng(1).standard_normal((32, 256)).astype(TYPES[name]).astype(np.float32)

    def norm(count=256, epsilon=1e-6):
        return x / np.sqrt((x * x).sum(1, keepdims=True) / count + epsilon)

    pairs = [(mistaken(x), due(x)) for due, mistaken in MISTAKEN]
    pairs += [(norm(count=255), norm()), (norm(epsilon=1e-3), norm())]
    pairs += [(x * np.float32(factor), x) for factor in (0.997, 1.004, 1.006, 1.01)]
    pairs += [(norm(epsilon=1e-5), norm())] * (name == "f32")
    messages = []
    for pair, steps in product(pairs, (0.1, 1.25, 2.5, 4)):
        rtol = steps * float(ml_dtypes.finfo(TYPES[name]).eps) / 2
        for atol in (rtol, 1e-5):
            try:
                generated.compare(library, *(one.astype(TYPES[name]) for one in pair), rtol, atol)
            except AssertionError as error:
                messages.append(as_pytest(f"test_{len(messages)}", error))
    kernels = explain_log("".join(messages)).kernels
    assert len(kernels) == len(messages) > 60
    assert [k.name for k in kernels if k.verdict.kind == "rounding" or k.suggested_tolerance] == []
    assert {kernel.at_risk for kernel in kernels} == {"unknown"}


@pytest.mark.parametrize("size", [8, 16, 64])
@pytest.mark.parametrize("eight_bits", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_quantised_inputs_are_no_bug(eight_bits, size, explain_log):
    messages = []
    for seed in range(20):
        a, b = np.random.default_rng(seed).standard_normal((2, size, size), np.float32)
        coarse = a.astype(eight_bits).astype(np.float32) @ b.astype(eight_bits).astype(np.float32)
        messages.append(as_pytest(f"test_{seed}", message(coarse, a @ b, rtol=1e-4)))
    assert {k.verdict.kind for k in explain_log("".join(messages)).kernels} == {"undetermined"}


@pytest.mark.parametrize("size", [8, 64])
def test_a_lost_term_of_that_size_shows_in_its_rows(size, explain_log):
    rng = np.random.default_rng(3)
    a, b = (rng.standard_normal(shape, np.float32) for shape in ((size, 300), (300, size)))
    text = message(a[:, :-1] @ b[:-1], a @ b, rtol=1e-4)
    verdict = explain_log(as_pytest("test_mm[fp8]", text)).kernels[0].verdict
    assert (verdict.kind, "in proportion" in verdict.reason) == ("bug", True)


@pytest.mark.parametrize(
    ("name", "rtol", "atol", "kind"),
    [
        ("test_mm", "1.3e-06", "1e-05", "bug"),
        ("test_mm[fp8]", "1.3e-06", "1e-05", "undetermined"),
        ("test_mm", "1.3e-06", "0.1", "undetermined"),
    ],
)
def test_without_values_only_the_tolerance_rules_out_8_bits(name, rtol, atol, kind, explain_log):
    text = (
        "Tensor-likes are not close!\n\nMismatched elements: 470 / 512 (91.8%)\n"
        f"Greatest absolute difference: 1.3677318096160889 at index (1, 2) (up to {atol} allowed)\n"
        f"Greatest relative difference: 830.182800292969 at index (3, 4) (up to {rtol} allowed)"
    )
    assert explain_log(as_pytest(name, text)).kernels[0].verdict.kind == kind


def test_a_message_that_was_cut_before_its_maxima_is_not_cleared(explain_log):
    noisy = NORMAL + 2e-7 * NOISE
    noisy[-1, -1] += 1
    text = message(noisy, NORMAL).partition("Max absolute")[0]
    assert explain_log(as_pytest("test_it", text)).kernels[0].verdict.kind == "undetermined"


def narrow(values, name="bf16"):
    return values.astype(TYPES[name]).astype(np.float32)


def with_one(values, value):
    return np.where(np.arange(values.size).reshape(values.shape) == 3, value, values)


TABLE = np.arange(1000, dtype=np.int32)
LARGE = RNG.standard_normal((128, 256)).astype(np.float32)
ONE_ROW = np.float32(1.093374) ** (np.arange(8)[:, None] < 1)
LEVEL = 1 + NORMAL / 100
ROWS = {
    "f32 noise": (NORMAL + 2e-7 * NOISE, NORMAL, "rounding", "within_rounding"),
    "f32 noise, large": (1e6 * NORMAL + 0.2 * NOISE, 1e6 * NORMAL, "rounding", "within_rounding"),
    "wrong, small": (1e-3 * NOISE, 1e-3 * NORMAL, "bug", "beyond_rounding"),
    "widened bf16": (narrow(LARGE), LARGE, "rounding", "within_rounding"),
    "widened f16": (LARGE + 8, narrow(LARGE + 8, "f16"), "rounding", "within_rounding"),
    "a fault below the last place": (narrow(NORMAL * 1.0002), NORMAL, "undetermined", "between"),
    "absorbed": (narrow(NORMAL / 20 + 100) - 100, narrow(NORMAL / 20), "undetermined", "zeros"),
    "one row's divisor": (LARGE[:8, :64] * ONE_ROW, LARGE[:8, :64], "undetermined", None),
    "every row's divisor": (LARGE * ONE_ROW[0], LARGE, "bug", "constant_ratio"),
    "TF32 or a small bug": (NORMAL + 3e-4 * NOISE, NORMAL, "undetermined", "between"),
    "small bug in bf16": (narrow(NORMAL + 0.05 * NOISE), narrow(NORMAL), "undetermined", "between"),
    "sign": (-NORMAL, NORMAL, "bug", "sign_flip"),
    "divisor": (NORMAL * 64 / 63, NORMAL, "bug", "constant_ratio"),
    "offset": (NORMAL + 0.02, NORMAL, "bug", "constant_offset"),
    "zeros": (0 * NORMAL, NORMAL, "bug", "zeros"),
    "one element": (with_one(NORMAL, 9), NORMAL, "bug", "few_far_off"),
    "where 0 is due": (with_one(NORMAL + 2e-7 * NOISE, 9), with_one(NORMAL, 0), "bug", None),
    "beside a mask": (with_one(NOISE, -1e9), with_one(NORMAL, -1e9), "bug", None),
    "NaN": (with_one(NORMAL, np.nan), NORMAL, "bug", "nan"),
    "overflow": (with_one(NORMAL, np.inf), with_one(NORMAL, 66e3), "undetermined", "overflow"),
    "integers": (TABLE + 1, TABLE, "bug", "integers"),
    "a tie": (with_one(TABLE, 4), TABLE, "undetermined", "integers"),
    "residue": (1e-8 * NOISE, 1e-8 * NORMAL, "undetermined", "near_zero"),
    "cancelled": ((NORMAL / 4 + 2**22) - 2**22, NORMAL / 4, "undetermined", "coarse_values"),
    "stalled": (0 * NORMAL + 256, NORMAL + 1024, "undetermined", "steady_shortfall"),
    "n - 1": (LEVEL * np.float32(256 / 255), LEVEL, "undetermined", "between"),
    "an epsilon": (NORMAL * np.float32(1 - 2**-21), NORMAL, "undetermined", "between"),
    "bf16 a last place apart": (
        narrow(NORMAL + 3e-3 * NOISE),
        narrow(NORMAL),
        "undetermined",
        "between",
    ),
    "widened bf16, and n - 1": (narrow(NORMAL * 1.002), NORMAL, "undetermined", None),
    "0 is due": (2e-8 * NOISE, 0 * NOISE, "undetermined", "near_zero"),
    "a divisor for each row": (
        NORMAL * (1 + NOISE[:, :1] / 25),
        NORMAL,
        "undetermined",
        "ratio_by_row",
    ),
    "shapes": (NORMAL[:3], NORMAL, "bug", "shape_mismatch"),
}


@pytest.mark.parametrize("row", ROWS)
def test_rules(row, explain_log):
    actual, expected, kind, pattern = ROWS[row]
    (kernel,) = explain_log(as_pytest("test_it", message(actual, expected))).kernels
    assert kernel.verdict.kind == kind
    assert pattern in (None, *kernel.verdict.patterns)
    sides = {"widened bf16": "candidate", "widened f16": "reference", "NaN": "candidate"}
    assert kernel.verdict.wrong_side == sides.get(row, "unknown")


def test_gradient_checks(explain_log):
    need("jax")
    import jax
    from jax.test_util import check_grads

    def verdict(function, x):
        text = message(function, (x,), check_grads, order=1, modes=["fwd"])
        return explain_log(as_pytest("test_it", text)).kernels[0].verdict

    def sine(factor):
        wrong = jax.custom_jvp(jax.numpy.sin)
        wrong.defjvp(lambda x, t: (wrong(*x), factor * jax.numpy.cos(*x) * t[0]))
        return wrong

    assert verdict(sine(-1), NORMAL[0]).kind == verdict(sine(2), NORMAL[0]).kind == "bug"
    assert verdict(sine(1.04), NORMAL[0]).kind != "rounding"
    noisy = verdict(lambda x: (x + 30) ** 2, NORMAL[0, :4])
    assert (noisy.kind, noisy.wrong_side) == ("rounding", "reference")
    assert verdict(lambda x: x * x + 1e5, NORMAL[0]).kind != "bug"
    assert verdict(jax.numpy.sin, 1000 * NORMAL[0]).kind != "bug"
    assert verdict(lambda x: jax.lax.stop_gradient(x) ** 2, NORMAL[0]).kind == "bug"
    assert verdict(sine(2 + abs(NOISE[0])), NORMAL[0]).kind == "bug"


@pytest.mark.parametrize(
    ("figures", "kind"),
    [
        ((2080, 4096, 4.0937371253967285, "inf", 1.3e-6, 1e-5), "bug"),
        ((32, 32, 0.021730661392211914, 0.015873145312070847, 1.3e-6, 1e-5), "undetermined"),
        ((717, 1024, 2.4401234567891234e-05, 0.0019912345678912345, 1e-7, 1e-7), "undetermined"),
        ((685, 4096, 0.00048828125, 1.5712890625, 1e-3, 1e-5), "undetermined"),
        ((31, 2048, 2.288818359375e-05, 0.0007113217725418508, 1.3e-6, 1e-5), "rounding"),
        ((90, 262144, 0.03125, 0.0009737014770507812, 1e-4, 1e-4), "rounding"),
        ((9000, 262144, 0.03125, 0.0009737014770507812, 1e-4, 1e-4), "undetermined"),
    ],
)
def test_figures_of_torch(figures, kind):
    names = ("failing", "elements", "max_abs", "max_rel", "rtol", "atol")
    fields = dict(zip(names, map(str, figures), strict=True))
    assert report_on(fields | {"source": "torch"}).verdict.kind == kind


@pytest.mark.parametrize(
    ("lines", "kinds"),
    [
        ("A first = 0.3123461 max abs error = 1.1444092e-05 FAIL", ["undetermined"]),
        ("A first = 0.7123461 max abs error = 1.1920929e-07 FAIL", ["rounding"]),
        ("A first = 1.234567 max abs error = 0\nB first = 0.0 max abs error = 2.81 FAIL", ["bug"]),
        (
            "A first = 0.1234567 max abs error = 0\nB first = 987.6543 max abs error = 0.05 FAIL",
            ["undetermined"],
        ),
        ("A first = 0.3123461 max abs error = 0.11444092 FAIL", ["undetermined"]),
        ("Max absolute error: 3.8146973e-06\nallclose: False", ["undetermined"]),
        ("residual add: max abs error = 0.53 FAIL", ["undetermined"]),
        ("Max absolute error: 2.13\nR2: 0.93", []),
        ("max abs diff: 3.2e-06\nExport succeeded", []),
        ("test_it (m.Case.test_it) ... max abs error = 0.53\nFAIL", []),
        ("test_it (m.Case.test_it) ... max abs error = 0.53, allclose = False", ["undetermined"]),
        ("Converged. max abs diff = 1e-9", []),
    ],
)
def test_printouts(lines, kinds, explain_log):
    assert [kernel.verdict.kind for kernel in explain_log(f"{lines}\n").kernels] == kinds


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"max_abs": "3e-5", "max_rel": "2e-7"}, "rounding"),
        ({"max_abs": "0.25", "max_rel": "0.003", "dtype": "bfloat16"}, "undetermined"),
        ({"max_abs": "0.25", "max_rel": "0.003"}, "undetermined"),
        ({"max_abs": "40", "max_rel": "900"}, "undetermined"),
        ({"max_abs": "nan"}, "bug"),
    ],
)
def test_a_users_format_with_maxima_alone(fields, kind):
    assert report_on(fields).verdict.kind == kind


def misses(*draws):
    told = (f"random[0]: max_err={error:.3e} > atol={atol:.3e}" for error, atol in draws)
    return {"CMP-01": "; ".join(told)}


@pytest.mark.parametrize(
    ("gates", "kind"),
    [
        (
            {"ORD-03": "not within atol=1.0e-03: max_err=2e-02 (reduction order differs)"},
            "undetermined",
        ),
        ({"ORD-02": "run 1 differs (non-deterministic)"}, "undetermined"),
        ({"CMP-01": "large_1e6: max_err=4.000e+00 > atol=3.046e-05 (scaled)"}, "undetermined"),
        ({"CMP-03": "shape=(3, 128): max_err=3.000e-02 > atol=1.000e-03"}, "undetermined"),
        ({"CMP-03": "shape=(3, 128): max_err=9.000e+00 > atol=1.000e-03"}, "bug"),
        (misses((0.091, 1.1e-3), (0.083, 1.2e-3)), "rounding"),
        (misses((0.088, 1.1e-3), (0.096, 1.2e-3)), "undetermined"),
        (misses((0.091, 1.1e-3), (0.091, 1.2e-3)), "undetermined"),
        ({"EXC-01": "scattered_nan: NaN mask mismatch"}, "bug"),
    ],
)
def test_verifier_rows(gates, kind):
    fields = {"source": "verifier", "gates": json.dumps(gates), "shape": "32,128"}
    assert report_on(fields | {"op_class": "matmul"}).verdict.kind == kind


NUMBERS = st.floats() | st.sampled_from([0.0, 1.0, -1.0, 2.0, 0.25, 1e-7, 256.0, 1e-320, 1e140])
TEXTS = NUMBERS.map(repr) | st.sampled_from(["", "x", "3", "0", "-1", "9" * 400, "1e999"])
DUMPS = st.lists(TEXTS | st.just("..."), max_size=8).map(" ".join)
FIGURES = ("max_abs", "max_rel", "rtol", "atol", "decimal", "first", "first_reference")
FIELDS = st.fixed_dictionaries(
    {"source": st.sampled_from(["numpy", "torch", "script"])},
    optional={
        **dict.fromkeys(FIGURES, TEXTS),
        **dict.fromkeys(("failing", "elements"), st.sampled_from(["0", "1", "64", "x"])),
        **dict.fromkeys(("shown_candidate", "shown_reference"), DUMPS),
        "dtype": st.sampled_from(["float16", "bfloat16", "float64", "int8", "float8_e5m2", "?"]),
        "message": st.just("JVP tangent"),
        "gates": st.sampled_from(["[", "[]", '{"CMP-01": "random: max_err=1.2.3 > atol=0"}']),
    },
)


@given(FIELDS, st.lists(st.tuples(NUMBERS, NUMBERS), max_size=5))
def test_any_figures_give_a_report(fields, pairs):
    kernel = report_on(fields, [(n, *pair) for n, pair in enumerate(pairs)])
    assert kernel.at_risk != "yes"
    assert isinstance(phrases.size(kernel), str)
    if tolerance := kernel.suggested_tolerance:
        assert math.isfinite(tolerance.rtol + tolerance.atol)


def test_a_log_of_a_job_and_of_tests(explain_log):
    failure = as_pytest("test_it", message(NORMAL + 2e-7 * NOISE, NORMAL))
    report = explain_log(EXAMPLE.read_text() + failure, quick=True)
    assert [kernel.source for kernel in report.kernels] == ["xla", "numpy"]
    text = render_text(report, width=10_000)
    assert (
        "side that XLA kept. Outside XLA's autotuner, rounding explains the failing test." in text
    )
    assert "GEMM fusion autotuner and NumPy's assertions" in text
    assert "Loosen test_it (test_kernels.py) to rtol=1e-07, atol=" in text


def test_judging_loads_no_numpy(tmp_path):
    for name in ("a.log", "b.log"):
        (tmp_path / name).write_text(as_pytest("test_it", message(NOISE, NORMAL)))
    code = (
        "import logwatch, sys; assert logwatch.explain(sys.argv[1]).kernels[0].outcomes; "
        "assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


@pytest.mark.parametrize(
    ("script", "failing", "relative", "kind"),
    [
        ("check_cumsum", 4, 0.01373291015625, "rounding"),
        ("check_gelu", 4, 0.01373291015625, "undetermined"),
        ("check_cumsum", 90, 0.01373291015625, "undetermined"),
        ("check_cumsum", 4, 0.09375, "undetermined"),
    ],
)
def test_only_the_tail_of_a_running_sum_is_rounding(explain_log, script, failing, relative, kind):
    lines = [
        "Traceback (most recent call last):",
        f'  File "{script}.py", line 3, in <module>',
        "AssertionError: Tensor-likes are not close!",
        "",
        f"Mismatched elements: {failing} / 512 ({failing / 5.12:.1f}%)",
        "Greatest absolute difference: 0.25 at index (2, 50) (up to 0.001 allowed)",
        f"Greatest relative difference: {relative} at index (5, 21) (up to 0.01 allowed)",
    ]
    (kernel,) = explain_log(lines).kernels
    assert (kernel.verdict.kind, kernel.at_risk) == (kind, "unknown")
    assert kernel.next_steps[0].startswith("Run the same check on float32") or kind != "rounding"
