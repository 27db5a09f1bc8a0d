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
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.rules.scipy.sparse_proxy import KINDS, Sparse, construct, is_sparse, proxy_of
from tapec_runtime.rules.scipy.triplets import Triplets
from tapec_runtime.samples import ANY, POSITIVE, REAL, case, via
from tapec_runtime.tape.access import peeked

_EXAMPLE = sparse.csr_array(np.array([[2.0, 0.0, 1.0], [0.0, 3.0, 0.0], [-1.0, 0.5, 4.0]]))
_LEGACY = sparse.csc_matrix(_EXAMPLE)
_FACTORS = linalg.splu(_LEGACY)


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
    if np.ndim(x) > 2:
        raise NoRuleError("A sparse matrix has no rule for a product with a stack of matrices.")
    # The compiler cannot run SciPy to learn the result's rank, so reshaping tells it.
    product = sparse_product(x, unchanging(matrix), transposed)
    return np.reshape(product, (len(product), *np.shape(x)[1:]))


def _left(self: Any, other: Any) -> Any:
    if type(other) is Sparse:
        return proxy_of(self) @ other
    return _product(self, as_array(other), False)


def _right(self: Any, other: Any) -> Any:
    return np.transpose(_product(self, np.transpose(as_array(other)), True))


def _is_array(other: Any) -> bool:
    return type(other) is not Sparse and np.ndim(as_array(other)) > 0


def _dot(self: Any, other: Any) -> Any:
    return _left(self, other) if _is_array(other) else proxy_of(self).dot(other)


def _times(self: Any, other: Any) -> Any:
    """For the older classes, `*` with an array is the matrix product."""
    if isinstance(self, sparse.spmatrix) and _is_array(other):
        return _left(self, other)
    return proxy_of(self) * other


def _reflected_times(self: Any, other: Any) -> Any:
    if isinstance(self, sparse.spmatrix) and _is_array(other):
        return _right(self, other)
    return proxy_of(self).__rmul__(other)


def _register(method: str, body: Any, sample: Any, **traits: Any) -> None:
    first, *others = dict.fromkeys(getattr(kind, method) for kind in KINDS)
    composite(first, also=others, samples=[sample], **traits)(body)


def _register_by_proxy(method: str, other: Any) -> None:
    def operate(self: Any, other: Any) -> Any:
        return getattr(proxy_of(self), method)(other)

    sample = via(lambda c: getattr(_EXAMPLE, method)(c * other).sum(), POSITIVE())
    _register(method, operate, sample, needs_tape=True)


_register("__matmul__", _left, via(lambda x: _EXAMPLE @ x, ANY(3, 2)))
_register("dot", _dot, via(lambda x: _EXAMPLE.dot(x), ANY(3)))
_register("__rmatmul__", _right, via(lambda x: x @ _EXAMPLE, ANY(2, 3)))
_register("__mul__", _times, via(lambda x: _LEGACY * x, ANY(3)))
_register("__rmul__", _reflected_times, via(lambda x: x * _LEGACY, ANY(3)))
for _method in ("__add__", "__radd__", "__sub__", "__rsub__", "__truediv__", "multiply"):
    _register_by_proxy(_method, np.arange(1.0, 10.0).reshape(3, 3))


@primitive
def sparse_solution(b: Any, matrix: Any, transposed: bool = False) -> Any:
    return np.reshape(linalg.spsolve(matrix.T if transposed else matrix, b), b.shape)


@linear(sparse_solution, "b", samples=[case(ANY(3, 2), _EXAMPLE, True)])
def _sparse_solution(g: Any, b: Any, matrix: Any, transposed: bool = False) -> Any:
    return np.reshape(sparse_solution(g, matrix, not transposed), np.shape(b))


@composite(linalg.spsolve, samples=[case(_EXAMPLE, ANY(3)), case(_LEGACY, REAL(3, 1))])
def direct_solution(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    if is_sparse(b) and b.shape[1:] not in ((), (1,)):
        raise NoRuleError(
            "spsolve has no rule for a sparse matrix of right-hand sides.", "Pass b.toarray()."
        )
    b = b.toarray() if is_sparse(b) else as_array(b)
    if type(A) is Sparse:
        x = A._now().solve(b)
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
    if trans not in ("N", "T", "H", "n", "t", "h"):
        raise ValueError("trans must be N, T, or H")
    b = np.conj(as_array(rhs)) if trans in "Hh" else as_array(rhs)
    x = np.reshape(factored_solution(b, self, trans not in "Nn"), np.shape(b))
    return np.conj(x) if trans in "Hh" else x


class Factors(Proxy):
    """Stands for the factors of a matrix that carries a derivative. Each solve factors it anew."""

    shape, nnz = described("shape"), described("nnz")

    def __init__(self, original: Any, triplets: Triplets) -> None:
        self._original, self._triplets = original, triplets

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        b = as_array(rhs)
        value = self._original.solve(peeked(b), trans)
        if trans in "Hh":
            return valued(value, np.conj(self._triplets.T.solve(np.conj(b))))
        return valued(value, (self._triplets.T if trans in "Tt" else self._triplets).solve(b))


@composite(
    linalg.splu,
    needs_tape=True,
    samples=[via(lambda k, b: linalg.splu(k * _LEGACY).solve(b, "T"), POSITIVE(), REAL(3))],
)
def _splu(A: Any, permc_spec: Any = None, **options: Any) -> Any:
    A = proxy_of(A) if is_sparse(A) else construct(sparse.csc_array, A)
    triplets = A._now()
    return Factors(linalg.splu(A._original, permc_spec, **options), triplets)
