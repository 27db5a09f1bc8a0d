"""Constant operands of small dtypes, whose own arithmetic would wrap around or lose digits."""

import numpy as np
import pytest
from scipy import integrate, ndimage, signal, special, stats
from scipy.linalg import solve
from scipy.spatial import distance

import tapec
from tests.agreement import assert_agrees, differences

POINT = np.array([0.7, 0.45, 1.3])
LEVELS = np.array([200, 3, 130], np.uint8)
KNOTS = np.array([0, 1, 200], np.uint8)
COUNTS = np.array([4 * 10**9, -5 * 10**9, 3])

PROGRAMS = {
    "power": lambda x: np.sum(LEVELS**x),
    "arctan2": lambda x: np.sum(np.arctan2(99 * x, LEVELS) + np.arctan2(COUNTS, 1e9 * x)),
    "interp": lambda x: np.sum(np.interp(x, KNOTS, LEVELS) + np.interp(x, KNOTS, LEVELS > 9)),
    "gradient": lambda x: np.sum(np.gradient(LEVELS, np.cumsum(x)) + np.gradient(x, KNOTS) ** 2),
    "legval": lambda x: np.sum(np.polynomial.legendre.legval(LEVELS, x)) / 1e4,
    "owens_t": lambda x: np.sum(special.owens_t(KNOTS[::-1] // 12, x)),
    "bessel": lambda x: np.sum(special.jv(KNOTS, x) + special.spherical_jn(KNOTS % 3, x)),
    "xlogy": lambda x: np.sum(special.xlogy(x, LEVELS) + special.pseudo_huber(x, LEVELS)),
    "bernoulli": lambda x: np.sum(stats.bernoulli.logpmf(LEVELS > 9, x / 2)),
    "binom": lambda x: np.sum(stats.binom.logpmf(LEVELS > 9, 5, x / 2)),
    "einsum": lambda x: np.einsum("i,i,i->", LEVELS, LEVELS, x) / 1e4,
    "simpson": lambda x: integrate.simpson(LEVELS, x=np.cumsum(x)),
}


@pytest.mark.parametrize("backend", ["auto", "numpy", "tape"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_differences(name, backend):
    f = PROGRAMS[name]
    assert_agrees(f, backend, POINT)
    _, slope = tapec.jvp(f, backend=backend)(POINT, tangent=POINT)
    assert slope == pytest.approx(differences(f, POINT) @ POINT, rel=1e-7)


def added_at(x, data):
    y = x.copy()
    np.add.at(y, [0, 0, 0], data)
    return y**2


#: NumPy and SciPy compute each of these in double precision, whatever the dtype of `data`.
BESIDE_DOUBLES = {
    "base": lambda x, data: data**x,
    "exponent": lambda x, data: x ** (data / 64),
    "arctan2": lambda x, data: np.arctan2(x, data) + np.arctan2(data, 2 * x),
    "interp": lambda x, data: np.interp(x, np.sort(data), data) + np.interp(data, np.sort(x), x),
    "einsum": lambda x, data: np.einsum("i,j->j", data, x),
    "add.at": added_at,
    "lstsq": lambda x, data: np.linalg.lstsq(np.vander(data, 2).astype(np.float32), x)[0],
    "xlogy": lambda x, data: special.xlogy(x, data),
    "boxcox": lambda x, data: special.boxcox(data, x) + special.boxcox(x, data),
    "betaln": lambda x, data: special.betaln(x, data) + special.gammainc(data, x),
    "jv": lambda x, data: special.jv(data / 64, x),
    "voigt": lambda x, data: special.voigt_profile(x, data, data),
    "solve": lambda x, data: solve((np.diag(data) + 0.1).astype(np.float32), x, assume_a="pos"),
    "cdist": lambda x, data: distance.cdist(x[None], data[None], "cosine"),
    "lfilter": lambda x, data: signal.lfilter(data, [1.0, 0.3], x, zi=x[:2])[1],
    "ndimage": lambda x, data: ndimage.correlate1d(x, data),
}


@pytest.mark.parametrize(
    ("backend", "dtype"), [("numpy", np.float32), ("tape", np.float32), ("tape", np.float16)]
)
@pytest.mark.parametrize("name", BESIDE_DOUBLES)
def test_narrow_floats_cost_a_derivative_no_digits(name, backend, dtype):
    function, data = BESIDE_DOUBLES[name], np.array([0.3, 1.7, 1.1], dtype)

    def f(x):
        return np.sum(function(x, data))

    value, gradient = tapec.value_and_grad(f, backend=backend)(POINT)
    wanted = differences(f, POINT, step=2e-4)
    assert value == pytest.approx(f(POINT), rel=1e-13)
    np.testing.assert_allclose(gradient, wanted, 0, 1e-10 * np.max(np.abs(wanted)))
    slope = tapec.jvp(f, backend=backend)(POINT, tangent=POINT)[1]
    assert slope == pytest.approx(wanted @ POINT, abs=1e-9)
