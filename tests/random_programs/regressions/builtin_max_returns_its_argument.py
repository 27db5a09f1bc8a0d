"""The builtin `max` of two arrays is one of them, so a write to it changes that one."""

import numpy as np


def f(x):
    a, b = 2 * x[:1], 3 * x[1:]
    larger = max(a, b)
    larger *= larger
    return np.sum(a + 2 * b)


def make_args(first, second):
    return (np.array([first, second]),)


WRT = (0,)
POINTS = [(0.3, 0.9), (0.9, 0.3)]
