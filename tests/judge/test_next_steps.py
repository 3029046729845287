"""A kernel's steps fit its job's framework and version, and lead to a fix."""

import re
import shlex
from pathlib import Path

import pytest

import logwatch
from logwatch.judge.next_steps import UserPaths, advise
from logwatch.model.report import SideNames
from logwatch.report.forms import Form
from logwatch.report.render import render, render_text
from tests.support import EXAMPLE, FUSION, GEMM, Thread, failed, kernel

JAX, OLD_JAX = "external/xla/xla", "external/org_tensorflow/tensorflow/compiler/xla"
LOADS_DATA = "2024-01-05 10:00:00.000000: I tensorflow/core/platform/cpu_feature_guard.cc:182] AVX2"
TENSORFLOW = "I0000 00:00:1741770902.120044   48 device_compiler.h:188] Compiled cluster using XLA!"
REACTANT = "└ @ Reactant.XLA ~/.julia/packages/Reactant/7m11i/src/XLA.jl:104"
JULIA = "└ @ LuxCore /builds/lux/lib/LuxCore/src/LuxCore.jl:18"
AMD = (
    "I0105 10:00:00.000100    7012 service.cc:171]   StreamExecutor device (0): AMD MI250X, gfx90a"
)
NAN_REFERENCE = [(index, value, float("nan")) for index, value in kernel(1)]
NAN_CANDIDATE = failed(kernel(2), lambda _: float("nan"))
NO_VALUES = "{TRITON :  WRONG RESULTS: INTERNAL: Output buffer does not match reference buffer."
#: What only a user of each framework can act on.
OWN_WORDS = {
    "jax": r"JAX_|jnp\.|logwatch run|import jax|run logwatch check-step|[Uu]pgrade jax",
    "tensorflow": r"TensorFlow|\btf\.|CUDA_VISIBLE_DEVICES",
    "reactant": r"Reactant",
}
AUTOTUNE_LOG = """logs { results { run_time { nanos: 8200 } gemm { algorithm: -1 } }
  results { failure { kind: DISQUALIFIED msg: "Results do not match the reference." }
    run_time { nanos: 7100 } triton { block_m: 32 block_n: 64 block_k: 32 } }
  fusion_name: "gemm_fusion_dot" }
"""


def mismatch(root):
    prefix = f"2024-01-05 10:00:00.000100: E {root}/service/gpu"
    return [
        f"{prefix}/buffer_comparator.cc:682] Difference at 7: 50, expected 41",
        f"{prefix}/conv_algorithm_picker.cc:513] Results mismatch between different convolution",
    ]


def frameworks_in(text):
    return {name for name, words in OWN_WORDS.items() if re.search(words, text)}


def steps(report):
    return report.kernels[0].next_steps


@pytest.mark.parametrize(
    ("lines", "frameworks"),
    [
        (mismatch(JAX), set()),
        (mismatch(OLD_JAX), set()),
        ([LOADS_DATA, *mismatch(JAX)], set()),
        (["Reactants: 2 H2 + O2", *mismatch(JAX)], set()),
        ([LOADS_DATA, TENSORFLOW, "jaxlib: 0.5.1", *mismatch(JAX)], {"jax"}),
        (["INFO:2025-01-05 10:00:00,1:jax._src.xla_bridge:924: no TPU", *mismatch(JAX)], {"jax"}),
        ([*mismatch(JAX), "jax.errors.JaxRuntimeError: INTERNAL: failed"], {"jax"}),
        (mismatch("tensorflow/compiler/xla"), {"tensorflow"}),
        ([TENSORFLOW, *mismatch(JAX)], {"tensorflow"}),
        (["jaxlib==0.5.1", *mismatch("external/local_xla/xla")], {"tensorflow"}),
        (["jaxlib==0.5.1", *mismatch(JAX), REACTANT], {"reactant"}),
        ([JULIA, *mismatch(JAX)], {"reactant"}),
        ([JULIA, "jaxlib==0.5.1", *mismatch(JAX)], {"jax"}),
        ([JULIA, TENSORFLOW, *mismatch(JAX)], {"tensorflow"}),
    ],
)
def test_the_advice_fits_the_framework_that_printed_the_mismatch(explain_log, lines, frameworks):
    assert frameworks_in(" ".join(steps(explain_log(lines, quick=True)))) == frameworks


@pytest.mark.parametrize(("line", "name"), [(TENSORFLOW, "tensorflow"), (REACTANT, "reactant")])
def test_no_form_tells_another_frameworks_user_about_jax(explain_log, line, name):
    thread = Thread()
    lines = [line, *thread.block(NAN_REFERENCE), *thread.block(NAN_CANDIDATE, GEMM)]
    lines += [*thread.block(failed(kernel(3), lambda value: value * 0.85)), thread.tsl(FUSION)]
    for report in (explain_log(lines, quick=True), explain_log([line], quick=True)):
        for form in (Form.TEXT, Form.MARKDOWN):
            text = "".join(render(report, form))
            assert "jax" not in text.lower().replace(str(Path(report.inputs[0].file).parent), "")
            assert frameworks_in(text) <= {name}


def test_each_job_of_a_report_gets_the_remedy_of_its_own_version(tmp_path):
    for seed, version in enumerate(["0.10.2", "0.12.1"]):
        samples = [(index, value, float("nan")) for index, value in kernel(seed, 5)]
        lines = [f"jaxlib: {version}", *Thread().unified(samples, nans=5), ""]
        (tmp_path / f"{version}.log").write_text("\n".join(lines))
    kernels = logwatch.explain(tmp_path, quick=True).kernels
    advised = {
        Path(k.first_seen.file).stem: "cublas_fallback" in str(k.next_steps) for k in kernels
    }
    assert advised == {"0.10.2": True, "0.12.1": False}


def test_a_majority_is_not_taken_for_cublas(explain_log):
    lines = Thread().unified(NAN_REFERENCE[:5], nans=5)
    assert "cuBLAS" in str(steps(explain_log(lines, quick=True)))
    report = explain_log([line.replace("trusted=1", "trusted=0") for line in lines], quick=True)
    assert "cuBLAS" not in render_text(report)
    assert "KEPT THE MAJORITY'S RESULT" in report.kernels[0].risk_reason


@pytest.mark.parametrize(
    ("lines", "sides"),
    [
        (Thread().block(NAN_CANDIDATE), SideNames("Triton", "cuBLAS")),
        (Thread().unified(NAN_CANDIDATE), SideNames("Triton", "cuBLAS")),
        ([AMD, *Thread().block(NAN_CANDIDATE)], SideNames("Triton", None)),
        (Thread().block(NAN_CANDIDATE, joint=" vs "), None),
        (Thread().block(NAN_CANDIDATE, summary=None), None),
        (Thread().block(NAN_CANDIDATE, GEMM), None),
        (Thread().conv(NAN_CANDIDATE), None),
        (
            [x.replace("TRITON", "BLOCK_LEVEL_EMITTER") for x in Thread().unified(NAN_CANDIDATE)],
            None,
        ),
        ([Thread().absl(f"{NO_VALUES} duration: 5us, scratch_bytes: 0}}", "I")], None),
    ],
)
def test_the_sides_are_named_only_where_they_are_known(explain_log, lines, sides):
    report = explain_log(lines, quick=True)
    assert report.kernels[0].sides == sides
    text = render_text(report)
    assert ("bug in Triton" in text) == bool(sides)
    assert ("kept cuBLAS" in text) == bool(sides and sides.reference)


@pytest.fixture
def swapped(tmp_path, monkeypatch):
    """The A100 example with a wrong cuBLAS, under names that a shell would split."""
    monkeypatch.chdir(tmp_path)
    text = re.sub(r": (\S+), expected (\S+)", r": \2, expected \1", EXAMPLE.read_text())
    Path("my job.log").write_text(text)
    Path("the dump").mkdir()
    Path("the dump/a.hlo").write_text(EXAMPLE.with_suffix(".hlo").read_text())
    Path("tuning.txt").write_text(AUTOTUNE_LOG)


@pytest.mark.usefixtures("swapped")
def test_a_kernel_at_risk_leads_with_a_command_that_can_be_copied_from_every_form():
    report = logwatch.explain("my job.log", dump=["the dump", "tuning.txt"])
    command = steps(report)[0].partition(": ")[2]
    assert shlex.split(command) == [
        *("logwatch", "fix", "my job.log", "--dump", "the dump", "--dump", "tuning.txt"),
        *("-o", "pins.txt"),
    ]
    assert any(line.endswith(command) for line in render_text(report, width=40).splitlines())
    assert f"`{command}`" in "".join(render(report, Form.MARKDOWN))
    assert command in "".join(render(report, Form.HTML)).replace("&#39;", "'")


@pytest.mark.usefixtures("swapped")
def test_a_kernel_at_risk_says_what_a_pin_still_needs(explain_log):
    report = logwatch.explain("my job.log", dump="the dump")
    assert "needs an autotune log: rerun as logwatch run --fix" in steps(report)[0]
    advise(report, UserPaths(is_run=True))
    assert "add --fix pins.txt to this logwatch run" in steps(report)[0]
    first = steps(explain_log([TENSORFLOW, *Thread().block(NAN_REFERENCE)], quick=True))[0]
    assert re.search("--xla_dump_to=.*_logs_to=.*then logwatch fix .* --dump xla_dump -o", first)


def test_a_kernel_that_cannot_be_pinned_leads_with_its_flag(explain_log):
    report = explain_log(["jaxlib: 0.6.2", *Thread().block(NAN_CANDIDATE, GEMM)], quick=True)
    assert "--xla_gpu_autotune_level=5" in steps(report)[0]
    assert "logwatch fix needs a newer XLA" in steps(report)[-1]


@pytest.mark.parametrize(("version", "word"), [("0.10.2", "--replay"), ("0.12.1", "logwatch run")])
def test_a_kernel_without_values_is_told_what_its_version_can_show(explain_log, version, word):
    record = Thread().absl(f"{NO_VALUES} duration: 5us, scratch_bytes: 0}}", "I")
    assert word in steps(explain_log([f"jaxlib: {version}", record]))[0]


def test_a_dead_job_is_told_how_to_start_again(explain_log):
    dot = "%dot.1 = f32[8,8]{1,0} dot(f32[8,9]{1,0} %a, f32[9,8]{1,0} %b)"
    report = explain_log([f"All algorithms tried for {dot} failed. Falling back", f"  {FUSION}"])
    assert re.match("To start the job again.*enable_triton_gemm=false.*slow", steps(report)[0])
    assert "could not compile" in render_text(report).partition("\n")[0]


@pytest.mark.parametrize(
    ("status", "says", "never"),
    [
        ("No cached config found for HLO instr: %dot.3", "require_complete", "(?i)every config"),
        ("All configs failed during profiling or were excluded from selection.", "memory", "cache"),
    ],
)
@pytest.mark.parametrize("form", Form)
def test_a_job_that_died_without_a_mismatch_is_told_why(explain_log, status, says, never, form):
    fusion = "%dot.3 = f32[4,8]{1,0} fusion(%a), calls=%c"
    report = explain_log([f"Could not get config for HLO: {fusion}. Status: NOT_FOUND: {status}"])
    assert says in report.next_steps[0]
    assert says in "".join(render(report, form))
    assert not re.search(never, render_text(report))
