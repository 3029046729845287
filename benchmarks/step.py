"""What ``check_step`` costs on a healthy transformer, beside compiling and running it once.

    python benchmarks/step.py             # about 25 million parameters
    python benchmarks/step.py --depth     # 2 and 20 narrower layers

Each figure comes from a fresh process, so nothing is compiled beforehand. Memory is the process's
peak resident size, which on a CPU includes the arrays.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from typing import Any

HEADS, BATCH, TOKENS, VOCABULARY = 8, 4, 128, 6144


def training_step(layers: int, width: int, dtype: str) -> tuple[Any, tuple[Any, ...], int]:
    """Return a jitted Adam step with its layers unrolled, its arguments and its parameter count."""
    import jax
    import jax.numpy as jnp
    import numpy as np

    rng = np.random.default_rng(0)

    def weights(rows: int, columns: int) -> Any:
        return jax.device_put(rng.standard_normal((rows, columns), np.float32) / rows**0.5)

    def normalise(x: Any) -> Any:
        wide = x.astype(jnp.float32)
        return (wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)).astype(dtype)

    def loss_of(params: Any, tokens: Any) -> Any:
        params = jax.tree.map(lambda p: p.astype(dtype), params)
        x = params["embed"][tokens[:, :-1]] * VOCABULARY**0.5
        for layer in params["layers"]:
            qkv = (normalise(x) @ layer["qkv"]).reshape(BATCH, TOKENS, 3, HEADS, -1)
            mixed = jax.nn.dot_product_attention(*jnp.moveaxis(qkv, 2, 0), is_causal=True)
            x = x + mixed.reshape(x.shape) @ layer["out"]
            x = x + jax.nn.gelu(normalise(x) @ layer["up"]) @ layer["down"]
        odds = jax.nn.log_softmax((normalise(x) @ params["head"]).astype(jnp.float32))
        return -jnp.take_along_axis(odds, tokens[:, 1:, None], -1).mean()

    def step(state: Any, tokens: Any) -> Any:
        params, mean, square = state
        loss, gradients = jax.value_and_grad(loss_of)(params, tokens)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
        square = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, square, gradients)
        params = jax.tree.map(lambda p, m, v: p - 1e-3 * m / (v**0.5 + 1e-8), params, mean, square)
        return (params, mean, square), loss

    sizes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    params = {
        "embed": weights(VOCABULARY, width),
        "head": weights(width, VOCABULARY),
        "layers": [
            {name: weights(rows * width, cols * width) for name, (rows, cols) in sizes.items()}
            for _ in range(layers)
        ],
    }
    state = (params, *(jax.tree.map(jnp.zeros_like, params) for _ in range(2)))
    tokens = jnp.asarray(rng.integers(0, VOCABULARY, (BATCH, TOKENS + 1)))
    count = sum(leaf.size for leaf in jax.tree.leaves(params))
    return jax.jit(step, donate_argnums=0), (state, tokens), count


def measure(what: str, layers: int, width: int, dtype: str) -> dict[str, Any]:
    import logwatch

    step, arguments, count = training_step(layers, width, dtype)
    wall, cpu, affected = time.perf_counter(), time.process_time(), None
    if what == "check":
        affected = logwatch.check_step(step, *arguments).affected
    else:
        step(*arguments)[1].block_until_ready()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": time.perf_counter() - wall,
        "CPU seconds": time.process_time() - cpu,
        "peak MB": peak / (1e6 if sys.platform == "darwin" else 1e3),
        "parameters": count,
        "affected": affected,
    }


def in_fresh_process(*settings: object) -> dict[str, Any]:
    command = [sys.executable, __file__, "--measure", json.dumps(settings)]
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    found: dict[str, Any] = json.loads(subprocess.check_output(command, env=env))
    return found


def compare(names: tuple[str, str], first: dict[str, Any], second: dict[str, Any]) -> None:
    print(f"{second['parameters'] / 1e6:.1f} million parameters, affected: {second['affected']}")
    print(f"{'':12}{names[0]:>18}{names[1]:>12}{'ratio':>8}")
    for key in ("seconds", "CPU seconds", "peak MB"):
        print(f"{key:12}{first[key]:18.1f}{second[key]:12.1f}{second[key] / first[key]:8.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--dtype", default="bfloat16", choices=("bfloat16", "float32"))
    parser.add_argument("--depth", action="store_true", help="compare ten times the layers")
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.measure:
        print(json.dumps(measure(*asked.measure)))
    elif asked.depth:
        checks = (in_fresh_process("check", layers, 256, asked.dtype) for layers in (2, 20))
        compare(("2 layers", "20 layers"), *checks)
    else:
        runs = (in_fresh_process(what, 6, 512, asked.dtype) for what in ("run", "check"))
        compare(("compile and run", "check"), *runs)


if __name__ == "__main__":
    main()
