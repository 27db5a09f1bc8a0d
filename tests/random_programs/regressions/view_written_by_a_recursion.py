"""A view is taken before a recursive callee overwrites part of it, and read afterwards."""

import numpy as np


def overwrite(a, left):
    a[left] = 0.5
    if left:
        overwrite(a, left - 1)


def f(x, depth):
    a = x * x
    view = a[:]
    overwrite(a, depth)
    return np.sum(view)


def make_args(depth):
    return np.linspace(0.3, 0.9, 5), depth


WRT = (0,)
POINTS = [(0,), (2,)]
