"""Flax Linen models under Optax."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training import train_state
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from tests.step.corpus import common
from tests.step.corpus.common import CLASSES, HIDDEN, TOKENS, WIDTH, Job


class TrainState(train_state.TrainState):
    key: jax.Array
    batch_stats: Any


def starter(model, optimiser, batches):
    example = batches(np.random.default_rng(0))["x"]

    @jax.jit
    def start(seed):
        key = jax.random.key(seed)
        variables = model.init(key, example)
        state = TrainState.create(
            apply_fn=model.apply,
            params=variables["params"],
            tx=optimiser,
            key=key,
            batch_stats=variables.get("batch_stats", {}),
        )
        return (state,)

    return start


def train_step(state, batch):
    def loss_of(params):
        logits, updates = state.apply_fn(
            {"params": params, "batch_stats": state.batch_stats},
            batch["x"],
            rngs={"dropout": jax.random.fold_in(state.key, state.step)},
            mutable=["batch_stats", "losses"],
        )
        logits = logits.astype(jnp.float32)
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, batch["y"]).mean()
        return loss + sum(jax.tree.leaves(updates.get("losses"))), (logits, updates)

    (loss, (logits, updates)), grads = jax.value_and_grad(loss_of, has_aux=True)(state.params)
    state = state.apply_gradients(grads=grads, batch_stats=updates.get("batch_stats", {}))
    accuracy = (logits.argmax(-1) == batch["y"]).mean()
    return state, {"loss": loss, "accuracy": accuracy}


def job(model, optimiser, batches):
    return Job(jax.jit(train_step, donate_argnums=0), starter(model, optimiser, batches), batches)


def linen_dropout(dtype, plant):
    """An MLP with dropout, under AdamW with clipping and a schedule."""

    class Classifier(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = plant(nn.Dense(HIDDEN, dtype=dtype)(x))
            x = nn.Dropout(0.2, deterministic=False)(nn.relu(x))
            return nn.Dense(CLASSES, dtype=dtype)(x)

    schedule = optax.warmup_cosine_decay_schedule(1e-4, 1e-2, 5, 100)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule))
    return job(Classifier(), optimiser, common.vectors)


def linen_resnet(dtype, plant):
    """A residual block with batch norm and max pooling, under Nesterov momentum."""
    conv = partial(nn.Conv, 8, (3, 3), use_bias=False, dtype=dtype)
    norm = partial(nn.BatchNorm, use_running_average=False, momentum=0.9, dtype=dtype)

    class ResNet(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.max_pool(nn.relu(norm()(conv()(x))), (2, 2), (2, 2))
            y = plant(conv()(x))
            x = nn.relu(x + norm()(y))
            return nn.Dense(CLASSES, dtype=dtype)(x.mean((1, 2)))

    return job(ResNet(), optax.sgd(0.05, momentum=0.9, nesterov=True), common.images)


def linen_transformer(dtype, plant):
    """A causal transformer whose layers are scanned and rematerialised, under Adam."""

    class Block(nn.Module):
        @nn.compact
        def __call__(self, x, mask):
            attention = nn.MultiHeadDotProductAttention(2, dtype=dtype)
            x = x + attention(nn.LayerNorm(dtype=dtype)(x), mask=mask)
            hidden = plant(nn.Dense(HIDDEN, dtype=dtype)(nn.LayerNorm(dtype=dtype)(x)))
            return x + nn.Dense(WIDTH, dtype=dtype)(nn.gelu(hidden)), None

    class Transformer(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            embed = nn.Embed(CLASSES, WIDTH, dtype=dtype)
            positions = self.param("positions", nn.initializers.normal(0.02), (TOKENS, WIDTH))
            blocks = nn.scan(
                nn.remat(Block),
                variable_axes={"params": 0},
                split_rngs={"params": True},
                in_axes=nn.broadcast,
                length=2,
            )
            x, _ = blocks()(embed(tokens) + positions.astype(dtype), nn.make_causal_mask(tokens))
            return embed.attend(x)

    return job(Transformer(), optax.adam(3e-3), common.sentences)


def linen_experts(dtype, plant):
    """Top-2 routing to four experts of limited capacity, with a balancing loss, under Adafactor."""
    experts, capacity = 4, 144

    class Mixture(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            x = nn.Embed(CLASSES, WIDTH, dtype=dtype)(tokens)
            x = nn.RMSNorm(dtype=dtype)(x + x.mean(1, keepdims=True)).reshape(-1, WIDTH)
            odds = nn.softmax(nn.Dense(experts, use_bias=False, dtype=dtype)(x))
            gates, chosen = jax.lax.top_k(odds, 2)
            routed = jax.nn.one_hot(chosen, experts, dtype=jnp.int32)
            places = routed.reshape(-1, experts).cumsum(0).reshape(routed.shape) * routed - 1
            dispatch = jax.nn.one_hot(places, capacity, dtype=dtype)
            self.sow("losses", "balance", 0.04 * (odds.mean(0) * routed.mean((0, 1))).sum())

            init = nn.initializers.lecun_normal(batch_axis=0)
            up = self.param("up", init, (experts, WIDTH, HIDDEN)).astype(dtype)
            down = self.param("down", init, (experts, HIDDEN, WIDTH)).astype(dtype)
            hidden = plant(jnp.einsum("tkec,td->ecd", dispatch, x) @ up)
            x = x + jnp.einsum("tkec,tk,ecd->td", dispatch, gates, nn.silu(hidden) @ down)
            return nn.Dense(CLASSES, dtype=dtype)(x).reshape(*tokens.shape, CLASSES)

    optimiser = optax.adafactor(1e-2, min_dim_size_to_factor=32, momentum=0.9)
    return job(Mixture(), optimiser, common.sentences)


def linen_int8(dtype, plant):
    """Matmuls in int8 with a straight-through gradient, under Lion."""

    def quantise(x, axis):
        scale = jnp.maximum(jnp.abs(x).max(axis, keepdims=True), 1e-3) / 127
        return jnp.clip(jnp.round(x / scale), -127, 127).astype(jnp.int8), scale

    @jax.custom_vjp
    def int8_matmul(x, w):
        (x8, x_scale), (w8, w_scale) = quantise(x, 1), quantise(w, 0)
        product = jnp.dot(x8, w8, preferred_element_type=jnp.int32)
        return (product.astype(jnp.float32) * x_scale * w_scale).astype(dtype)

    int8_matmul.defvjp(
        lambda x, w: (int8_matmul(x, w), (x, w)),
        lambda saved, g: (g @ saved[1].T, saved[0].T @ g),
    )

    class Quantised(nn.Module):
        @nn.compact
        def __call__(self, x):
            dense = partial(
                nn.Dense, dtype=dtype, dot_general=lambda x, w, *_, **__: int8_matmul(x, w)
            )
            x = plant(dense(HIDDEN)(x))
            return dense(CLASSES)(nn.gelu(x))

    return job(Quantised(), optax.lion(1e-3), common.vectors)


def linen_sharded(dtype, plant):
    """A gated MLP that jit partitions over eight devices, under AdamW with a bf16 first moment."""
    mesh = common.eight_devices()

    class Gated(nn.Module):
        @nn.compact
        def __call__(self, x):
            gate = plant(nn.Dense(HIDDEN, dtype=dtype)(x))
            x = nn.silu(gate) * nn.Dense(HIDDEN, dtype=dtype)(x)
            x = jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P("data", "model")))
            return nn.Dense(CLASSES, dtype=dtype)(x)

    start = starter(Gated(), optax.adamw(3e-3, mu_dtype=jnp.bfloat16), common.vectors)
    shardings = jax.tree.map(
        lambda leaf: NamedSharding(mesh, P("data", "model") if leaf.ndim == 2 else P()),
        jax.eval_shape(start, 0),
    )
    rows = NamedSharding(mesh, P("data"))
    step = jax.jit(
        train_step,
        in_shardings=(*shardings, rows),
        out_shardings=(*shardings, None),
        donate_argnums=0,
    )
    return Job(
        step,
        jax.jit(start, out_shardings=shardings),
        lambda rng: jax.device_put(common.vectors(rng), rows),
    )
