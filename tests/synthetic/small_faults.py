"""Layers with a fault of about rounding's size, for `tests.synthetic.assertion_cases`.

Each returns its variants, its reference in a given type, and its sizes. "order" is right.
"""

import math

import numpy as np

ACTIVATIONS = ("other_activation", "clipped")
CONSTANTS = ("count", "other_epsilon", "epsilon_outside", "near_one", "tiny_offset", "truncated")
erf = np.vectorize(math.erf)


def wide(x):
    """The type in which a library sums."""
    return x if x.dtype == np.float64 else x.astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + erf(x / 2**0.5).astype(x.dtype)) / 2


def tanh_gelu(x, cubic=0.044715):
    return x * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + cubic * x**3))) / 2


#: What is due, and what is mistaken for it.
MISTAKEN = [
    (gelu, tanh_gelu),
    (gelu, lambda x: x * sigmoid(1.702 * x)),
    (tanh_gelu, lambda x: x * sigmoid(1.702 * x)),
    (tanh_gelu, lambda x: tanh_gelu(x, 0.04715)),
    (lambda x: x * sigmoid(x), lambda x: x * np.clip(x + 3, 0, 6) / 6),
    (lambda x: x * sigmoid(x), lambda x: x * np.tanh(np.logaddexp(x, 0))),
    (lambda x: np.maximum(x, 0), lambda x: np.maximum(x, x / 100)),
    (lambda x: np.maximum(x, x / 100), lambda x: np.maximum(x, x / 50)),
    (lambda x: x, lambda x: 50 * np.tanh(x / 50)),
    (sigmoid, lambda x: np.clip(x / 5 + 0.5, 0, 1)),
]


def slightly_off(right, dtype, rng):
    """Faults that any layer can have."""
    factor = 1 + rng.choice([-1, 1]) * 10 ** rng.uniform(-5.5, -1.7)
    offset = 10 ** rng.uniform(-5, -2) * float(np.abs(right).mean())
    variants = {"near_one": lambda: right * factor, "tiny_offset": lambda: right + offset}
    if dtype.name == "bfloat16":
        variants["truncated"] = lambda: (right.view(np.uint32) & 0xFFFF0000).view(np.float32)
    return variants


def activation(draw, rng):
    x = draw(*rng.choice([(4, 16), (32, 128), (64, 512)]), scale=rng.choice([0.5, 1, 2, 4]))
    due, mistaken = rng.choice(MISTAKEN)
    v = wide(x)
    right = due(v)
    variants = {
        "order": lambda: due(v.astype(np.float64)),
        "other_activation": lambda: mistaken(v),
        "clipped": lambda: np.minimum(right, 0.99 * right.max()),
        **slightly_off(right, x.dtype, rng),
    }
    return variants, lambda t: due(x.astype(t)), str(x.shape)


def norm(draw, rng):
    rows, n = rng.choice([1, 8, 64]), rng.choice([64, 128, 768, 1024, 4096])
    x, is_centred = draw(rows, n, scale=rng.choice([0.02, 0.2, 1, 1])), rng.random() < 0.5
    weight = wide(draw(n, scale=1)) if rng.random() < 0.5 else 1

    def layer(v, count=n, inside=1e-6, outside=0.0):
        v = v - v.mean(1, keepdims=True) if is_centred else v
        return weight * v / (np.sqrt((v * v).sum(1, keepdims=True) / count + inside) + outside)

    v, other = wide(x), rng.choice([1e-5, 1e-4])
    variants = {
        "order": lambda: layer(v[:, ::-1].copy())[:, ::-1] if np.isscalar(weight) else layer(v),
        "count": lambda: layer(v, count=n - 1),
        "other_epsilon": lambda: layer(v, inside=other),
        "epsilon_outside": lambda: layer(v, inside=0.0, outside=other),
        **slightly_off(layer(v), x.dtype, rng),
    }
    return variants, lambda t: layer(x.astype(t)), str(x.shape)


def attention(draw, rng):
    length, size = rng.choice([16, 128]), rng.choice([16, 64, 128])
    inputs = [draw(length, size, scale=1) for _ in range(3)]
    stops_at_weights = rng.random() < 0.3

    def layer(dtype, count=size):
        q, k, v = (one.astype(dtype) for one in inputs)
        powers = np.exp(q @ k.T / count**0.5)
        weights = powers / powers.sum(1, keepdims=True)
        return weights if stops_at_weights else weights @ v

    own = wide(inputs[0]).dtype
    variants = {
        "order": lambda: layer(np.float64),
        "count": lambda: layer(own, size - 1),
        **slightly_off(layer(own), inputs[0].dtype, rng),
    }
    return variants, layer, f"{length}x{size}"
