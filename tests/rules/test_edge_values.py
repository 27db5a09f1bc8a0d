"""Data on which two formulas for one function part: gaps, repeated points, leading zeros."""

import numpy as np
import pytest
import scipy
from scipy import integrate, linalg, ndimage, signal, special
from scipy.spatial import distance

import tapec
from tests.agreement import POINT, assert_agrees

pytestmark = [
    pytest.mark.filterwarnings("ignore:floating point number truncated"),
    pytest.mark.parametrize("backend", ["auto", "tape"]),
]

GAP = np.array([0, 0, np.nan, 0, 0, 0])
LAST_GAP = np.roll(GAP, 3)
CROSS = np.array([[0.0, 1.0, 0.0], [1.0, -4.0, 1.0], [0.0, 1.0, 0.0]])
HOLE = np.pad([[np.nan]], ((1, 4), (1, 4)))
SHAPE = np.array([3, 2])
LEVELS = np.array([[200, 3], [7, 130]], np.uint8)
SPIRAL = np.array([[-1.0, 2.0], [-3.0, -1.0]])
PHASES = np.array([[1, 2j], [0.5j, 1]])


def known(y):
    """Return the sum of the squares of the finite elements, which shows how far a gap spreads."""
    return np.sum(np.where(np.isfinite(y), y, 0) ** 2)


def counted(x):
    counts = np.full(2, 2**60 + 1)
    np.subtract.at(counts, [0, 0], 2**59)
    return x * counts[0]


def added_in_order(x):
    y = 0 * x + 1
    np.add.at(y, [0, 0, 0], np.array([1e30, -1e30, 2.0]))
    return x[1:] * y[0]


PROGRAMS = {
    "gap under a zero weight": lambda x: ndimage.convolve(np.outer(x, x) + HOLE, CROSS),
    "gap under a sobel filter": lambda x: ndimage.sobel(np.outer(x, x) + HOLE),
    "gap in a running mean": lambda x: ndimage.uniform_filter1d(
        np.tile(x, 2) + HOLE.ravel()[:12], 3
    ),
    "weights longer than the data": lambda x: ndimage.correlate(x[:3], x, mode="mirror"),
    "fill at zero": lambda x: ndimage.laplace(x, mode="constant", cval=x[0] - POINT[0]),
    "repeated point": lambda x: integrate.simpson(x[:5], x=np.array([0.0, 1, 2, 2, 3])),
    "repeated last point": lambda x: integrate.simpson(x, x=np.array([0.0, 1, 2, 3, 4, 4])),
    "no step": lambda x: integrate.simpson(x, dx=0.0) + x,
    "a step for each row": lambda x: integrate.simpson(x.reshape(2, 3), dx=x[:2]),
    "fractional orders": lambda x: (
        special.kn(0.5, x**2) / 9 + special.yn(-0.5, x**2) + special.expn(0.5, x**2)
    ),
    "descending knots": lambda x: np.interp([900.0, 600.0], [1000.0, 850, 700, 500], x[:4]),
    "gap in a central difference": lambda x: np.gradient(x + GAP),
    "gap on an even grid": lambda x: np.gradient(x + GAP, np.arange(6.0)),
    "gap in an odd reflection": lambda x: np.pad(x + LAST_GAP, 2, "reflect", reflect_type="odd"),
    "no freedom left": lambda x: np.nan_to_num(np.nanvar(x + GAP, ddof=5), nan=2.0) * x,
    "squares out of range": lambda x: (
        linalg.norm(x * 1e200) / 1e200 + linalg.norm(x * 1e-200) * 1e200
    ),
    "exact end of a progression": lambda x: x * (np.geomspace(x[0], x[3], 4)[-1] == x[3]),
    "remainder with rounding in front": lambda x: (
        np.polydiv([1e12 / 3, 0, x[0]], [49.0, 1])[1][-1] * 1e-9
    ),
    "sums of matrices of coefficients": lambda x: np.polyadd(x.reshape(3, 2), x[:3, None]),
    "polynomial with a leading zero": lambda x: np.poly1d(x - POINT[0])(0.5),
    "selection by number": lambda x: linalg.eigvalsh_tridiagonal(x[:3], x[4:], 2, (0, 1)),
    "alias of a metric": lambda x: distance.pdist(x.reshape(3, 2), "Cheb"),
    "real coefficient, real modes": lambda x: np.abs(
        linalg.solve_continuous_lyapunov(np.array([[-2, 1], [0, -3]]), PHASES * x[:2])
    ),
    "vectorized over small integers": lambda x: np.vectorize(lambda v, n: v * (n * n) / 1e4)(
        x, np.full(6, 200, np.uint8)
    ),
    "shape in an array": lambda x: np.reshape(x, SHAPE).T * CROSS[:2] + np.ndim(x.reshape(SHAPE)),
    "order of a ufunc": lambda x: np.add(x.reshape(2, 3), 1, order="F").ravel("K") * POINT,
    "gap in overlapping blocks": lambda x: signal.oaconvolve(np.r_[np.nan, np.tile(x, 50)], x[:3]),
    "other triangle of a factor": lambda x: linalg.cho_factor(np.outer(x, x) + np.eye(6))[0],
    "chain of small integers": lambda x: np.linalg.multi_dot([LEVELS, LEVELS, x[:2, None]]) / 1e4,
    "integers beyond a double": counted,
    "terms that cancel": added_in_order,
}

REFUSED = {
    "coefficients after a leading zero": (
        lambda x: np.poly1d(x - POINT[0]).coeffs[0],
        "leading zero",
    ),
    "unsigned coefficient": (
        lambda x: linalg.solve_discrete_are(x[:4].reshape(2, 2), LEVELS, np.eye(2), np.eye(2)),
        "does not solve",
    ),
    "chain that overflows": (
        lambda x: np.linalg.multi_dot([x[:4].reshape(2, 2), LEVELS, LEVELS]),
        "overflows",
    ),
    "power of a polynomial": (lambda x: (np.poly1d(x) ** 2)(0.5), "__pow__"),
    "conditions on rows": (
        lambda x: np.piecewise(np.outer(x, x), [x > 0], [np.sin]),
        "shape of x",
    ),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_the_library_and_its_differences(name, backend):
    function = PROGRAMS[name]
    assert_agrees(lambda x: known(function(x)), backend)


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused(name, backend):
    function, reason = REFUSED[name]
    with pytest.raises(tapec.NoRuleError, match=reason):
        tapec.grad(lambda x: known(function(x)), backend=backend)(POINT)


@pytest.mark.skipif(
    np.lib.NumpyVersion(scipy.__version__) >= "1.18.0", reason="SciPy rejects such a denominator"
)
def test_a_leading_zero_of_a_denominator_is_dropped(backend):
    assert_agrees(lambda x: known(signal.lfilter_zi(x[:3], [0.0, 2.0, 0.3])), backend)


def test_a_result_that_fails_its_own_equation_is_refused(backend):
    q = PHASES * POINT[:2]
    solution = linalg.solve_continuous_lyapunov(SPIRAL, q)
    if np.allclose(SPIRAL @ solution + solution @ SPIRAL.T, q):
        pytest.skip("this SciPy solves a complex equation with a real coefficient")

    def f(x):
        return known(np.abs(linalg.solve_continuous_lyapunov(SPIRAL, PHASES * x[:2])))

    with pytest.raises(tapec.NoRuleError, match="does not solve"):
        tapec.grad(f, backend=backend)(POINT)
