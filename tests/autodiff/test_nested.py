"""Derivatives of derivatives, compiled as a whole where they can be and on the tape where not."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tapec
from tapec import grad, hessian, jacobian, jvp, value_and_grad, vjp

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture(params=["numpy", "tape", "native"])
def backend(request):
    return request.param


def fifth_power(x):
    y = 1.0
    for _ in range(5):
        y = y * x
    return y


def test_scalars_to_any_order(backend):
    derivative = fifth_power
    for wanted in (80.0, 160.0, 240.0, 240.0):
        derivative = grad(derivative, backend=backend)
        assert derivative(2.0) == pytest.approx(wanted)


def test_the_second_derivative_has_source():
    assert "for " in grad(grad(fifth_power)).source(2.0)


def test_inner_and_outer_variables_are_not_confused(backend):
    assert grad(lambda x: x * grad(lambda y: x + y)(1), backend=backend)(3.0) == 1.0
    assert grad(lambda x: grad(lambda y: x * y**2)(x), backend=backend)(3.0) == 12.0


def test_mixed_partials_do_not_share_code(backend):
    def f(x, y):
        return x**2 * y**3

    for (inner, outer), wanted in {(0, 0): 54.0, (1, 0): 108.0, ("y", 1): 72.0}.items():
        assert grad(grad(f, inner), outer, backend=backend)(2.0, 3.0) == pytest.approx(wanted)
        assert jacobian(grad(f, inner), outer, backend=backend)(2.0, 3.0) == pytest.approx(wanted)


def test_the_residual_of_a_differential_equation(backend):
    def u(x, t, k):
        return np.exp(-t) * np.sum(np.sin(k * x))

    def residual(k, x, t):
        (value, ignored), (_, rate) = value_and_grad(
            lambda *p: (u(*p, k), 1), (0, 1), has_aux=True
        )(x, t)
        return rate + value * ignored - grad(grad(u))(x, t, k)

    wanted = np.exp(-0.3) * (2 * X * np.sin(0.7 * X) + 0.7 * X**2 * np.cos(0.7 * X))
    assert_allclose(grad(residual, backend=backend)(X, 0.7, 0.3), wanted)


def test_gradient_descent_inside_a_loop(backend):
    force = grad(lambda q, k: 0.5 * k * np.sum(q**2))

    def relaxed(k, q):
        for _ in range(4):
            q = q - 0.1 * force(q, k)
        return np.sum(q)

    assert grad(relaxed, backend=backend)(2.0, X) == pytest.approx(-0.4 * 0.8**3 * 1.5)


def test_an_inner_discard_stays_discarded(backend):
    def clipped(x):
        return np.where(x > 0, np.sqrt(x), x**2) + np.sqrt(np.maximum(x, 0.0))

    with np.errstate(all="ignore"):
        assert value_and_grad(grad(clipped), backend=backend)(-1.5) == (-3.0, 2.0)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_an_inner_gradient_that_needs_a_stack(backend):
    def penalty(x):
        return np.sum(grad(lambda y: np.sum(fifth_power(y)))(x) ** 2)

    assert_allclose(grad(penalty, backend=backend)(X), 200 * X**7)


def test_an_inner_write_to_the_argument_by_another_name():
    def outer(x):
        u = 2.0 * x

        def inner(y):
            total = np.sum(y**3)
            u[0] = 0.0
            return total

        return np.sum(grad(inner)(u))

    assert_allclose(grad(outer)(X), 24 * X)


def test_third_derivatives_of_arrays(backend):
    def f(x):
        return np.sum(fifth_power(x)) + x[0] * x[1] * x[2]

    wanted = np.zeros((3, 3, 3))
    wanted[np.diag_indices(3, 3)] = 60 * X**2
    wanted[tuple(np.transpose(list(itertools.permutations(range(3)))))] = 1.0
    assert_allclose(jacobian(hessian(f), backend=backend)(X), wanted)
    assert_allclose(jvp(jacobian(grad(f)), backend=backend)(X, tangent=X)[1], wanted @ X)


def by_tape(f):
    def derivative(x):
        x = x if isinstance(x, tapec.Tensor) else tapec.constant(x)
        with tapec.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    return derivative


WAYS = {
    "grad": grad,
    "jacobian": jacobian,
    "jvp": lambda f: lambda x: jvp(f)(x, tangent=1.0)[1],
    "vjp": lambda f: lambda x: vjp(f)(x)[1](1.0),
    "tape": by_tape,
}


@pytest.mark.parametrize("inner", WAYS)
@pytest.mark.parametrize("outer", WAYS)
def test_any_transform_inside_any_other(outer, inner):
    second = WAYS[outer](WAYS[inner](fifth_power))
    assert float(second(np.float64(2.0))) == pytest.approx(160.0)
    assert hessian(second)(2.0) == pytest.approx(240.0)
