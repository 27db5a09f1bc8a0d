"""Jumps that move, and the effects of a function that a solver calls, against closed forms."""

import logging
import math
import sys

import numpy as np
import pytest
from scipy.integrate import odeint, quad, solve_ivp
from scipy.optimize import brentq

import tapec
from tapec_runtime.errors import CompileError, NoRuleError


def final(rate, y0=0.0, method="RK45"):
    return solve_ivp(rate, (0, 2), np.ravel(y0), method).y[0, -1]


def written(t, p):
    level = np.zeros(1)
    level[0] = t - p
    return 1.0 * (level > 0)[0]


# Each is 0 before the time p and 1 from then until 2, for a p just above 1.
STEPS = {
    "if": lambda t, p: 1.0 if t > p else 0.0,
    "where": lambda t, p: np.where(t >= p, 1.0, 0.0),
    "twice": lambda t, p: 0.5 * (t > p) + 0.5 * (p / (t + 1e-300) < 1),
    "sign": lambda t, p: (1 + np.sign(t - p)) / 2,
    "heaviside": lambda t, p: np.heaviside(t - p, 0.5),
    "copysign": lambda t, p: 0.5 + math.copysign(0.5, t - p),
    "floor": lambda t, p: np.floor(t / p),
    "int": lambda t, p: [0.0, 1.0][int(t / p)],
    "astype": lambda t, p: np.asarray(t / p).astype(int),
    "round": lambda t, p: round(t / p / 2),
    "floor division": lambda t, p: t // p,
    "remainder": lambda t, p: (t - t % p) / p,
    "searchsorted": lambda t, p: np.searchsorted([p, 3 * p], t),
    "argmax": lambda t, p: np.argmax([p, t]),
    "a written array": written,
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_in_an_integrand(name, on):
    found = on.grad(lambda p: quad(lambda t: t * STEPS[name](t, p), 0, 2)[0])(1.2)
    assert found == pytest.approx(-1.2, rel=1e-7)


INTEGRALS = {
    "a fixed step and a moving end": (lambda b: quad(lambda t: t * (t > 1), 0, b)[0], 1.2, 1.0),
    "a kink": (lambda p: quad(lambda t: abs(t - p), 0, 2)[0], 0.4, 2.0),
    "a step": (lambda p: quad(lambda t: p * t if t < p else 0.0, 0, 2)[0], 2.16, 3.6),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_two_derivatives_of_an_integral(name, on):
    function, first, second = INTEGRALS[name]
    found = on.value_and_grad(on.grad(function))(1.2)
    np.testing.assert_allclose(found, [first, second], rtol=1e-6)


def test_a_window_on_the_whole_line(on):
    def mass(ends):
        return quad(lambda t: math.exp(-t * t) * (ends[0] < t < ends[1]), -np.inf, np.inf)[0]

    np.testing.assert_allclose(on.grad(mass)(np.array([-1.0, 1.0])), [-1 / math.e, 1 / math.e])


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_switch_on_the_state(method, on):
    def f(p):  # It grows from p[1] to p[0], and then goes on at a steady rate.
        return final(lambda t, y: [3.0 if y[0] > p[0] else y[0]], p[1], method)

    np.testing.assert_allclose(on.grad(f)(np.array([2.0, 1.0])), [-0.5, 3.0], rtol=1e-4)


def test_the_second_derivative_of_a_switch_on_the_state(on):
    def f(p):
        return final(lambda t, y: 3.0 if y[0] > p else y[0], 1.0)

    assert on.grad(on.grad(f))(2.0) == pytest.approx(0.75, rel=1e-4)


def test_a_pulse_backwards_in_time(on):
    def f(p):
        return odeint(lambda y, t: 1.0 * (p[0] < t < p[1]) - y, 0.0, [2, 1, 0])[-1, 0]

    p = np.array([0.5, 1.5])
    np.testing.assert_allclose(on.grad(f)(p), np.exp(p) * [1, -1], rtol=1e-4)


def test_a_tank_that_runs_dry(on):
    def f(k):  # The first state is how long the second has lasted.
        return final(lambda t, y: [1.0, -k] if y[1] > 0 else [0.0, 0.0], [0.0, 1.0])

    assert on.grad(f)(0.8) == pytest.approx(-1 / 0.64, rel=1e-4)


def test_a_continuous_branch_and_a_fixed_jump(on):
    def f(p):
        return final(lambda t, y: (t - p if t > p else 0.0) + (p if t > 1.5 else 0.0))

    assert on.grad(f)(0.7) == pytest.approx(-1.3 + 0.5, rel=1e-4)


def test_a_switch_under_a_gradient_tape():
    p = tapec.Variable(0.7)
    with tapec.GradientTape() as tape:
        area = tapec.function(lambda: quad(lambda t: np.where(t > p, t, 0.0), 0, 2)[0])()
    assert tape.gradient(area, p).numpy() == pytest.approx(-0.7)


def hysteresis(p):
    state = {"on": True}

    def rate(t, y):
        state["on"] = y[0] < p[0] if state["on"] else y[0] < 0.1
        return 1.0 if state["on"] else -1.0

    return final(rate)


def kept_state(p):
    seen = []
    final(lambda t, y: seen.append(y[0]) or -p[0] * y, 1.0)
    return seen[-1]


REFUSED = {
    "back and forth": lambda p: final(lambda t, y: 1.0 if y[0] < p[0] else -1.0),
    "several switches": lambda p: final(lambda t, y: np.sum((t > p) * [1.0, 2.0])),
    "cannot tell": lambda p: quad(lambda t: 1.0 * np.argsort([t, p[0]])[0], 0, 2)[0],
    "different values": hysteresis,
    "trial step": kept_state,
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_followed_raises(words, on):
    if on.backend != "tape" and words in ("different values", "trial step"):
        with pytest.raises(CompileError, match="outlives it"):
            on.grad(REFUSED[words])(np.array([0.7, 0.7]))
        return
    with pytest.raises(NoRuleError, match=words) as caught:
        on.grad(REFUSED[words])(np.array([0.7, 0.7]))
    assert caught.value.location.file == __file__


calls = 0


class Model:
    def __init__(self):
        self.count, self.times, self.tally = 0, [], np.zeros(1, int)
        self.random = np.random.default_rng(0)

    def rate(self, t, y, k):
        global calls
        calls += 1
        self.count += 1
        self.tally[0] += 1
        self.times.append(float(t))
        self.random.normal()
        sys.stdout.write("called\n")
        return noisy(y, k)

    def state(self):
        return self.count, self.times, self.tally[0], self.random.normal()


def noisy(y, k):
    print("rate")
    logging.getLogger(__name__).warning("rate")
    return 1 - k * y


@pytest.mark.parametrize(
    "solve",
    [
        lambda k, m: solve_ivp(m.rate, (0, 1), [0.0], "DOP853", args=(k,)).y[0, -1],
        lambda k, m: odeint(m.rate, 0.0, [0, 1], (k,), tfirst=True)[-1, 0],
        lambda k, m: quad(m.rate, 0, 1, (2.0, k))[0],
        lambda k, m: brentq(lambda y: m.rate(0, y, k), 0, 9),
    ],
)
def test_effects_happen_as_often_as_in_the_plain_call(solve, capsys, caplog):
    seen = []
    for function in (solve, tapec.grad(solve)):
        model, before = Model(), calls
        function(0.7, model)
        seen.append((model.state(), calls - before, capsys.readouterr().out, len(caplog.records)))
        caplog.clear()
    assert seen[0] == seen[1]
