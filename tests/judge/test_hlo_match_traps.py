"""Cases in which the wrong operation, or the wrong fault, fits the values too. All synthetic."""

import numpy as np
import pytest

import logwatch
from logwatch.numerics.arrays import round_to
from tests.support import EXAMPLE
from tests.synthetic.matmuls import failures, log_of, operands, product

DOT = "dot(%a, %b), lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def module(m, k, n, **fusions):
    """Each fusion is the steps that follow a dot called %d, as pairs of a name and an operation."""
    shapes = (f"f32[{m},{k}]", f"f32[{k},{n}]", f"f32[{m},{n}]")
    parameters = f"%a = {shapes[0]} parameter(0)\n%b = {shapes[1]} parameter(1)\n"
    bodies, calls = "", ""
    for name, steps in fusions.items():
        lines = [
            f"%{step} = {'f32[]' if 'constant' in text else shapes[2]} {text}"
            for step, text in [("d", DOT), *steps]
        ]
        bodies += f"%{name}_body {{\n{parameters}" + "\n".join(lines[:-1])
        bodies += f"\nROOT {lines[-1]}\n}}\n"
        calls += f"%{name} = {shapes[2]} fusion(%a, %b), kind=kCustom, calls=%{name}_body\n"
    return f"HloModule m\n{bodies}ENTRY %main {{\n{parameters}{calls}}}\n"


def with_constant(value, operation):
    spread = "broadcast(%c), dimensions={}"
    return [("c", f"constant({value})"), ("s", spread), ("r", f"{operation}(%d, %s)")]


@pytest.fixture
def judged(explain_log, tmp_path, no_search):
    def run(candidate, reference, hlo):
        (tmp_path / "job.hlo").write_text(hlo)
        log = log_of(failures(candidate, reference))
        (kernel,) = explain_log(log, dump=tmp_path / "job.hlo").kernels
        return kernel

    return run


def test_tf32_that_an_exponential_magnifies_is_not_a_dropped_term(judged):
    a, b = operands(48, 1024, 48)
    rough = round_to(a, "tf32_truncated") @ round_to(b, "tf32_truncated")
    hlo = module(48, 1024, 48, f=[*with_constant(250, "subtract"), ("e", "exponential(%r)")])
    verdict = judged(np.exp(a @ b - 250), np.exp(rough - 250), hlo).verdict
    assert (verdict.kind, verdict.wrong_side, verdict.fault) == (
        "rounding",
        "reference",
        "tf32_inputs",
    )


def test_a_side_that_is_the_tanh_of_a_dumped_matmul_is_not_blamed(judged):
    plain = product(24, 8, 32)
    assert judged(plain, np.tanh(plain), module(24, 8, 32, f=[])).verdict.wrong_side == "unknown"


def test_a_side_left_open_by_a_partial_dump_asks_for_a_whole_one(judged):
    plain, hlo = product(24, 8, 32), module(24, 8, 32, f=[])
    assert "with a whole dump" in judged(plain, plain * 2, hlo).next_steps[0]
    assert "whole dump" not in str(judged(plain, plain * np.nan, hlo).next_steps)


def test_a_missing_scale_is_named_however_small_it_is(judged):
    plain = product(24, 784, 32)
    kernel = judged(plain, plain * 4e-5, module(24, 784, 32, f=with_constant(4e-5, "multiply")))
    assert (kernel.verdict.wrong_side, kernel.verdict.fault) == ("candidate", "scale_missing")


def test_a_fusion_whose_values_prove_nothing_still_disputes_the_blame(judged):
    plain = product(24, 96, 32)
    other = module(24, 96, 32, g=with_constant(3, "multiply"), f=with_constant(2, "minimum"))
    kernel = judged(np.minimum(plain, 2), plain * 3, other)
    assert (kernel.name, kernel.verdict.wrong_side) == (None, "unknown")


def test_one_column_fixes_neither_size_of_the_output(explain_log):
    column = product(256, 64, 1)
    (kernel,) = explain_log(log_of(failures(column * np.nan, column))).kernels
    assert (kernel.recovered.m, kernel.recovered.k, kernel.recovered.n) == (None, 64, None)


@pytest.mark.parametrize(
    "hlo",
    [
        module(4, 16, 16, f=[]).replace("%f = f32[4,16]", f"%f = {'(' * 5000}f32[4]{')' * 5000}"),
        module(4, 16, 16, f=[("r", "negate(%d), x=" + '"\\' * 100_000)]),
        module(4, 4_000_000_000, 16, f=[]),
        module(4, 16, 16, f=[(f"x{n}", "negate(%d)") for n in range(3000)]).replace(
            "\n%f =", "\n%f = f32[4,16] fusion(%a, %b), calls=%f_body" * 3000 + "\n%g ="
        ),
    ],
    ids=["nested tuples", "open quotes", "endless sum", "shared body"],
)
def test_hlo_without_bounds_gives_a_notice(tmp_path, hlo, no_search):
    (tmp_path / "job.hlo").write_text(hlo)
    report = logwatch.explain(EXAMPLE, dump=tmp_path / "job.hlo")
    assert report.notices
    assert report.kernels[0].verdict.evidence == "log"
