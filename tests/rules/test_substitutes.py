import numpy as np
import pytest
from scipy import integrate, interpolate, optimize, sparse
from scipy.sparse import linalg

import tapec
from tests.fallback.checks import POINT, check_gradient, programs_in

_PLACES = [0, 1, 1, 0], [0, 2, 1, 1]


def sums_of_a_sparse_matrix(x):
    old, new = sparse.csr_matrix((x, _PLACES)), sparse.csr_array((x, _PLACES))
    rows = np.asarray(old.sum(axis=1)).ravel()
    return rows @ new.sum(-1) * old.sum() + old.sum(0).A1 @ new.sum(0)


def krylov_solver_that_stops_early(x):
    matrix = sparse.diags([-1.0, 3 + x[0] * np.ones(4), -1.0], [-1, 0, 1], (4, 4))
    b = 1 + (x - POINT)  # At the point it is symmetric, so two steps solve it.
    return linalg.cg(matrix, b, rtol=1e-12)[0] @ np.arange(4)


def fixed_quadrature(x):
    return integrate.fixed_quad(lambda t: np.sin(x[0] * t), x[1], x[2])[0]


def cheapest_assignment(x):
    costs = np.reshape(x, (2, 2)) ** 2
    return costs[optimize.linear_sum_assignment(costs)].sum()


@pytest.mark.parametrize("f", programs_in(globals()), ids=lambda f: f.__name__)
def test_agrees_with_differences(f):
    check_gradient(f)


@pytest.mark.parametrize("backend", ["auto", "numpy"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.polynomial.Legendre(x).trim()(0.5),
        lambda x: interpolate.CubicSpline(np.arange(4), x).c.sum(),
        lambda x: sparse.csr_matrix((x, _PLACES)).max(),
        lambda x: np.sum(sparse.csr_matrix((x, _PLACES)).todense() * np.ones((3, 3))),
    ],
)
def test_what_a_substitute_lacks_is_refused(f, backend):
    with pytest.raises(tapec.TapecError):
        tapec.grad(f, backend=backend)(POINT)
