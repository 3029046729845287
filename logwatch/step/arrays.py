"""Small operations on jax's arrays and types, which all three runs need."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from logwatch.step import compat

#: The largest relative error of one rounding to float32.
F32_ROUNDOFF = 2.0**-24
#: Values from here up, beside far smaller ones, are taken for masks such as -1e9.
MASK_SIZE = 1e8
#: Up to this size, NumPy is done with an array sooner than XLA has compiled for its shape.
HOST_ELEMENTS = 1 << 18


def is_float(value: Any) -> bool:
    """Say whether an array, or its abstract value, holds real or complex floating-point numbers."""
    dtype = getattr(value, "dtype", None)
    return dtype is not None and bool(jnp.issubdtype(dtype, jnp.inexact))


def wide_type(dtype: Any) -> np.dtype[Any]:
    return np.dtype(np.complex128 if np.dtype(dtype).kind == "c" else np.float64)


def limits(dtype: Any) -> Any:
    """Return ``finfo``, for bfloat16 and the 8-bit types too."""
    finfo: Any = jnp.finfo
    return finfo(dtype)


def roundoff(dtype: Any) -> float:
    """Return the largest relative error of one rounding to a type."""
    return float(limits(dtype).eps) / 2


def cast(array: Any, dtype: Any) -> Any:
    if array.dtype == dtype:
        return array
    if isinstance(array, np.ndarray | np.generic):
        with np.errstate(all="ignore"):
            return np.asarray(array).astype(dtype)
    if array.size <= HOST_ELEMENTS:
        return _beside(cast(np.asarray(array), dtype), array)
    with compat.float64_enabled():
        return jax.lax.convert_element_type(array, dtype)


def widen(array: Any) -> Any:
    """Return floats in 64 bits, and anything else as it is."""
    return cast(array, wide_type(array.dtype)) if is_float(array) else array


def to_host(array: Any) -> np.ndarray[Any, Any]:
    """Return an array as NumPy's, and random keys as their integers."""
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return np.asarray(array)


def is_split(array: Any) -> bool:
    """Say whether an array is divided among devices."""
    return isinstance(array, jax.Array) and not array.is_fully_replicated


def placed_like(values: Any, model: Any) -> Any:
    """Put values of the same shape as ``model`` on its devices."""
    with compat.float64_enabled():
        is_pinned = isinstance(model, jax.Array) and getattr(model, "committed", True)
        return jax.device_put(values, model.sharding if is_pinned else None)


def is_on_host(array: Any) -> bool:
    """Say whether an array is small and belongs to no mesh, so that NumPy's can stand for it."""
    if not isinstance(array, jax.Array):
        return isinstance(array, np.ndarray | np.generic)
    return (
        isinstance(array.dtype, np.dtype)
        and array.size <= HOST_ELEMENTS
        and compat.is_single_device(array.sharding)
    )


def _beside(values: Any, model: Any) -> Any:
    return values if is_on_host(model) else placed_like(values, model)


def shaken(array: Any, size: float, seed: int) -> Any:
    """Return a wide array with each element changed at random by up to ``size`` of itself."""
    with compat.float64_enabled():
        if array.size > HOST_ELEMENTS:
            return _shaken_on_device(array, size, np.uint32(seed % 2**32))
        factors = 1 + size * np.random.default_rng(seed).uniform(-1, 1, array.shape)
        with np.errstate(all="ignore"):
            return _beside(np.asarray(to_host(array) * factors), array)


@jax.jit
def _shaken_on_device(array: Any, size: Any, seed: Any) -> Any:
    # An integer hash of the position is many times cheaper than jax.random, and enough for noise.
    bits = jnp.arange(array.size, dtype=np.uint32).reshape(array.shape) + seed * np.uint32(40503)
    for multiplier in (0x7FEB352D, 0x846CA68B, 0x7FEB352D):
        bits = (bits ^ (bits >> 16) ^ seed) * np.uint32(multiplier)
    return array * (1 + size * (bits.astype(np.float64) / 2.0**31 - 1)).astype(array.dtype)
