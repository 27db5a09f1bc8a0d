"""500 upwind steps of Burgers' equation on 2,000 periodic cells."""

import numpy as np

GROUP = "loops"
WRT = (0, 1)
STEPS = 500


def make_args():
    return np.sin(np.linspace(0.1, 0.1 + 2 * np.pi, 2000, endpoint=False)), 0.1


def advanced(xp, u, viscosity):
    left, right = xp.roll(u, 1), xp.roll(u, -1)
    slope = xp.where(u > 0, u - left, right - u)
    return u - 0.4 * u * slope + viscosity * (left - 2.0 * u + right)


def loss(u, viscosity):
    for _ in range(STEPS):
        u = advanced(np, u, viscosity)
    return np.sum(u**4)


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(u, viscosity):
        u, _ = lax.scan(lambda u, _: (advanced(jnp, u, viscosity), None), u, length=STEPS)
        return jnp.sum(u**4)

    return loss
