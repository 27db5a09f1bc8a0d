"""Mean visible reflectance of a four-layer coating, against its thicknesses."""

import numpy as np
from tmm import coh_tmm

INDICES = [1.0, 1.38, 2.1, 1.38, 2.1, 1.52]


def loss(thickness):
    layers = [np.inf, *thickness, np.inf]
    return np.mean([coh_tmm("s", INDICES, layers, 0, nm)["R"] for nm in np.linspace(420, 680, 14)])


def make_args():
    return (np.array([95.0, 110.0, 35.0, 15.0]),)


WRT = (0,)
