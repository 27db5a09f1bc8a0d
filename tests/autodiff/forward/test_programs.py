"""Every transform, on every back end, against central differences of the plain function."""

import functools

import numpy as np
import pytest

import tapec
from tests.agreement import POINT, differences, programs_in
from tests.autodiff.forward import programs

PROGRAMS = programs_in(programs)
NATIVE = {"recurrence", "swapped_buffers", "growing_list", "early_exit", "broadcasts"}
CASES = [
    pytest.param(f, backend, id=f"{backend}-{f.__name__}")
    for backend in ("numpy", "tape", "native")
    for f in PROGRAMS
    if backend != "native" or f.__name__ in NATIVE
]
TANGENT = np.array([0.5, -1.0, 0.0, 2.0, 0.3, -0.7])


def squares_of(f):
    return lambda x: np.sum(f(x) ** 2)


def assert_close(found, wanted, tolerance):
    assert np.shape(found) == np.shape(wanted)
    np.testing.assert_allclose(found, wanted, 0, tolerance * np.max(np.abs(wanted)))


@functools.cache
def second_differences(f):
    return differences(lambda x: differences(squares_of(f), x, step=5e-4), POINT, step=5e-4)


@pytest.mark.parametrize(("f", "backend"), CASES)
def test_first_order(f, backend):
    wanted, plain, given = differences(f, POINT), POINT.copy(), POINT.copy()
    value, derivative = tapec.jvp(f, backend=backend)(given, tangent=TANGENT)
    assert_close(value, f(plain), 1e-12)
    assert_close(given, plain, 1e-12)
    assert_close(derivative, wanted @ TANGENT, 1e-8)
    assert_close(tapec.jacobian(f, backend=backend)(POINT.copy()), wanted, 1e-8)
    value, pullback = tapec.vjp(f, backend=backend)(POINT.copy())
    for scale in (1.0, -2.0):
        assert_close(
            pullback(scale * value), scale * np.tensordot(value, wanted, np.ndim(value)), 1e-8
        )


@pytest.mark.parametrize(("f", "backend"), CASES)
def test_second_order(f, backend):
    wanted, loss = second_differences(f), squares_of(f)
    assert_close(
        tapec.hvp(loss, backend=backend)(POINT.copy(), tangent=TANGENT), wanted @ TANGENT, 1e-6
    )
    assert_close(tapec.hessian(loss, backend=backend)(POINT.copy()), wanted, 1e-6)


@pytest.mark.parametrize("f", PROGRAMS)
def test_a_wide_jacobian_goes_by_reverse_mode(f):
    def wide(x):
        return np.ravel(f(x[:6] + np.sum(x[6:])))[:4]

    wanted = differences(f, POINT).reshape(-1, 6)[:4]
    wanted = np.hstack([wanted, np.tile(wanted.sum(axis=1, keepdims=True), 34)])
    assert_close(
        tapec.jacobian(wide, backend="numpy")(np.append(POINT, np.zeros(34))), wanted, 1e-8
    )
