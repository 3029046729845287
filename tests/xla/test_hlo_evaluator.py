"""The evaluator gives what XLA's CPU back end gives, and what the libraries' formulas give."""

import json

import numpy as np
import pytest

from logwatch.xla.hlo import UnsupportedError, operations_in
from logwatch.xla.hlo.evaluator import Evaluator
from logwatch.xla.inputs import RING_SIZE, ring
from tests.synthetic.hlo_modules import Array, RandomProgram, filled, run_on_cpu


def whole_output(text, reading=0):
    root = operations_in(text)[0].program().buffers[reading].root
    return Evaluator(root).output(np.arange(root.shape.size))


def array(dims, order=None, dtype="f32"):
    return Array("%x", dtype, dims, order or tuple(range(len(dims))))


def call(target, result, operands, rest):
    shapes = ", ".join(operand.shape for operand in operands)
    text = f"({result.shape}, s8[64]{{0}}) custom-call({shapes})"
    return f'{text}, custom_call_target="{target}", {rest}'


def gemm(target, result, operands, **config):
    numbers = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["0"]}
    config = {"alpha_real": 1, "beta": 0, "dot_dimension_numbers": numbers} | config
    text = json.dumps({"gemm_backend_config": config})
    return call(target, result, operands, f"backend_config={text}")


@pytest.mark.parametrize("seed", range(4 * len(RandomProgram.STEPS)))
def test_a_generated_module_agrees_with_the_cpu_back_end(seed):
    program = RandomProgram(seed)
    expected = run_on_cpu(program.cpu_text(), program.parameters).transpose(program.root.order)
    found = whole_output(program.fusion_text())
    np.testing.assert_allclose(found, expected.ravel(), rtol=2e-4, atol=2e-5 * abs(expected).max())


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize(
    ("epilogue", "finish"),
    [
        ("BIAS", lambda x: x),
        ("BIAS_RELU", lambda x: np.maximum(x, 0)),
        ("BIAS_GELU_AUX", gelu),
        ("BIAS_SILU", lambda x: x / (1 + np.exp(-x))),
    ],
)
def test_cublaslt_epilogues(epilogue, finish, order):
    result = array((4, 6), order)
    operands = [array((4, 5), (1, 0)), array((5, 6)), result, array((result.dims[order[1]],))]
    a, b, c, bias = filled(operands)
    text = gemm("__cublas$lt$matmul", result, operands, alpha_real=-1, beta=2, epilogue=epilogue)
    expected = finish((2 * c - a @ b).transpose(order) + bias)
    np.testing.assert_allclose(whole_output(text), expected.ravel(), rtol=1e-6, atol=1e-7)


def test_the_gemm_picker_refills_the_output_and_runs_twice():
    operands = [array((4, 5)), array((5, 6)), array((4, 6))]
    a, b, _ = filled(operands)
    text = gemm("__cublas$gemm", operands[2], operands, beta=0.5)
    once = (a @ b).ravel() + 0.5 * ring("f32")[:24]
    np.testing.assert_allclose(whole_output(text, 1), (a @ b).ravel() + 0.5 * once)
    np.testing.assert_allclose(whole_output(text, 2), once)


def test_an_fp8_matmul_with_and_without_its_scales():
    operands = [array(dims, dtype="f8e4m3fn") for dims in ((4, 32), (32, 6))] + [array(())] * 2
    a, b, first, second = filled(operands)
    text = gemm("__cublas$lt$matmul$f8", array((4, 6), dtype="bf16"), operands)
    np.testing.assert_allclose(whole_output(text), (a @ b * first * second).ravel())
    np.testing.assert_allclose(whole_output(text, 1), (a @ b).ravel())


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("direction", ["Forward", "BackwardInput", "BackwardFilter"])
def test_cudnn_convolutions_agree_with_jax(direction, groups):
    import jax

    def convolve(x, w):
        options = {"rhs_dilation": (1, 2), "feature_group_count": groups}
        return jax.lax.conv_general_dilated(x, w, (2, 1), ((1, 2), (0, 1)), **options)

    x, w = array((2, 4, 7, 6), (0, 2, 3, 1)), array((6, 4 // groups, 3, 2), (2, 3, 1, 0))
    y = array((2, 6, 4, 5), (0, 2, 3, 1))
    operands, result = {
        "Forward": ([x, w], y),
        "BackwardInput": ([y, w], x),
        "BackwardFilter": ([x, y], w),
    }[direction]
    first, second = (values.astype(np.float32) for values in filled(operands))
    if direction == "Forward":
        expected = convolve(first, second)
    elif direction == "BackwardInput":
        expected = jax.vjp(lambda x: convolve(x, second), np.zeros(x.dims, "f"))[1](first)[0]
    else:
        expected = jax.vjp(lambda w: convolve(first, w), np.zeros(w.dims, "f"))[1](second)[0]
    rest = (
        "window={size=3x2 stride=2x1 pad=1_2x0_1 rhs_dilate=1x2}, dim_labels=bf01_oi01->bf01, "
        f"feature_group_count={groups}"
    )
    found = whole_output(call(f"__cudnn$conv{direction}", result, operands, rest))
    np.testing.assert_allclose(found, np.transpose(expected, result.order).ravel(), rtol=1e-5)


@pytest.mark.parametrize(
    ("mode", "finish"),
    [
        ("kRelu", lambda x: np.maximum(x, 0)),
        ("2", lambda x: np.maximum(x, 0)),
        ("kElu", lambda x: np.where(x > 0, x, np.expm1(x))),
        ("kLeakyRelu", lambda x: np.where(x > 0, x, x / 4)),
        ("kRelu6", lambda x: np.clip(x, 0, 6)),
    ],
)
def test_a_fused_convolution_with_its_config_in_a_string(mode, finish):
    result = array((2, 5, 3))
    operands = [array((2, 5, 4)), array((3, 1, 4)), array((3,)), result]
    x, w, bias, side = filled(operands)
    config = {"conv_result_scale": -2, "side_input_scale": 3, "leakyrelu_alpha": 0.25}
    text = json.dumps(json.dumps(config | {"activation_mode": mode}))
    rest = f"window={{size=1}}, dim_labels=b0f_o0i->b0f, backend_config={text}"
    found = whole_output(call("__cudnn$convBiasActivationForward", result, operands, rest))
    np.testing.assert_allclose(found, finish(-2 * x @ w[:, 0].T + 3 * side + bias).ravel())


def test_only_the_wanted_elements_of_a_huge_matmul_are_computed():
    n = 8192
    square = f"bf16[{n},{n}]{{1,0}}"
    text = (
        f"{square} dot({square}, {square}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
    )
    evaluator = Evaluator(operations_in(text)[0].program().buffers[0].root)
    k, values = np.arange(n), ring("bf16")
    expected = values[(77 * n + k) % RING_SIZE] @ values[(n * n + k * n + 5) % RING_SIZE]
    assert evaluator.output([77 * n + 5]) == pytest.approx([expected])
    assert evaluator.work < 3 * n


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("f32[4]{0} sort(%p), dimensions={0}, to_apply=%less", "the operation sort"),
        ("f32[4]{0} constant({...})", "a constant whose values the dump leaves out"),
        ("c64[4]{0} convert(%p)", "values of type c64"),
        ('f32[4]{0} custom-call(%p), custom_call_target="mine"', 'a call to "mine"'),
        ("f32[4]{0} fusion(%p), calls=%body", "more than|make no sense"),
        ("f32[4]{0} add(%p, %nowhere)", "make no sense"),
    ],
)
def test_what_cannot_be_evaluated_is_named(line, named):
    (operation,) = operations_in(f"%body {{\n  %p = f32[4]{{0}} parameter(0)\n  %r = {line}\n}}")
    with pytest.raises(UnsupportedError, match=named):
        operation.program()
