"""Compares a program's value and derivatives on the tape with its plain run and differences."""

import numpy as np

import tapec
from tests.agreement import assert_agrees, differences

POINT = np.array([0.7, -0.4, 1.3, 0.5])


def on_tape(function, **options):
    return tapec.grad(function, backend="tape", **options)


def check_gradient(function, backend="tape"):
    assert_agrees(function, backend, POINT)
    assert differences(function, POINT).any(), "the program does not depend on its argument"


def check_second_order(function):
    direction = np.array([0.3, -1.0, 0.8, 0.6])
    gradient = on_tape(function)
    found = on_tape(lambda x: gradient(x) @ direction)(POINT.copy())
    np.testing.assert_allclose(
        found, differences(lambda x: gradient(x) @ direction, POINT), 1e-5, 1e-6
    )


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
