"""Large problems get sparse derivatives, where the method takes them."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import tapec

N = 300
TARGET = 1 + np.sin(np.arange(N)) / 2


def bowl(x):
    return np.sum(np.cosh(x - TARGET)) + np.sum(np.diff(x - TARGET) ** 4)


@pytest.fixture
def given(monkeypatch):
    """Collects the keywords that SciPy's `minimize` gets."""
    found, real = {}, optimize.minimize
    monkeypatch.setattr(optimize, "minimize", lambda **named: found.update(named) or real(**named))
    return found


@pytest.mark.parametrize("method", ["Newton-CG", "trust-constr", "trust-exact"])
def test_the_hessian_is_found_as_a_sparse_matrix(method, given):
    assert_allclose(tapec.minimize(bowl, np.zeros(N), method=method).x, TARGET, atol=1e-4)
    matrix = given["hess"](TARGET)
    assert sparse.issparse(matrix) == (method != "trust-exact")
    assert_allclose(matrix @ np.ones(N), 1)


def test_a_dense_hessian_is_never_formed(given):
    tracemalloc.start()
    fit = tapec.minimize(
        lambda x: np.sum((x - 1) ** 2) + (np.mean(x) - 1) ** 4, np.zeros(20_000), method="Newton-CG"
    )
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(fit.x, 1)
    assert "hessp" in given and most < 20_000**2 / 2


def on_circles(x, radius=1.0):
    return x[::2] ** 2 + x[1::2] ** 2 - radius**2


NEAREST = (TARGET.reshape(-1, 2) / np.hypot(TARGET[::2], TARGET[1::2])[:, None]).ravel()
CONSTRAINTS = {
    "object": optimize.NonlinearConstraint(on_circles, 0, 0),
    "dict": {"type": "eq", "fun": on_circles, "args": (1.0,)},
    "nest": {"type": "eq", "fun": lambda x: {"a": on_circles(x[:2]), "b": [on_circles(x[2:])]}},
    "taped": {"type": "eq", "fun": lambda x: eval("on_circles(x)")},
    "with a dense one": [
        {"type": "eq", "fun": on_circles},
        optimize.LinearConstraint(np.ones((1, N)), 0, np.inf),
    ],
}


def distance(x):
    return np.sum((x - TARGET) ** 2)


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_constraints_stay_sparse(name):
    fit = tapec.minimize(distance, TARGET, method="trust-constr", constraints=CONSTRAINTS[name])
    assert_allclose(fit.x, NEAREST, atol=1e-5)
    assert sparse.issparse(fit.jac[0]) and fit.jac[0].nnz <= 2 * N


def test_options_that_need_dense_constraints_get_them():
    options = {"factorization_method": "QRFactorization", "maxiter": 2}
    fit = tapec.minimize(
        distance, TARGET, method="trust-constr", constraints=CONSTRAINTS["dict"], options=options
    )
    assert_allclose(fit.jac[0] @ np.ones(N), 2 * (fit.x[::2] + fit.x[1::2]))
    assert type(fit.jac[0]) is np.ndarray


def test_least_squares_with_a_dense_row_and_column():
    def residuals(p):
        return p["scale"] * p["x"] - TARGET, np.mean(p["x"] - TARGET / 2)

    fit = tapec.least_squares(residuals, {"x": np.ones(N), "scale": 1.0})
    assert_allclose(fit.x["scale"], 2, rtol=1e-5)
    assert fit.jac.nnz == 3 * N


def test_an_implicit_solve_with_a_dense_row_and_column():
    size = 20_000

    def residual(z, b):
        return np.append(z[:-1] + z[-1] - b, np.mean(z[:-1]))

    @tapec.implicit(residual)
    def centred(b):
        return np.append(b - np.mean(b), np.mean(b))

    b = np.linspace(0, 1, size)
    found = tapec.grad(lambda b: np.sum(centred(b)[:-1] ** 2))(b)
    assert_allclose(found, 2 * (b - 0.5), atol=1e-9)
