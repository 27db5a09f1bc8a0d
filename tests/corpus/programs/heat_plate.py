"""Explicit 2-D heat conduction with a variable diffusivity and two buffers."""

import numpy as np

NX, NY, STEPS = 9, 8, 15


def step(u, un, kappa, dt):
    un[1:-1, 1:-1] = u[1:-1, 1:-1] + dt * kappa[1:-1, 1:-1] * (
        u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    )
    un[:, 0] = un[:, 1]
    un[:, -1] = un[:, -2]


def loss(kappa, t_hot, measured):
    u = np.zeros((NX, NY))
    u[0, :] = t_hot
    un = u.copy()
    for n in range(STEPS):
        step(u, un, kappa, 0.15)
        u, un = un, u
    return np.mean((u - measured) ** 2)


def make_args():
    rng = np.random.default_rng(17)
    return rng.uniform(0.6, 1.4, (NX, NY)), 2.0, rng.uniform(0, 1, (NX, NY))


WRT = (0, 1)
