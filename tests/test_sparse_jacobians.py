"""A Jacobian that is known only by its products is found whole, from few of them."""

import numpy as np
import pytest
from scipy import sparse

from tapec_runtime.jacobians import Jacobians

N = 1500


def band(rng):
    return sparse.diags(
        [rng.normal(size=N - abs(k)) for k in (-40, -1, 0, 1, 40)], [-40, -1, 0, 1, 40]
    )


def scattered(rng):
    places = np.repeat(np.arange(N), 4), rng.integers(0, N, 4 * N)
    return sparse.coo_array((rng.normal(size=4 * N), places), (N, N))


def with_a_dense_column(rng):
    return sparse.hstack([band(rng), rng.normal(size=(N, 1))])


def badly_scaled(rng):
    matrix = sparse.csr_array(band(rng))
    matrix.data *= 10.0 ** rng.integers(-4, 4, matrix.nnz)
    return matrix


def of_ones(rng):
    return sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], (N, N))


@pytest.mark.parametrize("make", [band, scattered, with_a_dense_column, badly_scaled, of_ones])
def test_the_matrix_is_found(make):
    matrix, calls = sparse.csr_array(make(np.random.default_rng(0))), []
    found = Jacobians(matrix.shape[1]).if_sparse(lambda v: calls.append(0) or matrix @ v)
    assert abs(found - matrix).max() == 0
    assert len(calls) < N / 5


def test_a_dense_matrix_is_not_taken_for_a_sparse_one():
    matrix = np.random.default_rng(0).normal(size=(100, 100))
    np.testing.assert_array_equal(Jacobians(100).found(matrix.dot), matrix)
