"""Constant operands of small integer dtypes, whose own arithmetic would wrap around."""

import numpy as np
import pytest
from scipy import integrate, special, stats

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
    "simpson": lambda x: integrate.simpson(LEVELS, x=np.cumsum(x)),
}


@pytest.mark.parametrize("backend", ["auto", "numpy", "tape"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_differences(name, backend):
    f = PROGRAMS[name]
    assert_agrees(f, backend, POINT)
    _, slope = tapec.jvp(f, backend=backend)(POINT, tangent=POINT)
    assert slope == pytest.approx(differences(f, POINT) @ POINT, rel=1e-7)
