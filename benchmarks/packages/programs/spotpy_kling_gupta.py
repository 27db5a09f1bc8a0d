"""Calibrate a rating curve by the Kling-Gupta efficiency."""

import numpy as np
from spotpy.objectivefunctions import kge

RNG = np.random.default_rng(36)
STAGE = RNG.uniform(0.6, 3.0, 365)
FLOW = 4 * (STAGE - 0.3) ** 1.7 * RNG.lognormal(0, 0.1, 365)


def loss(a, offset, b):
    return -kge(FLOW, a * (STAGE - offset) ** b)


def make_args():
    return 3.0, 0.2, 1.5


WRT = (0, 1, 2)
