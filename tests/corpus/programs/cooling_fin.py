"""Heat shed by a tapered fin, solved with the Thomas tridiagonal algorithm."""

import numpy as np


def thomas(a, b, c, d):
    b, d = b.copy(), d.copy()
    n = len(d)
    for i in range(1, n):
        w = a[i - 1] / b[i - 1]
        b[i] -= w * c[i - 1]
        d[i] -= w * d[i - 1]
    x = b
    x[-1] = d[-1] / b[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (d[i] - c[i] * x[i + 1]) / b[i]
    return x


def loss(thickness, h, k=2.0, base=60.0, dx=0.1):
    G = k * thickness / dx
    diag = G + 2 * h * dx
    diag[:-1] += G[1:]
    rhs = np.zeros(len(G))
    rhs[0] = G[0] * base
    T = thomas(-G[1:], diag, -G[1:], rhs)
    return -2 * h * np.trapezoid(T, dx=dx)


def make_args():
    return np.linspace(0.5, 0.2, 12), 1.3


WRT = (0, 1)
