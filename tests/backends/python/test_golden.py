"""The generated source of a few functions, kept in golden/ to be read as a user would read it.

Run with TAPEC_UPDATE_GOLDEN=1 to rewrite the files, and review the difference.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import tapec

X = np.array([0.3, 0.7, 0.2])


def early_break(x):
    s = 0.0
    for i in range(len(x)):
        if s > 1.0:
            break
        s = s + np.sin(x[i]) * s + x[i]
    return s


def in_place(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = np.sin(x[i]) + y[i - 1] * x[i]
    return y[-1]


def newton(a):
    root = a
    while abs(root * root - a) > 1e-12:
        root = 0.5 * (root + a / root)
    return root


def huber(x):
    total = 0.0
    for r in x:
        if r < 0.25:
            continue
        if r > 0.5:
            total += 0.5 * r - 0.125
        else:
            total += 0.5 * r**2
    return total


def garch(params, returns):
    omega, alpha, beta = params
    variance = 1.0
    total = 0.0
    for r in returns:
        total += np.log(variance) + r**2 / variance
        variance = omega + alpha * r**2 + beta * variance
    return total


def network(layers, x):
    for W, b in layers:
        x = np.tanh(x @ W + b)
    return np.sum(x**2)


CASES = [
    (early_break, [X]),
    (in_place, [X]),
    (newton, [2.0]),
    (huber, [X]),
    (garch, [X, X]),
    (network, [[(np.eye(3), X), (np.eye(3), X)], np.ones((2, 3))]),
]


@pytest.mark.parametrize(("f", "args"), CASES, ids=[f.__name__ for f, _ in CASES])
def test_source(f, args):
    path = Path(__file__).with_name("golden") / f"{f.__name__}.txt"
    source = tapec.grad(f, backend="numpy").source(*args)
    if os.environ.get("TAPEC_UPDATE_GOLDEN"):
        path.write_text(source)
    assert source == path.read_text()
