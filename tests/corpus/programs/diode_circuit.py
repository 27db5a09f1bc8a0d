"""Operating point of a diode-resistor network by nodal analysis and Newton iteration."""

import math

import numpy as np

VT = 0.02585


def stamp(J, F, a, b, current, slope):
    F[a] += current
    F[b] -= current
    J[a, a] += slope
    J[b, b] += slope
    J[a, b] -= slope
    J[b, a] -= slope


def loss(parts, source):
    v = np.array([0.0, 2.0, 1.2, 0.6])
    for iteration in range(100):
        J, F = np.zeros((4, 4)), np.zeros(4)
        F[1] = -source
        for name, a, b in [("R1", 1, 2), ("R2", 2, 0), ("R3", 3, 0)]:
            stamp(J, F, a, b, (v[a] - v[b]) / parts[name], 1 / parts[name])
        for a, b in [(2, 3), (3, 0)]:
            nvt = parts["ideality"] * VT
            i_d = 1e-6 * math.exp((v[a] - v[b]) / nvt)
            stamp(J, F, a, b, i_d - 1e-6, i_d / nvt)
        dv = np.linalg.solve(J[1:, 1:], -F[1:])
        v[1:] += np.clip(dv, -0.1, 0.1)
        if np.max(np.abs(dv)) < 1e-11:
            break
    return (v[3] - 0.7) ** 2 + 0.01 * v[1] * source


def make_args():
    return {"R1": 0.47, "R2": 2.2, "R3": 1.0, "ideality": 1.6}, 2.0


WRT = (0, 1)
