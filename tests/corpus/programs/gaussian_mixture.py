"""Log-likelihood of a full-covariance Gaussian mixture."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def loss(params, data):
    logw, means, factors = params
    logw = logw - logsumexp(logw)
    covs = factors @ factors.transpose(0, 2, 1) + 0.1 * np.eye(data.shape[1])
    comp = np.stack([multivariate_normal.logpdf(data, m, c) for m, c in zip(means, covs)])
    return -logsumexp(comp + logw[:, None], axis=0).mean()


def make_args():
    rng = np.random.default_rng(9)
    params = (rng.normal(size=3), rng.normal(size=(3, 2)), rng.normal(size=(3, 2, 2)))
    return params, rng.normal(0, 1.5, (30, 2))


WRT = (0,)
