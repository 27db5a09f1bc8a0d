"""Calls that NumPy and SciPy accept at the edge of a rule: odd dtypes, sizes and spellings."""

import cmath
import collections
import math

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Polynomial, chebyshev
from scipy import fft, linalg, ndimage, signal, special, stats
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial import cKDTree, distance
from scipy.spatial.transform import Rotation

import tapec
from tests.agreement import POINT, assert_agrees

pytestmark = [
    pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning"),
    pytest.mark.parametrize("backend", ["auto", "tape"]),
]

IMAGE = np.arange(12).reshape(3, 4)
WAVE = np.exp(1j * IMAGE)
LINE = np.poly1d([1.0, 2.0])
FIXED = Chebyshev([1.0, 2.0, -1.0])


def folded(y):
    return np.sum(np.real(y * (y + 3) * (1 + 0.7j)))


def tilted(x):
    return x + 0.3j * x[::-1]


def square(x):
    return x[:4].reshape(2, 2)


def divided_at(x):
    y = x.copy()
    np.divide.at(y, [2, 0, 2], tilted(x)[:3])
    return folded(y)


DIFFERENTIATED = {
    "complex steps at one real place": divided_at,
    "unsigned subtrahend": lambda x: folded(np.polysub(x, np.array([2, 2], np.uint8))),
    "negative degrees": lambda x: sum(
        folded(family(np.arange(-4, 2), x / 2))
        for family in (special.eval_legendre, special.eval_chebyt, special.eval_chebyu)
    ),
    "fractional degrees": lambda x: sum(
        folded(family(np.arange(-4, 2) + 0.3, x / 2))
        for family in (special.eval_legendre, special.eval_chebyt, special.eval_chebyu)
    ),
    "zeros of binom": lambda x: folded(
        special.binom((x - POINT)[:2] + 2, np.add((x - POINT)[2:4], [4, -1]))
    ),
    "zeros of beta and poch": lambda x: (
        special.beta(x[0], x[1] + 1.3 - 0.7) + special.poch(x[2] - 0.4, x[3])
    ),
    "a root at zero": lambda x: folded(np.roots([1.0, x[0], -(x[1] ** 2), 0.0]) * x[:3]),
    "segments of one": lambda x: folded(np.hypot.reduceat(x, [0, 1, 2, 4, 5])),
    "density at infinity": lambda x: folded(stats.norm.pdf([np.inf, 1.0], x[1], x[0])),
    "constant series first": lambda x: folded((FIXED**2 * Chebyshev(x) - FIXED + 1)(0.3)),
    "constant series beside": lambda x: folded(
        (FIXED + Chebyshev(x) + (FIXED - Chebyshev(x[:2])))(0.3)
    ),
    "constant poly1d": lambda x: folded(np.polyval((LINE + x[0]) * np.poly1d(x) / x[1], x)),
    "constant poly1d second": lambda x: folded((float(x[0]) - LINE)(x) + (LINE / x[1])(x)),
    "modulus of a small int": lambda x: folded(x * np.abs(np.int8(-128), dtype=float)),
    "spence on its cut": lambda x: folded(special.spence(x + 0j)),
    "complex xlogy": lambda x: folded(special.xlogy(tilted(x), x) + special.xlog1py(1j * x, x)),
    "power below its cut": lambda x: folded((-(x + 0j)) ** x),
    "one length": lambda x: folded(fft.dctn(x, s=4)),
    "broadcast point": lambda x: distance.cityblock(x, x[:1] ** 2),
    "constant rotation": lambda x: folded(Rotation.from_rotvec([1, 2, 1]).apply(x.reshape(2, 3))),
    "correlate2d swapped": lambda x: folded(signal.correlate2d(square(tilted(x)), WAVE, "valid")),
    "int image, float fill": lambda x: folded(signal.convolve2d(IMAGE, square(x), fillvalue=x[0])),
    "int image, float cval": lambda x: folded(
        ndimage.correlate(IMAGE, 1j * square(x), mode="constant", cval=x[0])
    ),
    "complex weights": lambda x: folded(ndimage.correlate(x, WAVE[0])),
    "complex weights, convolved": lambda x: folded(ndimage.convolve(tilted(x), tilted(x)[:3])),
    "complex weights, one axis": lambda x: folded(
        ndimage.correlate1d(x, tilted(x)[:3]) + ndimage.convolve1d(x, tilted(x)[:2])
    ),
    "entropy broadcast": lambda x: folded(stats.entropy(x[:3] ** 2, x.reshape(2, 3) ** 2)),
    "edge order 0": lambda x: folded(np.gradient(x**2, edge_order=0)),
    "real nanvar": lambda x: np.nanvar(tilted(x), dtype=float) + np.nanstd(tilted(x), dtype=float),
    "real var": lambda x: np.var(tilted(x), dtype=float) + np.std(tilted(x), dtype=float),
    "unused complex quotient": lambda x: [float(x[0]) / 2j, float(x[1]) ** 1j, folded(x)][2],
    "joined as complex": lambda x: folded(np.hstack([v * v for v in x if v > 0], dtype=complex)),
    "series with a constant one": lambda x: folded((Chebyshev(x) * FIXED + FIXED)(0.3)),
    "series of a scalar": lambda x: folded(Polynomial(x[0]).integ()(2) + chebyshev.chebint(x[1])),
    "polyfit over ints": lambda x: folded(np.polyfit(np.arange(6), x, 2, full=True)[1]),
    "slope of a constant": lambda x: folded((np.poly1d(x[:1]).deriv() * np.poly1d(x))(x) + x),
    "empty piecewise": lambda x: folded(x) + np.sum(np.piecewise(x[:0], [x[:0] > 0], [np.sin])),
    "fold of a scalar": lambda x: folded(
        np.hypot.reduce(x[0]) * np.subtract.reduce(x[1]) * np.add.reduce(x[2]) * x
    ),
    "axis in a tuple": lambda x: folded(np.add.accumulate(x, (0,)) * np.add.reduceat(x, [1], (0,))),
    "dtype beside an int operand": lambda x: folded(np.ldexp(x, IMAGE[0, 2], dtype=float)),
    "dtype beside an order": lambda x: folded(special.jv(2, x, dtype=complex)),
    "dtype of a modulus": lambda x: folded(np.abs(tilted(x), dtype=float)),
    "dtype of a comparison": lambda x: folded(x * np.greater(x, 0.5, dtype=bool)),
    "dtype of a quotient": lambda x: folded(x * np.floor_divide(x, 0.37, dtype=np.float32)),
    "real product": lambda x: folded(np.cumprod(tilted(x), dtype=float)),
    "real total product": lambda x: np.prod(tilted(x), dtype=float),
    "repeated scalar": lambda x: folded(np.repeat(x[0], 6, axis=0) * x),
    "orders in a list": lambda x: folded(special.kn([0, 1], x[2:4]) * np.ldexp(x[:2], [1, 2])),
    "math of a complex": lambda x: math.sin(tilted(x)[0]) * math.hypot(tilted(x)[1], x[2]),
    "math.log of a complex": lambda x: math.log(tilted(x)[0]) * math.pow(tilted(x)[2], 1.5),
    "math.fabs of a complex": lambda x: math.fabs(tilted(x)[0]) * math.sqrt(tilted(x)[2]),
    "math.modf of a complex": lambda x: math.modf(tilted(x)[0])[0] * math.frexp(tilted(x)[1])[0],
    "math of an eigenvalue": lambda x: math.exp(np.linalg.eigvals(square(x))[0]),
    "math.dist of complexes": lambda x: math.dist(x, tilted(x) ** 2) * math.hypot(*tilted(x)[:3]),
    "nested reals as complex": lambda x: folded(np.array([[v, 1.0] for v in x if v > 0], complex)),
    "integer power on the cut": lambda x: folded(linalg.fractional_matrix_power(np.diag(x), 2)),
    "math.fsum of complexes": lambda x: math.fsum(tilted(x)) ** 2,
    "rect of a complex": lambda x: folded(cmath.rect(tilted(x)[0], tilted(x)[1])),
}

#: These drop an imaginary part, with a warning, at a step that SciPy does not specify.
REAL_ONLY = {
    "norm": lambda x: folded(stats.norm.logcdf(tilted(x))),
    "multivariate": lambda x: folded(stats.multivariate_normal.logpdf(tilted(x), x**2)),
    "multivariate's mean": lambda x: folded(stats.multivariate_normal.logpdf(x**2, tilted(x))),
    "euclidean": lambda x: folded(distance.euclidean(tilted(x), x**2)),
    "cityblock": lambda x: folded(distance.cityblock(tilted(x), x**2)),
    "pdist": lambda x: folded(distance.pdist(tilted(x).reshape(3, 2), "cosine")),
    "tree": lambda x: folded(cKDTree(tilted(x).reshape(3, 2)).query([0.0, 0.0])[0]),
    "grid": lambda x: folded(RegularGridInterpolator([[-3, 0, 3]], x[:3])(tilted(x))),
    "width": lambda x: folded(ndimage.gaussian_filter1d(x, tilted(x)[0])),
    "rotation": lambda x: folded(Rotation.from_rotvec(tilted(x)[:3]).as_matrix()),
    "rotated": lambda x: folded(Rotation.from_rotvec(x[:3]).apply(tilted(x)[:3])),
}

ON_A_BRANCH_CUT = {
    "logm": lambda x: folded(linalg.logm(square(x) + square(x).T - 2 * np.eye(2))),
    "power": lambda x: folded(linalg.fractional_matrix_power(np.diag(x[:2]) + 0.1, 0.3)),
}


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_agrees_with_differences(name, backend):
    assert_agrees(DIFFERENTIATED[name], backend)


@pytest.mark.parametrize("name", REAL_ONLY)
def test_complex_operands_of_real_functions_are_refused(name, backend):
    with pytest.raises(tapec.NoRuleError, match="real"):
        tapec.grad(REAL_ONLY[name], backend=backend)(POINT)


@pytest.mark.parametrize("name", ON_A_BRANCH_CUT)
def test_matrix_functions_on_their_cut_are_refused(name, backend):
    with pytest.raises(tapec.NoRuleError, match="negative real axis"):
        tapec.grad(ON_A_BRANCH_CUT[name], backend=backend)(POINT)


@pytest.mark.parametrize("x", [2.0, -2.0, 0.5, -0.5])
@pytest.mark.parametrize("name", ["asin", "acos", "asinh", "acosh", "atanh", "sqrt", "log"])
def test_along_a_branch_cut(name, x, backend):
    numpys, pythons = getattr(np, name), getattr(cmath, name)

    def f(x):
        return folded(numpys(x[0] + 0j) + 2 * pythons(x[0]) + 3 * numpys(complex(0, x[0])))

    assert_agrees(f, backend, np.array([x]))


def test_a_stack_of_problems_is_refused(backend):
    def f(x):
        return folded(linalg.eigvalsh_tridiagonal(np.outer(x[:3], x[3:]), x[:2]))

    with pytest.raises(tapec.NoRuleError, match="not a stack"):
        tapec.grad(f, backend=backend)(POINT)


def test_running_maximum_in_single_precision(backend):
    def f(x):
        return np.sum(np.fmax.accumulate(x, dtype=np.float32))

    np.testing.assert_array_equal(tapec.grad(f, backend=backend)(POINT), [3, 0, 0, 3, 0, 0])


def test_orthogonalizing_complex_data_is_refused(backend):
    def f(x):
        return folded(fft.idct(tilted(x), orthogonalize=True))

    with pytest.raises(tapec.NoRuleError, match="orthogonalize"):
        tapec.grad(f, backend=backend)(POINT)


def test_a_filter_of_an_array_whose_rank_is_known_only_at_run_time(backend):
    tables = collections.deque([np.arange(10.0).reshape(5, 2) ** 2])

    def f(x):
        scaled = x[0] * tables[0]
        return np.sum(ndimage.uniform_filter1d(scaled, 3, 0) * ndimage.correlate1d(scaled, x, 0))

    assert_agrees(f, backend)


def test_reduceat_has_a_hessian_and_checks_its_indices(backend):
    def f(x, starts):
        return np.sum(np.add.reduceat(x, starts, axis=1) ** 2)

    hessian = tapec.hessian(f, wrt=0, backend=backend)
    found = hessian(np.ones((1, 4)), [0, 3])
    np.testing.assert_allclose(found[0, :, 0], 2 * np.equal.outer([0, 0, 0, 1], [0, 0, 0, 1]))
    for outside in 4, -1:
        with pytest.raises(IndexError):
            hessian(np.ones((1, 4)), [0, outside])
