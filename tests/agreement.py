"""Checks a derivative against the plain function and its finite differences."""

import copy

import numpy as np
import pytest

import tapec

POINT = np.array([0.7, -1.3, 0.4, 1.9, -0.6, 1.1])


def differences(f, x, *rest, step=1e-5):
    """Return the Jacobian of `f` in `x` by central differences, extrapolated once."""
    x = np.asarray(x, float)

    def slope(index, h):
        ahead, behind = x.copy(), x.copy()
        ahead[index] += h
        behind[index] -= h
        return (f(ahead, *copy.deepcopy(rest)) - f(behind, *copy.deepcopy(rest))) / (2 * h)

    found = [(4 * slope(index, step) - slope(index, 2 * step)) / 3 for index in np.ndindex(x.shape)]
    return np.stack(found, axis=-1).reshape(np.shape(found[0]) + x.shape)


def assert_agrees(f, backend, x=POINT, *rest):
    """Compare the value, the written argument and the gradient with those of plain NumPy."""
    plain, given = x.copy(), x.copy()
    expected = f(plain, *copy.deepcopy(rest))
    value, gradient = tapec.value_and_grad(f, backend=backend)(given, *copy.deepcopy(rest))
    np.testing.assert_allclose(value, expected, rtol=1e-12)
    np.testing.assert_allclose(given, plain, rtol=1e-12)
    np.testing.assert_allclose(gradient, differences(f, x, *rest), rtol=1e-6, atol=1e-8)


def assert_left_to_the_tape(f, reason):
    """The compiler refuses `f` for this reason, and the default back end gets it right."""
    assert_agrees(f, "auto")
    with pytest.raises(tapec.CompileError, match=reason):
        tapec.grad(f, backend="numpy")(POINT)


def programs_in(module):
    """Return a module's public functions."""
    return [
        value
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__
        and not name.startswith("_")
        and not isinstance(value, type)
    ]
