"""Sparse matrices that are stored to, joined and solved with do what SciPy's own do."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import tapec
from tests.agreement import differences
from tests.rules.scipy.conformance import POINT, assert_conforms, assert_refused, cases

SPRING = np.array([[1.0, -1.0], [-1.0, 1.0]])
LOAD = np.arange(1.0, 6.0)


def chain(x, kind=sparse.lil_matrix):
    """Springs in a row, each also held to the ground."""
    matrix = kind((5, 5))
    for i in range(4):
        matrix[i : i + 2, i : i + 2] += x[i] * SPRING
    matrix.setdiag(matrix.diagonal() + 0.5)
    return matrix


def by_elements(x, kind):
    matrix = kind((5, 5))
    for i in range(4):
        matrix[i, i] += x[i]
        matrix[i + 1, i] -= x[i] ** 2
        matrix[-1, i] = matrix[i, i] * 2
    matrix[1, 1] = 0
    return matrix


def by_index_arrays(x, kind):
    matrix, nodes = kind((5, 5)), np.array([3, 0])
    matrix[np.ix_(nodes, nodes)] += x.reshape(2, 2)
    matrix[nodes[:, None], [1, 3]] += x[0] * SPRING
    matrix[[1, 2], [2, 4]] = x[:2]
    matrix[4, 1:] = x
    return matrix


def with_boundary_rows(x, kind):
    matrix = kind(chain(x))
    matrix[0, :] = 0
    matrix[:, [0, 4]] = 0
    matrix[0, 0] = matrix[4, 4] = 1
    return matrix, linalg.spsolve(matrix.tocsr(), LOAD)


def with_diagonals(x, kind):
    matrix = kind(np.eye(5))
    matrix.setdiag(x, 1)
    matrix.setdiag(x[0], -2)
    matrix.setdiag(x[:2])
    return matrix


def with_a_sparse_block(x, kind):
    matrix = kind(np.ones((5, 5)))
    matrix[1:, :4] = sparse.diags(x)
    return matrix


def under_another_name(x, kind):
    matrix = kind((2, 2))
    holder = {"matrix": matrix}
    matrix[0, 1] = x[0]
    return holder["matrix"] @ x[:2]


@pytest.mark.parametrize(
    "kind", [sparse.lil_matrix, sparse.lil_array, sparse.dok_matrix, sparse.csr_array]
)
@pytest.mark.parametrize(
    "program",
    [
        chain,
        by_elements,
        by_index_arrays,
        with_boundary_rows,
        with_diagonals,
        with_a_sparse_block,
        under_another_name,
    ],
)
def test_stores(program, kind):
    assert_conforms(lambda x: program(x, kind))


def from_a_loop(x):
    rows, columns, values = [], [], []
    for i in range(4):
        for a, b in np.ndindex(2, 2):
            rows.append(i + a), columns.append(i + b), values.append(x[i] * SPRING[a, b])
    return sparse.coo_matrix((values, (rows, columns))).tocsr()


def into_a_constant_pattern(x):
    matrix = sparse.csr_array(np.eye(4) + np.eye(4, k=1))
    matrix.data[:4] = x
    matrix.data *= x[0]
    return matrix, linalg.spsolve(matrix, x)


def with_new_data(x):
    matrix = chain(x).tocsr()
    matrix.data = np.exp(matrix.data)
    return matrix


def with_a_row_cleared(x):
    matrix = chain(x).tocsr()
    matrix.data[matrix.indptr[1] : matrix.indptr[2]] = 0
    matrix[1, 1] = 1
    matrix.eliminate_zeros()
    return matrix, matrix.nnz


def with_a_zero_that_moves(x):
    matrix = sparse.diags(x - POINT, format="csr")
    matrix.eliminate_zeros()
    return matrix @ x


def stepped(x, factorise):
    solve, u = factorise(sparse.csc_matrix(chain(x))), LOAD
    for _ in range(3):
        u = solve(u * x[0])
    return u


def changed_between_solves(x):
    matrix = chain(x).tocsr()
    first = linalg.spsolve(matrix, LOAD)
    matrix[0, 0] += x[1]
    return first, linalg.spsolve(matrix, LOAD)


def as_operator(x):
    return linalg.LinearOperator((5, 5), lambda v: chain(x).tocsr() @ v + x[0] * v, dtype=float)


def incomplete(matrix):
    return linalg.LinearOperator((5, 5), linalg.spilu(matrix.tocsc()).solve, dtype=float)


TIGHT = {"rtol": 1e-13}
START = {"v0": np.cos(LOAD)}


def modes(x, **options):
    values, vectors = linalg.eigsh(chain(x).tocsc(), 2, **START, **options)
    return values, vectors**2


@pytest.mark.parametrize(
    "program",
    cases(
        from_a_loop,
        into_a_constant_pattern,
        with_new_data,
        with_a_row_cleared,
        with_a_zero_that_moves,
        changed_between_solves,
        lambda x: sparse.kron(sparse.identity(2), chain(x), format="csr"),
        lambda x: sparse.kronsum(chain(x), SPRING),
        lambda x: sparse.bmat([[chain(x), LOAD[:, None]], [LOAD[None] * x[0], None]], "csc"),
        lambda x: (sparse.vstack([chain(x), chain(x**2)]), sparse.hstack([chain(x)] * 2)),
        lambda x: sparse.block_diag([k * SPRING for k in x]),
        lambda x: (sparse.tril(chain(x), -1), chain(x).tocsr().multiply(chain(x).T)),
        lambda x: stepped(x, linalg.factorized),
        lambda x: stepped(x, lambda matrix: linalg.splu(matrix).solve),
        lambda x: linalg.spsolve_triangular(chain(x).tocsr().multiply(np.tri(5)).tocsr(), LOAD),
        lambda x: linalg.cg(chain(x).tocsr(), LOAD, **TIGHT)[0],
        lambda x: linalg.cg(chain(x), LOAD, M=sparse.diags(1 / chain(x).diagonal()), **TIGHT)[0],
        lambda x: linalg.gmres(by_elements(x, sparse.lil_array) + 9 * chain(x), LOAD, **TIGHT)[0],
        lambda x: linalg.bicgstab(chain(x), x[0] * LOAD, M=incomplete(chain(x)), **TIGHT)[0],
        lambda x: linalg.cg(as_operator(x), LOAD, **TIGHT)[0],
        lambda x: linalg.minres(linalg.aslinearoperator(chain(x).tocsr()), LOAD, **TIGHT)[0],
        lambda x: linalg.cg(chain(POINT), (x - POINT)[0] * LOAD, **TIGHT)[0],
        lambda x: modes(x),
        lambda x: modes(x, sigma=0.0, M=sparse.diags(LOAD * x[0], format="csc")),
        lambda x: linalg.eigsh(chain(x).tocsr(), 2, return_eigenvectors=False, **START),
        lambda x: linalg.expm_multiply(-3 * chain(x).tocsc(), LOAD * x[1]),
        lambda x: linalg.expm_multiply(-chain(POINT).tocsc(), LOAD * x[1]),
        lambda x: linalg.eigsh(chain(POINT), 2, sparse.diags(LOAD ** x[0], format="csc"), **START)[
            0
        ],
        lambda x: linalg.expm_multiply(chain(x).tocsc() * 1j, LOAD, 0, x[0], 3),
    ),
)
def test_agrees_with_scipy(program):
    assert_conforms(program)


@pytest.mark.parametrize(
    "program",
    cases(
        lambda x: linalg.spsolve(chain(x).tocsr(), LOAD),
        lambda x: stepped(x, linalg.factorized),
        lambda x: linalg.cg(as_operator(x), LOAD, **TIGHT)[0],
        lambda x: modes(x)[1][0],
    ),
)
def test_second_derivatives(program):
    gradient, v = tapec.grad(lambda x: np.sum(program(x) ** 2)), np.cos(POINT)
    found = tapec.hvp(lambda x: np.sum(program(x) ** 2))(POINT, tangent=v)
    np.testing.assert_allclose(found, differences(lambda x: gradient(x) @ v, POINT), 1e-5, 1e-7)


def test_one_factorisation_serves_every_step_and_both_sweeps(monkeypatch):
    made = []
    gstrf = linalg._dsolve.linsolve._superlu.gstrf
    monkeypatch.setattr(
        linalg._dsolve.linsolve._superlu, "gstrf", lambda *a, **k: made.append(0) or gstrf(*a, **k)
    )

    def by_spsolve(matrix):
        return lambda b: linalg.spsolve(matrix, b)

    for factorise in (linalg.factorized, by_spsolve):
        made.clear()
        tapec.grad(lambda x, factorise=factorise: stepped(x, factorise).sum())(POINT)
        assert len(made) == 1


def into_integers(x):
    matrix = sparse.lil_array((2, 2), dtype=int)
    matrix[0, 0] = x[1]
    return matrix


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (into_integers, "sparse matrix of int"),
        (lambda x: linalg.cg(chain(x), LOAD, maxiter=1)[0], "did not reach"),
        (lambda x: linalg.spilu(chain(x).tocsc()).solve(LOAD), "ncomplete"),
        (lambda x: linalg.eigsh(sparse.diags([1, 2, 3, 4, 4.0]) * x[0], 2)[1], "repeated"),
    ],
)
def test_refused(program, reason):
    assert_refused(program, reason)


SECOND = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], (5, 5), "csr")
SMOOTHED = linalg.factorized((sparse.identity(5) - SECOND).tocsc())


@pytest.mark.parametrize(
    "step",
    [
        lambda u, k: u + k * (SECOND @ u),
        lambda u, k: u + k * SECOND @ u,
        lambda u, k: u - k * SECOND.T.dot(SECOND * u),
        lambda u, k: SMOOTHED(k * u),
    ],
)
def test_a_constant_matrix_in_a_loop_compiles(step):
    def energy(x):
        u = LOAD * x[0]
        for _ in range(9):
            u = step(u, 0.1 * x[1])
        return u @ u

    found = tapec.grad(energy, backend="numpy")(POINT)
    np.testing.assert_allclose(found, differences(energy, POINT), 1e-6, 1e-12)


def test_a_matrix_that_leaves_a_compiled_loop_is_scipy_s_own():
    def energy(x):
        u, kept = LOAD, None
        for _ in range(3):
            u, kept = x[0] * SECOND @ u, SECOND.T
        return u @ u, kept

    found, kept = tapec.grad(energy, has_aux=True)(POINT)
    assert type(kept) is sparse.csc_matrix
    np.testing.assert_allclose(found, differences(lambda x: energy(x)[0], POINT), 1e-6)


def test_a_long_loop_with_active_factors():
    """Each pass adds the same, so the result is a closed form."""

    def total(x):
        matrix = chain(x).tocsc()
        factors, u = linalg.splu(matrix), np.zeros(5)
        for _ in range(3000):
            u = factors.solve(matrix @ u + LOAD)
        return u[0] / 3000

    wanted = differences(lambda x: linalg.spsolve(chain(x).tocsc(), LOAD)[0], POINT)
    np.testing.assert_allclose(tapec.grad(total)(POINT), wanted, 1e-6)
