"""Soft dynamic time warping distance between two multivariate series."""

import numpy as np


def softmin(*values, gamma):
    low = min(values)
    return low - gamma * np.log(sum(np.exp((low - v) / gamma) for v in values))


def loss(x, y, gamma=0.5):
    n, m = len(x), len(y)
    R = np.full((n + 1, m + 1), np.inf)
    R[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = np.sum((x[i - 1] - y[j - 1]) ** 2)
            R[i, j] = cost + softmin(R[i - 1, j], R[i, j - 1], R[i - 1, j - 1], gamma=gamma)
    return R[n, m]


def make_args():
    rng = np.random.default_rng(74)
    return rng.normal(size=(7, 2)), rng.normal(size=(6, 2))


WRT = (0, 1)
