"""Chi-square of pseudo-Voigt powder peaks on a polynomial background."""

from collections import namedtuple

import numpy as np

Peaks = namedtuple("Peaks", "centre width height eta")


def loss(peaks, background, two_theta, counts):
    z = (two_theta[:, None] - peaks.centre) / peaks.width
    shape = peaks.eta / (1 + 4 * z**2) + (1 - peaks.eta) * np.exp(-4 * np.log(2) * z**2)
    model = shape @ peaks.height + np.polyval(background, two_theta - two_theta.mean())
    model = np.convolve(model, [0.25, 0.5, 0.25], mode="same")
    return np.sum((model - counts) ** 2 / np.maximum(counts, 1)) / (counts.size - 10)


def make_args():
    peaks = Peaks(np.array([3.1, 5.6]), np.array([0.7, 0.9]), np.array([30.0, 18.0]), 0.4)
    counts = np.random.default_rng(28).poisson(12, 50).astype(float)
    return peaks, np.array([0.05, -0.2, 6.0]), np.linspace(1, 8, 50), counts


WRT = (0, 1)
