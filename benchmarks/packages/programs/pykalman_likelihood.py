"""Log likelihood of a linear state-space model, against its dynamics and noise."""

import numpy as np
from pykalman import KalmanFilter

DATA = np.cumsum(np.random.default_rng(7).normal(0, 0.5, (30, 2)), axis=0)


def loss(transition, log_noise):
    kf = KalmanFilter(
        transition_matrices=transition,
        observation_matrices=np.eye(2),
        transition_covariance=np.exp(log_noise[0]) * np.eye(2),
        observation_covariance=np.exp(log_noise[1]) * np.eye(2),
    )
    return -kf.loglikelihood(DATA)


def make_args():
    return np.array([[0.9, 0.1], [-0.05, 0.8]]), np.array([-1.0, -0.5])


WRT = (0, 1)
