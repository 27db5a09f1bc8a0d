"""Rules for a constant sparse matrix that multiplies, or is solved against, an active array."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, linear, nondifferentiable
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.scipy.triplets import Triplets, is_sparse
from tapec_runtime.rules.substitutes import Substitute
from tapec_runtime.samples import ANY, POSITIVE, REAL, case, via

_EXAMPLE = sparse.csr_array(np.array([[2.0, 0.0, 1.0], [0.0, 3.0, 0.0], [-1.0, 0.5, 4.0]]))
_LEGACY = sparse.csc_matrix(_EXAMPLE)
_FACTORS = linalg.splu(_LEGACY)
_KINDS = [
    getattr(sparse, f"{layout}_{kind}")
    for layout in ("csr", "csc", "coo", "dia", "bsr", "lil", "dok")
    for kind in ("array", "matrix")
]


# The latest copy of each living matrix, by its `id`.
_copies: dict[int, Any] = {}


@nondifferentiable
def unchanging(matrix: Any) -> Any:
    """Return a copy for the backward sweep, which calls share until the user changes the matrix."""
    if matrix.ndim != 2:
        raise NoRuleError("A sparse array that meets an active value must be a matrix.")
    now = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
    earlier = _copies.get(id(matrix))
    if earlier is None:
        weakref.finalize(matrix, _copies.pop, id(matrix), None)
    elif earlier.shape == now.shape and all(
        np.array_equal(getattr(earlier, part), getattr(now, part))
        for part in ("data", "indices", "indptr")
    ):
        return earlier
    copy = _copies[id(matrix)] = now.copy()
    return copy


@primitive
def sparse_product(x: Any, matrix: Any, transposed: bool = False) -> Any:
    """Return `matrix @ x`, or `matrix.T @ x`."""
    return (matrix.T if transposed else matrix) @ x


@linear(sparse_product, "x", samples=[case(ANY(3), _EXAMPLE[:2]), case(ANY(3, 2), _LEGACY, True)])
def _sparse_product(g: Any, x: Any, matrix: Any, transposed: bool = False) -> Any:
    return np.reshape(sparse_product(g, matrix, not transposed), np.shape(x))


def _product(matrix: Any, x: Any, transposed: bool) -> Any:
    # The compiler cannot run SciPy to learn the result's rank, so reshaping tells it.
    product = sparse_product(x, unchanging(matrix), transposed)
    return np.reshape(product, (len(product), *np.shape(x)[1:]))


def _left(self: Any, other: Any) -> Any:
    if isinstance(other, Triplets):
        return Triplets.of(self) @ other
    return _product(self, as_array(other), False)


def _right(self: Any, other: Any) -> Any:
    return np.transpose(_product(self, np.transpose(as_array(other)), True))


def _is_array(other: Any) -> bool:
    return not isinstance(other, Triplets) and np.ndim(as_array(other)) > 0


def _times(self: Any, other: Any) -> Any:
    """For the older classes, `*` with an array is the matrix product."""
    if isinstance(self, sparse.spmatrix) and _is_array(other):
        return _left(self, other)
    return Triplets.of(self) * other


def _reflected_times(self: Any, other: Any) -> Any:
    if isinstance(self, sparse.spmatrix) and _is_array(other):
        return _right(self, other)
    return Triplets.of(self).__rmul__(other)


def _over(self: Any, other: Any) -> Any:
    return Triplets.of(self) / other


def _register(method: str, body: Any, *samples: Any) -> None:
    first, *others = dict.fromkeys(getattr(kind, method) for kind in _KINDS)
    composite(first, also=others, samples=samples)(body)


_register("__matmul__", _left, via(lambda x: _EXAMPLE @ x, ANY(3, 2)))
_register("dot", _left, via(lambda x: _EXAMPLE.dot(x), ANY(3)))
_register("__rmatmul__", _right, via(lambda x: x @ _EXAMPLE, ANY(2, 3)))
_register("__mul__", _times, via(lambda x: _LEGACY * x, ANY(3)))
_register("__rmul__", _reflected_times, via(lambda x: x * _LEGACY, ANY(3)))
_register("__truediv__", _over, via(lambda c: (_EXAMPLE / c).toarray(), POSITIVE()))


@primitive
def sparse_solution(b: Any, matrix: Any, transposed: bool = False) -> Any:
    return np.reshape(linalg.spsolve(matrix.T if transposed else matrix, b), b.shape)


@linear(sparse_solution, "b", samples=[case(ANY(3, 2), _EXAMPLE, True)])
def _sparse_solution(g: Any, b: Any, matrix: Any, transposed: bool = False) -> Any:
    return np.reshape(sparse_solution(g, matrix, not transposed), np.shape(b))


@composite(linalg.spsolve, samples=[case(_EXAMPLE, ANY(3)), case(_LEGACY, REAL(3, 1))])
def direct_solution(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    b = as_array(b)
    if isinstance(A, Triplets):
        x = A.solve(b)
    elif is_sparse(A):
        x = np.reshape(sparse_solution(b, unchanging(A)), np.shape(b))
    else:
        x = np.linalg.solve(as_array(A), b)
    return x[:, 0] if np.ndim(b) == 2 and np.shape(b)[1] == 1 else x


@primitive
def factored_solution(b: Any, factors: Any, transposed: bool) -> Any:
    return factors.solve(b, "T" if transposed else "N")


@linear(factored_solution, "b", samples=[case(REAL(3, 2), _FACTORS, True)])
def _factored_solution(g: Any, b: Any, factors: Any, transposed: bool) -> Any:
    return np.reshape(factored_solution(g, factors, not transposed), np.shape(b))


@composite(linalg.SuperLU.solve, samples=[via(lambda b: _FACTORS.solve(b), REAL(3))])
def _solve(self: Any, rhs: Any, trans: str = "N") -> Any:
    b = np.conj(as_array(rhs)) if trans == "H" else as_array(rhs)
    x = np.reshape(factored_solution(b, self, trans != "N"), np.shape(b))
    return np.conj(x) if trans == "H" else x


class Factors(Substitute):
    """Stands for the factors of a matrix that carries a derivative. Each solve factors it anew."""

    def __init__(self, matrix: Triplets) -> None:
        self._matrix, self.shape = matrix, matrix.shape

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if trans == "H":
            return np.conj(self.solve(np.conj(as_array(rhs)), "T"))
        return (self._matrix.T if trans == "T" else self._matrix).solve(as_array(rhs))


@composite(
    linalg.splu,
    needs_tape=True,
    samples=[via(lambda k, b: linalg.splu(k * _LEGACY).solve(b, "T"), POSITIVE(), REAL(3))],
)
def _splu(A: Any, permc_spec: Any = None) -> Any:
    return Factors(A if isinstance(A, Triplets) else sparse.csc_array(A))
