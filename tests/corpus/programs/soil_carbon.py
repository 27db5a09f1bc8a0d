"""Respiration misfit of a three-pool soil carbon model started from steady state."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass
class Soil:
    decay: np.ndarray
    transfer: list
    q10: float


def matrix(soil):
    A = -np.diag(soil.decay)
    for i, fraction in enumerate(soil.transfer, start=1):
        A[i, i - 1] = fraction * soil.decay[i - 1]
    return A


def loss(soil, litter, warming, respired):
    inputs = np.r_[litter, 0.0, 0.0]
    pools = np.linalg.solve(-matrix(soil), inputs)
    history = np.empty(0)
    for dT in warming:
        warmed = replace(soil, decay=soil.decay * soil.q10 ** (dT / 10))
        change = matrix(warmed) @ pools
        history = np.append(history, -change.sum())
        pools = pools + change + inputs
    return np.linalg.norm(history - respired) ** 2 + 1e-3 * pools.sum()


def make_args():
    soil = Soil(np.array([0.6, 0.15, 0.05]), [0.35, 0.2], 2.1)
    return soil, 2.0, np.linspace(0.5, 4, 10), np.linspace(2.0, 2.6, 10)


WRT = (0, 1)
