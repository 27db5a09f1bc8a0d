"""Entropic optimal transport cost between two weighted point clouds."""

import numpy as np
from scipy.spatial.distance import cdist


def loss(x, weights, y, reg=1.5, max_iter=500):
    a = weights / np.sum(weights)
    b = np.ones(len(y)) / len(y)
    C = cdist(x, y, "sqeuclidean")
    K = np.exp(-C / reg)
    u = np.ones_like(a)
    for it in range(max_iter):
        v = b / (K.T @ u)
        u = a / (K @ v)
        if it % 10 == 9 and np.allclose(v * (K.T @ u), b, rtol=0, atol=1e-13):
            break
    return np.sum(np.diag(u) @ K @ np.diag(v) * C)


def make_args():
    rng = np.random.default_rng(73)
    return rng.normal(size=(6, 2)), rng.uniform(0.5, 1.5, 6), rng.normal(0.5, 0.7, (7, 2))


WRT = (0, 1)
