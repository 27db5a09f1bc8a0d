"""Regress binary NRTL parameters on activity coefficients."""

import numpy as np
from thermo import NRTL

X1 = np.linspace(0.05, 0.95, 12)
GAMMAS = np.exp(np.column_stack([1.5 * (1 - X1) ** 2, 1.0 * X1**2]))


def loss(b12, b21, alpha):
    total = 0.0
    for x, seen in zip(X1, GAMMAS):
        model = NRTL(
            T=343.15,
            xs=[x, 1 - x],
            tau_bs=[[0.0, b12], [b21, 0.0]],
            alpha_cs=[[0.0, alpha], [alpha, 0.0]],
        )
        total += np.sum((np.array(model.gammas()) - seen) ** 2)
    return total


def make_args():
    return -60.0, 670.0, 0.3


WRT = (0, 1, 2)
