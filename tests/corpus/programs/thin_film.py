"""Mean reflectance of an absorbing multilayer coating by the transfer-matrix method."""

import numpy as np


def reflectance(n, d, lam, n_sub=1.52):
    M = np.eye(2, dtype=complex)
    for nj, dj in zip(n, d):
        phi = 2 * np.pi * nj * dj / lam
        M = M @ np.array(
            [[np.cos(phi), -1j * np.sin(phi) / nj], [-1j * nj * np.sin(phi), np.cos(phi)]]
        )
    B, C = M @ np.array([1, n_sub])
    return abs((B - C) / (B + C)) ** 2


def loss(thickness, index, extinction):
    n = index + 1j * extinction
    R = [reflectance(n, thickness, lam) for lam in np.linspace(0.45, 0.7, 6)]
    return sum(R) / len(R)


def make_args():
    return np.array([0.1, 0.06, 0.13]), np.array([1.38, 2.3, 1.7]), np.array([0.01, 0.03, 0.02])


WRT = (0, 1, 2)
