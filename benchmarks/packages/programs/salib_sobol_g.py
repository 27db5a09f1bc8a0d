"""Variance of Sobol's G function, against its importance coefficients."""

import numpy as np
from SALib.test_functions import Sobol_G

SAMPLE = np.random.default_rng(31).uniform(0, 1, (200, 8))


def loss(a):
    return np.var(Sobol_G.evaluate(SAMPLE, a=a))


def make_args():
    return (np.array([0.5, 1.0, 4.5, 9.0, 2.0, 3.0, 6.0, 7.0]),)


WRT = (0,)
