"""Synthetic cases in which the faulty side is the exact result of another operation.

``python -m tests.synthetic.stale_cases [FIRST LAST]`` scores the verdicts.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

import logwatch
from tests.support import encode
from tests.synthetic.planting import Kernel, log_lines, module

FUSED = "module_0001.jit_f.0001.after_triton-gemm-rewriter.before_next.txt"
OPTIMISED = "module_0001.jit_f.sm_9.0_gpu_after_optimizations.txt"
#: How the HLO is given: the file's name, whether as a folder, and whether the culprit is in it.
DUMPS = {
    "whole dump": (FUSED, True, True),
    "one file": ("job.hlo", False, True),
    "one file, culprit absent": ("job.hlo", False, False),
    "optimised only, culprit absent": (OPTIMISED, True, False),
}
_FORMS = ("plain", "batch", "bias", "scale", "tanh")
#: Types with one result type, so that either's output can pass for the other's.
_FAMILIES = (("f32", "tf32"), ("bf16",), ("bf16", "fp8"), ("f16",), ("int8",))
_LENGTHS = (16, 32, 64, 256, 1024, 2048, 4096)


class Stale(NamedTuple):
    side: str
    log: list
    culprit: Kernel
    earlier: Kernel


def result(kernel):
    return kernel.finish(np.matmul(*kernel.factors())).ravel()


def plant(seed):
    """One side holds a sibling's output from some tile on. The log is empty if XLA passes it."""
    rng = np.random.default_rng(seed)
    family = _FAMILIES[seed % len(_FAMILIES)]

    def kernel():
        form = str(rng.choice(_FORMS[: 4 if family == ("int8",) else 5], 1)[0])
        sizes = (int(rng.choice([16, 24])), int(rng.choice(_LENGTHS)), int(rng.choice([32, 48])))
        return Kernel(form, str(rng.choice(family)), sizes, tuple(rng.random(2) < 0.5))

    culprit, earlier = kernel(), kernel()
    right, start = result(culprit), int(rng.choice([0, 0, 16, 64, 160]))
    wrong = np.concatenate([right[:start], np.resize(result(earlier), len(right))[start:]])
    side = str(rng.choice(["candidate", "reference"]))
    log = log_lines("", *((wrong, right) if side == "candidate" else (right, wrong)))
    return Stale(side, log, culprit, earlier)


def outcome(case, dump, folder):
    """Return "right", "open" or "wrong". Wrong is the other side, name or answer on the risk."""
    name, as_folder, has_culprit = DUMPS[dump]
    kernels = {"earlier": case.earlier} | ({"culprit": case.culprit} if has_culprit else {})
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        log, hlo = Path(scratch, "job.log"), Path(scratch, "dump", name)
        hlo.parent.mkdir()
        hlo.write_text(module(kernels))
        log.write_bytes(encode(case.log))
        (found,) = logwatch.explain(log, dump=hlo.parent if as_folder else hlo).kernels
    if (
        found.verdict.wrong_side not in (case.side, "unknown")
        or found.verdict.kind == "rounding"
        or found.name == "earlier"
        or found.at_risk == ("no" if case.side == "reference" else "yes")
    ):
        return "wrong"
    return "right" if found.verdict.wrong_side == case.side else "open"


def main(first=0, last=300):
    table = Counter()
    for seed in range(first, last):
        case = plant(seed)
        for dump in DUMPS if case.log else ():
            table[dump, graded := outcome(case, dump, None)] += 1
            if graded == "wrong":
                print(f"wrong: seed {seed}, {dump}", flush=True)
    print("| HLO | Right | Open | Wrong |\n|---|--:|--:|--:|")
    for dump in DUMPS:
        counts = (str(table[dump, graded]) for graded in ("right", "open", "wrong"))
        print(f"| {dump} | {' | '.join(counts)} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
