"""Fit a Voigt, a pseudo-Voigt and a skewed Gaussian peak to a spectrum."""

import numpy as np
from lmfit.lineshapes import pvoigt, skewed_gaussian, voigt

X = np.linspace(0, 20, 400)
COUNTS = voigt(X, 8, 5, 0.6) + pvoigt(X, 5, 10, 0.8, 0.4) + skewed_gaussian(X, 6, 14, 1.2, 2)


def loss(a, b, c):
    return np.sum((voigt(X, *a) + pvoigt(X, *b) + skewed_gaussian(X, *c) - COUNTS) ** 2)


def make_args():
    return np.array([7, 5.2, 0.7, 0.5]), np.array([4, 9.8, 1, 0.5]), np.array([5, 14.2, 1, 1.5])


WRT = (0, 1, 2)
