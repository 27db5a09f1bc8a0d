"""Misfit of surface velocities above locked strike-slip faults and a magma source."""

import numpy as np


def loss(faults, source, east, north, observed):
    X, Y = np.meshgrid(east, north, indexing="ij")
    slip, depth, trace = np.split(faults, 3, axis=1)
    shear = (slip / np.pi * np.arctan((X.ravel() - trace) / depth)).sum(0).reshape(X.shape)
    R3 = np.power((X - source[0]) ** 2 + (Y - source[1]) ** 2 + source[2] ** 2, 1.5)
    model = np.stack(
        [source[3] * (X - source[0]) / R3, shear + source[3] * (Y - source[1]) / R3], axis=-1
    )
    resid = (model - observed).flatten()
    return np.sum(np.sqrt(1 + resid**2) - 1)


def make_args():
    observed = np.random.default_rng(62).normal(0, 2, (6, 5, 2))
    faults = np.array([[12.0, 8.0, -3.0], [5.0, 4.0, 9.0]])
    return (
        faults,
        np.array([2.0, -1.0, 5.0, 200.0]),
        np.linspace(-20, 20, 6),
        np.linspace(-10, 10, 5),
        observed,
    )


WRT = (0, 1)
