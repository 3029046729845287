"""The jax programs of the self-test. This file is copied, and runs alone in the job's Python.

    job.py PROGRAM gpu|cpu|TARGET_FILE RESULT_FILE

The program ``device`` only compiles one addition, to show that jax and its flags work.
"""

import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

DEVICE = "device"


class Matmul(NamedTuple):
    m: int
    k: int
    n: int
    output: str = "float32"
    #: The right operand's axis that is summed over. fp8 kernels need 1.
    summed_axis: int = 1
    precision: str = "default"


class Program(NamedTuple):
    dtype: str
    matmuls: tuple[Matmul, ...]
    #: The relative error that rounding can give a right kernel on XLA's all-positive inputs.
    agreement: float


#: Long sums with small outputs, as cuBLAS then splits the sum and Triton does not. All are in one
#: module for each type, because jax before 0.9.1 keeps only the last module's autotune log.
PROGRAMS = {
    # One unit in the last place of a bf16 output.
    "bf16": Program(
        "bfloat16", (Matmul(64, 8192, 128, "bfloat16"), Matmul(128, 4096, 256)), 2.0**-7
    ),
    # Both operands may be cut to ten bits.
    "tf32": Program(
        "float32", (Matmul(64, 8192, 128), Matmul(128, 4096, 256, summed_axis=0)), 2.0**-9
    ),
    # Tensor cores keep about 13 bits of an fp8 sum. "highest" has cuBLAS widen it now and then.
    "fp8": Program(
        "float8_e4m3fn", (Matmul(64, 2048, 128), Matmul(128, 4096, 256, precision="highest")), 0.02
    ),
}


class JobResult(NamedTuple):
    """What a job saw, as its result file holds it."""

    jax: str
    jaxlib: str
    python: str
    platform: str
    device: str
    #: The runtime's own words, such as its CUDA version.
    runtime: str
    #: False if the program was only compiled.
    ran: bool
    #: How many matmuls the compiled program gives to each.
    triton_kernels: int
    cublas_kernels: int
    #: The largest error on normal inputs, over the largest true value. None if nothing ran.
    error: float | None = None

    @property
    def is_from_gpu(self) -> bool:
        return self.ran and self.platform == "gpu"


def train_step() -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Return a sound training step with a TF32 and a bf16 matmul, for ``check-step``."""
    import jax
    import jax.numpy as jnp
    import numpy as np

    def loss(weights: Any, x: Any) -> Any:
        hidden = jnp.tanh(x @ weights[0]).astype(jnp.bfloat16)
        y = jnp.dot(hidden, weights[1].astype(jnp.bfloat16), preferred_element_type=jnp.float32)
        return jnp.mean(y**2)

    normal = np.random.default_rng(0).standard_normal
    shapes = (64, 256), (256, 128), (128, 32)
    x, *weights = (jnp.asarray(normal(shape, np.float32) / 8) for shape in shapes)
    return jax.jit(jax.value_and_grad(loss)), (weights, x)


def _device(where: str) -> Any:
    import jax
    from jax.experimental import topologies

    if where in ("gpu", "cpu"):
        return jax.devices("cuda" if where == "gpu" else "cpu")[0]
    target = Path(where).read_text()
    return topologies.get_topology_desc(
        platform="cuda", target_config=target, topology="1x1x1"
    ).devices[0]


def _operands(program: Program) -> list[tuple[Any, Any]]:
    import jax.numpy as jnp
    import numpy as np

    normal, dtype = np.random.default_rng(0).standard_normal, getattr(jnp, program.dtype)
    return [
        (
            normal((one.m, one.k)).astype(dtype),
            normal((one.n, one.k) if one.summed_axis else (one.k, one.n)).astype(dtype),
        )
        for one in program.matmuls
    ]


def _function(program: Program) -> Callable[..., Any]:
    from jax import lax

    def long_sums(operands: Any) -> list[Any]:
        return [
            lax.dot_general(x, w, (([1], [one.summed_axis]), ([], [])), one.precision, one.output)
            for one, (x, w) in zip(program.matmuls, operands, strict=True)
        ]

    return long_sums


def _largest_error(program: Program, operands: Any, outputs: Any) -> float:
    import numpy as np

    errors = []
    for one, (x, w), output in zip(program.matmuls, operands, outputs, strict=True):
        true = np.tensordot(x.astype(float), w.astype(float), (1, one.summed_axis))
        errors.append(np.abs(np.asarray(output).astype(float) - true).max() / np.abs(true).max())
    return float(np.max(errors))


def run(name: str, where: str) -> JobResult:
    import jax
    import jaxlib.version
    import numpy as np

    # logwatch reads these lines, as it does those of deploy/slurm/logwatch.sh.
    for variable in ("TF_CPP_MIN_LOG_LEVEL", "TF_CPP_VMODULE"):
        print(f"{variable}={os.environ.get(variable, '')}", file=sys.stderr)
    print(f"jaxlib: {jaxlib.version.__version__}", file=sys.stderr, flush=True)
    device, program = _device(where), PROGRAMS.get(name)
    function = _function(program) if program else lambda x: x + 1
    operands = _operands(program) if program else np.ones(8, np.float32)
    mesh = jax.sharding.Mesh([device], ("device",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())  # type: ignore[no-untyped-call]
    shapes = jax.tree.map(
        lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding),  # type: ignore[no-untyped-call]
        operands,
    )
    compiled = jax.jit(function).lower(shapes).compile()
    can_run, error = where in ("gpu", "cpu"), None
    if can_run:
        outputs = jax.block_until_ready(compiled(jax.device_put(operands, sharding)))  # type: ignore[no-untyped-call]
        error = _largest_error(program, operands, outputs) if program else None
    text = compiled.as_text() or ""
    return JobResult(
        jax=jax.__version__,
        jaxlib=jaxlib.version.__version__,
        python="{}.{}".format(*sys.version_info),
        platform=device.platform,
        device=device.device_kind,
        runtime=" ".join(device.client.platform_version.split()) if can_run else "",
        ran=can_run,
        triton_kernels=len(re.findall(r"__triton_(?:nested_)?gemm", text.rpartition("ENTRY")[2])),
        cublas_kernels=text.count('custom_call_target="__cublas$'),
        error=error,
    )


if __name__ == "__main__":
    Path(sys.argv[3]).write_text(json.dumps(run(sys.argv[1], sys.argv[2])._asdict()))
