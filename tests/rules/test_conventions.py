"""Points where finite differences say nothing: ties, zeros, NaNs and values that are dropped."""

import math

import numpy as np
import pytest

import tapec

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAN, INF = np.nan, np.inf

CASES = {
    "max splits a tie": (lambda x: np.max(x), [2, 5, 5, 1], [0, 0.5, 0.5, 0]),
    "min splits a tie by row": (
        lambda x: np.sum(np.min(x, axis=1)),
        [[1, 1, 1], [3, 2, 4]],
        [[1 / 3, 1 / 3, 1 / 3], [0, 1, 0]],
    ),
    "maximum splits a tie": (lambda x: np.sum(np.maximum(x, 0)), [-1, 0, 1], [0, 0.5, 1]),
    "clip splits its bounds": (lambda x: np.sum(np.clip(x, 0, 1)), [0, 0.5, 2], [0.5, 1, 0]),
    "builtin max favours the first": (lambda x: max(x[0], x[1]), [3, 3], [1, 0]),
    "builtin min favours the first": (lambda x: min(x[0], x[1]), [3, 3], [1, 0]),
    "abs at zero": (lambda x: np.sum(np.abs(x)), [0, -2], [0, -1]),
    "complex abs at zero": (lambda x: np.sum(np.abs(x * 1j)), [0, -2], [0, -1]),
    "hypot at zero": (lambda x: np.hypot(x[0], x[1]), [0, 0], [0, 0]),
    "std of equal values": (lambda x: np.std(x) + np.sum(x), [2, 2], [1, 1]),
    "polynomial at zero": (lambda x: np.sum(x ** np.arange(4)), [0], [1]),
    "zeroth power of zero": (lambda x: np.sum(x**0), [0], [0]),
    "power of zero": (lambda x: np.sum(0.0**x), [2], [0]),
    "root of a Python zero": (lambda x: float(x[0]) ** 0.5, [0], [INF]),
    "product with a zero": (lambda x: np.prod(x), [2, 0, 3], [0, 6, 0]),
    "product with two zeros": (lambda x: np.prod(x), [0, 0, 3], [0, 0, 0]),
    "product that underflows": (lambda x: np.prod(x), [1e-200, 1e-200], [1e-200, 1e-200]),
    "running product with a zero": (lambda x: np.sum(np.cumprod(x)), [2, 0, 3], [1, 8, 0]),
    "running product cut short": (lambda x: np.cumprod(x)[1], [2, 3, INF], [3, 2, 0]),
    "product of an unused row": (
        lambda x: np.prod(x, axis=1)[0],
        [[2, 3], [NAN, 1]],
        [[3, 2], [0, 0]],
    ),
    "max of an unused row": (lambda x: np.max(x, axis=1)[0], [[2, 3], [NAN, 1]], [[0, 1], [0, 0]]),
    "std of an unused row": (
        lambda x: np.std(x, axis=1)[0],
        [[1, 3], [NAN, 1]],
        [[-0.5, 0.5], [0, 0]],
    ),
    "nansum": (lambda x: np.nansum(np.sqrt(x)), [4, -1], [0.25, 0]),
    "nanmean": (lambda x: np.nanmean(x * x), [1, NAN, 3], [1, 0, 3]),
    "nanvar": (lambda x: np.nanvar(x), [1, NAN, 3], [-1, 0, 1]),
    "nanmax": (lambda x: np.nanmax(np.log(x)), [2, -1, 1], [0.5, 0, 0]),
    "nanmedian": (lambda x: np.nanmedian(np.log(x)), [2, -1, 1], [0.25, 0, 0.5]),
    "median beside an infinity": (lambda x: np.median(1 / x), [0, 1, 2], [0, -1, 0]),
    "quantile beside an infinity": (
        lambda x: np.quantile(1 / x, 0.25),
        [0, 1, 2],
        [0, -0.5, -1 / 8],
    ),
    "fmax": (lambda x: np.sum(np.fmax(np.sqrt(x), 1)), [4, -1], [0.25, 0]),
    "nan_to_num": (lambda x: np.sum(np.nan_to_num(np.sqrt(x))), [4, -1], [0.25, 0]),
    "select": (lambda x: np.sum(np.select([x > 0], [np.log(x)])), [2, 0], [0.5, 0]),
    "masked sum": (lambda x: np.sum(np.log(x), where=x > 0), [2, 0], [0.5, 0]),
    "triangle": (lambda x: np.sum(np.tril(np.log(x))), [[1, 0], [2, 4]], [[1, 0], [0.5, 0.25]]),
    "diagonal": (lambda x: np.sum(np.diag(np.log(x))), [[1, 0], [0, 4]], [[1, 0], [0, 0.25]]),
    "delete": (lambda x: np.sum(np.delete(np.log(x), 0)), [0, 2], [0, 0.5]),
    "running sum cut short": (lambda x: np.cumsum(np.log(x))[0], [2, 0], [0.5, 0]),
    "impossible term": (lambda x: np.logaddexp(np.log(x[0] * 0), x[1]), [1, 2], [0, 1]),
    "exp overflows": (lambda x: np.sum(1 / (np.exp(1000 * x) + 1)), [1], [0]),
    "cosh overflows": (lambda x: np.sum(1 / np.cosh(1000 * x)), [1], [0]),
    "sinc at zero": (lambda x: np.sum(np.sinc(x)), [0], [0]),
    "digamma of one": (lambda x: math.lgamma(x[0]), [1], [-np.euler_gamma]),
}


@pytest.mark.parametrize("backend", ["tape", "numpy", "native"])
@pytest.mark.parametrize("name", CASES)
def test_gradient(name, backend):
    function, point, wanted = CASES[name]
    found = tapec.grad(function, backend=backend)(np.array(point, float))
    np.testing.assert_allclose(found, wanted, rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize(
    ("function", "point", "wanted"),
    [
        (lambda x: np.sinc(x), 0.0, -(math.pi**2) / 3),
        (lambda x: x**2, 0.0, 2.0),
        (lambda x: np.sum(x ** np.arange(4)), 0.0, 2.0),
        (lambda x: np.prod(np.array([x, x, 3.0])), 0.0, 6.0),
        (lambda x: np.cumprod(np.array([x, 3.0, x]))[-1], 0.0, 6.0),
        (lambda x: (2 + x) ** x, 0.0, math.log(2) ** 2 + 1),
        (lambda x: math.lgamma(x), 1.0, math.pi**2 / 6),
    ],
)
def test_second_derivative(function, point, wanted):
    assert tapec.grad(tapec.grad(function))(point) == pytest.approx(wanted, rel=1e-12)
