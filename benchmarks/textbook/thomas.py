"""Thomas's algorithm on 500 tridiagonal systems of 200 unknowns, one after another."""

import numpy as np

GROUP = "loops"
WRT = (0, 1, 2)


def make_args():
    rng = np.random.default_rng(0)
    return rng.random((500, 200)), 3 + rng.random((500, 200)), rng.normal(size=(500, 200))


def solve(side, diagonal, right):
    n = len(right)
    c, d = np.empty(n), np.empty(n)
    c[0], d[0] = side[0] / diagonal[0], right[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - side[i - 1] * c[i - 1]
        c[i] = side[i] / pivot
        d[i] = (right[i] - side[i - 1] * d[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        d[i] -= c[i] * d[i + 1]
    return d


def loss(sides, diagonals, rights):
    total = 0.0
    for k in range(len(rights)):
        total += np.sum(solve(sides[k], diagonals[k], rights[k]) ** 2)
    return total


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(sides, diagonals, rights):
        def eliminate(last, row):
            (below, c, d), (side, diagonal, right) = last, row
            pivot = diagonal - below * c
            c, d = side / pivot, (right - below * d) / pivot
            return (side, c, d), (c, d)

        def substitute(x, row):
            x = row[1] - row[0] * x
            return x, x

        zeros = jnp.zeros(len(rights))
        _, rows = lax.scan(eliminate, (zeros,) * 3, (sides.T, diagonals.T, rights.T))
        return jnp.sum(lax.scan(substitute, zeros, rows, reverse=True)[1] ** 2)

    return loss
