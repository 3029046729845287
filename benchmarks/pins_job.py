"""Compile a model for a GPU that is not there. ``benchmarks/pins.py`` runs this as its job.

python pins_job.py layers|positions|calls TARGET
"""

import importlib
import sys
from pathlib import Path
from typing import Any

# It runs under several versions of jax, whose types differ.
jax: Any = importlib.import_module("jax")


def layers(x: Any, heads: Any, narrow: Any, mix: Any, out: Any) -> Any:
    """Four matmuls. Before tuning, XLA moves reshapes out of one, and swaps another's operands."""
    attended = jax.numpy.einsum("bsd,dhk->bshk", x, heads).reshape(128, 64)
    return attended @ mix, attended.T @ out, x[0, :8] @ narrow.astype("float32")


def positions(x: Any, table: Any, w: Any) -> Any:
    """The kernel of examples/a100-gemm.log. jax 0.5.1 fuses its slice, and 0.10.2 does not."""

    def layer(state: Any, row: Any) -> Any:
        return (state + jax.lax.dynamic_slice(table, (row, 0 * row), (1, 16))) @ w, ()

    return jax.lax.scan(layer, x, jax.numpy.arange(2))[0]


def calls(image: Any, kernel: Any, x: Any, w: Any) -> Any:
    """A call of cuDNN, and with Triton turned off, one of cuBLAS."""
    layouts = ("NHWC", "OHWI", "NHWC")
    return jax.lax.conv_general_dilated(image, kernel, (1, 1), "SAME", None, None, layouts), x @ w


F32, F16 = "float32", "float16"
ARGUMENTS: dict[str, list[tuple[tuple[int, ...], str]]] = {
    "layers": [
        ((2, 64, 96), F32),
        ((96, 4, 16), F32),
        ((96, 160), F16),
        ((64, 224), F32),
        ((128, 48), F32),
    ],
    "positions": [((4, 16), F32), ((2, 16), F32), ((16, 16), F32)],
    "calls": [((2, 8, 8, 8), F32), ((16, 3, 3, 8), F32), ((32, 96), F32), ((96, 48), F32)],
}


def main(model: str, target: str) -> None:
    gpus = importlib.import_module("jax.experimental.topologies").get_topology_desc(
        platform="cuda", target_config=Path(target).read_text(), topology="1x1x1"
    )
    mesh = jax.sharding.Mesh(gpus.devices[:1], ("gpu",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    arguments = [jax.ShapeDtypeStruct(*one, sharding=sharding) for one in ARGUMENTS[model]]
    jax.jit(globals()[model]).lower(*arguments).compile()


if __name__ == "__main__":
    main(*sys.argv[1:])
