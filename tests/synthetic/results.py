"""Synthetic tuning results, with the logs and dumps that go with them.

The files are shaped like those that XLA's compiler writes, but no GPU made any of these.
"""

import os
import re
from datetime import datetime

from tests.support import Thread
from tests.synthetic.autotune_logs import text
from tests.synthetic.matmuls import failures, product, unwritten

A10 = "CUDA: 8.6, Cores: 72, GPU clock: 1.695 GHz, Memory bandwidth: 600 GB/s, L2 cache: 6 MB"
H100 = "CUDA: 9.0, Cores: 132, GPU clock: 1.98 GHz, Memory bandwidth: 3352 GB/s, L2 cache: 50 MB"
#: When ``Thread`` starts to print.
LOGGED_AT = datetime(2025, 1, 5, 10).timestamp()

#: A convolution with a window of one, which is a matmul of [16,48] and [48,24].
CONV = (
    "(f32[1,16,24]{2,1,0}, u8[0]{0}) custom-call(f32[1,16,48]{2,1,0}, f32[1,48,24]{2,1,0}), "
    'window={size=1}, dim_labels=b0f_0io->b0f, custom_call_target="__cudnn$convForward", '
    'backend_config={"cudnn_conv_backend_config":{"activation_mode":"kNone","conv_result_scale":1}}'
)
CUBLAS_CALL = (
    "(f32[16,24]{1,0}, s8[64]{0}) custom-call(f32[16,48]{1,0}, f32[48,24]{1,0}), "
    'custom_call_target="__cublas$gemm", backend_config={"gemm_backend_config":{"alpha_real":1,'
    '"beta":0,"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"],'
    '"rhs_contracting_dimensions":["0"]}}}'
)
CUBLAS = ("gemm", [("algorithm", 0)])


def engine(number, **knobs):
    pairs = [("tuning_knobs", [("key", int(k[1:])), ("value", v)]) for k, v in knobs.items()]
    return "algorithm", [("algo_id", number), *pairs, ("is_cudnn_frontend", "true")]


#: The two that ``Thread.conv`` names.
REFERENCE, CANDIDATE = engine(1, k3=0, k2=4), engine(28)


def tile(rows=32):
    sizes = [("block_m", rows), ("block_n", 64), ("block_k", 32), ("split_k", 1)]
    return "triton", [*sizes, ("num_warps", 4)]


def samples(wrong):
    """Return the failing elements of the matmul, of which one side left most unwritten."""
    right = product(16, 48, 24)
    sides = unwritten(right, 64, 0.0), right
    return failures(*(sides if wrong == "candidate" else sides[::-1]))


def conv_log(wrong="candidate", thread=None):
    return (thread or Thread()).conv(samples(wrong), CONV)


def result(config, nanoseconds=9100, mismatched=False):
    return [
        *([("failure", [("kind", "WRONG_RESULT")])] if mismatched else []),
        *([("run_time", [("nanos", nanoseconds)])] if nanoseconds else []),
        config,
    ]


def old_entry(hlo, config, device=A10, version=0, **measured):
    key = [("device", device.encode()), ("hlo", hlo.encode())]
    return text([("results", [*key, ("result", result(config, **measured)), ("version", version)])])


def old_file(*entries):
    return "version: 3\n" + "".join(entries)


def new_entry(fingerprint, config, device="0123456789abcdef", codegen="77"):
    backend = "TRITON" if config[0] == "triton" else "CUBLASLT_FISSION"
    target = [("device", device.encode()), ("hlo_fingerprint", fingerprint.encode())]
    key = [("target", target), ("environment", [("codegen_version", codegen.encode())])]
    value = [("optimal_config", [("backend", backend), ("backend_config", [config])])]
    return text([("entries", [("key", key), ("value", value)])])


def fusion_key(columns=24):
    """Return the matmul as a key prints it, after XLA has swapped its operands."""
    return (
        "{\n"
        f"  tmp_0 = f32[48,{columns}]{{1,0}} parameter(1)\n"
        "  tmp_1 = f32[16,48]{1,0} parameter(0)\n"
        f"  tmp_2 = f32[{columns},16]{{0,1}} dot(f32[48,{columns}]{{1,0}} tmp_0, "
        "f32[16,48]{1,0} tmp_1), lhs_contracting_dims={0}, rhs_contracting_dims={1}\n"
        f"  ROOT tmp_3 = f32[16,{columns}]{{1,0}} bitcast(f32[{columns},16]{{0,1}} tmp_2)\n"
        "}"
    )


def fusion_module(columns=24, rows=None):
    """Return a module of the matmul: as it is fused, or compiled with a tile of so many rows."""
    config = '"kind":"__triton_gemm"'
    if rows:
        config += (
            ',"block_level_fusion_config":{"num_warps":"4","num_stages":1,'
            f'"output_tiles":[{{"sizes":["64","{rows}"]}}]}}'
        )
    return f"""HloModule jit_f

%body {{
  %a = f32[16,48]{{1,0}} parameter(0)
  %b = f32[48,{columns}]{{1,0}} parameter(1)
  ROOT %dot = f32[16,{columns}]{{1,0}} dot(%a, %b), lhs_contracting_dims={{1}}, \
rhs_contracting_dims={{0}}
}}

ENTRY %main {{
  %x = f32[16,48]{{1,0}} parameter(0)
  %w = f32[48,{columns}]{{1,0}} parameter(1)
  ROOT %gemm_fusion_dot.3 = f32[16,{columns}]{{1,0}} fusion(%x, %w), kind=kCustom, calls=%body, \
backend_config={{"fusion_backend_config":{{{config}}}}}
}}
"""


def call_module(call, chosen=""):
    """Return a module of one library call. ``chosen`` is what tuning adds to its settings."""
    start, operands, end = re.fullmatch(r"(.* custom-call\()(.*?)(\), .*)", call).groups()
    shapes = operands.split(", ")
    lines = [f"%p{n} = {shape} parameter({n})" for n, shape in enumerate(shapes)]
    end = end.replace('_backend_config":{', f'_backend_config":{{{chosen}')
    lines.append(f"ROOT %call = {start}%p0, %p1{end}")
    return "HloModule jit_f\n\nENTRY %main {\n  " + "\n  ".join(lines) + "\n}\n"


def write_dump(
    folder, results, final, fused=None, *, at=LOGGED_AT, header="", flags=None, sm="8.6"
):
    """Write a module that was compiled from ten seconds before ``at`` to ten after."""
    files = {
        "before_optimizations.txt": f"HloModule jit_f{header}\n\nENTRY %main {{\n"
        "  ROOT %x = f32[] parameter(0)\n}\n",
        "debug_options": flags,
        "0001.after_triton-gemm-rewriter.before_swap.txt": fused or final,
        f"sm_{sm}_gpu_after_optimizations.txt": final,
        "autotune_results.pbtxt": results,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if content is not None:
            (path := folder / f"module_0001.jit_f.{name}").write_text(content)
            written = at - 10 if name.startswith("before") else at + 10
            os.utime(path, (written, written))
    return folder


def conv_dump(folder, config, *, device=A10, nanoseconds=9100, mismatched=False, **options):
    entry = old_entry(CONV, config, device, nanoseconds=nanoseconds, mismatched=mismatched)
    return write_dump(folder, old_file(entry), call_module(CONV), **options)
