"""The leave-one-out likelihood of a kernel density on 1,500 points in a plane."""

import numpy as np

GROUP = "loops"
WRT = (0,)


def make_args():
    return np.array([0.3, 0.4]), np.random.default_rng(0).normal(size=(1500, 2))


def loss(widths, points):
    total = 0.0
    for point in points:
        scaled = (points - point) / widths
        total += np.log(np.sum(np.exp(-0.5 * np.sum(scaled**2, axis=1))) - 0.999)
    return len(points) * np.sum(np.log(widths)) - total


def jax_loss():
    import jax.numpy as jnp

    def loss(widths, points):
        x, y = points.T
        squares = (x[:, None] - x) ** 2 / widths[0] ** 2 + (y[:, None] - y) ** 2 / widths[1] ** 2
        total = jnp.sum(jnp.log(jnp.sum(jnp.exp(-0.5 * squares), axis=1) - 0.999))
        return len(points) * jnp.sum(jnp.log(widths)) - total

    return loss
