"""Likelihood of a self-exciting point process with an exponential kernel."""

import math

import numpy as np


def loss(mu, alpha, beta, times, horizon):
    assert mu > 0 and 0 < alpha < beta, "process must be stationary"
    R = 0.0
    ll = math.log(mu)
    for prev, cur in zip(times[:-1], times[1:]):
        R = math.exp(-beta * (cur - prev)) * (1 + R)
        ll += math.log(mu + alpha * R)
    ll -= mu * horizon
    ll -= alpha / beta * sum(1 - math.exp(-beta * (horizon - t)) for t in times)
    return -ll


def make_args():
    times = np.sort(np.random.default_rng(8).uniform(0, 20, 40))
    return 0.9, 0.6, 1.4, times.tolist(), 20.0


WRT = (0, 1, 2)
