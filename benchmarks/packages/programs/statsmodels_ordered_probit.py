"""Log likelihood of an ordered probit, for which statsmodels has no exact score."""

import numpy as np
from statsmodels.miscmodels.ordinal_model import OrderedModel

RNG = np.random.default_rng(12)
X = RNG.normal(size=(400, 4))
GRADE = np.digitize(X @ [0.8, -0.5, 0.3, 0.0] + RNG.normal(size=400), [-1.0, 0.0, 1.0])
MODEL = OrderedModel(GRADE, X, distr="probit")


def loss(params):
    return -MODEL.loglike(params)


def make_args():
    return (np.array([0.5, -0.3, 0.2, 0.1, -0.8, -0.1, 0.1]),)


WRT = (0,)
