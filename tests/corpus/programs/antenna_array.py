"""Soft peak sidelobe level of an unevenly spaced phased array."""

import numpy as np

ANGLES = np.radians(np.linspace(-90, 90, 61))


def loss(position, amplitude, phase, beamwidth=15.0, p=4):
    w = amplitude * np.exp(1j * phase)
    steering = np.exp(2j * np.pi * np.outer(np.sin(ANGLES), position))
    power = np.abs(steering @ w) ** 2
    sidelobes = power[np.abs(ANGLES) > np.radians(beamwidth + 1)]
    return 10 * np.log10(np.mean(sidelobes**p) ** (1 / p) / power[len(ANGLES) // 2])


def make_args():
    rng = np.random.default_rng(43)
    return (
        0.5 * np.arange(8) + rng.normal(0, 0.04, 8),
        rng.uniform(0.5, 1, 8),
        rng.normal(0, 0.2, 8),
    )


WRT = (0, 1, 2)
