"""Pumping power plus steel for a line of pipes, against their diameters."""

import fluids
import numpy as np

FLOWS = np.linspace(8.0, 30.0, 30)


def loss(diameters):
    cost = 0.0
    for m, d in zip(FLOWS, diameters):
        drop = fluids.one_phase_dP(m=m, rho=998.0, mu=1e-3, D=d / 10, roughness=4.5e-5, L=100.0)
        cost += drop * m / 998.0 + 400 * d**1.5
    return cost


def make_args():
    return (np.linspace(1.0, 1.6, 30),)


WRT = (0,)
