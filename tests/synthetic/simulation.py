"""Matmuls with planted faults, on the autotuner's own inputs, as XLA would report them.

``python -m tests.synthetic.simulation [CASES]`` scores the verdicts.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

import logwatch
from tests.support import Thread, encode

TYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16}
RING = np.random.RandomState(5489).randint(0, 2**32, 10069, dtype=np.uint32) / 2.0**32
BUGS = (
    "zeros", "nan", "garbage", "stale", "k_tail_dropped", "transposed", "rows_misplaced",
    "bias_missing", "scale_wrong", "mask_missing",
)  # fmt: skip
EPILOGUES = {
    "none": lambda x, row, column, full: x,
    "bias": lambda x, row, column, full: x + column,
    "row_bias": lambda x, row, column, full: x + row,
    "residual": lambda x, row, column, full: x + full,
    "column_scale": lambda x, row, column, full: x * column,
    "row_scale": lambda x, row, column, full: x * row,
    "gate": lambda x, row, column, full: x * full,
    "mean_and_bias": lambda x, row, column, full: x / 256 + column,
    "relu": lambda x, row, column, full: np.maximum(x * full - x * column, 0),
}


class Planted(NamedTuple):
    fault: str
    kind: str
    side: str
    samples: list


def narrow_sum(a, b, accumulator, step):
    total = np.zeros((len(a), b.shape[1]), accumulator)
    for k in range(0, len(b), step):
        total = (total.astype(np.float32) + a[:, k : k + step] @ b[k : k + step]).astype(
            accumulator
        )
    return total.astype(np.float32)


def plant(seed):
    """Return a case, or None if XLA's check would pass it."""
    rng = np.random.default_rng(seed)
    fault = "narrow_accumulator" if rng.random() < 0.35 else rng.choice(BUGS)
    narrow = fault == "narrow_accumulator"
    dtype = rng.choice(list(TYPES))
    m, n = rng.choice([8, 16, 24]), rng.choice([3, 4, 8, 16, 24, 32, 64])
    k = rng.choice([768, 1024, 1536, 4096, 8192, 16384] if narrow else [2, 8, 12, 64, 256, 1024])
    ring = (RING * (0.1 if dtype == "f16" else 1)).astype(TYPES[dtype]).astype(np.float32)
    shapes = [(m, k), (k, n), (m, 1), (1, n), (m, n)]
    starts = np.cumsum([0, *map(np.prod, shapes)])
    a, b, *extra = (
        ring[np.arange(start, start + np.prod(shape)) % len(ring)].reshape(shape)
        for start, shape in zip(starts, shapes, strict=False)
    )
    name = rng.choice(["bias", "row_bias"] if fault == "bias_missing" else list(EPILOGUES))

    def finish(product):
        return EPILOGUES[name](product, *extra)

    right = finish(a @ b)
    if fault == "mask_missing":
        keep = np.tril(np.ones((m, n), bool)) if rng.random() < 0.5 else extra[2] > extra[2].mean()
        right = np.where(keep, right, rng.choice([0, -1e4, -np.inf]))
    wrong, start = right.copy().ravel(), 16 * rng.integers(0, max(1, m * n // 32))
    rest = wrong.size - start
    faults = {
        "zeros": lambda: np.concatenate([wrong[:start], np.zeros(rest)]),
        "nan": lambda: np.concatenate([wrong[:start], np.full(rest, np.nan)]),
        "garbage": lambda: np.concatenate([wrong[:start], 10 ** rng.uniform(-38, 38, rest)]),
        "stale": lambda: np.concatenate([wrong[:start], rng.random(rest)]),
        "k_tail_dropped": lambda: finish(a[:, : k // 2] @ b[: k // 2]),
        "transposed": lambda: finish(a @ b.reshape(n, k).T),
        "rows_misplaced": lambda: np.roll(right, 4, axis=0),
        "bias_missing": lambda: a @ b,
        "mask_missing": lambda: finish(a @ b),
        "scale_wrong": lambda: right * rng.choice([0.125, 2, -1]),
        "narrow_accumulator": lambda: finish(
            narrow_sum(a, b, TYPES["f16" if dtype == "f16" else "bf16"], rng.choice([1, 8, 16, 32]))
        ),
    }
    with np.errstate(all="ignore"):
        sides = [x.astype(TYPES[dtype]).astype(float).ravel() for x in (faults[fault](), right)]
        side = rng.choice(["candidate", "reference"])
        first, second = sides if side == "candidate" else sides[::-1]
        passes = abs(first - second) / (np.maximum(abs(first), abs(second)) + 1) < 0.1
    samples = [(i, first[i], second[i]) for i in np.flatnonzero(~passes)[:10]]
    return Planted(fault, "rounding" if narrow else "bug", side, samples) if samples else None


def outcomes(count, folder):
    """Yield the seed, the fault and "right", "undetermined" or "wrong" for each planted case."""
    path = folder / "planted.log"
    for seed in range(count):
        if case := plant(seed):
            path.write_bytes(encode(Thread().block(case.samples)))
            verdict = logwatch.explain(path, quick=True).kernels[0].verdict
            kind_holds = verdict.kind in (case.kind, "undetermined")
            if not kind_holds or verdict.wrong_side not in (case.side, "unknown"):
                yield seed, case.fault, "wrong"
            else:
                yield seed, case.fault, "right" if verdict.kind == case.kind else "undetermined"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = outcomes(int(sys.argv[1]) if sys.argv[1:] else 10_000, Path(scratch))
        table = Counter(result[1:] for result in results)
    print("| Planted fault | Right kind | Undetermined | Wrong kind or side |\n|---|--:|--:|--:|")
    for planted in (*BUGS, "narrow_accumulator"):
        cells = (table[planted, outcome] for outcome in ("right", "undetermined", "wrong"))
        print(f"| {planted.replace('_', ' ')} | {' | '.join(map(str, cells))} |")
