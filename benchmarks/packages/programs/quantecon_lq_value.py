"""Value of a discounted linear-quadratic problem, against its dynamics."""

import numpy as np
import quantecon as qe

START = np.array([1.0, -0.5])


def loss(dynamics):
    problem = qe.LQ(1.0, np.eye(2), dynamics, np.array([[0.0], [1.0]]), beta=0.95)
    value, _, _ = problem.stationary_values()
    return START @ value @ START


def make_args():
    return (np.array([[1.0, 0.2], [-0.1, 0.9]]),)


WRT = (0,)
