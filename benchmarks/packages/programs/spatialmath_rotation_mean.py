"""Geodesic mean of rotations, with the functions of spatialmath.base."""

import numpy as np
from spatialmath.base import rpy2r, trlog

SAMPLES = [rpy2r(a) for a in np.random.default_rng(24).normal(0.3, 0.2, (12, 3))]


def loss(rpy):
    mean = rpy2r(rpy)
    return sum(np.sum(trlog(mean.T @ r, twist=True) ** 2) for r in SAMPLES)


def make_args():
    return (np.array([0.1, 0.0, -0.1]),)


WRT = (0,)
