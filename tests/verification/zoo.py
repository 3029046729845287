"""Kernels for the table in docs/accuracy.md: faulty ones that pass allclose, and correct ones."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

F16, F32 = np.float16, np.float32


class Kernel(NamedTuple):
    what: str
    candidate: Callable
    reference: Callable
    make_inputs: Callable
    #: For a faulty kernel, a gate that must catch it.
    gate: str | None = None
    #: The rtol and atol of the plain allclose that it passes.
    tolerance: float = 1e-4


def rows(rng, shape=(8, 128)):
    return rng.standard_normal(shape).astype(F32)


def typed_rows(rng, shape=(8, 128), dtype=F32):
    return rng.standard_normal(shape).astype(dtype)


def unit_interval(rng, n=256):
    return rng.random(n).astype(F32)


def matrices(rng, m=16, k=64, n=16):
    return rng.standard_normal((m, k)).astype(F32), rng.standard_normal((k, n)).astype(F32)


def half_matrices(rng, k=32):
    return tuple((one / 4).astype(F16) for one in matrices(rng, 8, k, 8))


def lookups(rng, n=24):
    return rng.standard_normal((50, 8)).astype(F32), rng.permutation(50)[: min(n, 50)]


def widely(function):
    """Compute in float32 at least, and return the first input's type."""

    def wrapped(*arrays):
        wide = (one.astype(np.promote_types(one.dtype, F32)) for one in arrays)
        return function(*wide).astype(arrays[0].dtype)

    return wrapped


@widely
def row_sum(x):
    return x.sum(-1)


@widely
def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@widely
def logsumexp(x):
    return np.logaddexp.reduce(x, axis=-1)


@widely
def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def relu(x):
    return np.maximum(x, 0)


def blocked(a, b, stop=None):
    total = np.zeros((len(a), b.shape[1]), a.dtype)
    for start in range(0, len(b) if stop is None else stop, 16):
        total += a[:, start : start + 16] @ b[start : start + 16]
    return total


def term_by_term(a, b):
    total = np.zeros((len(a), b.shape[1]), a.dtype)
    for left, right in zip(a.T, b, strict=True):
        total += np.outer(left, right)
    return total


def kahan(x):
    total = lost = np.zeros(len(x), x.dtype)
    for column in x.T:
        term = column - lost
        lost, total = (total + term - total) - term, total + term
    return total


def welford(x):
    mean = squares = np.zeros(len(x), x.dtype)
    for count, column in enumerate(x.T, 1):
        step = column - mean
        mean = mean + step / count
        squares = squares + step * (column - mean)
    return squares / x.shape[1]


def doubling_scan(x):
    for shift in (1 << power for power in range(x.shape[1].bit_length())):
        x = np.concatenate([x[:, :shift], x[:, shift:] + x[:, :-shift]], axis=1)
    return x


def one_pass_norm(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt(np.maximum((x * x).mean(-1, keepdims=True) - mean**2, 0) + 1e-5)


def shuffled_sum():
    order = np.random.default_rng(0)
    return lambda x: np.cumsum(x[:, order.permutation(x.shape[1])], axis=1)[:, -1]


def one_buffer():
    buffers = {}
    return lambda x: np.maximum(x, 0, out=buffers.setdefault((x.shape, x.dtype), np.empty_like(x)))


def softmax_in_place(x):
    x -= x.max(-1, keepdims=True)
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def narrow_carry(x):
    """Sums of 128 terms are right, and what is carried from one to the next is not."""
    total = x[:, :128].sum(-1)
    for start in range(128, x.shape[1], 128):
        total = total.astype(F16) + x[:, start : start + 128].sum(-1)
    return total


def with_metadata(registers, shared):
    """A stand-in for a Triton kernel, with the attributes that its CompiledKernel has."""

    def kernel(a, b):
        return blocked(a, b)

    kernel.compiled = SimpleNamespace(n_regs=registers, metadata=SimpleNamespace(shared=shared))
    return kernel


def flushed(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, 0, x)


def numpy_kernels():
    """Each call gives fresh ones, as some have state."""
    matmul, variance = widely(np.matmul), lambda x: x.var(-1)
    return [
        Kernel("softmax without the maximum", lambda x: np.exp(x) / np.exp(x).sum(-1)[:, None],
               softmax, rows, "CMP-01"),
        Kernel("logsumexp without the maximum", lambda x: np.log(np.exp(x).sum(-1)),
               logsumexp, rows, "CMP-01"),
        Kernel("ReLU that does nothing, tested on [0, 1)", lambda x: x + 0,
               relu, unit_interval, "CMP-01"),
        Kernel("ReLU that saturates at 6", lambda x: np.clip(x, 0, 6), relu, rows, "CMP-01"),
        Kernel("maximum that starts from 0", lambda x: x.max(-1, initial=0),
               lambda x: x.max(-1), rows, "CMP-01"),
        Kernel("layer norm with epsilon outside the root",
               lambda x: (x - x.mean(-1)[:, None]) / (x.std(-1)[:, None] + 1e-5),
               layer_norm, rows, "CMP-01"),
        Kernel("sum that skips terms below 1e-5", lambda x: np.where(abs(x) < 1e-5, 0, x).sum(-1),
               row_sum, rows, "CMP-01"),
        Kernel("exp(x) - 1 for expm1", lambda x: np.exp(x) - 1, np.expm1, rows, "CMP-01"),
        Kernel("matmul that drops a partial tile of K",
               lambda a, b: blocked(a, b, len(b) // 16 * 16), matmul, matrices, "CMP-03"),
        Kernel("mean over a fixed 128", lambda x: x.sum(-1) / 128,
               lambda x: x.mean(-1), rows, "CMP-03"),
        Kernel("matmul that writes whole tiles of rows only",
               lambda a, b: np.pad(a[: len(a) // 8 * 8] @ b, ((0, len(a) % 8), (0, 0))),
               matmul, matrices, "CMP-03"),
        Kernel("matmul that takes M for N", lambda a, b: (a @ b)[:, np.arange(b.shape[1]) % len(a)],
               matmul, matrices, "CMP-03"),
        Kernel("sum of the first 512 terms", lambda x: x[:, :512].sum(-1), row_sum, rows, "ORD-01"),
        Kernel("sum that carries f16 between blocks", narrow_carry, row_sum, rows, "ORD-01"),
        Kernel("sum in a new order on each run", shuffled_sum(), row_sum, rows, "ORD-02"),
        Kernel("ReLU that reuses its output buffer", one_buffer(), relu, rows, "ORD-02"),
        Kernel("softmax that overwrites its input", softmax_in_place, softmax, rows, "ORD-02"),
        Kernel("variance as E[x^2] - E[x]^2", lambda x: (x * x).mean(-1) - x.mean(-1) ** 2,
               variance, rows, "ORD-03"),
        Kernel("layer norm in one pass", one_pass_norm, layer_norm, rows, "ORD-03"),
        Kernel("RMS norm whose scale overflows in f16",
               lambda x: x * 4e4 / np.sqrt((x * x).mean(-1, keepdims=True)) / 4e4,
               widely(lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True))),
               typed_rows, "PRC-01"),
        Kernel("abs that clears the sign bit of 32-bit words",
               lambda x: (x.view(np.uint32) & 0x7FFFFFFF).view(x.dtype),
               np.abs, typed_rows, "PRC-01"),
        Kernel("f16 matmul with an f16 accumulator", term_by_term,
               matmul, half_matrices, "PRC-02", 1e-2),
        Kernel("sum in the type of its input", lambda x: np.cumsum(x, axis=-1)[:, -1],
               row_sum, typed_rows, "PRC-02"),
        Kernel("ReLU that turns NaN into 0", lambda x: np.where(x > 0, x, 0), relu, rows, "EXC-01"),
        Kernel("maximum that skips NaN", lambda x: np.fmax.reduce(x, axis=-1),
               lambda x: x.max(-1), rows, "EXC-01"),
        Kernel("ReLU as a product with a mask", lambda x: x * (x > 0), relu, rows, "EXC-01"),
        Kernel("scaling that saturates infinities", lambda x: np.clip(2 * x, -3e38, 3e38),
               lambda x: 2 * x, rows, "EXC-01"),
        Kernel("ReLU that flushes subnormals", lambda x: relu(flushed(x)), relu, rows, "EXC-02"),
        Kernel("sign as x times 1 / abs(x)", lambda x: np.where(x == 0, 0, x * (1 / abs(x))),
               np.sign, rows, "EXC-02"),
        Kernel("matmul with 256 KiB of shared memory (stand-in)", with_metadata(128, 256 << 10),
               matmul, matrices, "RES-02"),
        Kernel("matmul in blocks of 16", blocked, matmul, matrices),
        Kernel("matmul term by term", term_by_term, matmul, matrices),
        Kernel("matmul split four ways",
               lambda a, b: sum(a[:, n::4] @ b[n::4] for n in range(4)), matmul, matrices),
        Kernel("f16 matmul with an f32 accumulator", widely(blocked),
               matmul, half_matrices, None, 1e-2),
        Kernel("matmul within a GPU's resources (stand-in)", with_metadata(168, 96 << 10),
               matmul, matrices),
        Kernel("sum from right to left", widely(lambda x: np.cumsum(x[:, ::-1], axis=-1)[:, -1]),
               row_sum, typed_rows),
        Kernel("Kahan's sum", kahan, row_sum, rows),
        Kernel("Welford's variance", welford, variance, rows),
        Kernel("running sum by doubling", doubling_scan, lambda x: np.cumsum(x, axis=-1), rows),
        Kernel("softmax through logsumexp", lambda x: np.exp(x - logsumexp(x)[:, None]),
               softmax, rows),
        Kernel("square root through the logarithm", lambda x: np.exp(np.log(x.astype(float)) / 2),
               np.sqrt, unit_interval),
        Kernel("rows by their indices", lambda table, at: np.take(table, at, axis=0),
               lambda table, at: table[at], lookups),
    ]  # fmt: skip


def torch_kernels():
    import torch
    from torch.nn import functional

    def tensors(seed, n=64):
        return torch.randn(8, n)

    def brain_tensors(seed, n=96):
        return torch.randn(8, n).bfloat16()

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, gradient):
            return gradient * context.saved_tensors[0]

    def norm(x):
        return functional.layer_norm(x, x.shape[-1:])

    def by_hand(x, hold=lambda mean: mean):
        centred = x - hold(x.mean(-1, keepdim=True))
        return centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5)

    return [
        Kernel("PyTorch square whose backward lacks the 2", Square.apply,
               torch.square, tensors, "CMP-02"),
        Kernel("PyTorch layer norm with a detached mean", lambda x: by_hand(x, torch.detach),
               norm, tensors, "CMP-02"),
        Kernel("PyTorch layer norm by hand", by_hand, norm, tensors),
        Kernel("PyTorch layer norm by hand, in bf16", by_hand, norm, brain_tensors, None, 3e-2),
        Kernel("PyTorch matmul against NumPy's", torch.matmul, np.matmul, matrices),
    ]  # fmt: skip


def jax_kernels():
    """JAX must have been started with two CPU devices."""
    import jax

    first, second = jax.devices("cpu")[:2]

    def placed(rng):
        return jax.device_put(rows(rng), second)

    return [
        Kernel("JAX tanh that moves its result to device 0",
               lambda x: jax.device_put(jax.numpy.tanh(x), first),
               jax.numpy.tanh, placed, "RES-01"),
        Kernel("JAX softmax against NumPy's", jax.jit(jax.nn.softmax), softmax, rows),
        Kernel("JAX matmul against NumPy's", jax.jit(jax.numpy.matmul), np.matmul, matrices),
    ]  # fmt: skip


def mlx_kernels():
    import mlx.core as mx

    return [
        Kernel("MLX logsumexp against NumPy's", lambda x: mx.logsumexp(mx.array(x), axis=-1),
               logsumexp, rows),
    ]  # fmt: skip
