"""Gaussian log likelihood of the logistic growth model in PINTS."""

import numpy as np
import pints
import pints.toy

TIMES = np.linspace(0, 10, 4000)
MODEL = pints.toy.LogisticModel()
DATA = MODEL.simulate([1.1, 50.0], TIMES) + np.random.default_rng(32).normal(0, 2, 4000)
LIKELIHOOD = pints.GaussianLogLikelihood(pints.SingleOutputProblem(MODEL, TIMES, DATA))


def loss(x):
    return -LIKELIHOOD(x)


def make_args():
    return (np.array([1.0, 47.0, 2.5]),)


WRT = (0,)
