"""Euler Monte Carlo price of a knock-out call under Heston stochastic volatility."""

from typing import NamedTuple

import numpy as np


class Heston(NamedTuple):
    v0: float
    kappa: float
    theta: float
    xi: float
    rho: float


def loss(m: Heston, spot: float, *, n_paths: int = 40, n_steps: int = 10) -> float:
    rng = np.random.default_rng(51)
    dt = 0.5 / n_steps
    S = np.full(n_paths, spot)
    v = np.ones(n_paths) * m.v0
    alive = np.ones(n_paths, dtype=bool)
    for _ in range(n_steps):
        z1, z2 = rng.normal(size=(2, n_paths))
        S *= np.exp(-0.5 * v * dt + np.sqrt(v * dt) * z1)
        v += m.kappa * (m.theta - v) * dt + m.xi * np.sqrt(v * dt) * (
            m.rho * z1 + np.sqrt(1 - m.rho**2) * z2
        )
        v[v < 1e-3] = 1e-3
        alive &= S > 0.8
    payoff = np.zeros(n_paths)
    payoff[alive] = np.clip(S[alive] - 1.0, 0, None)
    return float(payoff.mean())


def make_args():
    return Heston(0.09, 1.5, 0.08, 0.3, -0.6), 1.05


WRT = (0, 1)
