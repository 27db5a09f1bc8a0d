"""Inner minima, fits and boundary-value problems, against closed forms."""

import math

import numpy as np
import pytest
from scipy import integrate, optimize

import tapec
from tapec_runtime.errors import NoRuleError

TIMES = np.linspace(0, 1, 6)
DESIGN = np.vander(TIMES, 2)


def valley(x, a):
    """Its minimum is at log(a) and a."""
    return np.exp(x[0]) - a * x[0] + (x[1] - np.exp(x[0])) ** 2


@pytest.mark.parametrize("method", ["BFGS", "Nelder-Mead", "Powell", "L-BFGS-B", "SLSQP"])
def test_a_minimum_has_scipy_s_value_and_the_exact_one_s_derivatives(method):
    def f(a):
        found = optimize.minimize(valley, [0.5, 1.5], (a,), method, tol=1e-9)
        return found.x[0] + found.x[1] + found.fun

    value, slope = tapec.value_and_grad(f, backend="tape")(2.0)
    assert value == f(2.0)
    assert slope == pytest.approx(1.5 - math.log(2), rel=1e-4)


@pytest.mark.parametrize("backend", ["tape", "numpy"])
def test_two_derivatives_of_a_minimum(backend):
    def f(a):
        return optimize.minimize(valley, np.ones(2), args=(a,), tol=1e-9).x[0]

    assert tapec.hessian(f, backend=backend)(2.0) == pytest.approx(-1 / 4, rel=1e-5)


def nearest(target, **options):
    return optimize.minimize(
        lambda x: np.sum((x - target) ** 2), [0.1, 0.2], tol=1e-10, **options
    ).x


def on_a_circle(p):
    return [{"type": "eq", "fun": lambda x: x @ x - p[2] ** 2}]


def in_a_disc(p):
    return optimize.NonlinearConstraint(lambda x: x @ x, 0, p[2] ** 2)


POINT = np.array([3.0, 4.0, 1.0])
# The first coordinate of the nearest point, and its gradient.
LIMITED = {
    "a bound that binds": (lambda p: nearest(p[:2], bounds=[(0, p[2]), (0, 9)]), [0, 0, 1]),
    "one that does not": (lambda p: nearest(p[:2], bounds=[(0, 9), (0, p[2])]), [1, 0, 0]),
    "one that is only near": (lambda p: nearest(p[:2], bounds=[(0, 3.001), (0, 9)]), [1, 0, 0]),
    "an equality": (lambda p: nearest(p[:2], constraints=on_a_circle(p)), [0.128, -0.096, 0.6]),
    "an inequality": (lambda p: nearest(p[:2], constraints=in_a_disc(p)), [0.128, -0.096, 0.6]),
    "a linear one": (
        lambda p: nearest(p[:2], constraints=optimize.LinearConstraint([[1, 1]], -9, 1)),
        [0.5, -0.5, 0],
    ),
    "a scalar's": (
        lambda p: [optimize.minimize_scalar(lambda x: (x - p[0]) ** 2, bounds=(0, p[2])).x],
        [0, 0, 1],
    ),
}


@pytest.mark.parametrize("name", LIMITED)
def test_limits(name):
    solution, wanted = LIMITED[name]
    found = tapec.grad(lambda p: solution(p)[0], backend="tape")(POINT)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


FITS = {
    "least_squares": lambda y: optimize.least_squares(lambda w: DESIGN @ w - y, [1, 1]).x,
    "lm": lambda y: optimize.least_squares(lambda w: DESIGN @ w - y, [1, 1], method="lm").x,
    "curve_fit": lambda y: optimize.curve_fit(lambda t, a, b: a * t + b, TIMES, y)[0],
    "bounded": lambda y: optimize.curve_fit(lambda t, a, b: a * t + b, TIMES, y, bounds=(-9, 9))[0],
}


@pytest.mark.parametrize("name", FITS)
def test_a_straight_line_moves_with_its_data(name):
    found = tapec.jacobian(FITS[name], backend="tape")(np.sin(TIMES))
    np.testing.assert_allclose(found, np.linalg.pinv(DESIGN), atol=1e-6)


def test_a_fit_with_large_residuals_needs_their_curvature():
    def f(y):  # The best fit of exp(w) to numbers is the logarithm of their mean.
        return optimize.least_squares(lambda w: np.exp(w) - y, 0.0, xtol=1e-12, ftol=None).x[0]

    np.testing.assert_allclose(tapec.grad(f)(np.array([1.0, 9.0])), 0.1, rtol=1e-6)


def hanging(k, end=1.0, **options):
    """Solve y'' = k² y, from y(0) = 0 to y(end) = 1."""
    return integrate.solve_bvp(
        lambda x, y: np.vstack([y[1], k * k * y[0]]),
        lambda a, b: np.array([a[0], b[0] - 1]),
        np.linspace(0, end, 4),
        np.zeros((2, 4)),
        **options,
    )


def test_a_boundary_value_problem():
    def exact(p):
        return np.sinh(p[0] * p[2]) / np.sinh(p[0] * p[1])

    p = np.array([2.0, 1.5, 0.4])
    value, found = tapec.value_and_grad(lambda p: hanging(p[0], p[1]).sol(p[2])[0])(p)
    assert value == hanging(2.0, 1.5).sol(0.4)[0]
    wanted = [exact(p + 1e-20j * unit).imag * 1e20 for unit in np.eye(3)]
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


def test_an_unknown_parameter_of_a_boundary_value_problem():
    def wavenumber(length):
        x = np.linspace(0, length, 5)
        return integrate.solve_bvp(
            lambda x, y, p: np.vstack([y[1], -(p[0] ** 2) * y[0]]),
            lambda a, b, p: np.array([a[0], b[0], a[1] - 1]),
            x,
            np.vstack([np.sin(1.5 * x), np.cos(1.5 * x)]),
            [1.5],
        ).p[0]

    assert tapec.grad(wavenumber)(2.0) == pytest.approx(-math.pi / 4, rel=1e-5)


def test_a_solution_at_rest_still_has_its_sensitivity():
    def f(load):
        return integrate.solve_bvp(
            lambda x, y: np.vstack([y[1], load * np.sin(9 * np.pi * x)]),
            lambda a, b: np.array([a[0], b[0]]),
            np.linspace(0, 1, 3),
            np.zeros((2, 3)),
        ).sol(0.5)[0]

    assert tapec.grad(f)(0.0) == pytest.approx(-1 / (9 * math.pi) ** 2, rel=1e-4)


STOPPED = {"maxiter": 1}
REFUSED = {
    "strict and smooth minimum": lambda a: (
        optimize.minimize(valley, [3, 0], a, options=STOPPED).fun
    ),
    "or at a strict": lambda a: optimize.minimize(lambda x: (x.sum() - a) ** 2, [0, 0]).x[0],
    "simple real root": lambda a: optimize.minimize_scalar(lambda x: abs(x - a)).x,
    "by-product": lambda a: optimize.minimize(valley, [1, 1], a).hess_inv[0, 0],
    "did not reach": lambda a: hanging(20 * a, max_nodes=5).sol(0.5)[0],
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_has_not_converged_has_no_derivative(words):
    with pytest.raises(NoRuleError, match=words):
        tapec.grad(REFUSED[words], backend="tape")(2.0)
