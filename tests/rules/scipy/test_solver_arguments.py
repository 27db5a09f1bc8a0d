"""The solvers read their arguments, and lay out their results, as SciPy's do."""

import functools

import numpy as np
import pytest
from scipy import integrate, optimize, sparse

from tests.rules.scipy import conformance
from tests.rules.scipy.conformance import assert_conforms, assert_refused, cases

POINT = conformance.POINT[:2]
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def cubic(x, slope, level=2.0):
    return x**3 + np.sum(slope) * x - level


def contraction(x, slope, level=2.0):
    return np.cos(x) / (np.sum(slope) + level)


SOLVERS = {
    **{
        name: functools.partial(getattr(optimize, name), cubic, 0.0, 2.0, xtol=1e-14)
        for name in ("brentq", "brenth", "bisect", "ridder", "toms748")
    },
    "newton": functools.partial(optimize.newton, cubic, 1.0, tol=1e-13),
    "newton, elementwise": functools.partial(optimize.newton, cubic, [1.0, 2.0], tol=1e-13),
    "fixed_point": functools.partial(optimize.fixed_point, contraction, 1.0, xtol=1e-13),
    "fsolve": functools.partial(optimize.fsolve, cubic, 1.0, xtol=1e-13),
    "root": lambda args: optimize.root(cubic, 1.0, args, tol=1e-13).x,
    "root_scalar": lambda args: optimize.root_scalar(cubic, args, "secant", x0=1, xtol=1e-13).root,
    "quad": lambda args: integrate.quad(cubic, 0, 1, args)[0],
    "odeint": lambda args: integrate.odeint(
        lambda y, t, *args: contraction(y, *args), 1.0, [0, 0.1], args, **TIGHT
    ),
    "solve_ivp": lambda args: integrate.solve_ivp(
        lambda t, y, *args: contraction(y, *args), (0, 0.1), [1.0], args=args, **TIGHT
    ).y[:, -1],
}
ARGS = {"tuple": tuple, "list": list, "array": lambda x: x, "number": lambda x: x[0]}


@pytest.mark.parametrize("form", ARGS)
@pytest.mark.parametrize("name", SOLVERS)
def test_every_form_of_args(name, form):
    assert_conforms(lambda x: SOLVERS[name](args=ARGS[form](x)), POINT, 1e-5)


def decay(x, span=(0, 1), rate=lambda t, y: -y, **options):
    return integrate.solve_ivp(rate, span, x, "DOP853", **TIGHT, **options)


class Threshold:
    terminal, direction = True, -1

    def __call__(self, t, y):
        return y[0] - 0.5


def ends_of_the_dense_output(x):
    stopped = decay(x, (x[1], 9), events=Threshold(), dense_output=True).sol
    backward = decay(x, (x[1], x[0]), dense_output=True).sol
    return stopped.t_min, stopped.t_max, backward.t_min, backward.t_max, backward.ascending


def normalised(t, y):
    y /= np.sum(y)
    return y * [1, -1]


def clamped(t, y):
    y[y < 0] = 0
    return -3 * y


def filled(t, y):
    y[:] = np.maximum(y, 0)
    slope = np.zeros(2)
    slope[:] = -y
    return slope


def drained(t, y):
    y[y < 0] = 0
    return [-1.0, -1.0]


def level_in_a_buffer(x):
    levels = np.zeros(1)
    levels[0] = x[1] / 4
    return decay(x, events=[lambda t, y: y[0] - levels[0]]).t_events


def sparse_jacobian(x):
    matrix = sparse.diags(-x, format="csc")
    solve = functools.partial(integrate.solve_ivp, lambda t, y: matrix @ y, (0, 0.01), x, "Radau")
    return solve(jac=matrix).y[:, -1], solve(jac=lambda t, y: matrix).y[:, -1]


@pytest.mark.parametrize(
    "program",
    cases(
        ends_of_the_dense_output,
        sparse_jacobian,
        lambda x: decay(x, events=[Threshold(), lambda t, y: 1.0]).y_events,
        lambda x: decay(x, events=[]).t_events,
        level_in_a_buffer,
        lambda x: decay(x, rate=filled).y[:, -1],
        lambda x: optimize.brentq(
            lambda t, event: event(t, [t * x[0]]) + event.direction, 0, 9, Threshold(), 1e-14
        ),
        lambda x: integrate.solve_ivp(clamped, (0, 30), x, t_eval=[0.0, 30.0]).y,
        lambda x: decay(x, t_eval=[0, 1], vectorized=True).y,
        lambda x: decay(x, t_eval=[]).y,
        lambda x: decay(x, t_eval=[2]).y,
        lambda x: decay(x, rate=lambda t, y: y[0]).y[:, -1],
        lambda x: decay(x, rate=lambda t, y: y[:, None]).y[:, -1],
        lambda x: decay(x[0]).y,
        lambda x: decay(x * 1j, dense_output=True).sol([0.5, 0.2]),
        lambda x: decay(x, rate=lambda t, y: 1j * y).y[:, -1],
        lambda x: integrate.odeint(lambda y, t: y[0], x, [0, 1]),
        lambda x: integrate.odeint(lambda y, t: -y, x, [0, 0, x[0]], **TIGHT),
        lambda x: integrate.odeint(lambda y, t: -y, x, [0.0]),
        lambda x: integrate.odeint(lambda y, t: -y, x, [0, 1], tcrit=[x[1]], h0=x[0] / 99, **TIGHT),
        lambda x: integrate.odeint(lambda y, t: -y, x * 1j, [0, 1]),
        lambda x: integrate.quad(lambda t: x * t, 0, 1)[0],
        lambda x: integrate.quad(lambda t: np.exp(-x[0] * t), np.inf, x[1], (), 0, 1e-10)[0],
        lambda x: integrate.quad(lambda t: x[0] * t, x[1], 0, points=[x[0], 7])[0],
        lambda x: integrate.quad(np.sin, x[0], x[0])[0],
        lambda x: type(optimize.brentq(cubic, 0, 2, (x,))).__name__,
        lambda x: optimize.brentq(cubic, 3, 4, (x,)),
        lambda x: optimize.brentq(cubic, 0, 2, (x,), 1e-14, full_output=True)[1].root,
        lambda x: optimize.newton(cubic, 1, lambda x, a: 3 * x**2 + a, [x[0]], 1e-13),
        lambda x: optimize.newton(cubic, np.ones((1, 2)), args=(x[0], x), full_output=True).root,
        lambda x: optimize.fsolve(cubic, np.ones((2, 1)), (x[0], x), xtol=1e-13),
        lambda x: optimize.root(cubic, np.ones((1, 2)), (x[0], x), "broyden1", tol=1e-12).x,
    ),
)
def test_agrees_with_scipy(program):
    assert_conforms(program, POINT, 1e-5)


@pytest.mark.parametrize("rate", [normalised, drained])
def test_a_right_hand_side_that_steers_the_solver_is_refused(rate):
    def final(x):
        return integrate.solve_ivp(rate, (0, 1), x, max_step=0.05).y[:, -1]

    assert_refused(final, "changes the solver's own state", POINT)
