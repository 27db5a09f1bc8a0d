"""A product that nothing uses still raises, if its Python int does not fit the other dtype."""

import numpy as np


def f(params):
    np.uint8(3) * -1
    return 0.5


def make_args(seed, n, m):
    rng = np.random.default_rng(seed)
    params = {
        "bias": rng.uniform(-1, 1, m).astype(np.float64),
        "pair": [0.4, rng.uniform(-1, 1, n).astype(np.float64)],
    }
    return (params,)


WRT = (0,)
POINTS = [(209, 17, 9)]
