"""Modified Gram-Schmidt on the 80 columns of a matrix, a pair at a time."""

import numpy as np

GROUP = "loops"
WRT = (0,)


def make_args():
    rng = np.random.default_rng(0)
    return rng.normal(size=(256, 80)), rng.normal(size=(256, 80))


def loss(a, weights):
    q = a.copy()
    n = q.shape[1]
    for k in range(n):
        q[:, k] /= np.sqrt(q[:, k] @ q[:, k])
        for j in range(k + 1, n):
            q[:, j] -= (q[:, k] @ q[:, j]) * q[:, k]
    return np.sum(q * weights)


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(a, weights):
        columns = jnp.arange(a.shape[1])

        def step(rest, k):
            unit = rest[k] / jnp.linalg.norm(rest[k])
            return rest - jnp.outer(jnp.where(columns > k, rest @ unit, 0.0), unit), unit

        return jnp.sum(lax.scan(step, a.T, columns)[1] * weights.T)

    return loss
