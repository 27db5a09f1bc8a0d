"""Gaussian elimination of a 200 x 200 matrix, by updates of rank one."""

import numpy as np

GROUP = "loops"
WRT = (0,)


def make_args():
    return (np.random.default_rng(0).normal(size=(200, 200)) + 40 * np.eye(200),)


def loss(a):
    lu = a.copy()
    for k in range(len(a) - 1):
        lu[k + 1 :, k] /= lu[k, k]
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
    return np.sum(lu**2)


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(a):
        rows = jnp.arange(len(a))

        def step(rest, k):
            column = jnp.where(rows > k, rest[:, k] / rest[k, k], 0.0)
            row = jnp.where(rows >= k, rest[k], 0.0)
            return rest - jnp.outer(column, row), column @ column + row @ row

        return jnp.sum(lax.scan(step, a, rows)[1])

    return loss
