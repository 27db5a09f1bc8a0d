"""The matrix kernels against dense formulas, at sizes on both sides of their block size."""

import numpy as np
import pytest

from tapec_runtime import kernels
from tapec_runtime.rules.products import matmul_b

SIZES = [1, 48, 49, 130]


def random(rng, shape, dtype):
    values = rng.normal(size=shape)
    return values + 1j * rng.normal(size=shape) if dtype is complex else values


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("n", SIZES)
def test_solve_triangular_reads_one_triangle(n, lower):
    rng = np.random.default_rng(n)
    a = random(rng, (2, n, n), complex) + n * np.eye(n)
    triangle = np.tril(a) if lower else np.triu(a)
    spoiled = np.where(triangle == 0, np.nan, a)
    for b in (rng.normal(size=n), rng.normal(size=(n, 3))):
        found = kernels.solve_triangular(spoiled, b, lower)
        np.testing.assert_allclose(found, np.linalg.solve(triangle, b), atol=1e-13, equal_nan=False)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("n", SIZES)
def test_cholesky_cotangent_gives_the_slope_along_a_direction(n, dtype):
    rng = np.random.default_rng(n)
    root, g, direction = random(rng, (3, 2, n, n), dtype)
    a = root @ root.mT.conj() + n * np.eye(n)
    ahead, behind = (np.linalg.cholesky(a + step * direction) for step in (1e-5, -1e-5))
    found = kernels.cholesky_cotangent(g, np.linalg.cholesky(a))
    wanted = np.sum(g * (ahead - behind)).real / 2e-5
    assert np.sum(found * direction).real == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize("rank", [0, 2, 3, 4])
def test_cofactors_are_signed_minors(rank):
    rng = np.random.default_rng(rank)
    a = random(rng, (4, 4), complex)
    a[rank:] = 0
    minors = [
        [(-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) for j in range(4)]
        for i in range(4)
    ]
    np.testing.assert_allclose(kernels.cofactors(a), minors, atol=1e-12)


def test_absorbing_drops_only_the_terms_whose_cotangent_is_zero():
    a = np.array([[1.0, 2.0, 3.0], [np.nan, np.inf, 5.0], [4.0, 7.0, np.nan]])
    found = kernels.absorbing(matmul_b, np.array([2.0, 0.0, 1.0]), a, np.ones(3))
    np.testing.assert_array_equal(found, [6.0, 11.0, np.nan])
