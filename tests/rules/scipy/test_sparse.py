"""Sparse matrices that meet active values do what SciPy's own do."""

import copy
import operator
import types

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import tapec
from tests.rules.scipy.conformance import POINT, assert_conforms, assert_refused, cases

PLACES = np.array([0, 1, 2, 0, 0, 2]), np.array([0, 1, 2, 1, 0, 0])
DENSE = np.array([[1.0, 2.0, 0.0], [0.0, 3.0, 1.0], [4.0, 0.0, 2.0]])
KINDS = [
    (layout, kind)
    for layout in ("csr", "csc", "coo", "dia", "bsr", "lil", "dok")
    for kind in ("array", "matrix")
]


def assembled(x, layout="csr", kind="array"):
    values = np.concatenate([x, x[:2] ** 2])
    return getattr(sparse, f"coo_{kind}")((values, PLACES)).asformat(layout)


def constant(layout="csr", kind="array"):
    return getattr(sparse, f"{layout}_{kind}")(DENSE)


OPERANDS = {
    "number": lambda x: x[1],
    "vector": lambda x: x[:3],
    "column": lambda x: x[:3, None],
    "dense": lambda x: DENSE + x[0],
    "list": lambda x: [x[0], 2.0, x[1]],
    "misfit": lambda x: x,
    "array": lambda x: assembled(x[::-1]),
    "matrix": lambda x: assembled(x[::-1], "csc", "matrix"),
    "constant": lambda x: constant("coo", "matrix"),
}
FUNCTIONS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "matmul", "truediv")},
    "multiply": lambda a, b: a.multiply(b),
    "dot": lambda a, b: a.dot(b),
}


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("other", OPERANDS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_operator_with_every_operand(name, other, kind):
    function, operand = FUNCTIONS[name], OPERANDS[other]
    if name == "truediv" and other in ("array", "matrix", "constant"):
        assert_refused(lambda x: assembled(x, "csr", kind) / operand(x), "Dividing by a sparse")
        return
    assert_conforms(lambda x: function(assembled(x, "csr", kind), operand(x)))
    assert_conforms(lambda x: function(constant("csr", kind), operand(x)))
    if hasattr(operator, name):
        assert_conforms(lambda x: function(operand(x), assembled(x, "csr", kind)))
        assert_conforms(lambda x: function(operand(x), constant("csr", kind)))


@pytest.mark.parametrize(("layout", "kind"), KINDS)
def test_every_format(layout, kind):
    def program(x):
        a, b = assembled(x, layout, kind), constant(layout, kind)
        results = [a + b, b - a, b * x[0], b / x[1], b @ x[:3], x[:3] @ b, b.dot(x[0]), b @ a]
        results += [a.T, -a, a**2, a.diagonal(-2), a.sum(0), a.mean(axis=1), a.trace(), a.todense()]
        alias, transpose, other = a, a.T, a.tocsc()
        a *= x[0]
        a /= x[1]
        a += b
        return results, a, alias, transpose, other, a.format

    assert_conforms(program)


SUBSCRIPTS = [
    *(1, -1, slice(1, None), [2, 0], np.array([True, False, True]), ..., DENSE > 1, 5),
    *((0, 0), (1, 0), (0, slice(None)), (slice(None, None, -1), 0), (..., 1), (2, [0, 2])),
    *(([0, 0, 2], [0, 1, 0]), np.ix_([2, 0], [0, 0]), (slice(2), [1, 0]), (slice(0), slice(2))),
]


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("index", SUBSCRIPTS, ids=str)
def test_every_subscript(index, kind):
    assert_conforms(lambda x: assembled(x, "csr", kind)[index])


def scale(matrix, factor):
    matrix *= factor


def scaled_by_a_callee(x):
    stiffness = sparse.diags(x).tocsr()
    scale(stiffness, 3.0)
    return stiffness @ x


def scaled_in_a_list(x):
    blocks = [sparse.csr_array(np.outer(x, x))]
    for block in blocks:
        block /= 2.0
    return blocks[0] @ x


def scaled_with_what_shares_its_data(x):
    a = assembled(x)
    relatives = [sparse.csr_matrix(a), a.tocsr(), a.tocoo(copy=False), copy.copy(a), a.T.T]
    strangers = [a.copy(), copy.deepcopy(a), a.tocsr(copy=True), a[:], a.transpose(copy=True)]
    a *= x[2]
    return relatives, strangers


def scaled_after_factoring(x):
    a = assembled(x, "csc")
    factors = linalg.splu(a)
    a *= 2
    return factors.solve(x[:3]), factors.solve(x[1:], trans="T")


def scaled_with_its_values(x):
    values = x**2
    a = sparse.coo_array((values, ([0, 1, 1, 0], [0, 1, 0, 1])))
    a *= x[0]
    return a, values


def built_on_a_buffer(x):
    values, places = np.zeros(3), np.arange(3)
    found = []
    for k in range(2):
        values[:] = x[k : k + 3]
        found.append(sparse.coo_array((values, (places, places))))
        found.append(sparse.csr_array((values, (places, places))))
        found.append(sparse.csr_array((values, [2, 0, 1], [0, 1, 2, 3])).T)
        found.append(sparse.coo_array((values, (places, places)), copy=True))
    return found


def summed_before_its_buffer_changes(x):
    values = x**2
    a = sparse.coo_array((values, ([1, 0, 1, 0], [0, 1, 0, 1])))
    total = a.sum()
    values *= 3
    return total, a


def written_through_its_diagonal(x):
    a = sparse.diags([x, x[1:]], [0, -1])
    below = a.diagonal(-1)
    below *= x[0]
    a *= 2
    return a @ x, below


@pytest.mark.parametrize(
    "program",
    cases(
        written_through_its_diagonal,
        scaled_by_a_callee,
        scaled_in_a_list,
        scaled_with_what_shares_its_data,
        scaled_after_factoring,
        scaled_with_its_values,
        built_on_a_buffer,
        summed_before_its_buffer_changes,
        lambda x: (assembled(x) - constant().astype(np.uint8), assembled(x) - np.uint8(DENSE)),
        lambda x: sparse.coo_array(x),
        lambda x: sparse.csr_matrix(x),
        lambda x: sparse.coo_array(x[:3]) @ DENSE,
        lambda x: DENSE[:2] @ sparse.csr_array(x[:3]),
        lambda x: sparse.coo_array(x) @ x,
        lambda x: assembled(x) @ sparse.coo_array(x[1:]),
        lambda x: (sparse.csr_array(x).T, sparse.csr_array(x).sum(0), sparse.csr_array(x)[1:]),
        lambda x: sparse.coo_array((x, ([3, 1, 1, 0],))),
        lambda x: sparse.csr_array((x, ([0, 1, 1, 0], [0, 1, 0, 1])), (3, 2), complex),
        lambda x: sparse.csr_array(np.outer(x, x) * 3, dtype=int),
        lambda x: sparse.diags([x, 2.0], [0, -2], (4, 5), "lil"),
        lambda x: sparse.diags_array([x, x], offsets=[0, 0]),
        lambda x: (assembled(x).toarray(order="F"), assembled(x).sum(axis=(0, 1))),
        lambda x: (assembled(x).diagonal(1), assembled(x).diagonal(7), assembled(x).mean()),
        lambda x: assembled(x).sum(axis=2),
        lambda x: (
            abs(-assembled(x)),
            assembled(x).power(x[0]),
            assembled(x, "csr", "matrix") ** 0,
        ),
        lambda x: assembled(x).multiply(sparse.csr_array(x[None, :3])),
        lambda x: assembled(x)[:1].multiply(x[:, None]),
        lambda x: sum([assembled(x), assembled(x**2)]),
        lambda x: list(assembled(x, "csr", "matrix")),
        lambda x: (sparse.issparse(assembled(x)), sparse.isspmatrix_csr(assembled(x))),
        lambda x: (hasattr(assembled(x), "todense"), hasattr(assembled(x), "values")),
        lambda x: assembled(x).no_such_thing,
        lambda x: type(assembled(x))(np.outer(x, x)),
        lambda x: bool(assembled(x)),
        lambda x: len(assembled(x)),
        lambda x: np.sum(assembled(x)),
        lambda x: str(assembled(x)),
        lambda x: linalg.spsolve(assembled(x), sparse.csc_array(x[1:, None])),
        lambda x: linalg.spsolve(assembled(x), x),
        lambda x: linalg.splu(assembled(x, "csc") * 0),
        lambda x: linalg.splu(assembled(x, "csc") * (1 + 2j)).solve(x[:3] + 1j, "H"),
        lambda x: linalg.splu(constant("csc")).solve(x[:3], "X"),
        lambda x: [linalg.splu(constant("csc")).solve(x[:3], trans) for trans in "nth"],
        lambda x: linalg.gmres(assembled(x), x[:3, None], rtol=1e-13, M=sparse.diags(x[:3])),
        lambda x: linalg.cg(constant(), np.outer(x[:3], [1.0]).T),
    ),
)
def test_agrees_with_scipy(program):
    assert_conforms(program)


def moved_entries(x):
    rows = np.arange(4)
    a = sparse.coo_array((x, (rows, np.arange(4))))
    rows[0] = 1
    return a


def hidden_by_except(x):
    try:
        return assembled(x).max()
    except Exception:
        return x[0]


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (moved_entries, "arrays that a sparse matrix shares"),
        (lambda x: np.multiply(constant(), x[0]), "if it gives a csr_array"),
        (lambda x: np.dot(x[0], assembled(x)), "the object's own operator"),
        (hidden_by_except, "`max` has no rule"),
        (lambda x: (assembled(x) != 0) @ x[:3], "`__ne__` has no rule"),
        (lambda x: assembled(x).toarray(out=np.zeros((3, 3))), "`out=` has no rule"),
        (lambda x: sparse.coo_array(x.reshape(1, 2, 2)), "more than two axes"),
        (lambda x: linalg.spsolve(constant(), assembled(x)), "sparse matrix of right-hand"),
        (lambda x: assembled(x, "csr", "matrix").todense() * np.ones((3, 3)), "np.matrix"),
        (lambda x: x[0] * (assembled(x, "csr", "matrix").sum(0) == 0).sum(), "`__eq__`"),
    ],
)
def test_refused(program, reason):
    assert_refused(program, reason)


def test_a_matrix_that_outlives_the_call_is_scipy_s_own():
    model = types.SimpleNamespace()

    def loss(x):
        model.stiffness = assembled(x)
        return model.stiffness.sum(), model.stiffness.T

    _, transpose = tapec.grad(loss, has_aux=True)(POINT)
    assert (type(model.stiffness), type(transpose)) == (sparse.csr_array, sparse.csc_array)
    np.testing.assert_array_equal(model.stiffness.data, assembled(POINT).data)
