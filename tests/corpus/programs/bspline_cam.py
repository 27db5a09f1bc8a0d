"""Fit and bending energy of a B-spline cam profile evaluated by de Boor's scheme."""

from bisect import bisect_right

import numpy as np


def de_boor(x, knots, coef, p=3):
    k = bisect_right(knots, x) - 1
    d = [coef[j + k - p] for j in range(p + 1)]
    for r in range(1, p + 1):
        for j in reversed(range(r, p + 1)):
            left, right = knots[j + k - p], knots[j + 1 + k - r]
            a = (x - left) / (right - left)
            d[j] = (1 - a) * d[j - 1] + a * d[j]
    return d[p]


def loss(coef, inner_knots, xs, lift):
    knots = [0.0] * 4 + list(inner_knots) + [1.0] * 4
    curve = np.array([de_boor(x, knots, coef) for x in xs])
    return np.sum((curve - lift) ** 2) + 0.5 * np.sum(np.diff(curve, n=2) ** 2)


def make_args():
    xs = np.linspace(0.02, 0.98, 13)
    return (
        np.array([0.0, 0.2, 0.7, 1.1, 0.6, 0.3, 0.1]),
        np.array([0.3, 0.54, 0.7]),
        xs,
        np.sin(np.pi * xs) ** 2,
    )


WRT = (0, 1)
