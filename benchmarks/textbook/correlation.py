"""The correlation matrix of 150 variables, a row of its upper triangle at a time."""

import numpy as np

GROUP = "loops"
WRT = (0,)


def make_args():
    return (np.random.default_rng(0).normal(size=(1000, 150)),)


def loss(data):
    scores = (data - data.mean(axis=0)) / data.std(axis=0)
    n, m = scores.shape
    matrix = np.eye(m)
    for i in range(m - 1):
        matrix[i, i + 1 :] = matrix[i + 1 :, i] = scores[:, i] @ scores[:, i + 1 :] / n
    return np.sum(matrix**4)


def jax_loss():
    import jax.numpy as jnp

    def loss(data):
        scores = (data - data.mean(axis=0)) / data.std(axis=0)
        return jnp.sum((scores.T @ scores / len(data)) ** 4)

    return loss
