"""A Python integer that is carried through a loop grows past 64 bits."""

import numpy as np


def f(x, step):
    total, state = 0.0, 3
    for _ in range(70):
        state = state * 3 + step
        total += x[state % 5] ** 2
    return total


def make_args(step):
    return np.linspace(0.31, 0.93, 5), step


WRT = (0,)
POINTS = [(2,), (0,)]
