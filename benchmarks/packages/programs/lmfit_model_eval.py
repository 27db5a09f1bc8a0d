"""Residual of a peak on a decaying background, by keywords of a composite lmfit Model."""

import numpy as np
from lmfit.models import ExponentialModel, GaussianModel

X = np.linspace(0, 10, 200)
MODEL = GaussianModel(prefix="g_") + ExponentialModel(prefix="e_")
DATA = MODEL.eval(x=X, g_amplitude=4, g_center=5, g_sigma=0.7, e_amplitude=3, e_decay=4)


def loss(values):
    return np.sum((MODEL.eval(x=X, **values) - DATA) ** 2)


def make_args():
    return (
        {"g_amplitude": 3.0, "g_center": 4.7, "g_sigma": 1.0, "e_amplitude": 2.5, "e_decay": 5.0},
    )


WRT = (0,)
