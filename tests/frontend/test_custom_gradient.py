import numpy as np
import pytest

import tapec

X = np.array([0.5, -2.0, 3.0])


@tapec.custom_gradient
def clipped(x):
    return x, lambda g: np.clip(g, -1, 1)


@tapec.custom_gradient
def pair(p, n, *, mode="plain"):
    product = p["a"] * p["b"]
    return (product, np.sin(product) * n), lambda g, h: (g * 2 + h, 7.0, None)


@tapec.custom_gradient
def square(z):
    return z * z, lambda g: g * np.conj(2 * z)


def in_a_loop(x):
    y = x * 1.0
    for _ in range(3):
        y = clipped(y)
        y[1:] *= 0.5
    return y @ np.array([5.0, 1.0, -8.0])


def with_nests(x):
    first, _ = pair({"a": x, "b": x[0]}, 2, mode="fancy")
    return np.sum(first)


def complex_inside(x):
    return np.sum(square(x * (1 + 2j)).imag)


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
@pytest.mark.parametrize(
    ("f", "expected"),
    [(in_a_loop, [1, 0.125, -0.25]), (with_nests, [9, 2, 2]), (complex_inside, 8 * X)],
)
def test_the_custom_gradient_is_used(f, expected, backend):
    np.testing.assert_allclose(tapec.grad(f, backend=backend)(X), expected)


def test_forward_mode_and_higher_orders_go_to_the_tape():
    def f(x):
        return np.sum(square(x))

    assert tapec.jvp(f)(X, tangent=X)[1] == pytest.approx(2 * X @ X)
    np.testing.assert_allclose(tapec.jacobian(lambda x: square(x))(X), np.diag(2 * X))
    np.testing.assert_allclose(tapec.hvp(f)(X, tangent=X), 2 * X)
    np.testing.assert_allclose(tapec.hessian(f)(X), 2 * np.eye(3))
    assert tapec.grad(tapec.grad(f))(1.5) == pytest.approx(2)
    assert tapec.grad(lambda x: x * tapec.grad(f)(x))(1.5) == pytest.approx(6)
    with pytest.raises(tapec.CompileError):
        tapec.hvp(f, backend="numpy")(X, tangent=X)
