"""What the programs share. They use the same sizes, so that lone operations compile once."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

BATCH, WIDTH, HIDDEN, CLASSES, TOKENS, SIDE = 32, 32, 64, 16, 8, 8

if hasattr(jax, "shard_map"):
    shard_map = jax.shard_map
else:
    from jax.experimental.shard_map import shard_map  # noqa: F401


@dataclass
class Job:
    """A training loop, which calls ``step(*state, batch)``."""

    step: Callable
    #: From a seed to the arguments that come before the batch.
    start: Callable
    #: From a NumPy generator to a batch.
    batch: Callable
    #: How many of the step's first outputs are the next state. With 0 it is updated in place.
    carried: int = 1

    def arguments(self, seed, trained=0):
        """The arguments of the step that follows ``trained`` others."""
        rng, state = np.random.default_rng(seed), self.start(seed)
        for _ in range(trained):
            outputs = jax.block_until_ready(self.step(*state, self.batch(rng)))
            state = outputs[: self.carried] if self.carried else state
        return (*state, self.batch(rng))


def vectors(rng):
    """Points whose class can be learnt from them."""
    x = rng.standard_normal((BATCH, WIDTH), np.float32)
    return {"x": jnp.asarray(x), "y": jnp.asarray(x[:, :CLASSES].argmax(-1), jnp.int32)}


def images(rng):
    x = rng.random((BATCH, SIDE, SIDE, 3), np.float32)
    return {"x": jnp.asarray(x), "y": jnp.asarray(x[:, :4, :4, 0].reshape(BATCH, -1).argmax(-1))}


def sentences(rng):
    """Tokens that mostly count upwards, each with the one after it."""
    tokens = rng.geometric(0.7, (BATCH, TOKENS + 1)).cumsum(-1) % CLASSES
    return {"x": jnp.asarray(tokens[:, :-1]), "y": jnp.asarray(tokens[:, 1:])}


def cross_entropy(logits, labels):
    log_odds = jax.nn.log_softmax(logits.astype(jnp.float32))
    return -jnp.take_along_axis(log_odds, labels[..., None], -1).mean()


def cast(tree, dtype):
    """The floats of a model in its compute type, as for mixed precision."""

    def is_float(leaf):
        return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating)

    return jax.tree.map(lambda leaf: leaf.astype(dtype) if is_float(leaf) else leaf, tree)


def eight_devices():
    return Mesh(np.array(jax.devices()[:8]).reshape(4, 2), ("data", "model"))
