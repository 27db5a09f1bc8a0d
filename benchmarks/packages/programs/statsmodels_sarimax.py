"""Log likelihood of an ARMA(2, 1) model in state-space form."""

import numpy as np
from scipy.signal import lfilter
from statsmodels.tsa.statespace.sarimax import SARIMAX

SERIES = lfilter([1, 0.3], [1, -0.6, 0.2], np.random.default_rng(13).normal(size=200))
MODEL = SARIMAX(SERIES, order=(2, 0, 1))


def loss(params):
    return -MODEL.loglike(params)


def make_args():
    return (np.array([0.5, -0.1, 0.2, 1.2]),)


WRT = (0,)
