"""Ridge-penalised Cox proportional-hazards partial likelihood."""

import numpy as np


def loss(beta, X, time, event, penalty=0.1):
    order = np.argsort(-time)
    eta = X[order] @ beta
    eta = eta - eta.max()
    log_risk = np.log(np.cumsum(np.exp(eta)))
    died = event[order] == 1
    return -(eta - log_risk)[died].sum() + penalty * np.dot(beta, beta)


def make_args():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(40, 4))
    return np.array([0.5, -0.3, 0.2, 0.8]), X, rng.exponential(size=40), rng.binomial(1, 0.7, 40)


WRT = (0,)
