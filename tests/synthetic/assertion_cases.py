"""Real failed assertions on right and faulty kernels, with the truth known from how each was made.

    python -m tests.synthetic.assertion_cases [CASES] [FIRST_SEED]

Each seed draws an operation, a type, sizes, a scale, a reference, a tolerance and a library. NumPy,
PyTorch or MLX then makes the comparison, and its own message is what logwatch reads.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random
from typing import NamedTuple

import ml_dtypes
import numpy as np

import logwatch
from tests.synthetic import small_faults
from tests.synthetic.small_faults import wide

TYPES = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
#: The first of each is PyTorch's default.
TOLERANCES = {
    "f64": [(1e-7, 1e-7), (1e-15, 0), (1e-12, 1e-14), (0, 0)],
    "f32": [(1.3e-6, 1e-5), (1e-7, 0), (1e-5, 1e-8), (1e-6, 1e-6), (1e-4, 1e-4), (1e-3, 1e-3)],
    "f16": [(1e-3, 1e-5), (1e-4, 1e-4), (1e-3, 1e-3), (1e-2, 1e-2), (1e-6, 0), (6e-4, 6e-4)],
    "bf16": [(0.016, 1e-5), (1e-3, 1e-3), (1e-2, 1e-3), (2e-2, 2e-2), (1e-5, 1e-8), (5e-3, 5e-3)],
}
#: What can go wrong with any output.
FAULTS = ("sign", "factor", "offset", "shifted", "last_row", "one_element", "zeros", "nan")
CLASSES = {
    "summation order": ("order",),
    "narrow accumulator": ("accumulator",),
    "bf16 or TF32 inputs": ("bf16_inputs", "tf32_inputs"),
    "cancellation": ("one_pass",),
    "term dropped": ("dropped",),
    "wrong operand or step": ("transposed", "twice", "exclusive", "axis"),
    "small wrong constant": ("divisor", "epsilon", "temperature", *small_faults.CONSTANTS),
    "wrong activation": small_faults.ACTIVATIONS,
    "sign, factor or offset": ("sign", "factor", "offset"),
    "wrong elements": ("shifted", "last_row", "one_element", "zeros", "nan"),
}
ROUNDING = ("order", "accumulator", "bf16_inputs", "tf32_inputs", "one_pass")


class Case(NamedTuple):
    seed: int
    variant: str
    library: str
    message: str
    actual: np.ndarray
    expected: np.ndarray
    #: The operation, type, sizes and tolerance.
    about: str

    @property
    def truth(self):
        return "rounding" if self.variant in ROUNDING else "bug"


def narrow_sums(terms, dtype):
    total = np.zeros_like(terms[0], dtype)
    return [total := (wide(total) + term).astype(dtype) for term in terms]


def matmul(draw, rng):
    m, n = rng.choice([(8, 8), (16, 16), (32, 64), (128, 96), (1, 1)])
    k = rng.choice([8, 32, 64, 257, 1024, 4096])
    a, b = draw(m, k), draw(k, n, scale=rng.choice([1, k**-0.5]))
    bias, has_relu = wide(draw(n)), rng.random() < 0.25
    finish = (lambda y: np.maximum(y + bias, 0)) if has_relu else (lambda y: y)
    x, w, cut = wide(a), wide(b), k // 2 + 1

    def tf32(v):
        return ((v.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)

    def halves():
        first, second = (x[:, s] @ w[s] for s in (slice(cut), slice(cut, None)))
        return wide(first.astype(a.dtype)) + wide(second.astype(a.dtype))

    tiles = range(0, k, max(1, k // 128))
    variants = {
        "order": halves,
        "accumulator": lambda: wide(
            narrow_sums([x[:, i : i + tiles.step] @ w[i : i + tiles.step] for i in tiles], a.dtype)[
                -1
            ]
        ),
        "dropped": lambda: x[:, :-1] @ w[:-1],
        "transposed": lambda: x @ w[::-1],
    }
    if a.dtype == np.float32:
        variants["tf32_inputs"] = lambda: tf32(x) @ tf32(w)
        variants["bf16_inputs"] = lambda: wide(x.astype(TYPES["bf16"])) @ wide(w.astype("bfloat16"))
    if has_relu:
        variants["twice"] = lambda: finish(x @ w)
    finished = {name: (lambda f=f: finish(f())) for name, f in variants.items()}
    return finished, lambda t: finish(a.astype(t) @ b.astype(t)), f"{m}x{k}x{n}"


def row_sums(draw, rng):
    rows, k = rng.choice([1, 6, 64]), rng.choice([32, 100, 512, 2048])
    x = draw(rows, k)
    variants = {
        "order": lambda: wide(x)[:, ::-1].cumsum(1)[:, -1],
        "accumulator": lambda: narrow_sums(wide(x).T, x.dtype)[-1],
        "dropped": lambda: wide(x)[:, :-1].sum(1),
    }
    return variants, lambda t: x.astype(t).sum(1), f"{rows}x{k}"


def cumsum(draw, rng):
    x = draw(rng.choice([1, 8]), rng.choice([32, 128, 512]))
    variants = {
        "order": lambda: wide(x) @ np.triu(np.ones((x.shape[1],) * 2, wide(x).dtype)),
        "accumulator": lambda: np.stack(narrow_sums(wide(x).T, x.dtype), 1),
        "exclusive": lambda: wide(x).cumsum(1) - wide(x),
    }
    return variants, lambda t: x.astype(t).cumsum(1), str(x.shape)


def softmax(draw, rng):
    x = draw(rng.choice([4, 32]), rng.choice([10, 128, 1000]), scale=rng.choice([1, 4]))

    def plain(v, axis=1):
        powers = np.exp(v - v.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)

    powers = wide(np.exp(wide(x) - wide(x).max(1, keepdims=True)).astype(x.dtype))
    variants = {
        "order": lambda: powers * (1 / powers.sum(1, keepdims=True)),
        "accumulator": lambda: powers / wide(narrow_sums(powers.T, x.dtype)[-1])[:, None],
        "dropped": lambda: powers / powers[:, :-1].sum(1, keepdims=True),
        "temperature": lambda: plain(wide(x) * 1.02),
        "axis": lambda: plain(wide(x), 0),
    }
    return variants, lambda t: plain(x.astype(t)), str(x.shape)


def variance(draw, rng):
    x = draw(rng.choice([8, 64]), rng.choice([16, 64, 1024]))
    x = (wide(x) + rng.choice([0, 0, 10, 1000]) * wide(x).std()).astype(x.dtype)
    v, is_norm = wide(x), rng.random() < 0.5

    def finish(values, var, epsilon=1e-5):
        if not is_norm:
            return var
        return (values - values.mean(1, keepdims=True)) / np.sqrt(var[:, None] + epsilon)

    variants = {
        "order": lambda: finish(v, v[:, ::-1].copy().var(1)),
        "one_pass": lambda: finish(v, np.maximum((v * v).mean(1) - v.mean(1) ** 2, 0)),
        "divisor": lambda: finish(v, v.var(1, ddof=1)),
    }
    if is_norm:
        variants["epsilon"] = lambda: finish(v, v.var(1), 1e-3)
    return variants, lambda t: finish(x.astype(t), x.astype(t).var(1)), str(x.shape)


def spoil(right, fault, rng):
    out = right.copy()
    flat, size = out.reshape(-1), np.abs(right).mean()
    if fault in ("sign", "factor"):
        return out * (-1 if fault == "sign" else rng.choice([2, 0.5, 2**-0.5, 1.1]))
    if fault == "offset":
        return out + rng.choice([1, 0.2]) * size
    if fault == "shifted":
        return np.roll(out, 1, -1)
    if fault == "last_row":
        out[-1] = rng.choice([0, out[0]])
    elif fault == "zeros":
        flat[:] = 0
    else:
        flat[rng.randrange(flat.size)] += np.nan if fault == "nan" else 2 * size
    return out


def compare(library, actual, expected, rtol, atol):
    """Make the comparison as a test that uses the library does."""
    if library == "torch":
        import torch

        narrow = torch.bfloat16 if actual.dtype == TYPES["bf16"] == expected.dtype else None
        same = actual.dtype == expected.dtype and not narrow
        common = np.result_type(wide(actual), wide(expected))
        sides = (
            torch.from_numpy(x.copy() if same else x.astype(common)) for x in (actual, expected)
        )
        torch.testing.assert_close(*(x.to(narrow or x.dtype) for x in sides), rtol=rtol, atol=atol)
    elif library == "mlx":
        import mlx.core as mx

        sides = (np.array(mx.array(wide(x)).astype(mx.float32)) for x in (actual, expected))
        np.testing.assert_allclose(*sides, rtol=rtol, atol=atol)
    else:
        sides = (wide(x) if x.dtype == TYPES["bf16"] else x for x in (actual, expected))
        np.testing.assert_allclose(*sides, rtol=rtol, atol=atol)


def plant(seed, libraries):
    """Return a seed's failure, or None if its comparison passes."""
    rng, numbers = Random(seed), np.random.default_rng(seed)
    name = rng.choice(["f32", "f32", "f32", "f16", "bf16", "bf16", "f64"])
    dtype, is_positive = TYPES[name], rng.random() < 0.25
    size = rng.choice([1, 1, 1, 1e-3, 30] if name == "f16" else [1, 1, 1, 1e-3, 1e3])

    def draw(*shape, scale=size):
        values = numbers.random(shape) if is_positive else numbers.standard_normal(shape)
        return (scale * values).astype(dtype)

    operation = rng.choice([matmul, matmul, matmul, row_sums, cumsum, softmax, variance])
    if is_small := rng.random() < 0.5:
        operation = rng.choice([small_faults.activation, small_faults.norm, small_faults.attention])
    variants, reference, sizes = operation(draw, rng)
    is_right = not is_small and rng.random() < 0.6
    pool = [v for v in variants if v in ROUNDING or not is_right]
    variant = rng.choice(FAULTS if rng.random() < 0.15 else pool)
    exact, own = reference(np.float64), reference(np.float64 if name == "f64" else np.float32)
    actual = (spoil(own, variant, rng) if variant in FAULTS else variants[variant]()).astype(dtype)
    expected = rng.choice([exact, exact.astype(dtype), own.astype(dtype), own.astype(dtype)])
    if variant in FAULTS and np.array_equal(actual, own.astype(dtype)):
        return None
    if not np.isfinite(expected.astype(float)).all():
        return None
    if variant in ROUNDING and rng.random() < 0.2:  # the reference is the noisy side
        actual, expected = expected, actual
    library = rng.choice([one for one in libraries if (one, name) != ("mlx", "f64")] or ["numpy"])
    is_default = library == "torch" and rng.random() < 0.5
    rtol, atol = TOLERANCES[name][0] if is_default else rng.choice(TOLERANCES[name])
    # A fault that changes the result by less than its own rounding is not what made a test fail,
    # unless the right kernel passes.
    right = variants["order"]().astype(dtype).astype(float)
    last_place = float(ml_dtypes.finfo(dtype).eps) * np.abs(right).max()
    noise = max(2 * np.abs(right - expected.astype(float)).max(), last_place)
    is_hidden = variant not in ROUNDING and np.abs(actual.astype(float) - right).max() <= noise
    if is_hidden and not np.allclose(right, expected.astype(float), rtol, atol):
        return None
    try:
        compare(library, actual, expected, rtol, atol)
    except AssertionError as error:
        about = f"{operation.__name__} {sizes} {name} x{size} positive={is_positive} {rtol} {atol}"
        return Case(seed, variant, library, str(error), actual, expected, about)
    return None


def cases(seeds, libraries=("numpy", "numpy", "torch", "torch", "mlx")):
    with np.errstate(all="ignore"):
        return [case for seed in seeds if (case := plant(seed, libraries))]


def as_pytest(name, message, file="tests/test_kernels.py"):
    """Put a message in the frame that pytest gives it."""
    lines = f"AssertionError: {message}".splitlines()
    head = [f" {name} ".center(100, "_"), f"{file}:9: in {name.partition('[')[0]}", "    check()"]
    return "".join(f"{line}\n" for line in [*head, *(f"E   {line}" for line in lines)])


def judged(found, folder):
    """Return each case with its kernel's report."""
    path = Path(folder) / "cases.log"
    path.write_text("".join(as_pytest(f"test_{case.seed}", case.message) for case in found))
    kernels = {kernel.name: kernel for kernel in logwatch.explain(path, quick=True).kernels}
    return [(case, kernels[f"test_{case.seed}"]) for case in found]


def outcome(case, kernel):
    kind = kernel.verdict.kind
    return "right" if kind == case.truth else kind if kind == "undetermined" else "wrong"


def passes(case, tolerance, actual=None):
    """Say whether a case's arrays, or another candidate, meet a tolerance."""
    actual, expected = (case.actual if actual is None else actual), case.expected.astype(float)
    return np.allclose(actual.astype(float), expected, rtol=tolerance.rtol, atol=tolerance.atol)


def main(count=10_000, first=400_000):
    with tempfile.TemporaryDirectory() as scratch:
        results = judged(cases(range(first, first + count)), scratch)
    table = Counter((c.variant, c.library == "torch", outcome(c, k)) for c, k in results)
    print("| Cause | Truth | With values | Figures only |\n|---|---|--:|--:|")
    for title, variants in (*CLASSES.items(), ("all", sum(CLASSES.values(), ()))):
        cells = (
            " / ".join(
                str(sum(table[variant, bare, word] for variant in variants))
                for word in ("right", "undetermined", "wrong")
            )
            for bare in (False, True)
        )
        truth = "" if title == "all" else "rounding" if variants[0] in ROUNDING else "bug"
        print(f"| {title} | {truth} | {' | '.join(cells)} |")
    loosened = [(c, k.suggested_tolerance) for c, k in results if k.suggested_tolerance]
    passing = sum(passes(case, tolerance) for case, tolerance in loosened)
    caught = sum(not passes(c, t, 1.1 * c.expected.astype(float)) for c, t in loosened)
    print(f"\nOf {len(loosened)} suggested tolerances, {passing} pass their failure, ", end="")
    print(f"and {caught} catch a result that is 10% too large.")
    for case, kernel in results:
        if outcome(case, kernel) == "wrong":
            told = (case.variant, case.library, case.about, kernel.verdict.patterns[0])
            print(f"wrong: seed {case.seed}:", *told)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
