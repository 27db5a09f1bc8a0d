"""Poisson likelihood of case counts under an age-structured SEIR epidemic."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import poisson

POP = np.array([2000.0, 5000.0, 1500.0])


@dataclass
class Disease:
    contacts: np.ndarray
    latent: float
    infectious: float
    lockdown: float


def loss(d, cases):
    state = np.zeros((4, 3))
    S, E, I, R = state
    I[:] = 10.0
    S[:] = POP - I
    onsets = []
    for day in range(len(cases)):
        scale = d.lockdown if day >= 12 else 1.0
        infected = -S * np.expm1(-scale * d.contacts @ (I / POP))
        onset, recovered = E / d.latent, I / d.infectious
        S -= infected
        E += infected - onset
        I += onset - recovered
        R += recovered
        onsets.append(onset.sum())
    assert np.isclose(state.sum(), POP.sum())
    return -poisson.logpmf(cases, np.array(onsets) + 0.5).sum()


def make_args():
    rng = np.random.default_rng(57)
    return Disease(rng.uniform(0.1, 0.3, (3, 3)), 3.0, 5.0, 0.45), rng.poisson(
        np.linspace(1, 25, 20)
    )


WRT = (0,)
