"""American put on a Cox-Ross-Rubinstein binomial tree."""

from math import exp, sqrt

import numpy as np


def loss(S0, sigma, r, K=1.0, T=0.75, N=14, american=True):
    dt = T / N
    u = exp(sigma * sqrt(dt))
    d = 1 / u
    p = (exp(r * dt) - d) / (u - d)
    assert 0 < p < 1
    S = S0 * u ** np.arange(N + 1) * d ** np.arange(N, -1, -1)
    V = np.maximum(K - S, 0)
    for i in range(N, 0, -1):
        V[:i] = exp(-r * dt) * (p * V[1 : i + 1] + (1 - p) * V[:i])
        S[:i] *= u
        if american:
            np.maximum(V[:i], K - S[:i], out=V[:i])
    return V[0]


def make_args():
    return 0.97, 0.3, 0.05


WRT = (0, 1, 2)
