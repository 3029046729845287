"""Stands in for job.py on a GPU: it writes synthetic logs and dumps where XLA_FLAGS says.

The values are the true ones, a little low on Triton's side, as if its tensor cores truncated.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from gpu_check.job import PROGRAMS, JobResult
from logwatch.numerics.arrays import round_to
from logwatch.xla import flags
from logwatch.xla.hlo import operations_in
from logwatch.xla.hlo.evaluator import Evaluator
from tests.support import FUSION, ROOT, Thread
from tests.synthetic.autotune_logs import CLUSTER, Try, entry, instruction

FORMS = {"0.5.3": "legacy", "0.10.2": "unified", "0.11.2": "profiles"}
TYPES = {"bfloat16": "bf16", "float32": "f32", "float8_e4m3fn": "f8e4m3fn"}
#: How low Triton's sums are, and cuBLAS's.
SHORTFALLS = {"bf16": (6e-5, 1e-5), "tf32": (7e-4, 2e-5), "fp8": (4e-3, 5e-4)}


def install(folder, **behaviour):
    """Return a program to pass as --python. check-step and replay fail in it."""
    python = folder / "python"
    real = f"exec '{sys.executable}'"
    posing = f"PYTHONPATH='{ROOT}' {real} -m {__name__} '{json.dumps(behaviour)}'"
    python.write_text(
        f'#!/bin/sh\n[ "$1" = job.py ] && {posing} "$@"\n'
        f'case "$3" in check-step | replay) exit 2 ;; esac\n{real} "$@"\n'
    )
    python.chmod(0o755)
    return str(python)


def fusion_text(name, dtype, one):
    """Return a fusion's body, and the instruction that calls it."""
    right = f"{one.n},{one.k}" if one.summed_axis else f"{one.k},{one.n}"
    x, w = f"{dtype}[{one.m},{one.k}]{{1,0}}", f"{dtype}[{right}]{{1,0}}"
    out = f"{TYPES[one.output]}[{one.m},{one.n}]{{1,0}}"
    body = (
        f"{{\n  tmp_0 = {x} parameter(0)\n  tmp_1 = {w} parameter(1)\n"
        f"  ROOT tmp_2 = {out} dot({x} tmp_0, {w} tmp_1), lhs_contracting_dims={{1}}, "
        f"rhs_contracting_dims={{{one.summed_axis}}}\n}}"
    )
    call = (
        f"%{name} = {out} fusion({x} %x, {w} %w), kind=kCustom, calls=%{name}_computation, "
        'metadata={op_name="jit(long_sums)/dot_general" source_file="job.py" source_line=125}, '
        'backend_config={"fusion_backend_config":{"kind":"__triton_gemm"}}'
    )
    return body, call


def samples_of(operation, program, tolerance, scale):
    dtype = operation.result.arrays()[0].dtype
    true = scale * Evaluator(operation.program().buffers[0].root).output(np.arange(1024))
    noise = np.random.default_rng(0).uniform(0.9, 1.1, (2, true.size))
    a, b = round_to(true * (1 - np.array(SHORTFALLS[program])[:, None] * noise), dtype)
    failing = np.flatnonzero(np.abs(a - b) / (np.maximum(a, b) + 1) >= tolerance)
    return [(int(i), float(a[i]), float(b[i])) for i in failing], operation.result.arrays()[0].dims


def value_report(samples, dims, tolerance):
    def element(i, a, b):
        gaps = f"(abs diff: {abs(a - b):g}, rel diff: {abs(a - b) / (max(a, b) + 1):g})"
        where = f"[{i // dims[1]}, {i % dims[1]}] (linear index {i})"
        return f"{where}: actual {a:g}, expected {b:g} {gaps}"

    worst, size = max(samples, key=lambda s: abs(s[1] - s[2])), dims[0] * dims[1]
    count, gap = len(samples) * size // 1024, abs(worst[1] - worst[2])
    lines = [
        CLUSTER,
        "Output buffer does not match reference buffer at leaf index {}:",
        f"  Mismatch count: {count} / {size} ({100 * count / size:.4f}%)",
        f"  Relative tolerance: {tolerance:g}",
        f"  Max relative difference: {gap / (worst[2] + 1):g} at {element(*worst)}",
        f"  Max absolute difference: {gap:g} at {element(*worst)}",
        "  NaN count: 0, Inf count: 0",
        f"  First {len(samples[:5])} mismatch sample(s):",
        *(f"    {element(*sample)}" for sample in samples[:5]),
    ]
    return "\n".join(lines) + "\n"


def tune(program, own, form, *, below=1.0, scale=1.0):
    """Write the dump and both logs. Return how many fusions Triton got."""
    tolerance = float(own.get("xla_gpu_autotune_gemm_rtol") or own.get("xla_autotune_rtol", 0.1))
    pins = next((Path(v).read_text() for k, v in own.items() if "load_autotune" in k), "")
    dtype, thread = TYPES[PROGRAMS[program].dtype], Thread()
    fusions = {
        f"gemm_fusion_dot.{n}": fusion_text(f"gemm_fusion_dot.{n}", dtype, one)
        for n, one in enumerate(PROGRAMS[program].matmuls)
    }
    text = "HloModule jit_long_sums\n\n"
    text += "".join(f"%{name}_computation {body}\n\n" for name, (body, _) in fusions.items())
    text += "ENTRY %main {\n" + "".join(f"  {call}\n" for _, call in fusions.values()) + "}\n"
    dump = Path(own["xla_dump_to"])
    dump.mkdir(parents=True)
    (dump / "module_0001.jit_long_sums.0001.after_triton-gemm-rewriter.txt").write_text(text)
    (dump / "module_0001.jit_long_sums.ptx").write_text("machine code")
    lines, entries, results, pinned = [], [], ["version: 3\n"], 0
    for number, operation in enumerate(operations_in(text)):
        (body, call), fingerprint = fusions[operation.name], f"{number + 10:x}" * 32
        if fingerprint in pins or body.split("\n")[1] in pins:
            pinned += 1
            continue
        samples, dims = samples_of(operation, program, tolerance, scale)
        tries = [Try(0, 8200)]
        if samples and tolerance < below:
            message = value_report(samples, dims, tolerance) if form == "profiles" else CLUSTER
            tries.append(Try(32, 7100, "wrong", FUSION if form == "legacy" else message))
            if form == "legacy":
                lines += thread.block(samples[:10])
            else:
                tile = "block_m: 32 block_n: 64 block_k: 32 split_k: 1 num_warps: 4"
                record = f"{{TRITON : triton {{ {tile} }} WRONG RESULTS: {message} duration: 7.1us"
                lines.append(thread.absl(f"Getting config for HLO: {call}", "I", "autotuner.cc"))
                lines.append(thread.absl(f"{record}, scratch_bytes: 0}}", "I", "autotuner.cc"))
        more = (
            {"hlo": call} if form == "profiles" else {"packed": instruction(operation.name, dims)}
        )
        logged = entry(form, operation.name, tries, fingerprint=fingerprint, **more)
        entries.append(logged.replace("NVIDIA A10", "5e" * 8))
        results.append(
            f'results {{ device: "CUDA: 9.0, Cores: 132" hlo: {json.dumps(body)} '
            "result { run_time { nanos: 8200 } gemm { algorithm: -1 } } }\n"
        )
    if pinned:
        tile = {"block_m": "32", "block_n": "64", "block_k": "32", "num_warps": "4"}
        final = text.replace('_gemm"', f'_gemm","triton_gemm_config":{json.dumps(tile)}')
        (dump / "module_0001.jit_long_sums.sm_9.0_gpu_after_optimizations.txt").write_text(final)
    print("\n".join(lines), file=sys.stderr)
    Path(next(own[name] for name in flags.AUTOTUNE_LOG if name in own)).write_text("".join(entries))
    if form != "profiles":
        (dump / "module_0001.jit_long_sums.autotune_results.pbtxt").write_text("".join(results))
    return pinned


def main(program, result_file, jax="0.11.2", unknown=(), hangs=(), crashes=(), **tuning):
    own = flags.parsed(os.environ["XLA_FLAGS"])
    if refused := [f"--{name}={own[name]}" for name in unknown if name in own]:
        sys.exit(f"F0105 10:00:00.0 7 flags.cc:1] Unknown flags in XLA_FLAGS: {' '.join(refused)}")
    print(f"jaxlib: {jax}\nLoaded {Path.home()}/lib/x.so on {os.uname().nodename}", file=sys.stderr)
    if program in hangs:
        time.sleep(600)
    if program in crashes:
        os.abort()
    tiles = tune(program, own, FORMS[jax], **tuning) if program in PROGRAMS else 0
    result = JobResult(jax, jax, "3.12", "gpu", "Synthetic GPU", "", True, tiles, 2 - tiles, 1e-4)
    Path(result_file).write_text(json.dumps(result._asdict()))


if __name__ == "__main__":
    main(sys.argv[3], sys.argv[5], **json.loads(sys.argv[1]))
