"""`tapec.least_squares`, against linear regression's closed forms and SciPy's `curve_fit`."""

import numpy as np
import pytest
from scipy import optimize, sparse

import tapec
from tapec_runtime.errors import OptionError, ResultError

TIMES = np.linspace(0, 2, 12)
DATA = 3 * np.exp(-1.5 * TIMES) + 0.05 * np.cos(40 * TIMES)


def decay(p, t, y):
    return p["height"] * np.exp(-p["rate"] * t) - y


def test_a_nest_is_fitted_with_curve_fit_s_uncertainties():
    fit = tapec.least_squares(decay, {"height": 1.0, "rate": 1.0}, (TIMES, DATA))
    best, covariance = optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), TIMES, DATA)
    np.testing.assert_allclose([fit.x["height"], fit.x["rate"]], best, rtol=1e-6)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-4)
    errors = [fit.stderr["height"], fit.stderr["rate"]]
    np.testing.assert_allclose(errors, np.sqrt(np.diag(covariance)), rtol=1e-4)


def test_bounds_have_the_form_of_the_nest():
    start = {"height": 1.0, "rate": 0.5}
    fit = tapec.least_squares(decay, start, (TIMES, DATA), upper={"rate": 1})
    shape = np.exp(-TIMES)
    assert fit.x == pytest.approx({"height": shape @ DATA / (shape @ shape), "rate": 1.0})


def test_residuals_may_be_a_nest():
    fit = tapec.least_squares(lambda x: {"near": x - 1, "far": [x[0] - 3, x[1] - 5]}, np.zeros(2))
    np.testing.assert_allclose(fit.x, [2, 3])


def test_constant_residuals_fixed_leaves_and_a_function_that_needs_the_tape():
    def residuals(p):
        level = np.zeros(2)
        level[:] = eval("p['z']") * p["n"]
        return level - [2, 6], 0, 1.0, p["w"].real, 3 * (p["w"].imag - 1)

    with pytest.warns(UserWarning, match="held fixed"):
        fit = tapec.least_squares(residuals, {"z": 0.0, "n": 2, "w": 1j})
    assert fit.x == pytest.approx({"z": 2, "n": 2, "w": 1j})
    np.testing.assert_allclose(
        fit.jac, np.diag([2, 1, 3])[[0, 0, 0, 0, 1, 2]] * np.c_[[1, 1, 0, 0, 1, 1]]
    )


def test_what_the_data_do_not_determine_has_an_infinite_error():
    fit = tapec.least_squares(lambda x: x[0] * TIMES + x[1] + x[2] - DATA, np.zeros(3))
    slope, covariance = np.polyfit(TIMES, DATA, 1, cov=True)
    assert fit.x[0] == pytest.approx(slope[0])
    np.testing.assert_allclose(fit.stderr, [np.sqrt(covariance[0, 0]), np.inf, np.inf], rtol=1e-6)


def test_a_large_jacobian_is_sparse():
    data = np.sin(np.arange(300.0))

    def smoothed(x):
        return np.concatenate([x - data, np.diff(x)])

    fit = tapec.least_squares(smoothed, np.zeros(300), tr_options={"atol": 1e-12, "btol": 1e-12})
    differences = np.diff(np.eye(300), axis=0)
    square = np.eye(300) + differences.T @ differences
    assert sparse.issparse(fit.jac)
    np.testing.assert_allclose(fit.x, np.linalg.solve(square, data), atol=1e-6)
    np.testing.assert_allclose(
        fit.covariance, np.linalg.inv(square) * 2 * fit.cost / 299, atol=1e-9
    )


def test_mistakes_are_named():
    with pytest.raises(OptionError, match="finds the Jacobian"):
        tapec.least_squares(np.sin, np.ones(2), jac="2-point")
    with pytest.raises(ResultError, match="real residuals"):
        tapec.least_squares(lambda x: 1j * x, np.ones(2))
