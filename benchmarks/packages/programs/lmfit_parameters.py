"""Residual of a Lorentzian whose values go through an lmfit Parameters object."""

import numpy as np
from lmfit.models import LorentzianModel

X = np.linspace(-6, 6, 150)
MODEL = LorentzianModel()
DATA = MODEL.eval(x=X, amplitude=5.0, center=0.5, sigma=1.2)


def loss(amplitude, center, sigma):
    params = MODEL.make_params(amplitude=amplitude, center=center, sigma=sigma)
    return np.sum((MODEL.eval(params, x=X) - DATA) ** 2)


def make_args():
    return 4.0, 0.2, 1.0


WRT = (0, 1, 2)
