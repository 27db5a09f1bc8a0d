"""Compares the tape's value and derivatives of a program with the plain run and with differences."""

import numpy as np

import tapec

POINT = np.array([0.7, -0.4, 1.3, 0.5])


def differences(function, x, step=1e-6):
    columns = [
        (np.asarray(function(x + step * e)) - np.asarray(function(x - step * e))) / (2 * step)
        for e in np.eye(len(x))
    ]
    return np.array(columns)


def on_tape(function, **options):
    return tapec.grad(function, backend="tape", **options)


def check_gradient(function, backend="tape"):
    plain_x, taped_x = POINT.copy(), POINT.copy()
    expected = function(plain_x)
    value, gradient = tapec.value_and_grad(function, backend=backend)(taped_x)
    np.testing.assert_allclose(value, expected, rtol=1e-12)
    np.testing.assert_allclose(taped_x, plain_x, rtol=1e-12)
    np.testing.assert_allclose(gradient, differences(function, POINT), rtol=2e-6, atol=2e-7)
    assert type(gradient) is np.ndarray
    assert gradient.any(), "the program does not depend on its argument"


def check_second_order(function):
    direction = np.array([0.3, -1.0, 0.8, 0.6])
    gradient = on_tape(function)
    found = on_tape(lambda x: gradient(x) @ direction)(POINT.copy())
    np.testing.assert_allclose(found, differences(gradient, POINT) @ direction, 1e-5, 1e-6)


def programs_in(namespace):
    """Return a test module's programs: its functions whose one parameter is `x`."""
    return [
        value
        for name, value in namespace.items()
        if not name.startswith("_")
        and hasattr(value, "__code__")
        and value.__module__ == namespace["__name__"]
        and value.__code__.co_varnames[: value.__code__.co_argcount] == ("x",)
    ]
