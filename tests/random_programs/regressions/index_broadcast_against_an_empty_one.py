"""NumPy does not check an index array that picks nothing."""

import numpy as np


def f(x, w):
    total = 0.0
    for value in x:
        total += value**2 + np.sum(w[np.arange(1), np.arange(len(w))])
    return total


def make_args(seed, n, m):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, n), rng.uniform(-1, 1, (m, n))


WRT = (0, 1)
POINTS = [(5, 3, 0), (6, 3, 2)]
