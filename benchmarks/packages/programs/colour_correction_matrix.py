"""Fit a camera's colour correction matrix by the mean CIEDE2000 difference."""

import colour
import numpy as np

RNG = np.random.default_rng(2)
CAMERA = RNG.uniform(0.15, 0.8, (24, 3))
TARGET = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(CAMERA ** (1 / 2.0)))


def loss(matrix):
    lab = colour.XYZ_to_Lab(CAMERA @ matrix.T)
    return np.mean(colour.delta_E(lab, TARGET, method="CIE 2000"))


def make_args():
    return (np.array([[0.45, 0.33, 0.17], [0.23, 0.68, 0.09], [0.03, 0.14, 0.9]]),)


WRT = (0,)
