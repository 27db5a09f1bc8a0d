"""Price-space calibration error of an SVI volatility smile."""

import numpy as np
from scipy.special import erf


def Phi(x):
    return 0.5 * (1 + erf(x / np.sqrt(2)))


def total_variance(k, a, b, rho, m, sigma):
    return a + b * (rho * (k - m) + np.sqrt((k - m) ** 2 + sigma**2))


def loss(svi, forward, strikes, market):
    k = np.log(strikes / forward)
    s = np.sqrt(total_variance(k, **svi))
    d1 = -k / s + s / 2
    call = forward * Phi(d1) - strikes * Phi(d1 - s)
    return np.average((call - market) ** 2, weights=1 / (1 + np.abs(strikes - 100) / 10))


def make_args():
    svi = dict(a=0.03, b=0.12, rho=-0.4, m=0.02, sigma=0.2)
    return svi, 101.0, np.linspace(80, 120, 5), np.array([23.9, 16.1, 8.8, 3.9, 1.3])


WRT = (0, 1)
