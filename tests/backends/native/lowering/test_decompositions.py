"""Decompositions, banded solves, filters and `expm` as machine code, beside the libraries."""

import mpmath
import numpy as np
import pytest
from scipy import linalg, signal

import tapec
from tapec_runtime.rules.linalg import degeneracy
from tapec_runtime.rules.scipy import banded, lu, matrix_functions
from tests.backends.native.comparison import agree, in_python, normal, same_on_any_threads
from tests.backends.native.lowering.single_calls import as_machine_code, call, check

TALL_AND_WIDE = [(3, 3), (5, 2), (2, 5), (1, 1), (1, 4), (40, 9), (0, 3), (3, 0)]


def test_symmetric_eigenproblems():
    def calls(n):
        a, stack = normal(n, n), normal(2, 3, n, n)
        return [
            call(np.linalg.eigh, a),
            call(np.linalg.eigh, a.T, "U"),
            call(np.linalg.eigh, a.astype(np.float32)),
            call(np.linalg.eigh, stack),
            call(np.linalg.eigvalsh, stack, UPLO="u"),
            call(np.linalg.eigvalsh, (4 * a).astype(int)),
        ]

    check(*map(calls, [3, 1, 2, 30, 0, 7]))


def test_singular_values_and_qr():
    def calls(shape):
        a, stack = normal(*shape), normal(2, *shape)
        return [
            call(np.linalg.svd, a),
            call(np.linalg.svd, stack, full_matrices=False),
            call(np.linalg.svd, a.astype(np.float32), compute_uv=False),
            call(np.linalg.qr, stack),
            call(np.linalg.qr, a, "r"),
        ]

    check(*map(calls, TALL_AND_WIDE))


def test_banded_solves():
    def calls(n):
        pairs = [(3, 1), (3, 0), (3, 2), (1, 0), (6, 2)]
        return [
            call(banded.banded_solution, normal(count, n) + 1.5, normal(n, *columns), above)
            for count, above in pairs
            for columns in ([], [2])
        ]

    check(*map(calls, [5, 1, 2, 9]))


@pytest.mark.parametrize("lower", [False, True])
def test_definite_bands(lower):
    def calls(diagonal):
        bands = np.ones((2, 5))
        bands[0 if lower else 1] = diagonal
        return [call(banded.definite, bands, lower)]

    check(calls(3.0), calls(1.5), calls(-1.0))


def test_functions_that_are_lowered_from_their_source():
    def calls(n):
        tied = np.sort(np.round(normal(2, n)))
        a, g = normal(2, n, n), normal(3, n, n)[1:] * (np.arange(n) > 0)
        return [
            *(call(f, tied) for f in (degeneracy.ties, degeneracy.near_ties, degeneracy.held)),
            call(degeneracy.near_ties_or_zero, abs(tied).astype(np.float32)),
            call(degeneracy.gaps_at_ties, g, a),
            call(degeneracy.invariance, a + a.mT * [[[1]], [[2]]], g),
            call(degeneracy.small_pivots, np.triu(g), 0.5),
            call(matrix_functions.balance, 1e9 * g, a * [[[0]], [[1]]]),
            call(banded.band_rows, 2, 1, np.int64(n)),
        ]

    check(*map(calls, [3, 1, 6]))


def test_row_exchanges():
    check(*([call(lu.row_order, np.array(p, np.int32), np.int64(4))] for p in ([2, 2, 3, 3], [-1])))


def test_filters():
    def calls(n):
        x, gap = normal(3, n), np.where(np.arange(n) == 1, np.nan, 1.0)
        return [
            call(signal.lfilter, normal(3), np.array([2.0, 0.3]), x[0]),
            call(signal.lfilter, [1.0], [1.0, -0.5, 0.1], x, 0),
            call(signal.lfilter, np.arange(4), 2.0, x * gap, axis=-1),
            call(signal.lfilter, 0.5, np.array([4]), x.T),
        ]

    check(*map(calls, [20, 1, 11, 15]))


def as_found(f, *args):
    return as_machine_code(call(f, *args))(call(f, *args))[0]


@pytest.mark.parametrize(
    ("f", "args", "error", "message"),
    [
        (np.linalg.svd, [np.full((3, 3), np.nan)], np.linalg.LinAlgError, "SVD did not converge"),
        (np.linalg.eigh, [np.ones((2, 3))], np.linalg.LinAlgError, "must be square"),
        (banded.banded_solution, [np.zeros((3, 4)), np.ones(4), 1], linalg.LinAlgError, "singular"),
        (banded.banded_solution, [np.zeros((4, 4)), np.ones(4), 1], linalg.LinAlgError, "singular"),
        (banded.banded_solution, [np.ones((3, 4)), np.ones(5), 1], ValueError, "not compatible"),
        (signal.lfilter, [np.ones(2), np.arange(2.0), np.ones(5)], ValueError, None),
        (signal.lfilter, [np.ones(2), np.ones(1), np.ones(0)], ValueError, "empty"),
    ],
)
def test_errors_are_the_librarys(f, args, error, message):
    for run in (f, lambda *args: as_found(f, *args)):
        with pytest.raises(error, match=message):
            run(*args)


def rates(scale):
    flows = abs(normal(4, 4)) * scale
    return flows - np.diag(flows.sum(axis=1))


EXPONENTS = {
    "zero": np.zeros((3, 3)),
    "single": np.array([[-3.0]]),
    "tiny": 1e-9 * normal(3, 3),
    "ordinary": normal(12, 12),
    "large": 30 * normal(5, 5),
    "rotation": np.array([[0, 200.0], [-200, 0]]),
    "rates": rates(300),
    "far from normal": np.array([[1, 1e8, 0], [0, -1, 0], [1e-12, 0, 2]]),
    "stiff chain": np.array([[-1e10, 0, 0], [1e10, -1, 0], [0, 1, -1e-3]]),
    "equal rates": np.array([[-20.0, 20, 0], [0, -20, 20], [0, 0, -20]]),
    "nilpotent": np.triu(1e30 * np.ones((4, 4)), 1),
    "cancelling": np.array([[-49.0, 24], [-64, 31]]),
}


@pytest.mark.parametrize("a", EXPONENTS.values(), ids=EXPONENTS)
def test_matrix_exponential_is_as_accurate_as_scipys(a):
    with mpmath.workdps(200):
        exact = np.array(mpmath.expm(mpmath.matrix(a)).tolist(), float)
    ours = np.max(abs(as_found(linalg.expm, a) - exact))
    # One rounding may be lucky, so SciPy gets the same problem in four arrangements.
    turns = np.array, np.transpose, np.flip, lambda x: np.flip(x).T
    theirs = max(np.max(abs(linalg.expm(turn(a)) - turn(exact))) for turn in turns)
    assert ours <= 10 * theirs + 1e-14 * np.max(abs(exact))


def test_matrix_exponential_beyond_the_floats():
    diagonal = np.diag([1000.0, -np.inf, 0, 1])
    np.testing.assert_allclose(as_found(linalg.expm, diagonal), np.diag([np.inf, 0, 1, np.e]))
    assert np.isnan(as_found(linalg.expm, np.array([[np.nan, 1], [1, 0]]))).all()


def principal_stresses(a):
    total = 0.0
    for i in range(len(a)):
        found = np.linalg.eigh(a[i] + a[i].T)
        total += found.eigenvalues[0] * found.eigenvectors[0, 0] ** 2
    return total + np.sum(np.linalg.eigvalsh(a)[:, -1])


def rotations(a):
    total = 0.0
    for i in range(len(a)):
        u, s, vh = np.linalg.svd(a[i])
        q, r = np.linalg.qr(a[i])
        total += (u @ vh)[0, 1] * s[0] + q[0, 1] * r[1, 2]
    return total


def propagation(a):
    x = np.ones(3)
    for i in range(len(a)):
        x = linalg.expm(0.3 * a[i]) @ x
    return x @ x


def diffusion(a):
    bands, u = 0.1 * a[:, 0].T + [[0], [2], [0]], a[:, 1, 0]
    for _ in range(5):
        u = linalg.solve_banded((1, 1), bands, np.sin(u), check_finite=False)
    return u @ u


@pytest.mark.parametrize("f", [principal_stresses, rotations, propagation, diffusion])
def test_a_loop_and_its_derivative_stay_in_machine_code(f):
    a = normal(40, 3, 3)
    derivative = agree(f, (a,))
    assert not in_python(derivative)
    same_on_any_threads(derivative, (a,))
    tapec.check_grad(f, a[:3], backend="native")


def test_a_tie_in_a_loop_is_still_noticed():
    def f(a):
        total = 0.0
        for i in range(len(a)):
            w, v = np.linalg.eigh(a[i] + a[i].T)
            total += ((v * np.exp(w)) @ v.T)[0, 1]
        return total

    expected = np.e**2 * np.array([[0, 1.0], [1, 0]])
    found = tapec.grad(f, backend="native")(np.array([np.eye(2)] * 3))
    np.testing.assert_allclose(found, [expected] * 3, atol=1e-6)


def test_a_result_keeps_its_class():
    def f(a):
        return np.linalg.eigh(2 * a + 1), [np.linalg.svd(a * k) for k in range(2)]

    found = tapec.jit(f, backend="native")(a := normal(3, 3))
    assert type(found[0]) is type(f(a)[0])
    np.testing.assert_array_equal(found[1][1].S, np.linalg.svd(a).S)
