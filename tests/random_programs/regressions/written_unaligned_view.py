"""A view of an unaligned argument is written inside a loop."""

import numpy as np


def f(w, s, data):
    for i0 in range(1, 2):
        data[2::1][:] = np.sin(w[i0 + 1, 1] + s)
    return s


def make_args(seed, n, m):
    rng = np.random.default_rng(seed)
    w = rng.uniform(-1, 1, (n, m + 2)).astype(np.float32)[::-1, 1:-1]
    s = rng.uniform(-1, 1)
    data = np.frombuffer(bytearray(b" " + rng.uniform(-1, 1, n).tobytes()), offset=1)
    return (w, s, data)


WRT = (0,)
POINTS = [(238, 6, 3)]
