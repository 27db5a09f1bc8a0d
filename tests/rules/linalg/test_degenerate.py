"""Matrices at which the textbook formulas divide by zero, and results that are discarded."""

import numpy as np
import pytest

import tapec
from tests.agreement import differences
from tests.rules.checks import BACKENDS, assert_gradient

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(3, 3))
ROTATION = np.linalg.qr(RNG.normal(size=(3, 3)))[0]
TIED = ROTATION @ np.diag([1.0, 1.0, 3.0]) @ ROTATION.T
RANK_ONE = np.outer([1.0, 2.0, -1.0], [2.0, 0.5, 1.0])
RANK_TWO = np.array([[2.0, 0.0, 1.0], [4.0, 0.0, 2.0], [1.0, 3.0, 5.0]])


def top_projector(a):
    v = np.linalg.eigh(a)[1][:, -1]
    return v @ WEIGHTS @ v


def tied_projector(a):
    v = np.linalg.eigh(a)[1][:, :2]
    return np.sum(WEIGHTS * (v @ v.T))


def polar_factor(a):
    u, _, vh = np.linalg.svd(a)
    return np.sum(WEIGHTS * (u @ vh))


def top_singular_pair(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return s[0] * u[:3, 0] @ WEIGHTS @ vh[0]


def null_projector(a):
    null = np.linalg.svd(a)[2][1:]
    return np.sum(WEIGHTS * (null.T @ null))


def square_root(a):
    w, v = np.linalg.eigh(a)
    return np.sum(WEIGHTS * ((v * np.sqrt(w)) @ v.T))


SMOOTH = {
    "a matrix function at a tie": (square_root, TIED),
    "det at rank two": (lambda a: np.linalg.det(a), RANK_TWO),
    "det at rank one": (lambda a: np.linalg.det(a), RANK_ONE),
    "det of a stack": (lambda a: np.sum(np.linalg.det(a)), np.stack([RANK_TWO, WEIGHTS])),
    "eigenvalues at a tie": (lambda a: np.sum(np.linalg.eigvalsh(a) ** 3), TIED),
    "a vector above a tie": (top_projector, TIED),
    "the plane of a tie": (tied_projector, TIED),
    "polar factor of a rotation": (polar_factor, ROTATION),
    "top pair at rank one": (top_singular_pair, np.vstack([RANK_ONE, np.zeros(3)])),
    "a null space": (null_projector, WEIGHTS[:1]),
    "pinv of the identity": (lambda a: np.sum(WEIGHTS * np.linalg.pinv(a)), np.eye(3)),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_function_has_its_gradient(name, backend):
    assert_gradient(*SMOOTH[name], backend=backend)


@pytest.mark.parametrize("a", [RANK_TWO, RANK_ONE, np.zeros((2, 2))])
def test_the_determinant_has_a_second_derivative_at_singular_matrices(a):
    direction = WEIGHTS[: len(a), : len(a)]
    gradient = tapec.grad(lambda a: np.linalg.det(a))
    assert_gradient(lambda a: np.sum(gradient(a) * direction), a, backend="tape")


@pytest.mark.parametrize("backend", BACKENDS)
def test_unused_columns_of_a_full_svd_leave_the_hessian_alone(backend):
    def cubes(a):
        return np.sum(np.linalg.svd(a)[0][:, :1] ** 3)

    a, direction = WEIGHTS[:, :1], WEIGHTS[:, 1:2]
    gradient = tapec.grad(cubes, backend="tape")
    wanted = differences(lambda a: np.sum(gradient(a) * direction), a)
    found = tapec.hvp(cubes, backend=backend)(a, tangent=direction)
    np.testing.assert_allclose(found, wanted, atol=1e-7, equal_nan=False)


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (lambda a: WEIGHTS[0] @ np.linalg.eigh(a)[1][:, 0], TIED),
        (lambda a: WEIGHTS[1] @ np.linalg.svd(a)[2][-1], WEIGHTS[:1]),
        (lambda a: WEIGHTS[0] @ np.linalg.qr(a, "complete")[0][:, -1], WEIGHTS[:, :1]),
    ],
)
def test_dependence_on_an_arbitrary_basis_gives_nan_and_no_plausible_number(function, a):
    assert np.isnan(tapec.grad(function, backend="tape")(a)).any()


@pytest.mark.parametrize("spectrum", [np.linalg.eigvalsh, np.linalg.svdvals])
def test_a_symmetric_function_of_tied_values_has_its_curvature(spectrum):
    gradient = tapec.grad(lambda a: np.sum(spectrum(a) ** 3), backend="tape")
    assert_gradient(lambda a: np.sum(gradient(a) * WEIGHTS), TIED, backend="tape")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("order", [None, 1, 3, 0.5, np.inf])
def test_a_vector_norm_has_derivative_zero_at_zero(order, backend):
    gradient = tapec.grad(lambda x: np.linalg.norm(x, order), backend=backend)
    np.testing.assert_array_equal(gradient(np.zeros(3)), 0)


@pytest.mark.parametrize("order", ["fro", "nuc", 2, 1])
def test_a_matrix_norm_has_derivative_zero_at_zero(order):
    np.testing.assert_array_equal(
        tapec.grad(lambda a: np.linalg.norm(a, order))(np.zeros((2, 2))), 0
    )


@pytest.mark.parametrize(
    "function", [lambda a: np.linalg.cholesky(a)[2, 1], lambda a: np.linalg.eigh(a)[0][0]]
)
def test_only_the_triangle_that_is_read_has_a_gradient(function):
    a = WEIGHTS @ WEIGHTS.T + np.eye(3) + np.triu(WEIGHTS, 1)
    gradient = tapec.grad(function)(a)
    np.testing.assert_array_equal(np.triu(gradient, 1), 0)
    np.testing.assert_allclose(gradient, differences(function, a), atol=1e-7)


FIRST_OF_A_STACK = {
    "solve": lambda a: np.sum(np.linalg.solve(a, WEIGHTS)[0]),
    "solve with a vector": lambda a: np.sum(np.linalg.solve(a, WEIGHTS[0])[0]),
    "inv": lambda a: np.sum(np.linalg.inv(a)[0]),
    "det": lambda a: np.linalg.det(a)[0],
    "slogdet": lambda a: np.linalg.slogdet(a)[1][0],
    "cholesky": lambda a: np.sum(np.linalg.cholesky(a)[0]),
    "norm": lambda a: np.linalg.norm(a, axis=(1, 2))[0],
    "matmul": lambda a: np.sum((a @ a)[0]),
    "einsum": lambda a: np.sum(np.einsum("bij,bkj->bik", a, a)[0]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", FIRST_OF_A_STACK)
def test_a_discarded_matrix_of_nans_contributes_zero(name, backend):
    function, stack = FIRST_OF_A_STACK[name], np.stack([TIED, np.full((3, 3), np.nan)])
    try:
        function(stack)
    except np.linalg.LinAlgError:  # With MKL, NumPy refuses to factorise it.
        with pytest.raises(np.linalg.LinAlgError):
            tapec.grad(function, backend=backend)(stack)
        return
    gradient = tapec.grad(function, backend=backend)(stack)
    np.testing.assert_allclose(gradient[:1], differences(function, TIED[None]), atol=1e-6)
    np.testing.assert_array_equal(gradient[1], 0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_slogdet_of_a_discarded_singular_matrix_raises_nothing(backend):
    def total(a):
        sign, log = np.linalg.slogdet(a)
        return np.sum(np.where(sign > 0, log, 0.0))

    gradient = tapec.grad(total, backend=backend)(np.stack([TIED, np.zeros((3, 3))]))
    np.testing.assert_allclose(gradient, [np.linalg.inv(TIED), np.zeros((3, 3))], atol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_discarded_column_of_nans_does_not_reach_the_matrix(backend):
    b = np.column_stack([WEIGHTS[0], np.full(3, np.nan)])
    assert_gradient(lambda a: np.sum(np.linalg.solve(a, b)[:, 0]), TIED, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "function",
    [lambda a: np.sum(np.linalg.inv(a)), lambda a: np.sum(np.linalg.cholesky(-a))],
)
def test_numpy_s_own_errors_come_through(function, backend):
    with pytest.raises(np.linalg.LinAlgError):
        tapec.grad(function, backend=backend)(np.ones((2, 2)))
