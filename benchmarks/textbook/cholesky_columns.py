"""Cholesky's factorisation of a 200 x 200 matrix, a column at a time."""

import numpy as np

GROUP = "loops"
WRT = (0,)


def make_args():
    a = np.random.default_rng(0).normal(size=(200, 200))
    return (a @ a.T / 200 + np.eye(200),)


def loss(a):
    n = len(a)
    low = np.zeros((n, n))
    for j in range(n):
        low[j, j] = np.sqrt(a[j, j] - low[j, :j] @ low[j, :j])
        low[j + 1 :, j] = (a[j + 1 :, j] - low[j + 1 :, :j] @ low[j, :j]) / low[j, j]
    return np.sum(low**3)


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(a):
        rows = jnp.arange(len(a))

        def step(up, j):
            rest = a[:, j] - up[:, j] @ up
            return up.at[j].set(jnp.where(rows >= j, rest / jnp.sqrt(rest[j]), 0.0)), None

        return jnp.sum(lax.scan(step, jnp.zeros_like(a), rows)[0] ** 3)

    return loss
