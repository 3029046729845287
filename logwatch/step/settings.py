"""Suspend those of jax's debugging aids that would stop or hollow out a check."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from logwatch.model.errors import LogwatchError


@contextmanager
def quiet_checks() -> Iterator[None]:
    """Allow NaN, transfers and broadcasting in this thread, and restore the settings afterwards.

    None of these changes what a step computes.
    """
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        raise LogwatchError("jit is disabled, so there is no compiled step to check")
    with (
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.debug_key_reuse(False),
        jax.transfer_guard("allow"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        warnings.catch_warnings(),
    ):
        # Equinox silences this around its own call, which the check does not go through.
        warnings.filterwarnings("ignore", "Some donated buffers were not usable")
        yield
