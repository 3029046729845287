"""A step that the CPU back end of jax 0.10.2 gets wrong, with no warning.

logwatch check-step examples/point_cloud.py:distances
"""

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def mahalanobis(points, centre, whitening):
    """How far each point of a cloud lies from its centre, in standard deviations."""
    offsets = points - centre
    whitened = jnp.einsum("ij,nj->in", whitening, offsets)
    squares = jnp.square(whitened)
    return jnp.sqrt(squares.sum(axis=0))


def distances():
    rng = np.random.default_rng(0)
    points = rng.normal([4, -2, 1], [3, 1, 0.5], (36_000, 3))
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(points.T)))
    arguments = (points, points.mean(axis=0), whitening)
    return mahalanobis, tuple(jnp.asarray(a, jnp.float32) for a in arguments)
