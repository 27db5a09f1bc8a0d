"""The sensitivity of a PID loop over a band of frequencies, against its gains."""

import control
import numpy as np

PLANT = control.tf([1.0], [1.0, 3.0, 3.0, 1.0])
BAND = 1j * np.logspace(-1, 1, 30)


def loss(gains):
    pid = control.tf([gains[2], gains[0], gains[1]], [0.05, 1.0, 0.0])
    return np.sum(np.abs(control.feedback(1, pid * PLANT)(BAND)) ** 2)


def make_args():
    return (np.array([2.0, 0.6, 1.1]),)


WRT = (0,)
