"""The k-means objective for 20,000 points, 32 centres and 4 dimensions."""

import numpy as np

GROUP = "large"
WRT = (0,)


def make_args():
    rng = np.random.default_rng(0)
    return rng.normal(size=(32, 4)), rng.normal(size=(20_000, 4))


def loss(centres, points):
    squares = np.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=2)
    return np.mean(np.min(squares, axis=1))


def jax_loss():
    import jax.numpy as jnp

    def loss(centres, points):
        nearest = jnp.argmin(jnp.sum(centres**2, axis=1) - 2 * points @ centres.T, axis=1)
        return jnp.sum((points - centres[nearest]) ** 2) / len(points)

    return loss
