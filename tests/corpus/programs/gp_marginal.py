"""Marginal likelihood of a Gaussian process with an ARD squared-exponential kernel."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve


def rbf(A, B, lengthscale, variance=1.0):
    d = (A[:, None, :] - B[None, :, :]) / lengthscale
    return variance * np.exp(-0.5 * np.sum(d**2, axis=-1))


def loss(hyp, X, y):
    n = X.shape[0]
    K = rbf(X, X, hyp["ell"], variance=hyp["sf"] ** 2) + hyp["sn"] ** 2 * np.eye(n)
    c, low = cho_factor(K, lower=True)
    alpha = cho_solve((c, low), y)
    return 0.5 * y @ alpha + np.log(np.diag(c)).sum() + n / 2 * np.log(2 * np.pi)


def make_args():
    rng = np.random.default_rng(6)
    X = rng.uniform(-2, 2, (18, 2))
    y = np.sin(X[:, 0]) * X[:, 1] + 0.1 * rng.normal(size=18)
    return {"ell": np.array([0.9, 1.4]), "sf": 1.1, "sn": 0.3}, X, y


WRT = (0,)
