"""Write a stand-alone jax script that shows a mismatch, for a bug report."""

import pprint

from logwatch.replay.fusion import PreparedFusion
from logwatch.replay.process import FLAG_PATTERN, NO_SPLIT_K, UNWANTED_FLAG
from logwatch.replay.sides import BACKEND_PATTERNS, options_for
from logwatch.xla.inputs import RING_SIZE

_HEAD = f'''"""Run one GEMM fusion through Triton and cuBLAS, on the inputs of XLA's autotuner.

Written by logwatch replay. It needs only jax and an NVIDIA GPU, and takes no arguments.
It prints the elements on which the two sides differ, beside the CPU's values.
The exit status is 0 if the sides agree, 1 if they mismatch, and 2 if they could not both be run.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    # The script starts itself with a side and an output file.
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    ARGUMENTS = parser.parse_args()

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
# A job's flags must not overwrite its dump, or decide the side.
unwanted = re.compile({UNWANTED_FLAG.pattern!r})
flags = re.findall({FLAG_PATTERN.pattern!r}, os.environ.get("XLA_FLAGS", ""))
flags = [flag for flag in flags if flag.startswith("--") and not unwanted.match(flag)]
os.environ["XLA_FLAGS"] = " ".join([*flags, "{NO_SPLIT_K}"])

try:
    import jax
except ImportError as error:
    print(f"This needs the job's Python, with jax: {{error}}", file=sys.stderr)
    sys.exit(2)
'''
_TAIL = '''

def inputs():
    """XLA fills all operands in turn from one ring of numbers."""
    words = np.random.RandomState(5489).randint(0, 2**32, 2 * RING, dtype=np.uint32)
    uniform = words[:RING].astype(np.float32) / np.float32(2**32)
    offset = 0
    for shape, dtype in OPERANDS:
        if dtype == jnp.float64:
            ring = (words[0::2] + words[1::2] * 2.0**32) / 2.0**64
        elif dtype in (jnp.float32, jnp.bfloat16):
            ring = uniform
        elif jnp.issubdtype(dtype, jnp.floating):
            ring = uniform * np.float32(0.1)
        else:
            ring = np.trunc(uniform + np.float32(0.5))
        size = int(np.prod(shape))
        yield np.resize(np.roll(ring.astype(dtype), -offset), size).reshape(shape)
        offset += size


def run(side, path):
    jax.config.update("jax_enable_x64", True)
    try:
        device = jax.devices("cpu" if side == "cpu" else "cuda")[0]
    except RuntimeError as error:
        return f"There is no NVIDIA GPU that this jax can use: {error}"
    arguments = [jax.device_put(array, device) for array in inputs()]
    lowered = jax.jit(fusion).lower(*arguments)
    options = dict(OPTIONS.get(side, {}))
    while True:
        try:
            compiled = lowered.compile(compiler_options=options or None)
            break
        except Exception as error:
            unknown = [name for name in options if f"option: '{name}'" in str(error)]
            if not unknown:
                raise
            del options[unknown[0]]
    made = [name for name, sign in SIGNS.items() if re.search(sign, compiled.as_text() or "")]
    if side != "cpu" and made != [side]:
        return f"The {side} side was compiled to {' and '.join(made) or 'something else'}."
    print(f"{side}: jax {jax.__version__} on {device.device_kind}")
    np.save(path, np.asarray(compiled(*arguments)).astype(np.float64).ravel())


def output_of(side):
    """A process for each side, as one process remembers the kernel that it tuned first."""
    environment = dict(os.environ, JAX_PLATFORMS="cpu" if side == "cpu" else "")
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "output.npy")
        command = [sys.executable, __file__, "--side", side, path]
        status = subprocess.run(command, env=environment).returncode
        return None if status else np.load(path)


def compare(cpu, a, b):
    if a is None or b is None:
        print("The two sides did not both run, so nothing was compared.")
        if cpu is not None:
            print("The first elements on the CPU:", *(f"{value:.6g}" for value in cpu[:3]))
        return 2
    x, y = (np.clip(side, -LARGEST, LARGEST) for side in (a, b))
    with np.errstate(all="ignore"):
        close = np.abs(x - y) / (np.maximum(np.abs(x), np.abs(y)) + 1) < 0.1
    failing = np.flatnonzero(~(close | (x == y) | (np.isnan(x) & np.isnan(y))))
    print(f"{len(failing)} of {len(a)} elements fail the autotuner's comparison")
    for i in failing[:10] if len(failing) else range(min(3, len(a))):
        on_cpu = "" if cpu is None else f", cpu {cpu[i]:.6g}"
        print(f"element {i}: triton {a[i]:.6g}, cublas {b[i]:.6g}{on_cpu}")
    return 1 if len(failing) else 0


def main():
    cpu, triton = output_of("cpu"), output_of("triton")
    return compare(cpu, triton, None if triton is None else output_of("cublas"))


if __name__ == "__main__":
    sys.exit(run(*ARGUMENTS.side) if ARGUMENTS.side else main())
'''


def script_of(fusion: PreparedFusion) -> str:
    """Return the script. It holds the shapes and constants, but no name or path."""
    options = {side: options_for(side, fusion.tile) for side in ("triton", "cublas")}
    signs = {side: sign.pattern for side, sign in BACKEND_PATTERNS.items()}
    # XLA's comparison treats an overflow of f16 as the largest value.
    largest = "65505" if fusion.spec.dtype == "f16" else "np.inf"
    settings = (
        f"\n\nRING = {RING_SIZE}\nLARGEST = {largest}\n"
        f"OPTIONS = {pprint.pformat(options, sort_dicts=False)}\n"
        f"SIGNS = {pprint.pformat(signs, width=120, sort_dicts=False)}\n"
    )
    return _HEAD + fusion.source + settings + _TAIL
