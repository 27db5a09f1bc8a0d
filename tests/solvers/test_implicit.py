import math
import pickle

import numpy as np
import pytest
from scipy import optimize

import tapec
from tapec import grad, implicit
from tests.agreement import POINT, assert_agrees, differences, programs_in
from tests.solvers import programs

BACKENDS = ["numpy", "native", "tape"]
PROGRAMS = pytest.mark.parametrize("f", programs_in(programs), ids=lambda f: f.__name__)


@implicit(lambda z, a: np.exp(z) - a)
def log(a):
    return math.log(a)


@pytest.mark.parametrize("backend", BACKENDS)
@PROGRAMS
def test_gradients_agree_with_differences(f, backend):
    assert_agrees(f, backend)


@pytest.mark.parametrize("backend", ["numpy", "tape"])
@PROGRAMS
def test_forward_mode_and_second_order(f, backend):
    v = np.cos(np.arange(6.0))
    _, slope = tapec.jvp(f, backend=backend)(POINT, tangent=v)
    np.testing.assert_allclose(slope, differences(f, POINT) @ v, rtol=1e-6)
    gradient = grad(f, backend=backend)
    expected = (gradient(POINT + 1e-5 * v) - gradient(POINT - 1e-5 * v)) / 2e-5
    product = tapec.hvp(f, backend=backend)(POINT, tangent=v)
    np.testing.assert_allclose(product, expected, rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(tapec.hessian(f, backend=backend)(POINT) @ v, product, atol=1e-10)


@pytest.mark.parametrize("backend", ["auto", "numpy", "tape"])
def test_every_order(backend):
    f = log
    for order in range(1, 5):
        f = grad(f, backend=backend)
        assert f(2.0) == pytest.approx(-math.factorial(order - 1) / (-2.0) ** order)
    third = tapec.jacobian(tapec.hessian(log, backend=backend), backend=backend)
    assert third(2.0) == pytest.approx(0.25)


def test_a_persistent_tape_is_exact_until_it_says_otherwise():
    a = tapec.Variable(2.0)
    with tapec.GradientTape(persistent=True) as tape:
        y = log(a)
        for order in range(1, 6):
            y = tape.gradient(y, a)
            assert y.numpy() == pytest.approx(-math.factorial(order - 1) / (-2.0) ** order)
        with pytest.raises(tapec.SolutionError, match="only to order 5"):
            tape.gradient(y, a)


def test_a_bare_tape_follows_closures_and_plain_python():
    a = tapec.Variable(2.0)
    solve = implicit(lambda z: math.exp(z) - a)(
        lambda: optimize.brentq(lambda z: math.exp(z) - a, 0, 5, xtol=1e-14)
    )
    with tapec.GradientTape() as outer:
        with tapec.GradientTape() as inner:
            y = solve()
        slope = inner.gradient(y, a)
    assert (slope.numpy(), outer.gradient(slope, a).numpy()) == pytest.approx((0.5, -0.25))


def closes_over(x):
    weights = np.zeros(2)
    weights[0] = x[1] ** 2

    def residual(z, a):
        return z**3 + weights[0] * z - a * x[2]

    @implicit(residual)
    def solve(a):
        return optimize.brentq(residual, -9, 9, args=(a,), xtol=1e-15)

    return solve(x[0]) * solve(1.0)


def test_closures_over_active_values():
    assert_agrees(closes_over, "auto")
    tapec.check_grad(closes_over, POINT[:3])


CALLS = []


@implicit(lambda z, a: z * z - a)
def counted_root(a):
    CALLS.append(type(a))
    return a**0.5


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_solver_runs_once_on_plain_values(backend):
    CALLS.clear()
    assert tapec.hessian(counted_root, backend=backend)(4.0) == pytest.approx(-1 / 32)
    assert CALLS in ([float], [np.float64])


def test_source_and_pickling():
    assert "inverse" in grad(programs.newton_in_a_loop_overwrites_its_guess).source(POINT)
    assert pickle.loads(pickle.dumps(log)) is log
    assert pickle.loads(pickle.dumps(grad(log)))(4.0) == pytest.approx(0.25)


@pytest.mark.parametrize("backend", ["auto", "tape"])
def test_complex_and_single_precision_solutions(backend):
    root = implicit(lambda z, a: z * z - a * 1j)(lambda a: np.sqrt(a * 1j))
    assert grad(lambda a: root(a).imag, backend=backend)(2.0) == pytest.approx(0.25)
    root = implicit(lambda z, a: z * z - a)(np.sqrt.__call__)
    value, pullback = tapec.vjp(root, backend=backend)(np.float32([4, 16]))
    assert value.dtype == np.float32
    np.testing.assert_allclose(pullback(np.ones(2)), [0.25, 0.125], rtol=1e-6)


@pytest.mark.parametrize("backend", ["numpy", "tape"])
@pytest.mark.parametrize(
    ("residual", "solver", "message"),
    [
        (lambda z, a: z * z - a + 1, lambda a: a - 1, "singular"),
        (lambda z, a: np.array([z - a, z - a]), lambda a: a * 1, "not square"),
        (lambda z, a: z - a, lambda a: a + 5, "not zero"),
        (lambda z, a: z - a, lambda a: optimize.root(lambda z: z - a, 0), "solution alone"),
    ],
)
def test_an_undetermined_solution_is_refused(residual, solver, message, backend):
    with pytest.raises(tapec.TapecError, match=message):
        grad(implicit(residual)(solver), backend=backend)(1.0)


def test_misuse():
    with pytest.raises(TypeError, match="takes a function"):
        implicit(3)
    with pytest.raises(TypeError, match=r"implicit\(residual\)"):
        implicit(lambda a: a)(2.0)
    with pytest.raises(TypeError, match="unclear which"):
        implicit(lambda z, p: z - p)(lambda guess, a: a)


def checkpointed_newton(x):
    u = x
    for _ in tapec.checkpoint(range(5)):
        u = programs._newton(u, u + x, 0.1)
    return u @ u


def checkpointed_brentq(x):
    y = x[0]
    for _ in tapec.checkpoint(range(5)):
        y = programs._cubic(y + x[1])
    return y


def test_in_a_checkpointed_loop():
    assert_agrees(checkpointed_newton, "numpy")
    assert_agrees(checkpointed_brentq, "auto")


def distance(z, c):
    return np.sum((z - c) ** 2 + z**4)


@implicit(grad(distance))
def nearest(c):
    return optimize.minimize(distance, 0 * c, args=(c,), tol=1e-10).x


def test_a_minimum():
    c = np.array([3.0, 18.0])  # Where 2 z**3 + z = c, the slope is 1 / (6 z**2 + 1).
    np.testing.assert_allclose(tapec.jacobian(nearest)(c), np.diag([1 / 7, 1 / 25]), atol=1e-6)


def test_closures_of_one_solver_may_return_different_types():
    for scale in 2.0, np.array([2.0, 4.0]):
        solve = scaled(scale)
        assert grad(total, 1)(solve, 3.0) == pytest.approx(np.sum(scale))


def scaled(scale):
    return implicit(lambda z, a: z - scale * a)(lambda a: scale * a)


def total(solve, a):
    return np.sum(solve(a))


@pytest.mark.parametrize("backend", ["tape", "auto"])
def test_a_large_sparse_residual_is_never_made_dense(backend):
    """Its dense Jacobian would take 80 GB. Constant data has a constant solution."""
    n = 100_000

    def residual(u, c):
        return 2 * u - np.roll(u, 1) - np.roll(u, -1) + u**3 - c

    root = tapec.implicit(residual)(np.cbrt)
    found = tapec.grad(lambda c: np.sum(root(c)), backend=backend)(np.full(n, 8.0))
    np.testing.assert_allclose(found, 1 / 12)
