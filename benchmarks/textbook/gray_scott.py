"""100 steps of the Gray-Scott reaction and diffusion on a periodic 96 x 96 grid."""

import numpy as np

GROUP = "loops"
WRT = (0, 1)
STEPS = 100


def make_args():
    rng = np.random.default_rng(0)
    return np.array([0.16, 0.08, 0.035, 0.06]), 0.25 * rng.random((96, 96))


def advanced(xp, u, v, rates):
    def laplacian(a):
        return xp.roll(a, 1, 0) + xp.roll(a, -1, 0) + xp.roll(a, 1, 1) + xp.roll(a, -1, 1) - 4 * a

    du, dv, feed, kill = rates
    reaction = u * v * v
    return (
        u + du * laplacian(u) - reaction + feed * (1 - u),
        v + dv * laplacian(v) + reaction - (feed + kill) * v,
    )


def loss(rates, v):
    u = 1 - 2 * v
    for _ in range(STEPS):
        u, v = advanced(np, u, v, rates)
    return np.sum(v**2)


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(rates, v):
        def step(state, _):
            return advanced(jnp, *state, rates), None

        return jnp.sum(lax.scan(step, (1 - 2 * v, v), length=STEPS)[0][1] ** 2)

    return loss
