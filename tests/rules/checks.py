"""Checks a gradient at one chosen point against central differences of the plain function."""

import numpy as np

import tapec
from tests.agreement import differences

BACKENDS = ("tape", "numpy")


def assert_gradient(function, x, *, backend="auto", tolerance=1e-6, step=1e-6):
    x = np.asarray(x, float)
    value, gradient = tapec.value_and_grad(function, backend=backend)(x)
    wanted = differences(function, x, step=step)
    np.testing.assert_allclose(value, function(x), rtol=1e-10, atol=1e-13, equal_nan=False)
    scale = np.max(np.abs(wanted)) or 1.0
    np.testing.assert_allclose(
        gradient, wanted, rtol=0, atol=tolerance * max(scale, 1e-3), equal_nan=False
    )
