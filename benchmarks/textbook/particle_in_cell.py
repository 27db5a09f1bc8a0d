"""Twenty steps of 20,000 charges in a periodic plasma of 128 cells."""

import numpy as np

GROUP = "loops"
WRT = (0, 1)
STEPS, DT, CELLS = 20, 0.1, 128


def make_args():
    rng = np.random.default_rng(0)
    return (CELLS - 1) * rng.random(20_000), rng.normal(size=20_000)


def loss(x, v):
    for _ in range(STEPS):
        left = np.floor(x).astype(int)
        right, share = (left + 1) % CELLS, x - left
        density = np.zeros(CELLS)
        np.add.at(density, left, 1 - share)
        np.add.at(density, right, share)
        field = np.cumsum(density * CELLS / len(x) - 1)
        field -= field.mean()
        v = v + DT * (field[left] * (1 - share) + field[right] * share)
        x = (x + DT * v) % CELLS
    return np.mean(v**2)


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def step(state, _):
        x, v = state
        left = jnp.floor(x).astype(int)
        right, share = (left + 1) % CELLS, x - left
        density = jnp.zeros(CELLS).at[left].add(1 - share).at[right].add(share)
        field = jnp.cumsum(density * CELLS / len(x) - 1)
        field -= field.mean()
        v = v + DT * (field[left] * (1 - share) + field[right] * share)
        return ((x + DT * v) % CELLS, v), None

    return lambda x, v: jnp.mean(lax.scan(step, (x, v), length=STEPS)[0][1] ** 2)
