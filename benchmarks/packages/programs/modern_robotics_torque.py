"""Squared joint torques of a three-link arm along a path, by Newton-Euler inverse dynamics."""

import modern_robotics as mr
import numpy as np

FRAMES = np.array([mr.RpToTrans(np.eye(3), [x, 0, 0]) for x in (0.2, 0.4, 0.35, 0.15)])
INERTIAS = np.array([np.diag([0.01, 0.05, 0.05, m, m, m]) for m in (3.5, 2.5, 1.5)])
SCREWS = np.array([[0, 0, 1, 0, 0, 0], [0, 1, 0, 0, 0, 0.4], [0, 1, 0, 0, 0, 0.8]]).T
GRAVITY = np.array([0, 0, -9.81])


def loss(path):
    total = 0.0
    for k in range(1, len(path) - 1):
        speed = (path[k + 1] - path[k - 1]) / 0.4
        acceleration = (path[k + 1] - 2 * path[k] + path[k - 1]) / 0.04
        torque = mr.InverseDynamics(
            path[k], speed, acceleration, GRAVITY, np.zeros(6), FRAMES, INERTIAS, SCREWS
        )
        total += torque @ torque
    return total


def make_args():
    return (np.linspace([0.1, 0.2, 0.3], [1.0, -0.7, 1.2], 8),)


WRT = (0,)
