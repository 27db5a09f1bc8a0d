"""One-step forecast error of additive Holt-Winters smoothing."""

import numpy as np


def loss(smoothing, season0, y, period=4):
    alpha, beta, gamma = smoothing
    level = float(np.mean(y[:period]))
    trend = 0.0
    season = list(season0)
    errors = []
    for t, obs in enumerate(y):
        s = season[t % period]
        errors.append(obs - (level + trend + s))
        previous, level = level, alpha * (obs - s) + (1 - alpha) * (level + trend)
        trend = beta * (level - previous) + (1 - beta) * trend
        season[t % period] = gamma * (obs - level) + (1 - gamma) * s
    return np.sqrt(np.mean(np.array(errors) ** 2))


def make_args():
    t = np.arange(28)
    y = 5 + 0.2 * t + np.sin(np.pi * t / 2) + np.random.default_rng(12).normal(0, 0.2, 28)
    return [0.4, 0.15, 0.25], np.array([0.1, 0.7, -0.2, -0.6]), y


WRT = (0, 1)
