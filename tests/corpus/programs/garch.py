"""Gaussian quasi-likelihood of a GJR-GARCH(1,1) model of daily returns."""

import numpy as np


def loss(params, returns):
    mu, omega, alpha, gamma, beta = params
    if alpha + gamma / 2 + beta >= 1:
        return 1e10
    eps = returns - mu
    T = len(eps)
    sigma2 = np.zeros(T)
    sigma2[0] = np.var(eps)
    for t in range(1, T):
        sigma2[t] = omega + alpha * eps[t - 1] ** 2 + beta * sigma2[t - 1]
        if eps[t - 1] < 0:
            sigma2[t] += gamma * eps[t - 1] ** 2
    return 0.5 * np.sum(np.log(2 * np.pi) + np.log(sigma2) + eps**2 / sigma2)


def make_args():
    returns = np.random.default_rng(2).standard_t(6, 80)
    return np.array([0.05, 0.1, 0.08, 0.06, 0.8]), returns


WRT = (0,)
