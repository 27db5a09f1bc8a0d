"""Compliance plus weight of a plane truss by the direct stiffness method."""

import numpy as np

BARS = [(0, 1), (1, 2), (0, 3), (1, 3), (1, 4), (2, 4), (3, 4)]
FIXED = [0, 1, 5]
E = 200.0


def loss(area, nodes):
    ndof = 2 * len(nodes)
    K = np.zeros((ndof, ndof))
    weight = 0.0
    for e, (a, b) in enumerate(BARS):
        dx, dy = nodes[b] - nodes[a]
        L = np.hypot(dx, dy)
        t = np.array([-dx, -dy, dx, dy]) / L
        dofs = [2 * a, 2 * a + 1, 2 * b, 2 * b + 1]
        K[np.ix_(dofs, dofs)] += E * area[e] / L * np.outer(t, t)
        weight += area[e] * L
    f = np.zeros(ndof)
    f[3] = -10.0
    free = np.setdiff1d(np.arange(ndof), FIXED)
    u = np.zeros(ndof)
    u[free] = np.linalg.solve(K[free][:, free], f[free])
    return f @ u + 0.1 * weight


def make_args():
    return np.linspace(0.8, 1.4, 7), np.array([[0, 0], [2, 0.1], [4, 0], [1, 1.5], [3, 1.4]])


WRT = (0, 1)
