"""Misfit after 10 in-place Gauss-Seidel sweeps of a Poisson problem on a 48 x 48 grid."""

import numpy as np

GROUP = "loops"
WRT = (0, 1)
SWEEPS = 10


def make_args():
    rng = np.random.default_rng(0)
    return rng.normal(size=(48, 48)), 0.1 * rng.normal(size=(48, 48)), rng.normal(size=(48, 48))


def loss(start, source, target):
    u = start.copy()
    n, m = u.shape
    for _ in range(SWEEPS):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                neighbours = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                u[i, j] = 0.25 * (neighbours + source[i, j])
    return np.sum((u - target) ** 2)


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def skew(grid):
        n = len(grid)
        return jnp.pad(grid, ((0, 0), (0, n))).ravel()[:-n].reshape(n, -1).T

    def relax(previous, diagonal):
        known, weight = diagonal
        new = known + weight * (previous + jnp.pad(previous[:-1], (1, 0)))
        return new, new

    def loss(start, source, target):
        # The cells of one anti-diagonal are independent; skew() turns each into a row.
        n, m = start.shape
        weight = skew(np.pad(np.full((n - 2, m - 2), 0.25), 1))
        fixed = jnp.where(weight > 0, weight * skew(source), skew(start))

        def sweep(_, u):
            ahead = jnp.pad(u[1:], (0, 1))
            known = fixed + weight * (ahead[:, 1:] + ahead[:, :-1])
            return lax.scan(relax, jnp.zeros(n), (known, weight))[1]

        return jnp.sum((lax.fori_loop(0, SWEEPS, sweep, skew(start)) - skew(target)) ** 2)

    return loss


def wavefronts(shape):
    """Yield masks that run all the sweeps at once, each two anti-diagonals behind the last."""
    i, j = np.indices(shape)
    interior = (i > 0) & (i < shape[0] - 1) & (j > 0) & (j < shape[1] - 1)
    for front in range(2, sum(shape) + 2 * SWEEPS - 5):
        lag = front - i - j
        yield interior & (lag >= 0) & (lag < 2 * SWEEPS) & (lag % 2 == 0)


def torch_loss():
    import torch

    masks = [torch.from_numpy(mask) for mask in wavefronts(make_args()[0].shape)]

    def loss(u, source, target):
        for mask in masks:
            neighbours = u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1)
            u = torch.where(mask, 0.25 * (neighbours + source), u)
        return torch.sum((u - target) ** 2)

    return loss


def autograd_loss():
    import autograd.numpy as anp

    masks = list(wavefronts(make_args()[0].shape))

    def loss(u, source, target):
        for mask in masks:
            neighbours = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            u = anp.where(mask, 0.25 * (anp.pad(neighbours, 1, "constant") + source), u)
        return anp.sum((u - target) ** 2)

    return loss
