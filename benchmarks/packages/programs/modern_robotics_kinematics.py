"""Pose error of a six-joint arm by the product of exponentials."""

import modern_robotics as mr
import numpy as np

HOME = np.array([[-1, 0, 0, 0.817], [0, 0, 1, 0.191], [0, 1, 0, -0.006], [0, 0, 0, 1]])
SCREWS = np.array(
    [
        [0, 0, 1, 0, 0, 0],
        [0, 1, 0, -0.089, 0, 0],
        [0, 1, 0, -0.089, 0, 0.425],
        [0, 1, 0, -0.089, 0, 0.817],
        [0, 0, -1, -0.109, 0.817, 0],
        [0, 1, 0, 0.006, 0, 0.817],
    ]
).T
GOAL = mr.FKinSpace(HOME, SCREWS, np.full(6, 0.5))


def loss(joints):
    error = mr.TransInv(mr.FKinSpace(HOME, SCREWS, joints)) @ GOAL
    return np.sum(mr.se3ToVec(mr.MatrixLog6(error)) ** 2)


def make_args():
    return (np.array([0.2, 0.7, 0.3, 0.9, 0.1, 0.4]),)


WRT = (0,)
