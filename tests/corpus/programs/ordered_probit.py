"""Ordered probit likelihood for five-point survey answers."""

import numpy as np
import scipy.stats as st


def loss(theta, X, y):
    k = X.shape[1]
    beta, raw = theta[:k], theta[k:]
    cuts = np.cumsum(np.concatenate([raw[:1], np.exp(raw[1:])]))
    cdf = st.norm.cdf(cuts[None, :] - (X @ beta)[:, None])
    cdf = np.hstack([np.zeros((len(y), 1)), cdf, np.ones((len(y), 1))])
    prob = np.diff(cdf, axis=1)[np.arange(len(y)), y]
    return -np.mean(np.log(np.clip(prob, 1e-12, None)))


def make_args():
    rng = np.random.default_rng(11)
    theta = np.array([0.4, -0.2, 0.3, -1.0, -0.4, -0.3, -0.1])
    return theta, rng.normal(size=(35, 3)), rng.integers(0, 5, 35)


WRT = (0,)
