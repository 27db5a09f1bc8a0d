"""Derivatives of derivatives, compiled as a whole where they can be and on the tape where not."""

import itertools
import re
import runpy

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


COMPILED = pytest.mark.parametrize("backend", ["numpy", "native"])
#: Each gives the elementwise derivative of an elementwise function.
DIAGONALS = {
    "grad": lambda f: grad(lambda x: np.sum(f(x))),
    "jvp": lambda f: lambda x: tapec.jvp(f)(x, tangent=np.ones_like(x))[1],
    "jacobian": lambda f: lambda x: np.diag(tapec.jacobian(f)(x)),
}


@pytest.mark.parametrize("names", list(itertools.product(DIAGONALS, repeat=3)), ids="-".join)
def test_every_mix_of_modes_through_a_loop(names):
    f = fifth_power
    for name in names:
        f = DIAGONALS[name](f)
    assert_allclose(tapec.jit(lambda x: f(x), backend="numpy")(X), 60 * X**2)


@COMPILED
def test_a_gradient_through_a_loop_of_gradients_and_products(backend):
    def quartic(y):
        return np.sum(y**4) / 4

    def final(x):
        for _ in range(5):
            x = x - 0.01 * grad(quartic)(x) + 0.01 * tapec.hvp(quartic)(x, tangent=x)
        return np.sum(x)

    x, slope = X, 1
    for _ in range(5):
        x, slope = x + 0.02 * x**3, slope * (1 + 0.06 * x**2)
    assert_allclose(grad(final, backend=backend)(X), slope)


@COMPILED
def test_an_inner_product_with_a_discarded_infinity(backend):
    def outer(x, a):
        return np.sum(grad(lambda y: (a @ y)[0] ** 3)(x) ** 2)

    derivative, x = grad(outer, backend=backend), np.array([0.5, 2.0])
    for last in (1.0, np.inf, 1.0):
        a = np.array([[1.0, 2.0], [3.0, last]])
        with np.errstate(invalid="ignore"):
            assert_allclose(derivative(x, a), 36 * 4.5**3 * 5 * a[0])


def test_an_exported_derivative_absorbs_from_the_start(tmp_path):
    def outer(x):
        return np.sum(grad(lambda y: np.sum(np.where(y > 0, np.sqrt(y), 0)))(x))

    x, derivative = np.array([4.0, -1.0]), grad(outer)
    derivative.export(tmp_path / "exported.py", x)
    with np.errstate(all="ignore"):
        assert_allclose(runpy.run_path(tmp_path / "exported.py")["grad_outer"](x), [-1 / 32, 0])


@COMPILED
def test_inner_derivatives_of_one_network_share_its_layers(backend):
    def network(x, w):
        for layer in range(len(w)):
            x = np.tanh(x * w[layer])
        return x

    def loss(w):
        slope = grad(lambda x: np.sum(network(x, w)))
        return np.sum(slope(X) * slope(X))

    def by_hand(w):
        x, slope = X, 1
        for weight in w:
            x = np.tanh(x * weight)
            slope = slope * weight * (1 - x * x)
        return np.sum(slope**2)

    derivative = grad(loss, backend=backend)
    for w in (np.array([0.5, 0.7]), np.array([0.5, 0.7, 0.9])):
        wanted = [by_hand(w + 1e-20j * unit).imag * 1e20 for unit in np.eye(len(w))]
        assert_allclose(derivative(w), wanted)
        assert re.sub("#.*", "", derivative.source()).count("np.tanh") == len(w)


def test_equal_arrays_that_are_written_or_returned_stay_apart():
    def f(x):
        a, b, c, d = np.sin(x), np.sin(x), np.cos(x), np.cos(x)
        a += grad(np.sum)(x)
        return a - b, c, d

    ones, c, d = tapec.jit(f, backend="numpy")(X)
    assert_allclose(ones, 1)
    assert not np.shares_memory(c, d)
