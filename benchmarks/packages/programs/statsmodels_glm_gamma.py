"""Log likelihood of a gamma GLM with a log link."""

import numpy as np
import statsmodels.api as sm

RNG = np.random.default_rng(10)
X = sm.add_constant(RNG.normal(0, 0.5, (500, 7)))
Y = RNG.gamma(3.0, np.exp(X @ np.linspace(0.5, -0.3, 8)) / 3)
MODEL = sm.GLM(Y, X, family=sm.families.Gamma(sm.families.links.Log()))


def loss(beta):
    return -MODEL.loglike(beta)


def make_args():
    return (np.linspace(0.3, -0.1, 8),)


WRT = (0,)
