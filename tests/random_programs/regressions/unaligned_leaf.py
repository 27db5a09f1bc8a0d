"""An array inside a tuple is unaligned, as those that arrive over a network often are."""

import numpy as np


def f(w, shard):
    x, y = shard
    total = 0.0
    for i in range(len(y)):
        total += (x[i] @ w - y[i]) ** 2
    return total


def make_args(offset):
    rng = np.random.default_rng(0)
    memory = bytearray(bytes(offset) + rng.uniform(-1, 1, 36).tobytes())
    x = np.frombuffer(memory, offset=offset).reshape(12, 3)
    return rng.uniform(-1, 1, 3), (x, rng.uniform(-1, 1, 12))


WRT = (0,)
POINTS = [(0,), (1,)]
