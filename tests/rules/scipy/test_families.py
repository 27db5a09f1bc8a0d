"""SciPy's rules load only when wanted, and hold where samples do not reach."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import linalg, signal, sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import distance

import tapec
from tests.rules.checks import BACKENDS, assert_gradient

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(3, 3))
DEFINITE = WEIGHTS @ WEIGHTS.T + np.eye(3)


def test_no_part_of_scipy_is_imported_before_the_user_imports_it():
    script = """
import sys
from tapec_runtime.registry import lookup
assert lookup(print) is None and "scipy" not in sys.modules
import scipy.special
assert lookup(scipy.special.erf) and "scipy.stats" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


SMOOTH = {
    "the exponential of zero": (lambda a: np.sum(WEIGHTS * linalg.expm(a)), np.zeros((3, 3))),
    "a huge cotangent": (lambda a: 1e12 * np.sum(WEIGHTS * linalg.expm(a)), WEIGHTS),
    "the root of the identity": (lambda a: np.sum(WEIGHTS * linalg.sqrtm(a)), np.eye(3)),
    "the polar factors of the identity": (
        lambda a: np.sum(WEIGHTS * linalg.polar(a)[1]),
        np.eye(3),
    ),
    "a factor passed on": (
        lambda a: np.sum(linalg.cho_solve(linalg.cho_factor(a), WEIGHTS)),
        DEFINITE,
    ),
    "exchanged rows": (lambda a: np.sum(linalg.lu_solve(linalg.lu_factor(a), WEIGHTS)), WEIGHTS),
    "leave to overwrite": (
        lambda a: np.sum(linalg.solve(1.0 * a, WEIGHTS.copy(), overwrite_a=True, overwrite_b=True)),
        DEFINITE,
    ),
    "a filter before missing data": (
        lambda c: signal.lfilter(c, [1, c[0]], [1.0, 2.0, np.nan])[1],
        [0.5, 0.3],
    ),
    "distances from a missing point": (
        lambda x: np.sum(distance.cdist([[np.nan, 0, 0], [1, 2, 3]], x)[1]),
        WEIGHTS,
    ),
    "each point with itself": (lambda x: np.sum(WEIGHTS * distance.cdist(x, x)), WEIGHTS),
    "the square form": (
        lambda x: np.sum(WEIGHTS * distance.squareform(distance.pdist(x))),
        WEIGHTS,
    ),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", SMOOTH)
def test_gradient(name, backend):
    assert_gradient(*SMOOTH[name], backend=backend)


def test_eigenvectors_have_the_signs_of_scipy_s_driver():
    a = RNG.normal(size=(6, 6))
    _, found = tapec.grad(lambda a: (np.sum(a), linalg.eigh(a)[1]), has_aux=True)(a)
    np.testing.assert_allclose(found, linalg.eigh(a)[1], atol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_scipy_s_check_for_nans_is_kept(backend):
    with pytest.raises(ValueError, match="infs or NaNs"):
        tapec.grad(lambda b: np.sum(linalg.solve(DEFINITE, b)), backend=backend)(np.full(3, np.nan))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia", "lil"])
def test_a_sparse_matrix_counts_as_it_was_at_each_product(layout):
    def loss(x):
        matrix = sparse.diags([1.0, 2.0, 3.0]).asformat(layout)
        first = matrix @ x
        matrix.setdiag([5.0, 7.0, 11.0])
        return np.sum(first + matrix @ x)

    np.testing.assert_allclose(tapec.grad(loss)(np.ones(3)), [6, 9, 14])


STEPS = sparse.diags([-1.0, 1.0], [0, 1], (3, 4), "csr")
FREE = np.array([3, 1, 2])


def assembled(k):
    rows, columns = np.array([0, 1, 2, 0, 0]), np.array([0, 1, 2, 1, 0])
    return sparse.coo_matrix((np.concatenate([k, -k[:1], k[1:2]]), (rows, columns))).tocsr()


def conduction(k):
    return STEPS.T @ sparse.diags(k) @ STEPS


SPARSE = {
    "triplets that repeat": assembled,
    "a product of three": lambda k: conduction(k)[1:, 1:],
    "rows and then columns": lambda k: conduction(k)[FREE][:, FREE],
    "a block": lambda k: conduction(k)[np.ix_(FREE, FREE)],
    "a scaled constant": lambda k: sparse.identity(3) - k[0] * STEPS[:, 1:] / 7 + assembled(k).T,
    "compressed rows": lambda k: sparse.csr_array((k, [2, 0, 1], [0, 1, 2, 3])) * k[1],
    "a dense matrix with a zero": lambda k: sparse.csr_array(DEFINITE * k + np.diag(k[1:] - 2, 1)),
}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("name", SPARSE)
def test_a_sparse_matrix_of_active_values(name):
    def loss(k):
        matrix = SPARSE[name](k)
        return WEIGHTS[0] @ spsolve(matrix, k) + np.sum(WEIGHTS @ matrix * (matrix @ WEIGHTS))

    assert_gradient(loss, [1.0, 2.0, 0.7])
