"""Derivative-based sensitivity of the Ishigami function over a sample."""

import numpy as np
from SALib.test_functions import Ishigami


def loss(sample):
    return np.sum(Ishigami.evaluate(sample))


def make_args():
    return (np.random.default_rng(30).uniform(-np.pi, np.pi, (1000, 3)),)


WRT = (0,)
