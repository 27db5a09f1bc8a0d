"""Fit a Peng-Robinson critical point and acentric factor to liquid volumes."""

import numpy as np
from thermo import PR

KELVIN = np.linspace(290.0, 400.0, 10)
VOLUME = 1.3e-4 * (1 + 1.6e-3 * (KELVIN - 298))


def loss(tc, pc_bar, omega):
    model = [PR(Tc=tc, Pc=1e5 * pc_bar, omega=omega, T=t, P=1e6).V_l for t in KELVIN]
    return np.sum((np.array(model) / VOLUME - 1) ** 2)


def make_args():
    return 507.6, 30.25, 0.2975


WRT = (0, 1, 2)
