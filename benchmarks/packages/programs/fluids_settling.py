"""Fit a grain density and a viscosity to measured terminal velocities."""

import numpy as np
from fluids.drag import v_terminal

SIZES = np.linspace(2e-4, 2e-3, 12)
SPEEDS = 140 * SIZES


def loss(density, viscosity):
    model = [v_terminal(D=d, rhop=1000 * density, rho=998.0, mu=1e-3 * viscosity) for d in SIZES]
    return np.sum((np.array(model) - SPEEDS) ** 2)


def make_args():
    return 2.5, 1.1


WRT = (0, 1)
