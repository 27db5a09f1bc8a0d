import itertools

import numpy as np
import pytest

from tapec.backends.native.library.linalg import ROUTINES, Status
from tapec_runtime import kernels
from tests.backends.native.library.calling import (
    LAYOUTS,
    call,
    compiled,
    gaps_are_intact,
    inlined,
    laid_out,
)

FORMS = {"unrolled": [0, 1, 2, 3, 6], "lapack": [0, 1, 2, 5, 14, 17, 40, 290], "alone": [14, 40]}
PEERS = {
    "solve": np.linalg.solve,
    "solve_lower": lambda a, b: np.linalg.solve(np.tril(a), b),
    "solve_upper": lambda a, b: np.linalg.solve(np.triu(a), b),
    "inv": np.linalg.inv,
    "cholesky": np.linalg.cholesky,
    "cholesky_cotangent": lambda g, factor: kernels.cholesky_cotangent(np.tril(g), np.tril(factor)),
    "slogdet": lambda a: np.array([np.linalg.slogdet(a)]),
    "det": lambda a: np.array([[np.linalg.det(a)]]),
}


def run(name, form, *operands, layout="rows"):
    """Return the status and the result."""
    n, columns = operands[-1].shape
    shape = {"slogdet": (1, 2), "det": (1, 1)}.get(name, (n, columns))
    result = laid_out(np.full(shape, np.nan), layout)
    if form == "unrolled":
        address = inlined(f"tapec.{name}.{n}x{columns}", ROUTINES[name].parameters).address("entry")
    else:
        address = compiled(f"tapec.{name}.f64", blas=form == "lapack").address(f"tapec.{name}.f64")
    status = call(address, n, columns, *operands, result)
    assert gaps_are_intact(result)
    return status, result


def problem(name, rng, n, columns):
    noise = rng.normal(size=(n, n)) / np.sqrt(n or 1)
    dominant = noise + 5 * np.eye(n)  # Its triangles differ, so reading the wrong one shows.
    if name in ("solve", "inv", "slogdet", "det"):
        dominant = rng.permutation(dominant) * rng.choice([-1, 1], n)
    if name == "cholesky_cotangent":
        return [rng.normal(size=(n, n)), dominant]
    return [dominant, rng.normal(size=(n, columns))] if "solve" in name else [dominant]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ROUTINES)
def test_it_agrees_with_numpy_in_every_layout(name, form):
    rng = np.random.default_rng(0)
    for n, columns in itertools.product(FORMS[form], [1, 3] if "solve" in name else [1]):
        values = problem(name, rng, n, columns)
        expected = PEERS[name](*values)
        for first, last in itertools.product(LAYOUTS if n < 100 else LAYOUTS[:2], repeat=2):
            operands = list(map(laid_out, values, [first, last]))
            status, found = run(name, form, *operands, layout=last)
            assert status == Status.OK
            np.testing.assert_allclose(found, expected, 1e-11, 1e-13, err_msg=f"{n} {first} {last}")
            assert all(map(np.array_equal, operands, values))


SMALL_AND_LARGE = pytest.mark.parametrize(
    ("form", "n"), [("unrolled", 3), ("lapack", 3), ("lapack", 20)]
)


@SMALL_AND_LARGE
def test_degenerate_matrices(form, n):
    a, b = np.diag(np.arange(n) - 1.0), np.ones((n, 1))
    for name in ("solve", "solve_lower", "solve_upper"):
        assert run(name, form, a, b)[0] == Status.DEGENERATE
    for singular in (a, np.full((n, n), 2.0)):
        assert run("inv", form, singular)[0] == Status.DEGENERATE
        assert run("det", form, singular)[1].tolist() == [[0]]
        assert run("slogdet", form, singular)[1].tolist() == [[0, -np.inf]]
    for last in (0.0, -1.0):
        assert run("cholesky", form, np.diag([*[1.0] * (n - 1), last]))[0] == Status.DEGENERATE


@SMALL_AND_LARGE
def test_a_tiny_pivot_is_passed_over(form, n):
    a = np.eye(n)
    a[:2, :2] = [[1e-20, 1], [1, 1]]
    b = np.ones((n, 1))
    b[1] = 2
    np.testing.assert_allclose(run("solve", form, a, b)[1], 1)


@SMALL_AND_LARGE
def test_a_nan_spreads(form, n):
    a = np.eye(n)
    a[1, 0] = np.nan
    for name in ("inv", "det", "slogdet"):
        status, found = run(name, form, a)
        assert status == Status.OK and np.isnan(found).any()


@SMALL_AND_LARGE
@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_a_determinant_survives_extreme_partial_products(form, n, scale):
    a = np.diag([scale, -scale, 1 / scale, *[1.0] * (n - 3)])
    np.testing.assert_allclose(run("det", form, a)[1], -scale, rtol=1e-12)


def test_a_matrix_too_large_to_copy_is_reported():
    huge, result = np.broadcast_to(1.0, (2**29, 2**29)), np.empty((1, 1))
    address = compiled("tapec.det.f64").address("tapec.det.f64")
    assert call(address, len(huge), 1, huge, result) == Status.NO_MEMORY
