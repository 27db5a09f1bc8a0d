"""200 leapfrog steps of a wave on a 128 x 128 grid, recorded along one row."""

import numpy as np

GROUP = "loops"
WRT = (0,)
STEPS = 200


def make_args():
    x = np.linspace(-1.0, 1.0, 128)
    pulse = np.exp(-50 * (x[:, None] ** 2 + x**2))
    return 0.4 + 0.1 * np.random.default_rng(0).random((128, 128)), pulse


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]


def loss(speed, pulse):
    before, now = pulse.copy(), pulse.copy()
    total = 0.0
    for _ in range(STEPS):
        after = 2.0 * now - before
        after[1:-1, 1:-1] += speed[1:-1, 1:-1] ** 2 * laplacian(now)
        before, now = now, after
        total += np.sum(now[20] ** 2)
    return total


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(speed, pulse):
        squared = speed[1:-1, 1:-1] ** 2

        def step(state, _):
            before, now = state
            after = 2.0 * now - before + jnp.pad(squared * laplacian(now), 1)
            return (now, after), after[20]

        return jnp.sum(lax.scan(step, (pulse, pulse), length=STEPS)[1] ** 2)

    return loss
