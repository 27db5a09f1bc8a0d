"""Singular points with every form of argument and result, at any scale, and by every entry."""

import dataclasses
import runpy

import numpy as np
import pytest
from scipy import integrate, linalg, optimize

import tapec
from tapec_runtime.singular.extrapolation import limits
from tests.singular import oracle
from tests.singular.programs import PROGRAMS

BACKENDS = ["numpy", "native", "tape"]


def optional(k):
    return 1.0 + 3 * k if k != 0 else 1.0


@dataclasses.dataclass
class Parameters:
    k: float
    terms: int


@pytest.mark.parametrize("backend", BACKENDS)
def test_nests_keywords_values_and_extras(backend):
    def f(p, *, rates):
        return p.terms * optional(p.k) + optional(rates["a"][1]) * rates["a"][0], "extra"

    both = tapec.value_and_grad(f, (0, "rates"), has_aux=True, backend=backend)
    result, (dp, rates) = both(Parameters(0.0, 2), rates={"a": np.array([5.0, 0.0])})
    assert (result, dp.k, dp.terms) == ((7.0, "extra"), pytest.approx(6), None)
    np.testing.assert_allclose(rates["a"], [1, 15])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["hencky_strain", "rodrigues_with_a_tolerance", "box_cox"])
def test_single_precision(name, backend):
    f, point, twin, _ = PROGRAMS[name]
    found = tapec.grad(f, backend=backend)(np.float32(point))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, oracle.derivative(twin, point, 1), atol=2e-3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_complex_arguments(backend):
    def f(z):
        return 0.0 if z == 0 else (np.expm1(z) * (2 + 1j)).real

    assert tapec.grad(f, backend=backend)(0j) == pytest.approx(2 - 1j)


@pytest.mark.parametrize("backend", ["numpy", "tape"])
@pytest.mark.parametrize("unit", [1e-10, 1e-4, 1e6, 1e11])
def test_the_units_do_not_matter(unit, backend):
    def well(x):
        return np.exp(-((np.linalg.norm(x) / unit) ** 2))

    def flux(v):
        return 1.0 if v == 0 else v / unit / (1 - np.exp(-v / unit))

    curvature = tapec.hessian(well, backend=backend)(np.zeros(2))
    np.testing.assert_allclose(curvature * unit**2, -2 * np.eye(2), atol=1e-7)
    assert tapec.grad(flux, backend=backend)(0.0) * unit == pytest.approx(0.5, rel=1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_parameters_of_very_different_sizes(backend):
    def f(p):
        return p[0] * 1e-11 * np.sin(p[1]) + optional(np.sin(p[2]))

    expected = [1e-11 * np.sin(0.3), 2 * np.cos(0.3), 3]
    np.testing.assert_allclose(tapec.grad(f, backend=backend)(np.array([2e11, 0.3, 0.0])), expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_inner_derivative_at_a_fixed_singular_point(backend):
    def force_at_rest(c):
        return tapec.grad(lambda k: c * c * optional(k))(0.0)

    assert tapec.value_and_grad(force_at_rest, backend=backend)(2.0) == pytest.approx((12, 12))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_third_derivative(backend):
    def f(x):
        return x * np.linalg.norm(np.array([x, 2 * x])) ** 2

    third = tapec.grad(tapec.grad(tapec.grad(f)), backend=backend)
    assert third(0.0) == pytest.approx(30)


def test_a_compiled_callee_of_the_tape():
    def f(x):
        try:
            return optional(x[0]) + PROGRAMS["matern_with_scales_inside_the_root"].f(x[1:])
        except KeyError:
            return 0.0

    _, point, twin, _ = PROGRAMS["matern_with_scales_inside_the_root"]
    np.testing.assert_allclose(
        tapec.grad(f)(np.r_[0, point]), [3, *oracle.derivative(twin, point, 1)]
    )


def test_a_shortcut_inside_a_right_hand_side():
    def f(k):
        def slope(t, y):
            return -k * y if k != 0 else 0 * y

        return integrate.solve_ivp(slope, (0, 2), [1.0], rtol=1e-9).y[0, -1]

    assert tapec.grad(f)(0.0) == pytest.approx(-2, rel=1e-6)


def test_a_shortcut_inside_an_integrand_or_a_residual():
    def grown(x, k):
        return np.expm1(k * x) / k if k else x

    assert tapec.grad(lambda k: integrate.quad(grown, 0, 1, (k,))[0])(0.0) == pytest.approx(1 / 6)
    root = tapec.grad(lambda k: optimize.brentq(lambda x: grown(x, k) - 1, 0, 3, xtol=1e-15))
    assert root(0.0) == pytest.approx(-0.5)


def test_a_fit_leaves_zero():
    found = tapec.minimize(lambda k: (optional(k) - 7) ** 2, 0.0)
    assert found.x == pytest.approx(2)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["censored_weibull", "hencky_strain"])
def test_debug_nans_reports_no_nan_that_is_mended(name, backend):
    f, point, twin, _ = PROGRAMS[name]
    with tapec.debug_nans():
        found = tapec.grad(f, backend=backend)(point)
    np.testing.assert_allclose(found, oracle.derivative(twin, point, 1), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "transform", "order"),
    [
        ("hencky_strain", tapec.grad, 1),
        ("vehicle_on_an_arc", tapec.grad, 1),
        ("spring_of_no_length", tapec.hessian, 2),
    ],
)
def test_an_exported_module(name, transform, order, tmp_path):
    f, point, twin, _ = PROGRAMS[name]
    transform(f).export(tmp_path / "module.py", point + 0.1)
    module = runpy.run_path(str(tmp_path / "module.py"))
    exported = module[module["__all__"][0]]
    for x in (point, point + 0.01):
        np.testing.assert_allclose(exported(x), oracle.derivative(twin, x, order), atol=1e-8)


TURN, PUSH, ONE = np.array([[0.6, 0.8], [-0.8, 0.6]]), np.array([[0.0], [1.0]]), np.eye(1)


def undamped(q):
    return linalg.solve_continuous_are(np.array([[0.0, 1], [-1, 0]]), PUSH, q * np.eye(2), ONE)[
        0, 0
    ]


def drifting(q):
    a, weights = (TURN @ np.diag(each) @ TURN.T for each in (np.array([0, -1]), np.array([q, 1])))
    return linalg.solve_continuous_are(a, np.eye(2), weights, np.eye(2))[0, 0]


def turning(q):
    return linalg.solve_discrete_are(TURN, PUSH, q * np.eye(2), ONE)[0, 0]


@pytest.mark.parametrize("backend", ["auto", "tape"])
@pytest.mark.parametrize("f", [undamped, drifting, turning])
def test_a_riccati_solution_on_the_edge_of_stability_has_no_finite_slope(f, backend):
    """Each grows as the square root of `q`."""
    assert np.isnan(tapec.grad(f, backend=backend)(0.0))


def test_a_riccati_solution_with_a_slow_pole_has_its_slope():
    def f(q):
        return linalg.solve_continuous_are(np.diag([-1e-8, -10]), PUSH, q * np.eye(2), ONE)[0, 0]

    assert tapec.grad(f)(1.0) == pytest.approx(1 / 2e-8)


def test_a_limit_is_accurate_however_the_rounding_errors_fall():
    for seed in range(200):
        rng = np.random.default_rng(seed)

        def sample(step, rng=rng):
            return np.exp([step]) + 5e-17 * rng.normal() / step

        limit, is_smooth = limits(sample, 1, 2.0**-52, 2.0**-46).common()
        assert is_smooth.all() and abs(limit.value[0] - 1) < 1e-10, seed
