"""The total of a generator is stored in a view, which the result then sums."""

import numpy as np


def f(x, params):
    x[:0:-1][:2] = sum(np.sin(e) for e in params["pair"][1])
    return np.sum(x)


def make_args(seed, n, m):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n).astype(np.float64)
    params = {
        "bias": rng.uniform(-1, 1, m).astype(np.float64),
        "pair": [0.4, rng.uniform(-1, 1, n).astype(np.float64)],
    }
    return (x, params)


WRT = (1,)
POINTS = [(966, 17, 3), (738, 5, 3)]
