"""Sampled functions and polynomials at their edges: ends, jumps, missing data, leading zeros."""

import numpy as np
import pytest

import tapec
from tapec_runtime.errors import NoRuleError
from tests.rules.checks import BACKENDS, assert_gradient

DATA = np.array([[1.0, 2.0], [np.nan, 3.0], [4.0, 6.0]])
KNOWN = np.array([True, False, True])

CASES = {
    "interp beyond both ends": lambda f: np.sum(
        np.interp([-np.inf, -1, 0.5, 9], [0, 1, 2], f) ** 2
    ),
    "interp at a jump": lambda f: np.sum(np.interp([0.5, 1.0, 2.0], [0, 1, 1], f) ** 2),
    "interp from one knot": lambda f: np.sum(np.interp([0.0, 3.0], [1.0], f[:1]) ** 2),
    "interp at missing points": lambda f: np.sum(np.interp(DATA[:, 0], [0, 2, 5], f)[KNOWN] ** 2),
    "rows with missing data": lambda w: np.sum((DATA @ w[:2])[KNOWN] ** 2),
    "a convolution past missing data": lambda w: np.convolve(DATA.ravel(), w, "valid")[-1],
    "a stack of empty products": lambda w: np.sum(np.ones((2, 2, 0)) @ w[:0]) + w[0],
    "polyval at zero": lambda p: np.polyval(p, p[0] - 1) + np.sum(np.vander(p - 1)),
    "a fit against a constant abscissa": lambda y: np.polyfit([0, 1, 3], y**2, 1)[0],
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_gradient(name, backend):
    assert_gradient(CASES[name], [1.0, -2.0, 0.5], backend=backend)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="NumPy dropped them")
@pytest.mark.parametrize("backend", BACKENDS)
def test_cross_products_in_the_plane(backend):
    def loss(x):
        return np.cross(x[:2], x[1:]) + np.sum(np.cross(x, x[1:]))

    assert_gradient(loss, [1.0, -2.0, 0.5], backend=backend)


@pytest.mark.parametrize(
    "function", [lambda p: np.polymul(p, [1, 2])[-1], lambda p: np.roots(p)[0]]
)
def test_a_leading_zero_that_numpy_would_drop_is_refused(function):
    with pytest.raises(NoRuleError, match="leading zero"):
        tapec.grad(function)(np.array([0.0, 1.0, 2.0]))


@pytest.mark.parametrize("backend", [*BACKENDS, "native"])
def test_interp_follows_numpys_search_among_unsorted_knots(backend):
    def loss(fp, x, xp):
        return np.sum(np.interp(x, xp, fp) * np.cos(np.arange(len(x))))

    derivative = tapec.value_and_grad(loss, (0, 1, 2), backend=backend)
    rng = np.random.default_rng(0)
    for n in (2, 3, 4, 5, 6, 11, 30, 100):
        knots, fp, x = rng.uniform(-1, 1, n), rng.normal(size=n), rng.uniform(-1.2, 1.2, 200)
        rising = np.sort(knots)
        for xp in (knots, rising, rising[::-1], np.r_[-1, knots[2:], 1], rising + knots / 5):
            value, (dfp, dx, dxp) = derivative(fp, x, xp.copy())
            assert value == pytest.approx(loss(fp, x, xp), rel=1e-12)
            np.testing.assert_allclose(dfp, [loss(unit, x, xp) for unit in np.eye(n)], atol=1e-11)
            u, v, h = rng.normal(size=200), rng.normal(size=n), 1e-9
            slope = (loss(fp, x + h * u, xp + h * v) - loss(fp, x - h * u, xp - h * v)) / (2 * h)
            assert dx @ u + dxp @ v == pytest.approx(slope, rel=1e-5, abs=1e-4)
