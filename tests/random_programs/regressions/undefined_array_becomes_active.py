import numpy as np


def f(x, data, m):
    for i in reversed(range(m)):
        if i % 2 == 0:
            return np.sin(x[i]) ** 3
        data, x = x, data
    return np.sum(np.sin(x))


def make_args(seed, m):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, 5).astype(np.float32), rng.uniform(-1, 1, 5), m


WRT = (0,)
POINTS = [(1, 3), (2, 4)]
