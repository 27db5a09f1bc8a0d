"""Ten leapfrog steps of 200 gravitating bodies, with all pairs by broadcasting."""

import numpy as np

GROUP = "loops"
WRT = (0, 1)
STEPS, DT, SOFTENING = 10, 0.05, 0.01


def make_args():
    rng = np.random.default_rng(0)
    return rng.normal(size=(200, 3)), 0.1 * rng.normal(size=(200, 3)), rng.random(200) / 200


def pull(positions, masses):
    gaps = positions[None, :, :] - positions[:, None, :]
    cubes = (np.sum(gaps**2, axis=-1) + SOFTENING) ** -1.5
    return np.sum(gaps * (masses * cubes)[:, :, None], axis=1)


def loss(positions, velocities, masses):
    for _ in range(STEPS):
        velocities = velocities + DT * pull(positions, masses)
        positions = positions + DT * velocities
    return np.sum(positions**2)


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(positions, velocities, masses):
        def step(state, _):
            x, v = state
            gaps = [row - row[:, None] for row in x]
            weights = masses * lax.rsqrt(sum(gap * gap for gap in gaps) + SOFTENING) ** 3
            v = v + DT * jnp.stack([jnp.sum(gap * weights, axis=1) for gap in gaps])
            return (x + DT * v, v), None

        return jnp.sum(lax.scan(step, (positions.T, velocities.T), length=STEPS)[0][0] ** 2)

    return loss
