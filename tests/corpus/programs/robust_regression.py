"""Bayesian Student-t regression with a scale that depends on the covariates."""

import numpy as np
from scipy import stats


def loss(w, v, nu, X, y):
    scale = np.exp(X @ v)
    loglik = stats.t.logpdf(y, nu, loc=X @ w, scale=scale).sum()
    logprior = stats.norm.logpdf(w, 0, 5).sum() + stats.norm.logpdf(v, 0, 1).sum()
    logprior += stats.gamma.logpdf(nu, 2.0, scale=10.0)
    return -(loglik + logprior)


def make_args():
    rng = np.random.default_rng(14)
    X = rng.normal(size=(30, 3))
    y = X @ [1.0, -2.0, 0.5] + rng.standard_t(3, 30)
    return np.array([0.8, -1.5, 0.2]), np.array([0.1, -0.2, 0.05]), 4.5, X, y


WRT = (0, 1, 2)
