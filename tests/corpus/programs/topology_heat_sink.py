"""Filtered SIMP topology optimisation objective for a heat sink."""

import numpy as np
from scipy.linalg import solve

KE = np.array([[4, -1, -2, -1], [-1, 4, -1, -2], [-2, -1, 4, -1], [-1, -2, -1, 4]]) / 6


def density_filter(x):
    out = np.empty_like(x)
    for i, j in np.ndindex(*x.shape):
        out[i, j] = 0.5 * x[i, j] + 0.5 * x[max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2].mean()
    return out


def loss(x, penal=3, beta=4.0, volfrac=0.4):
    nely, nelx = x.shape
    rho = 0.5 + np.tanh(beta * (density_filter(x) - 0.5)) / (2 * np.tanh(beta / 2))
    n = (nelx + 1) * (nely + 1)
    K = np.zeros((n, n))
    for ex in range(nelx):
        for ey in range(nely):
            n1 = (nely + 1) * ex + ey
            edof = np.array([n1, n1 + nely + 1, n1 + nely + 2, n1 + 1])
            K[edof[:, None], edof] += (1e-3 + rho[ey, ex] ** penal) * KE
    f = np.full(n - 2, 0.02)
    u = solve(K[2:, 2:], f, assume_a="pos")
    return np.inner(f, u) + 10 * max(0.0, rho.mean() - volfrac) ** 2


def make_args():
    return (np.random.default_rng(34).uniform(0.35, 0.8, (4, 5)),)


WRT = (0,)
