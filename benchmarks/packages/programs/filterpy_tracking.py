"""The noise of a constant-velocity Kalman filter, by likelihood."""

import numpy as np
from filterpy.common import Q_discrete_white_noise
from filterpy.kalman import KalmanFilter

SEEN = 0.5 * np.arange(40) + np.random.default_rng(0).normal(0, 0.7, 40)


def loss(q, r):
    kf = KalmanFilter(dim_x=2, dim_z=1)
    kf.F, kf.H = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[1.0, 0.0]])
    kf.P *= 10.0
    kf.R *= r
    kf.Q = Q_discrete_white_noise(dim=2, dt=1.0, var=q)
    total = 0.0
    for z in SEEN:
        kf.predict()
        kf.update(z)
        total -= kf.log_likelihood
    return total


def make_args():
    return 0.05, 0.6


WRT = (0, 1)
