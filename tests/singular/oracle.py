"""Derivatives of a function that takes complex numbers, exact to rounding."""

import numpy as np

_RADIUS, _NODES = 0.03, 16


def _along(f, x, direction, order):
    """Return a directional derivative, by Cauchy's integral formula."""
    turns = np.exp(2j * np.pi * np.arange(_NODES) / _NODES)
    values = [f((x + _RADIUS * each * direction)[()]) for each in turns]
    return order * np.mean(values / turns**order).real / _RADIUS**order


def derivative(f, point, order):
    """Return the gradient or the Hessian."""
    x = np.asarray(point, float)
    units = np.eye(x.size).reshape(-1, *x.shape)
    if order == 1:
        return np.reshape([_along(f, x, each, 1) for each in units], x.shape)
    own = [_along(f, x, each, 2) for each in units]
    pairs = [[_along(f, x, (a + b) / 2, 2) for a in units] for b in units]
    return np.reshape(2 * np.array(pairs) - np.add.outer(own, own) / 2, x.shape * 2)
