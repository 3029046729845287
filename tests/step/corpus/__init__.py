"""Small training steps, written as users write them, to measure ``check_step`` on.

A program is a function of a compute type and of ``plant``, which it calls on one intermediate
value. In a healthy run that call does nothing. The program returns a ``common.Job``.
"""

import importlib

#: The module that holds each program, and the libraries that it needs besides jax.
MODULES = {
    "jax_steps": (),
    "linen_steps": ("flax", "optax"),
    "nnx_steps": ("flax", "optax"),
    "equinox_steps": ("equinox", "optax"),
}
PROGRAMS = {
    "jax_scan_remat": "jax_steps",
    "jax_loss_scaling": "jax_steps",
    "jax_shard_map": "jax_steps",
    "jax_pallas": "jax_steps",
    "linen_dropout": "linen_steps",
    "linen_resnet": "linen_steps",
    "linen_transformer": "linen_steps",
    "linen_experts": "linen_steps",
    "linen_int8": "linen_steps",
    "linen_sharded": "linen_steps",
    "nnx_convolution": "nnx_steps",
    "nnx_lstm": "nnx_steps",
    "nnx_autoencoder": "nnx_steps",
    "equinox_dropout": "equinox_steps",
    "equinox_batch_norm": "equinox_steps",
    "equinox_attention": "equinox_steps",
}


def program(name):
    """Imported late, so that the programs of jax alone run without the other libraries."""
    return getattr(importlib.import_module(f"{__name__}.{PROGRAMS[name]}"), name)
