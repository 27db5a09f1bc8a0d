"""Induced drag of a twisted wing from Prandtl's lifting-line theory."""

from numpy import arange, array, cos, interp, linalg, linspace, outer, pi, sin, sum

STATIONS = linspace(0, 1, 4)


def loss(chord, twist, alpha, span=8.0, modes=6):
    theta = (arange(modes) + 0.5) * pi / (2 * modes)
    n = 2 * arange(modes) + 1
    c = interp(cos(theta), STATIONS, chord)
    mu = pi * c / (2 * span)
    M = sin(outer(theta, n)) * (outer(mu, n) + sin(theta)[:, None])
    A = linalg.solve(M, mu * (alpha + interp(cos(theta), STATIONS, twist)) * sin(theta))
    aspect = span / chord.mean()
    return 100 * pi * aspect * sum(n * A**2) + 10 * (pi * aspect * A[0] - 0.5) ** 2


def make_args():
    return array([1.3, 1.1, 0.9, 0.5]), array([0.02, 0.01, -0.01, -0.04]), 0.08


WRT = (0, 1, 2)
