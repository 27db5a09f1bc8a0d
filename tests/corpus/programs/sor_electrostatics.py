"""Field energy of a charge distribution by successive over-relaxation."""

import numpy as np


def sweep(phi, rho, omega):
    n, m = phi.shape
    for i in range(1, n - 1):
        for j in range(1, m - 1):
            avg = 0.25 * (phi[i + 1][j] + phi[i - 1][j] + phi[i][j + 1] + phi[i][j - 1] + rho[i][j])
            phi[i][j] += omega * (avg - phi[i][j])


def loss(rho, voltage, sweeps=8):
    phi = np.zeros(rho.shape)
    electrode = phi[0]
    electrode[2:-2] = voltage
    for _ in range(sweeps):
        sweep(phi, rho, omega=1.3)
    ex, ey = np.gradient(phi)
    return 0.5 * np.sum(ex * ex + ey * ey)


def make_args():
    return np.random.default_rng(27).normal(size=(7, 7)), 1.5


WRT = (0, 1)
