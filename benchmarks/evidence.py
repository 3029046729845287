"""Time ``logwatch explain --dump`` on large synthetic inputs, beside a peer, as a Markdown table.

    .venv/bin/python benchmarks/evidence.py [--files 5000]

For a dump the peer is grep over the same files. For a matmul it is NumPy computing the whole
product in float32, timed on an eighth of the rows. Every verdict is checked. The status is 1 if a
case takes over 10 s of CPU or 500 MB.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from logwatch.numerics.arrays import Floats, round_to
from logwatch.xla.inputs import RING_SIZE, ring

MAX_SECONDS, MAX_MB = 10.0, 500.0
HUGE = 8192
SUMMARY = "Results do not match the reference. This is likely a bug/unexpected loss of precision."
#: A child's peak memory starts from its parent's, so this runs in a process of its own.
WHOLE_PRODUCT = f"""
import numpy as np, time
b = np.ones(({HUGE}, {HUGE}), "f")
start = time.process_time()
b[: {HUGE // 8}] @ b
print(8 * (time.process_time() - start))
"""


class Matmul(NamedTuple):
    dtype: str
    m: int
    k: int
    n: int

    def terms(self) -> Floats:
        """Return the terms of the first ten elements of row 2."""
        k, columns = np.arange(self.k), np.arange(10)[:, None]
        values = ring(self.dtype)
        rhs = values[(self.m * self.k + k * self.n + columns) % RING_SIZE]
        return np.asarray(values[(2 * self.k + k) % RING_SIZE] * rhs)


def module(matmuls: dict[str, Matmul], loops: int = 0) -> str:
    """Write a module as jax 0.5 prints it, with some loop fusions beside the matmuls."""
    bodies, calls = [], []
    for name, (dtype, m, k, n) in matmuls.items():
        a, b, out = (
            f"{dtype}[{rows},{columns}]{{1,0}}" for rows, columns in ((m, k), (k, n), (m, n))
        )
        origin = f'metadata={{op_name="jit(f)/{name}" source_file="synthetic.py" source_line={k}}}'
        sums = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
        fusions = {name: ([a, b], f"dot({a} %p0, {b} %p1), {sums}")}
        for number, opcode in enumerate(("tanh", "exponential", "negate")[:loops]):
            fusions[f"loop_{name}.{number}"] = ([out], f"{opcode}({out} %p0)")
        for own, (shapes, root) in fusions.items():
            lines = [f"%p{number} = {s} parameter({number})" for number, s in enumerate(shapes)]
            lines.append(f"ROOT %root = {out} {root}, {origin}")
            bodies.append("\n  ".join([f"%{own}_computation {{", *lines]) + "\n}\n")
            operands = ", ".join(f"{shape} %x" for shape in shapes)
            calls.append(f"%{own} = {out} fusion({operands}), calls=%{own}_computation, {origin}")
    return "\n".join(["HloModule f\n", *bodies, "\n  ".join(["ENTRY %main {", *calls]), "}\n"])


def write_log(path: Path, matmul: Matmul, wrong: Callable[[Floats], Floats]) -> None:
    terms = matmul.terms()
    sides = (round_to(side, matmul.dtype) for side in (wrong(terms), terms.sum(axis=1)))
    lines = [
        f"Difference at {2 * matmul.n + column}: {candidate:g}, expected {reference:g}"
        for column, (candidate, reference) in enumerate(zip(*sides, strict=True))
    ]
    path.write_text("\n".join([*lines, SUMMARY, ""]))


def tail_dropped(terms: Floats) -> Floats:
    return np.asarray(terms[:, : terms.shape[1] * 3 // 4].sum(axis=1))


def unknown_fault(terms: Floats) -> Floats:
    """No simulation reproduces this, so every one is run."""
    return np.asarray(terms.sum(axis=1) * np.linspace(0.75, 0.85, len(terms)))


def run(command: list[str]) -> tuple[float, float, bytes]:
    """Return the CPU time, the peak memory in MB, and the output."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{' '.join(command)} ended with status {process.returncode}")
        output.seek(0)
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output.read()


def report(
    title: str, log: Path, dump: Path, is_settled: bool, peer: str, peer_seconds: float
) -> bool:
    command = [sys.executable, "-m", "logwatch", "explain", str(log), "--dump", str(dump)]
    seconds, megabytes, output = run([*command, "--format", "json"])
    (kernel,) = json.loads(output)["kernels"]
    expected = ("culprit", "candidate", "hlo") if is_settled else (None, "unknown", "hlo")
    if (kernel["name"], kernel["verdict"]["wrong_side"], kernel["verdict"]["evidence"]) != expected:
        sys.exit(f"{title}: wrong verdict: {kernel['name']}, {kernel['verdict']}")
    ratio = f"{float(f'{seconds / peer_seconds:.2g}'):g} times {peer}"
    print(f"| {title} | {seconds:.1f} s | {megabytes:.0f} MB | {ratio} |", flush=True)
    return seconds < MAX_SECONDS and megabytes < MAX_MB


def large_dump(folder: Path, files: int, title: str, distinct: int, each: int) -> bool:
    rng = random.Random(1)
    size = partial(rng.randrange, 16, 1024, 8)
    modules = [
        module({f"dot.{n}": Matmul("f32", size(), size(), size()) for n in range(each)}, loops=2)
        for _ in range(distinct)
    ]
    culprit, dump, log = Matmul("f32", 100, 300, 50), folder / title, folder / "job.log"
    dump.mkdir()
    for number in range(files):
        text = module({"culprit": culprit}) if number == files - 1 else modules[number % distinct]
        (dump / f"module_{number:04}.jit_f.after_optimizations.txt").write_text(text)
    write_log(log, culprit, tail_dropped)
    megabytes = sum(file.stat().st_size for file in dump.iterdir()) / 1e6
    grep = min(run(["grep", "-rcF", " fusion(", str(dump)])[0] for _ in range(3))
    what = f"{files:,} files, {megabytes:.0f} MB, {distinct * each:,} different matmuls"
    return report(what, log, dump, True, "grep", max(grep, 1e-3))


def huge_matmul(folder: Path, dtype: str, peer_seconds: float) -> bool:
    matmul, log, dump = Matmul(dtype, HUGE, HUGE, HUGE), folder / "job.log", folder / "huge.hlo"
    dump.write_text(module({"culprit": matmul}))
    write_log(log, matmul, unknown_fault)
    title = f"{HUGE}-cubed {dtype} matmul, every fault tried"
    # With no fault that matches, one file of HLO settles neither the kernel nor the side.
    return report(title, log, dump, False, "the whole product", peer_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time logwatch explain --dump.")
    parser.add_argument("--files", type=int, default=5000)
    files = parser.parse_args().files
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    print("| Input | CPU time | Peak memory | Beside its peer |\n|---|--:|--:|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        met = [
            large_dump(folder, files, "modules", distinct=files, each=2),
            large_dump(folder, files, "passes", distinct=max(1, files // 100), each=8),
        ]
        whole = float(run([sys.executable, "-c", WHOLE_PRODUCT])[2])
        met += [huge_matmul(folder, dtype, whole) for dtype in ("f32", "bf16")]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
