"""Twenty of Jacobi's sweeps for Poisson's equation on a 40 x 40 x 40 grid."""

import numpy as np

GROUP = "loops"
WRT = (0,)
SWEEPS = 20


def make_args():
    return (np.random.default_rng(0).normal(size=(40, 40, 40)),)


def around(u):
    return (
        u[2:, 1:-1, 1:-1]
        + u[:-2, 1:-1, 1:-1]
        + u[1:-1, 2:, 1:-1]
        + u[1:-1, :-2, 1:-1]
        + u[1:-1, 1:-1, 2:]
        + u[1:-1, 1:-1, :-2]
    )


def loss(source):
    u = np.zeros_like(source)
    for _ in range(SWEEPS):
        u[1:-1, 1:-1, 1:-1] = (around(u) + source[1:-1, 1:-1, 1:-1]) / 6
    return np.sum(u**2)


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(source):
        inner = source[1:-1, 1:-1, 1:-1]

        def sweep(u, _):
            return (around(jnp.pad(u, 1)) + inner) / 6, None

        return jnp.sum(lax.scan(sweep, jnp.zeros_like(inner), length=SWEEPS)[0] ** 2)

    return loss
