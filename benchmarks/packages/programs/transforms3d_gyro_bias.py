"""Estimate a gyroscope's bias by integrating quaternions and comparing with gravity."""

import numpy as np
from transforms3d.quaternions import axangle2quat, qmult, rotate_vector

RATES = np.random.default_rng(21).normal(0.2, 0.5, (50, 3))


def loss(bias):
    q = np.array([1.0, 0.0, 0.0, 0.0])
    total = 0.0
    for rate in RATES:
        w = rate - bias
        q = qmult(q, axangle2quat(w, 0.02 * np.linalg.norm(w)))
        total += np.sum((rotate_vector([0.0, 0.0, 1.0], q) - [0.0, 0.0, 1.0]) ** 2)
    return total


def make_args():
    return (np.array([0.05, -0.02, 0.1]),)


WRT = (0,)
