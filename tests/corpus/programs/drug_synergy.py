"""Least-squares Bliss synergy surface built from two Hill dose-response curves."""

import numpy as np


def hill(dose, ec50, slope, top=1.0):
    return top * dose**slope / (ec50**slope + dose**slope)


def loss(drugs, synergy, doses, inhibition):
    a = hill(doses, *drugs[0])[:, None]
    b = hill(doses, *drugs[1])[None, :]
    surface = a + b - a * b + synergy * a * b * (1 - a) * (1 - b)
    ok = ~np.isnan(inhibition)
    return np.mean(np.square(surface[ok] - inhibition[ok]))


def make_args():
    inhibition = np.random.default_rng(64).uniform(0, 1, (5, 5))
    inhibition[1, 3] = np.nan
    return [(1.2, 1.4, 0.9), (3.0, 0.8, 0.75)], 0.6, np.logspace(-1, 1.3, 5), inhibition


WRT = (0, 1)
