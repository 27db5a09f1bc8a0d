"""`numpy.polynomial` does with active coefficients what it does with plain ones."""

import copy

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Laguerre, Legendre, Polynomial, chebyshev, polynomial

from tests.rules.checks import BACKENDS, assert_gradient
from tests.rules.scipy.conformance import POINT, assert_conforms, assert_refused, cases

FIXED = Legendre([1.0, -2.0, 3.0], [0, 2])


def coefficients_in_a_buffer(x):
    coef = x**2
    series = Chebyshev(coef)
    coef *= 3
    return series(0.3)


def attributes_replaced(x):
    series = Laguerre(x, symbol="t")
    series.domain = np.array([1.0, 3.0])
    series.window[1] = x[2]
    series.coef[0] = x[1] ** 2
    doubled = 2 * series
    doubled.coef = doubled.coef[:2]
    return series(0.3) * doubled(x[0]) * series.degree()


def product_of_zeros(x):
    series = Polynomial(x - POINT)
    return ((series + 1) * (series - 2))(0.5)


def asked_for_its_class(x):
    series = Legendre(x) * Legendre(x) / 2
    answers = isinstance(series, Legendre), isinstance(series, Chebyshev), type(series) is Legendre
    return series(0.3) * (answers[0] + 2 * answers[1] + 4 * answers[2])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "f", [coefficients_in_a_buffer, attributes_replaced, product_of_zeros, asked_for_its_class]
)
def test_gradient(f, backend):
    assert_gradient(f, POINT, backend=backend)


@pytest.mark.parametrize(
    "program",
    cases(
        lambda x: (Legendre(x, [0, 2]) * FIXED - FIXED / x[0] + [1, x[1]]).coef,
        lambda x: (Chebyshev(x, x[:2], [0, x[2]]).integ(2, x[0], x[1]).deriv() ** 2.0)(x),
        lambda x: (len(Polynomial(x)), Polynomial(x).mapparms(), isinstance(Legendre(x), Legendre)),
        lambda x: (copy.deepcopy(Polynomial(x))(2), copy.copy(Polynomial(x))(2)),
        lambda x: Polynomial(x).deriv(7).coef,
        lambda x: Legendre(x, [1, 3], [0, 2]) + FIXED,
        lambda x: Chebyshev(x, [0, 2]) + FIXED,
        lambda x: Polynomial(x) + Polynomial(x, symbol="t"),
        lambda x: Polynomial(x) + np.outer(x, x),
        lambda x: Polynomial(x) / x[:1],
        lambda x: Polynomial(x) / 0,
        lambda x: Polynomial(x) ** 0.5,
        lambda x: Polynomial(np.outer(x, x)),
        lambda x: Polynomial.fit(np.arange(4), x, 2)(x),
        lambda x: polynomial.polyfit(x, x**3, [0, 2]),
        lambda x: chebyshev.chebfit(x, np.outer(x**3, [1, 2]), [3, 1], None, False, x),
        lambda x: polynomial.polyval(x[:2], x.reshape(2, 2), tensor=False),
        lambda x: polynomial.polyval2d(x, x[:1], np.eye(2)),
        lambda x: chebyshev.chebval(np.array([100, 3], np.uint8), x),
        lambda x: polynomial.polyder(x, 2, np.uint8(200)),
        lambda x: chebyshev.chebfit(np.array([0, 90, 140, 250], np.uint8), x, 2),
        lambda x: chebyshev.chebint(x, 0),
        lambda x: chebyshev.chebint(x, 2, [1j]),
        lambda x: chebyshev.chebvander(x.reshape(2, 2), 0),
        lambda x: chebyshev.chebval(x.astype(np.float32) * 0, [1, 2]),
    ),
)
def test_agrees_with_numpy(program):
    assert_conforms(program)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda x: (Polynomial(x) - Polynomial([0, 0, 0, x[3]])).coef[-1], "drops the last"),
        (lambda x: x * (Polynomial(x) == Polynomial(x)), "`__eq__` has no rule"),
        (lambda x: Polynomial(x)(Polynomial(x))(0.5), "series of a series"),
        (lambda x: chebyshev.chebval(np.array([200, 3], np.uint8), x), "wraps around"),
        (lambda x: FIXED(Polynomial(x))(0.5), "series of a series"),
        (lambda x: (Polynomial(x) // Polynomial([1, 2]))(0.5), "`__floordiv__` has no rule"),
    ],
)
def test_refused(program, reason):
    assert_refused(program, reason)
