"""Equinox models under Optax. Their pytrees hold functions and flags as well as arrays."""

import inspect

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from tests.step.corpus import common
from tests.step.corpus.common import CLASSES, HIDDEN, WIDTH, Job, cast, cross_entropy

#: Newer versions warn unless they are told which statistics to normalise by.
BATCH_NORM_MODE = (
    {"mode": "batch"} if "mode" in inspect.signature(eqx.nn.BatchNorm.__init__).parameters else {}
)


def job(network, loss_of, optimiser, batches, donate="none"):
    """``network`` makes a model and whatever else the loss carries from step to step."""

    @eqx.filter_jit(donate=donate)
    def step(model, carry, opt_state, batch):
        (loss, carry), grads = eqx.filter_value_and_grad(loss_of, has_aux=True)(model, carry, batch)
        updates, opt_state = optimiser.update(grads, opt_state, eqx.filter(model, eqx.is_array))
        return eqx.apply_updates(model, updates), carry, opt_state, loss

    def start(seed):
        model, carry = network(jax.random.PRNGKey(seed))
        return model, carry, optimiser.init(eqx.filter(model, eqx.is_array))

    return Job(step, start, batches, carried=3)


def equinox_dropout(dtype, plant):
    """An MLP with dropout and raw keys, with every argument donated, under Adam."""

    def network(key):
        key, first, second = jax.random.split(key, 3)
        body = eqx.nn.MLP(WIDTH, HIDDEN, HIDDEN, 1, jax.nn.gelu, key=first)
        return [body, eqx.nn.Dropout(0.2), eqx.nn.Linear(HIDDEN, CLASSES, key=second)], key

    def loss_of(model, key, batch):
        (body, dropout, head), (key, now) = cast(model, dtype), jax.random.split(key)
        hidden = plant(jax.vmap(body)(batch["x"].astype(dtype)))
        return cross_entropy(jax.vmap(head)(dropout(hidden, key=now)), batch["y"]), key

    return job(network, loss_of, optax.adam(3e-3), common.vectors, donate="all")


def equinox_batch_norm(dtype, plant):
    """A convolution with stateful batch norm over a ``vmap`` axis, under LAMB."""

    class Network(eqx.Module):
        conv: eqx.nn.Conv2d
        norm: eqx.nn.BatchNorm
        head: eqx.nn.Linear

        def __init__(self, key):
            first, second = jax.random.split(key)
            self.conv = eqx.nn.Conv2d(3, 8, 3, padding=1, key=first)
            self.norm = eqx.nn.BatchNorm(8, "batch", **BATCH_NORM_MODE)
            self.head = eqx.nn.Linear(128, CLASSES, key=second)

        def __call__(self, x, state):
            x = plant(cast(self.conv, dtype)(x.transpose(2, 0, 1).astype(dtype)))
            x, state = self.norm(x.astype(jnp.float32), state)
            x = eqx.nn.MaxPool2d(2, 2)(jax.nn.leaky_relu(x)).astype(dtype)
            return cast(self.head, dtype)(x.ravel()), state

    def loss_of(model, state, batch):
        logits, state = jax.vmap(model, (0, None), (0, None), "batch")(batch["x"], state)
        return cross_entropy(logits, batch["y"]), state

    return job(eqx.nn.make_with_state(Network), loss_of, optax.lamb(1e-2), common.images)


def equinox_attention(dtype, plant):
    """Checkpointed attention, a gated linear recurrence by associative scan, and AdaBelief."""

    def network(key):
        keys = jax.random.split(key, 4)
        model = {
            "embed": eqx.nn.Embedding(CLASSES, WIDTH, key=keys[0]),
            "norm": eqx.nn.RMSNorm(WIDTH),
            "attention": eqx.nn.MultiheadAttention(2, WIDTH, key=keys[1]),
            "gate": eqx.nn.Linear(WIDTH, WIDTH, key=keys[2]),
            "head": eqx.nn.Linear(WIDTH, CLASSES, key=keys[3]),
        }
        return model, None

    def combine(earlier, later):
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    @eqx.filter_checkpoint
    def predict(model, tokens):
        x = jax.vmap(model["norm"])(jax.vmap(model["embed"])(tokens))
        x = x + plant(model["attention"](x, x, x, jnp.tri(len(x), dtype=bool)))
        keep = jax.nn.sigmoid(jax.vmap(model["gate"])(x))
        _, x = jax.lax.associative_scan(combine, (keep, (1 - keep) * x))
        return jax.vmap(model["head"])(x)

    def loss_of(model, _, batch):
        logits = eqx.filter_vmap(predict, in_axes=(None, 0))(cast(model, dtype), batch["x"])
        return cross_entropy(logits, batch["y"]), None

    optimiser = optax.chain(optax.clip_by_block_rms(1.0), optax.adabelief(3e-3))
    return job(network, loss_of, optimiser, common.sentences)
