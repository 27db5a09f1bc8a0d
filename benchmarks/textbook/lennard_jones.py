"""The Lennard-Jones energy of 1,000 atoms in a periodic box, with a cutoff."""

import numpy as np

GROUP = "loops"
WRT = (0,)
BOX, CUTOFF = 11.0, 2.5


def make_args():
    lattice = 1.1 * np.indices((10, 10, 10)).reshape(3, -1).T
    return (lattice + 0.05 * np.random.default_rng(0).normal(size=(1000, 3)),)


def loss(x):
    energy = 0.0
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            gap = x[i] - x[j]
            gap -= BOX * np.rint(gap / BOX)
            square = gap @ gap
            if square < CUTOFF**2:
                sixth = 1.0 / square**3
                energy += 4.0 * sixth * (sixth - 1.0)
    return energy


def jax_loss():
    import jax.numpy as jnp

    def loss(x):
        gaps = (row[:, None] - row for row in x.T)
        squares = sum((gap - BOX * jnp.rint(gap / BOX)) ** 2 for gap in gaps)
        counts = (squares < CUTOFF**2) & ~jnp.eye(len(x), dtype=bool)
        sixths = jnp.where(counts, 1.0 / jnp.where(counts, squares, 1.0) ** 3, 0.0)
        return 2.0 * jnp.sum(sixths * (sixths - 1.0))

    return loss
