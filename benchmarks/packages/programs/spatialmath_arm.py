"""Inverse kinematics of a four-joint arm built from SE3 objects."""

import numpy as np
from spatialmath import SE3


def loss(q):
    tool = SE3.Rz(q[0]) * SE3.Tz(0.4) * SE3.Ry(q[1]) * SE3.Tx(0.5) * SE3.Ry(q[2]) * SE3.Tx(0.4)
    tool = tool * SE3.Rx(q[3]) * SE3.Ty(0.1)
    return np.sum((tool.t - [0.5, 0.3, 0.6]) ** 2)


def make_args():
    return (np.array([0.3, -0.4, 0.8, 0.2]),)


WRT = (0,)
