"""Log likelihood of a negative binomial regression, with its dispersion."""

import numpy as np
import statsmodels.api as sm

RNG = np.random.default_rng(11)
X = sm.add_constant(RNG.normal(0, 0.5, (600, 5)))
MODEL = sm.NegativeBinomialP(RNG.negative_binomial(3, 0.4, 600), X, p=2)


def loss(params):
    return -MODEL.loglike(params)


def make_args():
    return (np.array([1.2, 0.1, -0.2, 0.05, 0.1, -0.1, 0.5]),)


WRT = (0,)
