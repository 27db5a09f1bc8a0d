"""A result of size one is a scalar, whatever its shape."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tapec

X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, 3.0])
A = np.array([[2.0, 1.0, 0.0], [1.0, 3.0, 1.0], [0.0, 1.0, 4.0]])
every_backend = pytest.mark.parametrize("backend", ["auto", "tape", "numpy", "native"])


def kept_axis(x):
    return np.sum(x * (A @ x), keepdims=True)


def row_times_column(x):
    return x[None] @ A @ x[:, None]


def accumulated(x):
    total = np.zeros(1)
    for i in range(3):
        total += x[i] * (A[i] @ x)
    return total


def rank_by_branch(x):
    return x @ A @ x if x[0] < 0 else row_times_column(x)


@every_backend
@pytest.mark.parametrize("f", [kept_axis, row_times_column, accumulated, rank_by_branch])
def test_the_value_keeps_its_shape_and_derivatives_are_a_scalars(f, backend):
    value, gradient = tapec.value_and_grad(f, backend=backend)(X)
    assert_allclose(value, f(X), strict=True)
    assert_allclose(gradient, 2 * A @ X, strict=True)
    assert_allclose(tapec.hvp(f, backend=backend)(X, tangent=V), 2 * A @ V, strict=True)
    assert_allclose(tapec.hessian(f, backend=backend)(X), 2 * A, strict=True)


@every_backend
def test_an_argument_of_size_one(backend):
    x = np.array([3.0])
    assert_allclose(tapec.grad(lambda x: x, backend=backend)(x), np.ones(1), strict=True)
    second = tapec.grad(tapec.grad(lambda x: x**3, backend=backend), backend=backend)
    assert_allclose(second(x), 6 * x, strict=True)
    assert_allclose(tapec.grad(lambda x: np.ones((1, 1), int), backend=backend)(x), 0 * x)


@every_backend
def test_with_aux_and_in_single_precision(backend):
    x = X.astype(np.float32)
    gradient, aux = tapec.grad(lambda x: (x[1:2] ** 2, 7), has_aux=True, backend=backend)(x)
    assert_allclose(gradient, np.float32([0, -2, 0]), strict=True)
    assert aux == 7


@every_backend
def test_an_inner_gradient(backend):
    def of_array(x):
        return tapec.grad(row_times_column)(x) @ V

    def of_scalar(s):
        value, slope = tapec.value_and_grad(lambda s: V[2:] * s**3)(s)
        return value[0] + slope

    assert_allclose(tapec.grad(of_array, backend=backend)(X), 2 * A @ V, strict=True)
    assert tapec.grad(of_scalar, backend=backend)(2.0) == pytest.approx(36 + 36)
    with pytest.raises(tapec.ResultError, match=r"shape \(3,\)"):
        tapec.grad(lambda s: s * tapec.grad(lambda t: V * t * s)(s), backend=backend)(2.0)


@every_backend
@pytest.mark.parametrize("count", [0, 2])
def test_the_size_is_checked_at_every_call(backend, count):
    gradient = tapec.grad(lambda x, least: x[x > least] ** 2, backend=backend)
    assert_allclose(gradient(X, 1.0), [0, 0, 4])
    with pytest.raises(tapec.ResultError, match=rf"shape \({count},\)"):
        gradient(X, 5.0 if count == 0 else 0.0)


def test_the_check_of_the_size_is_machine_code():
    gradient = tapec.grad(accumulated, backend="native")
    gradient(X)
    assert "NumPy" not in gradient.explain()


def test_check_grad():
    tapec.check_grad(row_times_column, X)


@pytest.mark.parametrize("example", [(), (np.ones((1, 1)),)])
def test_an_exported_module(tmp_path, example):
    def shifted(x):
        return x + 1.0

    tapec.grad(shifted).export(tmp_path / "exported.py", *example)
    gradient = runpy.run_path(str(tmp_path / "exported.py"))["grad_shifted"]
    assert_allclose(gradient(np.zeros((1, 1))), np.ones((1, 1)), strict=True)
    with pytest.raises(tapec.TapecError, match="shape"):
        gradient(np.zeros((2, 1)))
