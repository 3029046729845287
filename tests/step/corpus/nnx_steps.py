"""Flax NNX models under Optax."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from tests.step.corpus import common
from tests.step.corpus.common import CLASSES, HIDDEN, WIDTH, Job, cross_entropy


def nnx_convolution(dtype, plant):
    """Convolution, batch norm and dropout under ``nnx.jit``, which updates its arguments in place.

    The step returns only the loss, as in Flax's tutorials.
    """

    class Network(nnx.Module):
        def __init__(self, rngs):
            self.conv = nnx.Conv(3, 8, (3, 3), dtype=dtype, rngs=rngs)
            self.norm = nnx.BatchNorm(8, dtype=dtype, rngs=rngs)
            self.dropout = nnx.Dropout(0.1, rngs=rngs)
            self.head = nnx.Linear(128, CLASSES, dtype=dtype, rngs=rngs)

        def __call__(self, x):
            x = plant(self.conv(x))
            x = nnx.avg_pool(nnx.relu(self.norm(x)), (2, 2), (2, 2))
            return self.head(self.dropout(x.reshape(len(x), -1)))

    @nnx.jit
    def step(model, optimiser, batch):
        loss, grads = nnx.value_and_grad(lambda m: cross_entropy(m(batch["x"]), batch["y"]))(model)
        if hasattr(optimiser, "model"):  # before Flax 0.11
            optimiser.update(grads)
        else:
            optimiser.update(model, grads)
        return loss

    adamw = optax.adamw(3e-3)

    def start(seed):
        model = Network(nnx.Rngs(seed))
        return model, nnx.Optimizer(model, adamw, wrt=nnx.Param)

    return Job(step, start, common.images, carried=0)


def functional_job(network, loss_of, optimiser, batches):
    """The model split into arrays, for ``jax.jit``."""
    graph, _, _ = nnx.split(network(nnx.Rngs(0)), nnx.Param, ...)

    @partial(jax.jit, donate_argnums=(0, 2))
    def step(params, rest, opt_state, batch):
        model = nnx.merge(graph, params, rest)
        loss, grads = nnx.value_and_grad(loss_of)(model, batch)
        updates, opt_state = optimiser.update(grads, opt_state, params)
        _, _, rest = nnx.split(model, nnx.Param, ...)
        return optax.apply_updates(params, updates), rest, opt_state, loss

    def start(seed):
        _, params, rest = nnx.split(network(nnx.Rngs(seed)), nnx.Param, ...)
        return params, rest, optimiser.init(params)

    return Job(step, start, batches, carried=3)


def nnx_lstm(dtype, plant):
    """An LSTM scanned over time, under RMSProp with clipping by value."""

    class Network(nnx.Module):
        def __init__(self, rngs):
            self.embed = nnx.Embed(CLASSES, WIDTH, dtype=dtype, rngs=rngs)
            self.cell = nnx.OptimizedLSTMCell(WIDTH, WIDTH, dtype=dtype, rngs=rngs)
            self.head = nnx.Linear(WIDTH, CLASSES, dtype=dtype, rngs=rngs)

        def __call__(self, tokens):
            @nnx.scan(in_axes=(None, nnx.Carry, 1), out_axes=(nnx.Carry, 1))
            def unroll(cell, carry, x):
                return cell(carry, x)

            zeros = jnp.zeros((len(tokens), WIDTH), dtype)
            _, states = unroll(self.cell, (zeros, zeros), self.embed(tokens))
            return self.head(plant(states))

    def loss_of(model, batch):
        return cross_entropy(model(batch["x"]), batch["y"])

    optimiser = optax.chain(optax.clip(0.5), optax.rmsprop(3e-3, momentum=0.9))
    return functional_job(Network, loss_of, optimiser, common.sentences)


def nnx_autoencoder(dtype, plant):
    """A variational autoencoder, under NAdam with a guard against overflow and a moving average."""

    class Network(nnx.Module):
        def __init__(self, rngs):
            self.encode = nnx.Linear(192, HIDDEN, dtype=dtype, rngs=rngs)
            self.norm = nnx.GroupNorm(8, num_groups=2, dtype=dtype, rngs=rngs)
            self.decode = nnx.ConvTranspose(8, 3, (4, 4), (4, 4), dtype=dtype, rngs=rngs)
            self.rngs = rngs

        def __call__(self, x):
            mean, log_variance = jnp.split(self.encode(x.reshape(len(x), -1)), 2, -1)
            noise = jax.random.normal(self.rngs.noise(), mean.shape, dtype)
            code = plant(mean + noise * jnp.exp(log_variance / 2))
            logits = self.decode(nnx.elu(self.norm(code.reshape(-1, 2, 2, 8))))
            divergence = mean**2 + jnp.expm1(log_variance) - log_variance
            return logits.astype(jnp.float32), divergence.astype(jnp.float32).mean() / 2

    def loss_of(model, batch):
        logits, divergence = model(batch["x"])
        return optax.sigmoid_binary_cross_entropy(logits, batch["x"]).mean() + 0.1 * divergence

    optimiser = optax.apply_if_finite(optax.chain(optax.nadam(3e-3), optax.ema(0.5)), 3)
    return functional_job(Network, loss_of, optimiser, common.images)
