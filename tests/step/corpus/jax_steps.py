"""Programs that need only jax, and so run on every version of it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from tests.step.corpus import common
from tests.step.corpus.common import CLASSES, HIDDEN, WIDTH, Job, cast, cross_entropy

MLP = {"up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH), "head": (WIDTH, CLASSES)}


def adam_state(seed, shapes):
    rng = np.random.default_rng(seed)
    params = {
        name: rng.standard_normal(shape, np.float32) / float(np.prod(shape[-2:-1])) ** 0.5
        for name, shape in shapes.items()
    }
    mean, square = (jax.tree.map(np.zeros_like, params) for _ in range(2))
    state = {"params": params, "mean": mean, "square": square, "count": np.int32(0)}
    return jax.tree.map(jnp.array, state)


def adam(state, grads, rate=3e-3):
    count = state["count"] + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state["mean"], grads)
    square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, state["square"], grads)

    def move(p, m, v):
        return p - rate * m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)

    params = jax.tree.map(move, state["params"], mean, square)
    return {"params": params, "mean": mean, "square": square, "count": count}


def jax_scan_remat(dtype, plant):
    """A scan of rematerialised layers with dropout, from a key that is part of the state."""

    @jax.checkpoint
    def layer(x, weights):
        up, down, key = weights
        hidden = plant(x @ up)
        hidden = jnp.where(jax.random.bernoulli(key, 0.9, hidden.shape), hidden / 0.9, 0)
        return x + jax.nn.silu(hidden) @ down, None

    def loss_of(params, key, batch):
        params = cast(params, dtype)
        layers = params["up"], params["down"], jax.random.split(key, 3)
        x, _ = jax.lax.scan(layer, batch["x"].astype(dtype), layers)
        return cross_entropy(x @ params["head"], batch["y"])

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(state, key, batch):
        key, dropout_key = jax.random.split(key)
        loss, grads = jax.value_and_grad(loss_of)(state["params"], dropout_key, batch)
        return adam(state, grads), key, loss

    shapes = MLP | {"up": (3, WIDTH, HIDDEN), "down": (3, HIDDEN, WIDTH)}
    return Job(
        step, lambda seed: (adam_state(seed, shapes), jax.random.key(seed)), common.vectors, 2
    )


def jax_loss_scaling(dtype, plant):
    """A convolution, gradients summed in a loop, and an update that is skipped if they overflow."""

    def loss_of(params, scale, x, y):
        params = cast(params, dtype)
        x = jax.lax.conv_general_dilated(
            x.astype(dtype), params["conv"], (2, 2), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        )
        x = jax.nn.relu(plant(x))
        return scale * cross_entropy(x.reshape(len(x), -1) @ params["head"], y)

    @partial(jax.jit, donate_argnums=0)
    def step(state, scale, batch):
        def add_part(i, total):
            x, y = (jax.lax.dynamic_slice_in_dim(batch[name], 16 * i, 16) for name in "xy")
            return jax.tree.map(jnp.add, total, jax.grad(loss_of)(state["params"], scale, x, y))

        zeros = jax.tree.map(jnp.zeros_like, state["params"])
        grads = jax.lax.fori_loop(0, batch["parts"], add_part, zeros)
        grads = jax.tree.map(lambda g: g / (scale * batch["parts"]), grads)
        finite = jnp.stack([jnp.isfinite(g).all() for g in jax.tree.leaves(grads)]).all()
        state = jax.lax.cond(finite, adam, lambda state, _: state, state, grads)
        return state, jnp.where(finite, scale, scale / 2), finite

    def start(seed):
        return adam_state(seed, {"conv": (3, 3, 3, 8), "head": (128, CLASSES)}), jnp.float32(1024)

    return Job(step, start, lambda rng: common.images(rng) | {"parts": jnp.int32(2)}, 2)


def jax_shard_map(dtype, plant):
    """Data and tensor parallelism on eight devices, with the collectives written out."""
    mesh = common.eight_devices()
    specs = {"up": P("data", "model"), "down": P("model", None), "head": P()}

    @partial(common.shard_map, mesh=mesh, in_specs=(specs, P("data")), out_specs=P())
    def loss_of(params, batch):
        params, x = cast(params, dtype), batch["x"].astype(dtype)
        up = jax.lax.all_gather(params["up"], "data", tiled=True)
        hidden = plant(x @ up)
        x = x + jax.lax.psum(jax.nn.gelu(hidden) @ params["down"], "model")
        return jax.lax.pmean(cross_entropy(x @ params["head"], batch["y"]), "data")

    @partial(jax.jit, donate_argnums=0)
    def step(state, batch):
        loss, grads = jax.value_and_grad(loss_of)(state["params"], batch)
        return adam(state, grads), loss

    def start(seed):
        layout = {"params": specs, "mean": specs, "square": specs, "count": P()}
        shardings = jax.tree.map(
            partial(NamedSharding, mesh), layout, is_leaf=lambda spec: isinstance(spec, P)
        )
        return (jax.device_put(adam_state(seed, MLP), shardings),)

    rows = NamedSharding(mesh, P("data"))
    return Job(step, start, lambda rng: jax.device_put(common.vectors(rng), rows))


def jax_pallas(dtype, plant):
    """A tiled Pallas matmul in interpret mode, in both passes of a custom derivative."""

    def kernel(a, b, out):
        out[...] = jnp.dot(a[...], b[...], preferred_element_type=jnp.float32).astype(out.dtype)

    def tiled(a, b):
        (m, k), n = a.shape, b.shape[1]
        return pl.pallas_call(
            kernel,
            jax.ShapeDtypeStruct((m, n), a.dtype),
            grid=(m // 16, n // 32),
            in_specs=[
                pl.BlockSpec((16, k), lambda i, j: (i, 0)),
                pl.BlockSpec((k, 32), lambda i, j: (0, j)),
            ],
            out_specs=pl.BlockSpec((16, 32), lambda i, j: (i, j)),
            interpret=True,
        )(a, b)

    matmul = jax.custom_vjp(tiled)
    matmul.defvjp(
        lambda a, b: (tiled(a, b), (a, b)),
        lambda saved, g: (tiled(g, saved[1].T), tiled(saved[0].T, g)),
    )

    def loss_of(params, batch):
        params, x = cast(params, dtype), batch["x"].astype(dtype)
        hidden = plant(matmul(x, params["up"]))
        x = x + jnp.tanh(hidden) @ params["down"]
        return cross_entropy(x @ params["head"], batch["y"])

    @jax.jit
    def step(state, batch):
        loss, grads = jax.value_and_grad(loss_of)(state["params"], batch)
        return adam(state, grads), loss

    return Job(step, lambda seed: (adam_state(seed, MLP),), common.vectors)
