"""Sparse Jacobians and Hessians, against formulas and differences."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import tapec
from tests.backends.native.comparison import normal

EVERY = pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
X = 1 + np.arange(8) / 10
INDEX = np.array([3, 3, 0, 7, 5])
BANDED = sparse.diags_array([1.0, 2.0], offsets=[0, 1], shape=(8, 8)).tocsr()


def jacobian(f, *args, **options):
    return tapec.jacobian(f, *args, sparse=True, **options)


def hessian(f, *args, **options):
    return tapec.hessian(f, *args, sparse=True, **options)


def differences(f, x):
    steps = 1e-6 * np.eye(len(x))
    return np.array([np.ravel(f(x + step)) - np.ravel(f(x - step)) for step in steps]).T / 2e-6


def bratu(u):
    return u[:-2] - 2 * u[1:-1] + u[2:] + np.exp(u[1:-1])


def scattered(x):
    total = np.zeros(8)
    np.add.at(total, INDEX, x[:5] ** 2)
    return total


def overwritten(x):
    y = x * x[0]
    y[2:5] = np.sin(x[2:5])
    for i in range(6, 8):
        y[i] = y[i - 2] * x[i]
    return y


def recurrence(x):
    states = [x[0]]
    for value in x[1:]:
        states.append(np.tanh(states[-1] / 2) * value)
    return np.array(states)


FUNCTIONS = {
    "stencil": bratu,
    "gather": lambda x: x[INDEX] * x[INDEX - 1],
    "scatter": scattered,
    "writes": overwritten,
    "recurrence": recurrence,
    "dense row and column": lambda x: np.append(x * x[0], x @ x),
    "cumsum": lambda x: np.cumsum(x**2),
    "roll": lambda x: x * np.roll(x, 1),
    "sums of rows": lambda x: np.sum(x.reshape(4, 2) ** 2, axis=1),
    "product": lambda x: x.reshape(2, 4) @ normal(4, 3),
    "stacked products": lambda x: x.reshape(2, 2, 2) @ x.reshape(2, 2, 2)[:, :, :1],
    "einsum": lambda x: np.einsum("ij,ij->j", x.reshape(2, 4), x.reshape(2, 4)),
    "cross": lambda x: np.cross(x[:3], x[3:6]) @ normal(3, 2),
    "convolve": lambda x: np.convolve(x, [1.0, 2.0], "valid"),
    "sparse matrix": lambda x: BANDED @ x**2,
    "solve": lambda x: np.linalg.solve(x[:4].reshape(2, 2) + np.eye(2), x[4:6]),
    "sort": lambda x: np.sort(-x) ** 2,
    "vmap": lambda x: tapec.vmap(lambda pair: pair[0] / pair[1])(x.reshape(4, 2)),
    "gradient": lambda x: tapec.grad(lambda y: np.sum(np.diff(y) ** 4))(x),
}


@EVERY
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_entries_and_the_pattern_of_a_jacobian(name, backend):
    found, wanted = jacobian(FUNCTIONS[name], backend=backend)(X), differences(FUNCTIONS[name], X)
    assert type(found) is sparse.csr_array and found.has_canonical_format
    assert_allclose(found.toarray(), wanted, atol=1e-7)
    assert found.nnz == np.count_nonzero(np.abs(wanted) > 1e-12)


@EVERY
def test_a_hessian_with_a_dense_row_and_column(backend):
    def arrow(x):
        return x[0] * np.sum(x[1:] ** 3)

    wanted = np.diag(6 * X[0] * X)
    wanted[0], wanted[:, 0], wanted[0, 0] = 3 * X**2, 3 * X**2, 0
    found = hessian(arrow, backend=backend)(X)
    assert_allclose(found.toarray(), wanted)
    assert found.nnz == 21


@EVERY
def test_nests_are_flattened_in_order(backend):
    def f(p, scale):
        return {"a": p["x"] * scale, "b": [p["y"] ** 2, p["n"]]}, "note"

    point = {"x": X[:2], "n": 3, "y": 4.0}
    found, aux = jacobian(f, (0, 1), has_aux=True, backend=backend)(point, 2.0)
    assert_allclose(found.toarray(), [[2, 0, 0, 1], [0, 2, 0, 1.1], [0, 0, 8, 0], [0, 0, 0, 0]])
    assert aux == "note"


@EVERY
def test_an_entry_that_happens_to_be_zero_is_kept(backend):
    matrix = jacobian(lambda x: x[1:] * x[:-1], backend=backend)
    assert matrix(np.zeros(4)).nnz == 6
    assert_array_equal(matrix.sparsity(np.zeros(4)).toarray(), np.eye(3, 4) + np.eye(3, 4, 1) > 0)


@EVERY
def test_the_pattern_follows_sizes_indices_and_branches(backend):
    index = INDEX.copy()

    def f(x, shift):
        picked = x[index - shift]
        return picked * x[1] if x[0] > 0 else picked**2

    matrix = jacobian(f, backend=backend)
    for x, shift, first in (X, 0, 3), (X, 0, 2), (X, 1, 2), (-X, 1, 2), (np.r_[X, 5], 1, 2):
        index[0] = first
        wanted = differences(lambda x, shift=shift: f(x, shift), x)
        assert_allclose(matrix(x, shift).toarray(), wanted, atol=1e-7)
        assert matrix(x, shift).nnz == np.count_nonzero(wanted)


def test_changing_a_result_does_not_change_the_next():
    matrix = jacobian(bratu)
    first = matrix(X)
    first.data[:], first.indices[:] = 0, 0
    first.eliminate_zeros()
    assert_allclose(matrix(X).toarray(), differences(bratu, X), atol=1e-7)


@EVERY
def test_a_shortcut_at_zero_does_not_hide_an_entry(backend):
    def f(x):
        return np.array([x[0] * x[1] if x[0] != 0 else 0.0, x[1]])

    assert_allclose(jacobian(f, backend=backend)(np.array([0.0, 3])).toarray(), [[3, 0], [0, 1]])


@EVERY
def test_a_shortcut_at_the_edge_of_a_domain(backend):
    def f(x):
        if x[1] < 0:
            raise ValueError("negative")
        return np.array([x[0], x[0] * x[1] if x[1] != 0 else 0.0])

    assert_allclose(jacobian(f, backend=backend)(np.array([3.0, 0])).toarray(), [[1, 0], [0, 3]])


@EVERY
def test_effects_happen_once(backend, capsys):
    calls, rng = [], np.random.default_rng(0)

    def f(x, count):
        print("called")
        calls.append(1)
        count += 1
        return np.append(x * rng.normal(size=8), x @ x)

    found = jacobian(f, backend=backend)(X, count := np.zeros(1))
    plain = np.random.default_rng(0)
    assert_allclose(found.toarray(), np.r_[np.diag(plain.normal(size=8)), [2 * X]])
    assert (capsys.readouterr().out, calls, count, rng.random()) == (
        *("called\n", [1], 1),
        plain.random(),
    )


def test_an_object_as_the_argument():
    class Spring:
        def __init__(self):
            self.stiffness, self.lengths = 2.0, X[:2].copy()

    found = jacobian(lambda spring: spring.stiffness * spring.lengths)(Spring())
    assert_allclose(found.toarray(), [[1, 2, 0], [1.1, 0, 2]])


def test_float32_and_empty_matrices():
    assert jacobian(bratu)(X.astype(np.float32)).dtype == np.float32
    assert jacobian(bratu)(X[:2]).shape == (0, 2)
    assert jacobian(np.sum)(X[:0]).shape == (1, 0)
    assert hessian(np.sum)(X).nnz == 0


@EVERY
@pytest.mark.parametrize("dtype", [">f8", "f2"])
def test_dtypes_that_scipy_lacks(backend, dtype):
    found = jacobian(lambda x: x[::-1], backend=backend)(X.astype(dtype))
    assert_array_equal(found.toarray(), np.eye(8)[::-1])


@EVERY
def test_a_list_that_turns_out_empty(backend):
    def f(x, count):
        y = x * x
        y[:count] = [3 * value for value in x[:count]]
        return y

    for count in (0, 2):
        wanted = np.diag(np.where(np.arange(8) < count, 3, 2 * X))
        assert_allclose(jacobian(f, backend=backend)(X, count).toarray(), wanted)
        assert_allclose(tapec.jacobian(f, backend=backend)(X, count), wanted)


def test_a_dense_row_and_column_need_no_dense_matrix():
    x, f = np.linspace(1, 2, 30_000), FUNCTIONS["dense row and column"]
    tracemalloc.start()
    found, (_, most) = jacobian(f)(x), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most < 8 * len(x) ** 2 / 20
    assert_allclose(found @ np.ones(len(x)), np.append(x + x[0], 2 * x.sum()))


def test_local_blocks_serve_a_graph_whose_nodes_have_many_neighbours():
    rng = np.random.default_rng(0)
    ends = np.c_[rng.integers(1000, size=18000), rng.integers(1000, 2000, size=18000)]

    def energy(x):
        total = 0.0
        for i, j in ends:
            total += (x[i] - x[j]) ** 4 / 12
        return total

    matrix, x = hessian(energy), normal(2000)
    for _ in range(2):
        signs = np.tile([1.0, -1.0], len(ends))
        edges = sparse.csr_array((signs, (np.arange(ends.size) // 2, ends.ravel())), (18000, 2000))
        wanted = edges.T @ sparse.diags_array((edges @ x) ** 2) @ edges
        assert abs(matrix(x) - wanted).max() < 1e-10
        assert "by local blocks" in matrix.explain()
        ends[:, 1] = ends[::-1, 1].copy()


def test_what_cannot_be_compiled_goes_to_the_tape():
    def f(x):
        return eval("x[1:] * x[:-1]")

    assert_allclose(jacobian(f)(X).toarray(), differences(f, X), atol=1e-7)
    with pytest.raises(tapec.CompileError, match="eval"):
        jacobian(f, backend="native")(X)


def test_a_newton_loop_under_jit():
    def solve(x):
        for _ in range(20):
            x = x - sparse.linalg.spsolve(jacobian(lambda y: y**2)(x), x**2 - 2)
        return x

    assert_allclose(tapec.jit(solve)(X), np.full(8, np.sqrt(2)))


def test_source_explanation_and_pickle():
    matrix = pickle.loads(pickle.dumps(jacobian(bratu)))
    assert "colours" in matrix.source(X)
    assert matrix.explain(X).startswith("sparse jacobian of bratu")
    assert "6 by 8, with 18 entries. Directions, by colouring: 3 forward" in matrix.explain()
    assert_allclose(matrix(X).toarray(), differences(bratu, X), atol=1e-7)
    assert pickle.loads(pickle.dumps(hessian(np.var)))(X).nnz == 64


def test_mistakes_are_named(tmp_path):
    with pytest.raises(tapec.TapecError, match="must be real"):
        jacobian(bratu)(X + 1j)
    with pytest.raises(tapec.ResultError, match="scalar"):
        hessian(bratu)(X)
    with pytest.raises(tapec.NoRuleError, match="differentiated again"):
        tapec.grad(lambda x: jacobian(bratu)(x).sum())(X)
    with pytest.raises(tapec.ExportError, match="sparse"):
        jacobian(bratu).export(tmp_path / "bratu.py", X)
