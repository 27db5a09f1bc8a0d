"""Sensitivity of CIECAM02 lightness and chroma to the stimuli and the adapting luminance."""

import colour
import numpy as np

WHITE = np.array([95.05, 100.0, 108.88])


def loss(xyz, luminance):
    look = colour.XYZ_to_CIECAM02(xyz, WHITE, luminance, 20.0)
    return np.mean((look.J - 50) ** 2 + (look.C - 30) ** 2)


def make_args():
    return np.random.default_rng(3).uniform(20, 45, (10, 3)), 318.0


WRT = (0, 1)
