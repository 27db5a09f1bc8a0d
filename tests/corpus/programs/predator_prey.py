"""Fit of Lotka-Volterra dynamics integrated by SciPy's own ODE solver."""

import numpy as np
from scipy.integrate import solve_ivp


def rhs(t, z, a, b, c, d):
    hare, lynx = z
    return [a * hare - b * hare * lynx, d * hare * lynx - c * lynx]


def loss(rates, z0, years, pelts):
    sol = solve_ivp(
        rhs,
        (0, years[-1]),
        z0,
        t_eval=years,
        args=tuple(rates),
        method="DOP853",
        rtol=1e-11,
        atol=1e-12,
    )
    if not sol.success:
        return np.inf
    return np.sum((np.log(sol.y.T) - np.log(pelts)) ** 2)


def make_args():
    pelts = np.array([[4.5, 0.6], [6.8, 1.0], [7.4, 3.3], [3.7, 5.6]])
    return np.array([0.56, 0.28, 0.8, 0.24]), np.array([3.1, 0.5]), np.arange(1.0, 5.0), pelts


WRT = (0, 1)
