"""Variational energy of a three-qubit circuit assembled with functools.reduce."""

from functools import reduce

import numpy as np

I2, X, Z = np.eye(2), np.array([[0.0, 1], [1, 0]]), np.diag([1.0, -1])
CZ = np.diag([1.0, 1, 1, -1])
ENTANGLE = np.kron(CZ, I2) @ np.kron(I2, CZ)
TERMS = [(-1.0, (Z, Z, I2)), (-1.0, (I2, Z, Z)), (0.6, (X, I2, I2)), (0.4, (I2, I2, X))]


def rx(a):
    return np.cos(a / 2) * I2 - 1j * np.sin(a / 2) * X


def rz(a):
    return np.cos(a / 2) * I2 - 1j * np.sin(a / 2) * Z


def loss(angles):
    layers = [ENTANGLE @ reduce(np.kron, [rz(b) @ rx(a) for a, b in layer]) for layer in angles]
    state = reduce(lambda s, U: U @ s, layers, np.eye(8)[0])
    H = sum(c * reduce(np.kron, ops) for c, ops in TERMS)
    return np.real(np.conj(state) @ H @ state)


def make_args():
    return (np.random.default_rng(31).uniform(0, 3, (2, 3, 2)),)


WRT = (0,)
