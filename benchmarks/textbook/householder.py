"""Triangularisation of a 300 x 100 matrix by Householder's reflections."""

import numpy as np

GROUP = "loops"
WRT = (0,)


def make_args():
    return (np.random.default_rng(0).normal(size=(300, 100)),)


def loss(a):
    r = a.copy()
    for k in range(r.shape[1]):
        v = r[k:, k].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        r[k:, k:] -= 2.0 * np.outer(v, v @ r[k:, k:])
    return np.sum(np.triu(r) ** 4)


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(a):
        rows = jnp.arange(len(a))

        def step(r, k):
            v = jnp.where(rows >= k, r[:, k], 0.0)
            v = v.at[k].add(jnp.copysign(jnp.linalg.norm(v), v[k]))
            v /= jnp.linalg.norm(v)
            return r - 2.0 * jnp.outer(v, v @ r), None

        return jnp.sum(jnp.triu(lax.scan(step, a, rows[: a.shape[1]])[0]) ** 4)

    return loss
