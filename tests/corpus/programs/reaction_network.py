"""Fit of first-order Arrhenius kinetics solved with a matrix exponential."""

import numpy as np
import scipy.linalg

R = 8.314e-3
SPECIES = ["A", "B", "C", "D"]
REACTIONS = [("A", "B"), ("B", "A"), ("B", "C"), ("B", "D")]


def loss(lnA, Ea, T, times, measured):
    index = {s: i for i, s in enumerate(SPECIES)}
    K = np.zeros((len(SPECIES),) * 2)
    for r, (src, dst) in enumerate(REACTIONS):
        rate = np.exp(lnA[r] - Ea[r] / (R * T))
        K[index[src], index[src]] -= rate
        K[index[dst], index[src]] += rate
    conc = np.vstack([scipy.linalg.expm(K * t)[:, 0] for t in times])
    return float(((conc - measured) ** 2).sum())


def make_args():
    measured = np.random.default_rng(26).dirichlet(np.ones(4), 4)
    return (
        np.array([7.0, 6.5, 8.0, 6.0]),
        np.array([20.0, 22, 25, 21]),
        350.0,
        [0.5, 1, 2, 4],
        measured,
    )


WRT = (0, 1, 2)
