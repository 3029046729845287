"""How the search for a fault's place grows with the step, beside one compilation of that step.

python benchmarks/locate.py [LAYERS...]
"""

import argparse
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

import logwatch

WIDTH = 32


def planted_fault() -> Any:
    """Return a function that is the identity by itself, and wrong when it is compiled."""
    primitive: Any = Primitive("relayout")
    primitive.def_impl(lambda x: x)
    primitive.def_abstract_eval(lambda x: x)
    ad.deflinear2(primitive, lambda cotangent, _: [cotangent])  # type: ignore[no-untyped-call]
    mlir.register_lowering(primitive, mlir.lower_fun(jnp.flip, multiple_results=False))
    return primitive.bind


def make(layers: int) -> tuple[Any, tuple[Any, ...]]:
    """Return the gradient of an unrolled residual network, with a fault two thirds in."""
    fault, rng = planted_fault(), np.random.default_rng(0)

    def loss(weights: list[Any], x: Any) -> Any:
        for index, matrix in enumerate(weights):
            hidden = jnp.tanh(x @ matrix)
            x = x + (fault(hidden) if index == 2 * layers // 3 else hidden) / layers
        return jnp.square(x).mean()

    x, *weights = jnp.asarray(rng.standard_normal((layers + 1, WIDTH, WIDTH)) / 4, jnp.float32)
    return jax.jit(jax.grad(loss)), (weights, x)


def measure(layers: int) -> tuple[object, ...]:
    step, args = make(layers)
    started = time.process_time()
    step(*args)[0].block_until_ready()
    compiling = time.process_time() - started
    trials: list[float] = []

    def progress(line: str) -> None:
        if line.startswith("finding the place"):
            trials.append(time.process_time())

    place = logwatch.StepChecker(cure=False, progress=progress).check(step, *args).place
    searching = time.process_time() - trials[0]
    assert place
    assert len(place.operations) == 1
    assert "fault(hidden)" in str(place.code)
    return layers, place.trials, f"{searching:.1f}", f"{searching / compiling:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("layers", nargs="*", type=int, default=[10, 100])
    sizes = parser.parse_args().layers
    measure(2)  # Lone operations are compiled once, whatever the number of layers.
    print("| layers | trials | CPU seconds | times one compilation |\n|--:|--:|--:|--:|")
    for layers in sizes:
        print(f"| {' | '.join(map(str, measure(layers)))} |")


if __name__ == "__main__":
    main()
