"""Derivatives through SciPy's ODE solvers, against problems with closed-form solutions."""

import math

import numpy as np
import pytest
from scipy import sparse
from scipy.integrate import dblquad, odeint, quad, solve_ivp

import tapec
from tapec_runtime.errors import NoRuleError


def decay(t, y, k):
    return -k * y


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_the_value_is_scipy_s_and_the_gradient_is_the_exact_solution_s(method, on):
    def final(k, y0, start, end):
        return solve_ivp(decay, (start, end), [y0], method, args=(k,)).y[0, -1]

    value, gradients = on.value_and_grad(final, (0, 1, 2, 3))(0.7, 2.0, 0.5, 2.0)
    y = 2 * math.exp(-0.7 * 1.5)
    assert value == final(0.7, 2.0, 0.5, 2.0)
    np.testing.assert_allclose(gradients, [-1.5 * y, y / 2, 0.7 * y, -0.7 * y], rtol=1e-4)


def test_a_closure_counts_as_it_was_at_each_call(on):
    def total(rates):
        def rate(t, y):
            dy = np.zeros(1)
            dy[0] = -k * math.sqrt(y[0] ** 2)
            return dy

        found = 0.0
        for k in rates:  # noqa: B007
            found += solve_ivp(rate, (0, 1), [1.0], t_eval=[0.5]).y[0, 0]
        return found

    rates = np.array([0.5, 2.0])
    np.testing.assert_allclose(on.grad(total)(rates), -0.5 * np.exp(-0.5 * rates), rtol=1e-6)


def test_controls_that_are_all_zero_are_not_stepped_over(on):
    def final(u):
        return solve_ivp(lambda t, y: u[min(int(t), 3)] - y, (0, 4), [0.0]).y[0, -1]

    wanted = np.diff(np.exp(np.arange(-4.0, 1.0)))
    np.testing.assert_allclose(on.grad(final)(np.zeros(4)), wanted, rtol=1e-5)


def test_a_state_at_rest_still_has_its_sensitivity(on):
    def final(y0):
        return solve_ivp(lambda t, y: [y[1], -y[0]], (0, 20), y0).y[0, -1]

    np.testing.assert_allclose(on.grad(final)(np.zeros(2)), [math.cos(20), math.sin(20)], 1e-4)


def test_a_stiff_problem(on):
    def final(k):
        return odeint(lambda y, t: [-k[0] * (y[0] - y[1]), -k[1] * y[1]], [0, 1], [0, 1])[-1, 0]

    fast, slow = 1e5, 0.5
    wanted = np.array([-slow, fast - fast * (fast - slow)]) * math.exp(-slow) / (fast - slow) ** 2
    np.testing.assert_allclose(on.grad(final)(np.array([fast, slow])), wanted, rtol=1e-4)


def test_dense_output_backwards_in_time(on):
    def between(k, t):
        return solve_ivp(decay, (1, -1), [1.0], args=(k,), dense_output=True).sol(t)[0]

    y = math.exp(0.7 * 0.8)
    np.testing.assert_allclose(on.grad(between, (0, 1))(0.7, 0.2), [0.8 * y, -0.7 * y], 1e-5)


def test_a_complex_state(on):
    def final(w):
        return solve_ivp(lambda t, y: 1j * w * y, (0, 1), [1 + 0j]).y[0, -1].real

    assert on.grad(final)(2.0) == pytest.approx(-math.sin(2), rel=1e-6)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_second_derivative(method, on):
    def final(k):
        return solve_ivp(lambda t, y: -k * y**2, (0, 1), [1.0], method).y[0, -1]

    assert on.grad(on.grad(final))(0.5) == pytest.approx(2 / 1.5**3, rel=1e-5)


def halved(t, y, k):
    return y[0] - 0.5


halved.terminal = True


def test_an_event_moves_with_the_parameters(on):
    def f(k):
        found = solve_ivp(
            lambda t, y, k: -k * y, (0, 9), [1.0], args=(k,), events=[halved], rtol=1e-9, atol=1e-9
        )
        return found.t[-1] + found.t_events[0][0] + found.y[0, -1] + found.y_events[0][0, 0]

    assert on.grad(f)(2.0) == pytest.approx(-np.log(2) / 2, rel=1e-5)
    assert on.grad(on.grad(f))(2.0) == pytest.approx(np.log(2) / 2, rel=1e-4)


def test_a_failed_solve_can_be_tested_for_but_not_differentiated(on):
    def final(k, check):
        result = solve_ivp(lambda t, y: k * y**2, (0, 2), [1.0])
        return 3 * k if check and not result.success else result.y[0, -1]

    assert on.grad(final)(1.0, True) == 3
    with pytest.raises(NoRuleError, match="did not reach"):
        on.grad(final)(1.0, False)


INTEGRALS = {
    "to infinity": (lambda k: quad(lambda t: np.exp(-k * t), 1, np.inf)[0], -0.75 * math.exp(-2)),
    "over the line": (
        lambda k: quad(lambda t: math.exp(-k * t * t), -np.inf, np.inf)[0],
        -math.sqrt(math.pi / 32),
    ),
    "a singular end": (lambda k: quad(lambda t, k: (k * t) ** -0.5, 0, 1, k)[0], -(2**-1.5)),
    "an active limit": (lambda b: quad(np.sin, 0, b)[0], math.sin(2)),
    "nested": (lambda k: quad(lambda x: quad(lambda y: k * y, 0, k * x)[0], 0, 1)[0], 2.0),
    "double": (lambda k: dblquad(lambda y, x: x * y, 0, k, 0, lambda x: x)[0], 4.0),
    "complex": (
        lambda k: quad(lambda t: np.exp(1j * k * t), 0, 1, complex_func=True)[0].imag,
        math.sin(2) / 2 - (1 - math.cos(2)) / 4,
    ),
    "a wave of no height": (
        lambda a: quad(lambda t: 1 + (a - 2) * np.cos(90 * t), 0, 1)[0],
        math.sin(90) / 90,
    ),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_an_integral(name, on):
    function, wanted = INTEGRALS[name]
    value, slope = on.value_and_grad(function)(2.0)
    assert value == function(2.0)
    assert slope == pytest.approx(wanted, rel=1e-7)


@pytest.mark.parametrize(("rtol", "error"), [(1e-3, 1e-5), (1e-12, 1e-9)])
def test_equal_controls_hide_no_switch_from_the_derivative(rtol, error, on):
    def final(rates):
        options = {"rtol": rtol, "atol": rtol}
        return solve_ivp(lambda t, y: rates[min(int(t), 2)] * y, (0, 2.5), [1.0], **options).y[
            0, -1
        ]

    found = on.grad(final)(np.full(3, 0.4))
    np.testing.assert_allclose(found, math.e * np.array([1, 1, 0.5]), rtol=error)


def test_a_short_pulse_of_no_height(on):
    def final(dose):
        return odeint(lambda y, t: dose * (3 < t < 3.5) - 0.1 * y, 0.0, [0, 10], hmax=0.25)[-1, 0]

    assert on.grad(final)(0.0) == pytest.approx(10 * (math.exp(-0.65) - math.exp(-0.7)), rel=1e-6)


def test_the_solver_s_own_times_have_no_derivative(on):
    def total(k):
        return np.sum(solve_ivp(decay, (0, 9), [1.0], args=(k,)).y)

    with pytest.raises(NoRuleError, match="t_eval"):
        on.grad(total)(0.7)
    with pytest.raises(NoRuleError, match="t_eval"):
        on.jvp(total)(0.7, tangent=1.0)


def test_a_jacobian_by_forward_sensitivities(on):
    times = np.linspace(0, 2, 5)

    def levels(p):
        return solve_ivp(decay, (0, 2), p[:1], "LSODA", times, args=(p[1],)).y[0]

    wanted = np.exp(-0.7 * times)[:, None] * np.c_[np.ones(5), -2 * times]
    np.testing.assert_allclose(on.jacobian(levels)(np.array([2.0, 0.7])), wanted, atol=1e-6)


def test_a_pole_in_a_parameter_that_comes_by_way_of_a_list():
    def rate(y, t, p):
        a, b = [float(each) for each in p]
        return -a / b * y if b != 0 else y

    def final(p):
        print(end="")
        return odeint(rate, 1.0, [0, 1], (p,))[-1, 0]

    found = tapec.grad(final, backend="numpy")(np.array([1.0, 2.0]))
    np.testing.assert_allclose(found, math.exp(-0.5) * np.array([-0.5, 0.25]), 1e-6)


def test_the_method_of_lines(on):
    """A sine is an eigenvector of the second difference."""
    n = 60
    second = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], (n, n), "csr") * (n + 1) ** 2
    start = np.sin(np.pi * np.arange(1, n + 1) / (n + 1))

    def middle(k):
        options = {"t_eval": [0.1], "jac_sparsity": second}
        return solve_ivp(lambda t, u: k * (second @ u), (0, 0.1), start, "BDF", **options).y[30, 0]

    rate = -4 * (n + 1) ** 2 * math.sin(math.pi / (2 * n + 2)) ** 2
    assert on.grad(middle)(1.0) == pytest.approx(0.1 * rate * math.exp(0.1 * rate) * start[30])
