"""Tune a local-level smoother's two variances against a reference signal."""

import numpy as np
from pykalman import KalmanFilter

TRUTH = np.sin(np.linspace(0, 5, 40))
SEEN = TRUTH + np.random.default_rng(8).normal(0, 0.3, 40)


def loss(q, r):
    kf = KalmanFilter(transition_covariance=q, observation_covariance=r, initial_state_mean=0.0)
    means, _ = kf.smooth(SEEN)
    return np.mean((means[:, 0] - TRUTH) ** 2)


def make_args():
    return 0.1, 0.2


WRT = (0, 1)
