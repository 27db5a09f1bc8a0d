"""Calibrate the HYMOD rainfall-runoff model by its Nash-Sutcliffe efficiency."""

import numpy as np
from spotpy.examples.hymod_python.hymod import hymod
from spotpy.objectivefunctions import nashsutcliffe

RNG = np.random.default_rng(35)
RAIN, PET = list(RNG.gamma(0.5, 8.0, 365)), list(RNG.uniform(0.5, 3.0, 365))
FLOW = hymod(RAIN, PET, 300.0, 0.4, 0.6, 0.04, 0.5)


def loss(p):
    return -nashsutcliffe(FLOW, hymod(RAIN, PET, 100 * p[0], p[1], p[2], p[3], p[4]))


def make_args():
    return (np.array([4.1, 0.25, 0.75, 0.06, 0.55]),)


WRT = (0,)
