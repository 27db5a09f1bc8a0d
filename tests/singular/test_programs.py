"""Each smooth program has the derivatives of its twin at its singular point, by every route."""

import functools
import itertools

import numpy as np
import pytest

import tapec
from tests.singular import oracle
from tests.singular.programs import PROGRAMS

# The others take a branch, and a `GradientTape` has only the one that ran.
ON_A_TAPE = [
    *("hencky_strain", "ogden_energy", "corotated_energy", "spring_of_no_length"),
    *("tension_and_compression_energy", "squared_angle_of_a_rotation", "censored_weibull"),
    *("matern_with_scales_inside_the_root", "exponential_kernel_in_loops", "spin_in_no_field"),
    *("symmetric_orthogonalisation", "critically_damped_modes", "stable_logistic_loss"),
]
SMOOTH_TWICE = [name for name, program in PROGRAMS.items() if program.order > 1]


@functools.cache
def expected(name, order):
    return oracle.derivative(PROGRAMS[name].twin, PROGRAMS[name].point, order)


def direction(name):
    point = PROGRAMS[name].point
    return np.reshape(np.cos(np.arange(np.size(point))), np.shape(point))[()]


def check(found, wanted, order):
    np.testing.assert_allclose(
        found, wanted, rtol=0, atol=10.0 ** (order - 10) * max(1, np.max(np.abs(wanted)))
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_twin_is_the_same_function(name):
    f, point, twin, _ = PROGRAMS[name]
    for x in (point, point + 1e-3 * np.abs(direction(name))):
        assert f(x) == pytest.approx(twin(x), rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("backend", ["auto", "native", "tape"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_gradient(name, backend):
    df = tapec.grad(PROGRAMS[name].f, backend=backend)
    for _ in range(2):
        check(df(PROGRAMS[name].point), expected(name, 1), 1)


@pytest.mark.parametrize("name", SMOOTH_TWICE)
def test_the_hessian(name):
    check(tapec.hessian(PROGRAMS[name].f)(PROGRAMS[name].point), expected(name, 2), 2)


def by_jvp(f, x, v, backend):
    return tapec.jvp(f, backend=backend)(x, tangent=v)[1]


def by_vjp(f, x, v, backend):
    return np.sum(tapec.vjp(f, backend=backend)(x)[1](1.0) * v)


def by_jacobian(f, x, v, backend):
    return np.sum(tapec.jacobian(f, backend=backend)(x) * v)


def by_hvp(f, x, v, backend):
    return tapec.hvp(f, backend=backend)(x, tangent=v)


def by_jacobian_of_grad(f, x, v, backend):
    return np.tensordot(tapec.jacobian(tapec.grad(f), backend=backend)(x), v, np.ndim(v))


def by_grad_of_grad(f, x, v, backend):
    return tapec.grad(lambda y: np.sum(tapec.grad(f)(y) * v), backend=backend)(x)


def dealt(names, routes):
    """Give each program a route and a back end in turn, since the whole cross takes minutes."""
    ways = itertools.cycle(itertools.product(routes, ["auto", "tape"]))
    return [(name, *way) for name, way in zip(names, ways, strict=False)]


@pytest.mark.parametrize(
    ("name", "route", "backend"), dealt(PROGRAMS, [by_jvp, by_vjp, by_jacobian])
)
def test_a_slope_by_another_route(name, route, backend):
    v = direction(name)
    check(route(*PROGRAMS[name][:2], v, backend), np.sum(expected(name, 1) * v), 1)


@pytest.mark.parametrize(
    ("name", "route", "backend"),
    dealt(SMOOTH_TWICE, [by_hvp, by_jacobian_of_grad, by_grad_of_grad]),
)
def test_a_curvature_by_another_route(name, route, backend):
    v = direction(name)
    check(route(*PROGRAMS[name][:2], v, backend), np.tensordot(expected(name, 2), v, np.ndim(v)), 2)


@pytest.mark.parametrize("name", ON_A_TAPE)
def test_one_tape_and_two(name):
    f, x, v = (
        tapec.function(PROGRAMS[name].f),
        tapec.Variable(PROGRAMS[name].point),
        direction(name),
    )
    with tapec.GradientTape() as tape:
        y = f(x)
    check(tape.gradient(y, x).numpy(), expected(name, 1), 1)
    with tapec.GradientTape() as outer:
        with tapec.GradientTape() as inner:
            y = f(x)
        slope = np.sum(inner.gradient(y, x) * v)
    check(outer.gradient(slope, x).numpy(), np.tensordot(expected(name, 2), v, np.ndim(v)), 2)


def cubes(s):
    return np.sum(np.linalg.eigvalsh(np.eye(2) + s * np.array([[0.0, 1.0], [1.0, 0.0]])) ** 3)


def test_a_persistent_tape_that_records_its_own_gradient():
    s = tapec.Variable(0.0)
    with tapec.GradientTape(persistent=True) as tape:
        slope = tape.gradient(cubes(s), s)
    assert tape.jacobian(slope, s).numpy() == pytest.approx(12)


def test_a_tape_around_a_transform():
    s = tapec.Variable(0.0)
    with tapec.GradientTape() as tape:
        slope = tapec.grad(cubes)(s)
    assert tape.gradient(slope, s).numpy() == pytest.approx(12)


def test_a_tape_inside_a_transform():
    def slope(s):
        with tapec.GradientTape() as tape:
            tape.watch(s)
            y = cubes(s)
        return tape.gradient(y, s)

    assert tapec.grad(slope)(0.0) == pytest.approx(12)
