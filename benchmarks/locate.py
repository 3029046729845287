"""How the search for a fault's place grows with the step, beside one compilation of that step.

python benchmarks/locate.py [LAYERS...]
"""

import argparse
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import logwatch

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.step.corpus import planted

WIDTH = 32


def make(layers):
    """The gradient of an unrolled residual network, with a fault two thirds of the way in."""
    fault, rng = planted.plant("columns_shifted", "forward"), np.random.default_rng(0)

    def loss(weights, x):
        for index, matrix in enumerate(weights):
            hidden = jnp.tanh(x @ matrix)
            x = x + (fault(hidden) if index == 2 * layers // 3 else hidden) / layers
        return jnp.square(x).mean()

    x, *weights = jnp.asarray(rng.standard_normal((layers + 1, WIDTH, WIDTH)) / 4, jnp.float32)
    return jax.jit(jax.grad(loss)), (weights, x)


def measure(layers):
    step, args = make(layers)
    started = time.process_time()
    jax.block_until_ready(step(*args))
    compiling, trials = time.process_time() - started, []

    def progress(line):
        if line.startswith("finding the place"):
            trials.append(time.process_time())

    place = logwatch.StepChecker(cure=False, progress=progress).check(step, *args).place
    searching = time.process_time() - trials[0]
    assert len(place.operations) == 1
    assert "fault(hidden)" in place.code
    return layers, place.trials, f"{searching:.1f}", f"{searching / compiling:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("layers", nargs="*", type=int, default=[10, 100])
    sizes = parser.parse_args().layers
    measure(2)  # Lone operations are compiled once, whatever the number of layers.
    print("| layers | trials | CPU seconds | times one compilation |\n|--:|--:|--:|--:|")
    for layers in sizes:
        print(f"| {' | '.join(map(str, measure(layers)))} |")


if __name__ == "__main__":
    main()
