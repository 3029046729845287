"""Layers of real models in PyTorch, JAX and MLX, in every type: right, and slightly wrong.

Each function yields (name, is_right, candidate, reference, make_inputs).
"""

import math
from functools import partial

import numpy as np


def in_torch(dtype):  # noqa: C901
    import torch
    from torch.nn import functional

    dtype = getattr(torch, dtype)

    def up(x):
        return x.to(torch.promote_types(x.dtype, torch.float32))

    def affine(seed, d=96):
        return [torch.randn(shape).to(dtype) for shape in ((2, 5, d), d, d)]

    def norm(x, w, b, eps=1e-5, correction=0):
        var, mean = torch.var_mean(up(x), -1, correction=correction, keepdim=True)
        return ((up(x) - mean) * torch.rsqrt(var + eps) * w + b).to(x.dtype)

    def library_norm(x, w, b):
        return functional.layer_norm(x, w.shape, w, b)

    yield "layer norm", True, norm, library_norm, affine
    yield "layer norm, the other way", True, library_norm, norm, affine
    yield "layer norm, n - 1", False, partial(norm, correction=1), library_norm, affine
    yield "layer norm, epsilon", False, partial(norm, eps=1e-6), library_norm, affine

    def heads(seed, seq=24):
        return {name: torch.randn(1, 2, seq, 16).to(dtype) for name in "qkv"}

    def attention(q, k, v, shift=1, mask=-math.inf):
        future = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).triu(shift)
        scores = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(future, mask)
        return up(scores).softmax(-1).to(v.dtype) @ v

    def fused(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    def windowed(q, k, v):
        blocks = zip(q.split(32, -2), k.split(32, -2), v.split(32, -2), strict=True)
        return torch.cat([fused(*block) for block in blocks], -2)

    yield "attention", True, attention, fused, heads
    yield "attention, the other way", True, fused, attention, heads
    yield "attention, one ahead", False, partial(attention, shift=2), fused, heads
    yield "attention, weak mask", False, partial(attention, mask=-30), fused, heads
    yield "attention, one block", False, windowed, fused, heads

    def images(seed, size=9):
        return torch.randn(1, 6, size, size).to(dtype), (torch.randn(4, 6, 3, 3) / 7).to(dtype)

    def unfolded(x, w):
        columns = functional.unfold(x, 3, padding=1)
        return (w.flatten(1) @ columns).reshape(len(x), len(w), *x.shape[2:])

    def conv(x, w):
        return functional.conv2d(x, w, padding=1)

    def one_corner(x, w):
        padded = functional.pad(x, (1, 1, 1, 1))
        padded[..., -1, -1] = x[..., -1, -1]
        return functional.conv2d(padded, w)

    yield "conv", True, unfolded, conv, images
    yield "conv, one corner", False, one_corner, conv, images

    def rows(seed, n=200):
        return torch.randn(4, n).to(dtype)

    def in_blocks(x):
        parts = [torch.logsumexp(up(part), -1) for part in x.split(64, -1)]
        return torch.logsumexp(torch.stack(parts), 0).to(x.dtype)

    def scan(x, block=64, forgets=False):
        parts, carry = [], 0
        for part in up(x).split(block, -1):
            parts.append(part.cumsum(-1) + carry)
            carry = part.sum(-1, keepdim=True) + (0 if forgets else carry)
        return torch.cat(parts, -1).to(x.dtype)

    logsumexp, cumsum = partial(torch.logsumexp, dim=-1), partial(torch.cumsum, dim=-1)
    yield "logsumexp", True, in_blocks, logsumexp, rows
    yield "logsumexp, clamped", False, lambda x: logsumexp(x.clamp(max=50)), logsumexp, rows
    yield "cumsum", True, scan, cumsum, rows
    yield "cumsum, carry", False, partial(scan, block=128, forgets=True), cumsum, rows
    yield "gelu", True, lambda x: x * 0.5 * (1 + torch.erf(x / 2**0.5)), functional.gelu, rows
    yield "silu", True, lambda x: x * torch.sigmoid(x), functional.silu, rows
    yield "softplus, naive", False, lambda x: torch.log1p(x.exp()), functional.softplus, rows

    def labelled(seed, classes=50):
        return torch.randn(16, classes).to(dtype), torch.randint(classes, (16,))

    def entropy(x, labels):
        return (logsumexp(up(x)) - x.gather(1, labels[:, None])[:, 0]).mean().to(x.dtype)

    yield "cross entropy", True, entropy, functional.cross_entropy, labelled
    yield (
        "top five",
        True,
        lambda x: x.sort(descending=True)[0][:, :5],
        lambda x: x.topk(5)[0],
        rows,
    )
    yield "max and its index", True, lambda x: (x.amax(1), x.argmax(1)), lambda x: x.max(1), rows


def in_jax(dtype):
    import jax
    from jax import numpy as jnp

    def rows(key, n=160):
        return jax.random.normal(key, (4, n), dtype)

    def up(x):
        return x.astype(jnp.promote_types(x.dtype, "float32"))

    def rms_norm(x):
        return (up(x) * jax.lax.rsqrt((up(x) ** 2).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)

    def numpy_norm(x):
        x = np.asarray(x, np.float64)
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    def numpy_logsumexp(x):
        return np.logaddexp.reduce(np.asarray(x, np.float64), axis=-1)

    def scan(x):
        return jax.lax.associative_scan(jnp.add, up(x), axis=1).astype(x.dtype)

    def heads(key):
        return [jax.random.normal(one, (1, 20, 2, 16), dtype) for one in jax.random.split(key, 3)]

    def attention(q, k, v):
        weights = jax.nn.softmax(jnp.einsum("bthd,bshd->bhts", up(q), up(k)) / 4)
        return jnp.einsum("bhts,bshd->bthd", weights, v).astype(q.dtype)

    @jax.custom_jvp
    def sigmoid(x):
        return jax.nn.sigmoid(x)

    sigmoid.defjvps(lambda tangent, y, x: tangent * y * (1 + y))
    logsumexp = jax.jit(lambda x: jax.nn.logsumexp(up(x), axis=-1).astype(x.dtype))
    naive = jax.jit(lambda x: jnp.log(jnp.exp(x).sum(-1)))
    yield "rms norm", True, jax.jit(rms_norm), numpy_norm, rows
    yield "logsumexp", True, logsumexp, numpy_logsumexp, rows
    yield "logsumexp, naive", False, naive, numpy_logsumexp, rows
    yield "cumsum", True, jax.jit(scan), lambda x: np.cumsum(np.asarray(x, float), 1), rows
    yield "tanh", True, jnp.tanh, lambda x: np.tanh(np.asarray(x, float)), rows
    yield "sigmoid, gradient", False, jax.jit(sigmoid), jax.nn.sigmoid, rows
    if dtype != "float16":  # which its CPU backend does not take
        yield "attention", True, jax.jit(jax.nn.dot_product_attention), jax.jit(attention), heads


def in_mlx(dtype):
    import mlx.core as mx

    dtype = getattr(mx, dtype)

    def normal(*shape):
        return mx.random.normal(shape).astype(dtype)

    def up(x):
        return x if x.dtype == mx.float64 else x.astype(mx.float32)

    def norm(x, w, b, ddof=0):
        centred = up(x) - up(x).mean(-1, keepdims=True)
        scale = mx.rsqrt(centred.var(-1, keepdims=True, ddof=ddof) + 1e-5)
        return (centred * scale * w + b).astype(x.dtype)

    def affine(seed, d=80):
        return normal(6, d), normal(d), normal(d)

    def attention(q, k, v, scale=0.25):
        return (mx.softmax(up(q) @ up(k).swapaxes(-1, -2) * scale, axis=-1) @ v).astype(q.dtype)

    def heads(seed, seq=20):
        return [normal(1, 2, seq, 16) for _ in range(3)]

    def windows(x, w):
        length = x.shape[1] - w.shape[1] + 1
        taps = (up(x)[:, n : n + length] @ up(w)[:, n].T for n in range(w.shape[1]))
        return sum(taps).astype(x.dtype)

    def shifted(x):
        top = x.max(-1, keepdims=True)
        return (top[:, 0] + mx.log(mx.exp(up(x) - top).sum(-1))).astype(x.dtype)

    fast_norm = partial(mx.fast.layer_norm, eps=1e-5)
    fused = partial(mx.fast.scaled_dot_product_attention, scale=0.25)
    yield "layer norm", True, fast_norm, norm, affine
    yield "layer norm, n - 1", False, partial(norm, ddof=1), fast_norm, affine
    yield "attention", True, attention, fused, heads
    yield "attention, scale", False, partial(attention, scale=0.27), fused, heads
    yield "conv", True, mx.conv1d, windows, lambda: (normal(2, 20, 8), normal(4, 3, 8))
    yield "logsumexp", True, partial(mx.logsumexp, axis=-1), shifted, lambda n=90: normal(4, n)
    yield "matmul", True, mx.matmul, lambda a, b: np.array(up(a), float) @ np.array(up(b), float), (
        lambda k=48: (normal(8, k), normal(k, 8))
    )  # fmt: skip
