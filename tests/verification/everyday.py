"""Kernels as users bring them, written from the manual alone: three arguments and no options."""

import jax
import jax.numpy as jnp
import mlx.core as mx
import numpy as np
import torch
from torch.nn import functional

F16, F32, F64 = np.float16, np.float32, np.float64
W = np.random.default_rng(1).standard_normal((48, 12)).astype(F32) / 7
B = np.random.default_rng(2).standard_normal(12).astype(F32)
TW = torch.from_numpy(W)


def normal(*shapes, dtype=F32):
    def make(seed):
        rng = np.random.default_rng(seed)
        return [rng.standard_normal(shape).astype(dtype) for shape in shapes]

    return make


def uniform(*shapes, dtype=F32):
    return lambda rng: tuple(rng.random(shape).astype(dtype) for shape in shapes)


def tensors(*shapes, dtype=torch.float32):
    return lambda: tuple(torch.randn(shape).to(dtype) for shape in shapes)


def signal(seed):
    rng = np.random.RandomState(seed)
    return (rng.randn(32) + 1j * rng.randn(32)).astype(np.complex64)


def quantised(rng):
    return rng.integers(-128, 128, (4, 64), np.int8), rng.integers(-128, 128, (64, 4), np.int8)


def labelled(rng):
    return {"logits": rng.standard_normal((6, 10), F32), "labels": rng.integers(0, 10, 6)}


def segments(rng):
    return rng.standard_normal(40, F32), rng.integers(0, 7, 40)


def jax_rows(seed):
    return jax.random.normal(jax.random.PRNGKey(seed), (4, 32))


def mlx_rows(seed):
    mx.random.seed(seed)
    return (mx.random.normal((4, 32)),)


def fft(x, sign=-1):
    if len(x) % 2:
        n = np.arange(len(x))
        return (np.exp(sign * 2j * np.pi * np.outer(n, n) / len(x)) @ x).astype(x.dtype)
    even, odd = fft(x[::2], sign), fft(x[1::2], sign)
    odd = odd * np.exp(sign * 2j * np.pi * np.arange(len(odd)) / len(x)).astype(x.dtype)
    return np.concatenate([even + odd, even - odd])


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def attention(q, k, v):
    return softmax(q @ k.T / q.shape[-1] ** 0.5) @ v


def flash(q, k, v, rescale=True):
    top = np.full((len(q), 1), -np.inf, q.dtype)
    total, out = np.zeros_like(top), np.zeros((len(q), v.shape[1]), q.dtype)
    for n in range(0, len(k), 8):
        s = q @ k[n : n + 8].T / q.shape[-1] ** 0.5
        new = np.maximum(top, s.max(-1, keepdims=True))
        p, keep = np.exp(s - new), np.exp(top - new)
        total = total * keep + p.sum(-1, keepdims=True)
        out = (out * keep if rescale else out) + p @ v[n : n + 8]
        top = new
    return out / total


def cross_entropy(logits, labels):
    z = logits - logits.max(-1, keepdims=True)
    return (np.log(np.exp(z).sum(-1)) - z[np.arange(len(labels)), labels]).mean()


def entropy_by_pairs(logits, labels):
    picked = np.take_along_axis(logits, labels[:, None], 1)[:, 0]
    return np.mean(np.logaddexp.reduce(logits, axis=-1) - picked)


def segment_sum(x, ids):
    out = np.zeros(7, x.dtype)
    np.add.at(out, ids, x)
    return out


def racing_sum(x, ids):
    out = np.zeros(7, x.dtype)
    out[ids] += x
    return out


def tiles(a, b, tail=True):
    out = np.zeros((len(a), b.shape[1]), a.dtype)
    for n in range(0, len(b) if tail else len(b) // 16 * 16, 16):
        out += a[:, n : n + 16] @ b[n : n + 16]
    return out


def half_accumulator(a, b):
    out = np.zeros((len(a), b.shape[1]), F16)
    for n in range(len(b)):
        out += (a[:, n, None] * b[n]).astype(F16)
    return out.astype(a.dtype)


def wide_matmul(a, b):
    return (a.astype(F32) @ b.astype(F32)).astype(a.dtype)


def tf32(x):
    return (x.astype(F32).view(np.uint32) & np.uint32(0xFFFFE000)).view(F32)


def moments(x, ddof=0):
    mean = x.sum(-1) / x.shape[-1]
    return mean, ((x - mean[:, None]) ** 2).sum(-1) / (x.shape[-1] - ddof)


def windows(x, w):
    return np.lib.stride_tricks.sliding_window_view(x, len(w)) @ w


def adam(p, g, m):
    m = 0.9 * m + 0.1 * g
    return {"p": p - 1e-3 * m / (np.abs(g) + 1e-8), "m": m}


def adam_by_steps(p, g, m):
    m = m + (g - m) * 0.1
    return {"p": p - m * (1e-3 / (np.abs(g) + 1e-8)), "m": m}


def rms_norm(x, w, eps=1e-6):
    y = x.float() if x.element_size() < 4 else x
    return (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * w


def library_rms_norm(x, w):
    return functional.rms_norm(x, w.shape, w, 1e-6)


def exact_matmul(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


def dense(x):
    return np.maximum(x @ W + B, 0)


def running_sum(x):
    return np.cumsum(x, -1)


def distances(x, y):
    return ((x[:, None] - y[None]) ** 2).sum(-1)


PRODUCT = normal((6, 64), (64, 5))
RAGGED = normal((6, 70), (70, 5))
ROWS = normal((4, 48))
HEADS = normal((6, 8), (24, 8), (24, 8))

CORRECT = {
    "tiled matmul": (tiles, np.matmul, RAGGED),
    "f64 einsum": (
        lambda a, b: np.einsum("ik,kj->ij", a, b),
        lambda a, b: a @ b,
        normal((6, 40), (40, 5), dtype=F64),
    ),
    "f16 matmul": (wide_matmul, np.matmul, normal((6, 96), (96, 5), dtype=F16)),
    "matmul against f64": (np.dot, lambda a, b: a.astype(F64) @ b.astype(F64), PRODUCT),
    "int8 matmul": (lambda a, b: np.einsum("ik,kj", a, b, dtype=np.int32), exact_matmul, quantised),
    "complex FFT": (fft, np.fft.fft, signal),
    "flash attention": (flash, attention, HEADS),
    "cross entropy of keywords": (entropy_by_pairs, cross_entropy, labelled),
    "segment sum": (lambda x, i: np.bincount(i, x, 7).astype(x.dtype), segment_sum, segments),
    "mean and variance": (moments, lambda x: (x.mean(-1), x.var(-1)), ROWS),
    "dense layer over its weights": (lambda x: np.clip(tiles(x, W) + B, 0, None), dense, ROWS),
    "correlation": (windows, lambda x, w: np.correlate(x, w), normal(50, 5)),
    "argmax": (lambda x: np.argmin(-x, -1), lambda x: x.argmax(-1), ROWS),
    "sigmoid by tanh": (
        lambda x: 0.5 * (1 + np.tanh(x / 2)),
        lambda x: 1 / (1 + np.exp(-x)),
        lambda: np.random.randn(64).astype(F32),
    ),
    "Adam's step as a dict": (adam_by_steps, adam, normal(30, 30, 30)),
    "norm as a Python float": (
        lambda x: float(np.sqrt(np.sum(x * x))),
        np.linalg.norm,
        normal(100, dtype=F64),
    ),
    "the same function twice": (softmax, softmax, ROWS),
    "linear solve": (
        lambda a, b: np.linalg.inv(a) @ b,
        np.linalg.solve,
        lambda rng: (rng.standard_normal((6, 6)) + 6 * np.eye(6), rng.standard_normal((6, 2))),
    ),
    "top four": (
        lambda x: np.sort(np.partition(x, -4)[:, -4:]),
        lambda x: np.sort(x)[:, -4:],
        ROWS,
    ),
    "Horner's rule": (
        lambda x: ((2 * x - 3) * x + 0.5) * x + 1,
        lambda x: 2 * x**3 - 3 * x**2 + 0.5 * x + 1,
        uniform(64),
    ),
    "PyTorch SiLU": (lambda x: x * torch.sigmoid(x), functional.silu, tensors((4, 32))),
    "PyTorch bf16 RMS norm": (
        rms_norm,
        library_rms_norm,
        tensors((4, 64), 64, dtype=torch.bfloat16),
    ),
    "PyTorch linear over its weights": (
        lambda x: (x[:, :, None] * TW).sum(1),
        lambda x: x @ TW,
        tensors((4, 48)),
    ),
    "JAX log softmax": (
        jax.jit(lambda x: x - jax.nn.logsumexp(x, -1, keepdims=True)),
        jax.nn.log_softmax,
        jax_rows,
    ),
    "MLX variance": (
        lambda x: mx.mean(mx.square(x - mx.mean(x, -1, keepdims=True)), -1),
        lambda x: mx.var(x, -1),
        mlx_rows,
    ),
}

FAULTY = {
    "K tail dropped": (lambda a, b: tiles(a, b, False), np.matmul, RAGGED),
    "K tail dropped, unseen at K = 64": (lambda a, b: tiles(a, b, False), np.matmul, PRODUCT),
    "f16 accumulator in f32": (half_accumulator, np.matmul, PRODUCT),
    "f16 accumulator in f16": (half_accumulator, wide_matmul, normal((6, 64), (64, 5), dtype=F16)),
    "TF32 inputs": (lambda a, b: tf32(a) @ tf32(b), np.matmul, PRODUCT),
    "f64 matmul in f32": (wide_matmul, np.matmul, normal((6, 40), (40, 5), dtype=F64)),
    "second operand transposed": (lambda a, b: a @ b.T, np.matmul, normal((8, 8), (8, 8))),
    "int8 matmul that wraps in int16": (
        lambda a, b: (a.astype(np.int16) @ b.astype(np.int16)).astype(np.int32),
        exact_matmul,
        quantised,
    ),
    "FFT of the wrong sign": (lambda x: fft(x, 1), np.fft.fft, signal),
    "flash attention without rescaling": (lambda *x: flash(*x, False), attention, HEADS),
    "cross entropy without the maximum": (
        lambda logits, labels: (
            -np.log(np.exp(logits[np.arange(len(labels)), labels]) / np.exp(logits).sum(-1)).mean()
        ),
        cross_entropy,
        labelled,
    ),
    "segment sum that loses repeats": (racing_sum, segment_sum, segments),
    "second output with n - 1": (
        lambda x: moments(x, 1),
        lambda x: (x.mean(-1), x.var(-1)),
        ROWS,
    ),
    "bias added twice": (lambda x: np.maximum(x @ W + B + B, 0), dense, ROWS),
    "window not flipped": (windows, lambda x, w: np.convolve(x, w, "valid"), normal(50, 5)),
    "argmax that takes the last tie": (
        lambda x: x.shape[-1] - 1 - x[:, ::-1].argmax(-1),
        lambda x: x.argmax(-1),
        ROWS,
    ),
    "exclusive running sum": (lambda x: running_sum(x) - x, running_sum, uniform((4, 32))),
    "distances by expansion": (
        lambda x, y: (x * x).sum(-1)[:, None] - 2 * x @ y.T + (y * y).sum(-1),
        distances,
        normal((6, 16), (5, 16)),
    ),
    "softplus that overflows": (
        lambda x: np.log1p(np.exp(x)),
        lambda x: np.logaddexp(x, 0),
        lambda: np.random.randn(64).astype(F32),
    ),
    "rounding half away from zero": (
        lambda x: np.trunc(x + np.copysign(x.dtype.type(0.5), x)),
        np.rint,
        ROWS,
    ),
    "the reference drops the K tail": (np.matmul, lambda a, b: tiles(a, b, False), RAGGED),
    "PyTorch GELU by tanh": (
        lambda x: functional.gelu(x, approximate="tanh"),
        functional.gelu,
        tensors((4, 32)),
    ),
    "PyTorch bf16 RMS norm, wrong epsilon": (
        lambda x, w: rms_norm(x, w, 1e-3),
        library_rms_norm,
        tensors((4, 64), 64, dtype=torch.bfloat16),
    ),
    "JAX softmax with a stopped gradient": (
        lambda x: jnp.exp(x - jax.lax.stop_gradient(jax.nn.logsumexp(x, -1, keepdims=True))),
        jax.nn.softmax,
        jax_rows,
    ),
    "MLX sum without its last term": (
        lambda x: mx.sum(x[:, :-1], -1),
        lambda x: mx.sum(x, -1),
        mlx_rows,
    ),
}
