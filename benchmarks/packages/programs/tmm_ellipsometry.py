"""Fit an absorbing film's index and thickness to ellipsometric angles."""

import numpy as np
from tmm import ellips

ANGLES = np.radians([50, 55, 60, 65, 70, 75])


def loss(n, k, thickness):
    total = 0.0
    for angle in ANGLES:
        seen = ellips([1, n + 1j * k, 3.87 + 0.02j], [np.inf, thickness, np.inf], angle, 633)
        total += (seen["psi"] - 0.6) ** 2 + (seen["Delta"] - 1.2) ** 2
    return total


def make_args():
    return 1.6, 0.05, 60.0


WRT = (0, 1, 2)
