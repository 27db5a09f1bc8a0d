"""Rules for a constant sparse matrix that meets active values: in a product, a sum or a store."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from scipy import sparse

from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, linear, nondifferentiable
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.scipy.sparse_adoption import adopted
from tapec_runtime.rules.scipy.sparse_proxy import KINDS, Sparse, proxy_of
from tapec_runtime.samples import ANY, POSITIVE, REAL, case, via

_EXAMPLE = sparse.csr_array(np.array([[2.0, 0.0, 1.0], [0.0, 3.0, 0.0], [-1.0, 0.5, 4.0]]))
_LEGACY = sparse.csc_matrix(_EXAMPLE)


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


def applied(matrix: Any, x: Any) -> Any:
    """Return `matrix @ x` in a rule's body, where SciPy's own operator would not follow `x`."""
    is_constant = isinstance(matrix, tuple(KINDS)) and not issubclass(type(matrix), Sparse)
    return _product(matrix, x, False) if is_constant else matrix @ x


def _left(self: Any, other: Any) -> Any:
    if issubclass(type(other), Sparse):
        return proxy_of(self) @ other
    return _product(self, as_array(other), False)


def _right(self: Any, other: Any) -> Any:
    return np.transpose(_product(self, np.transpose(as_array(other)), True))


def _is_array(other: Any) -> bool:
    return not issubclass(type(other), Sparse) and np.ndim(as_array(other)) > 0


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
    first, *others = dict.fromkeys(getattr(kind, method) for kind in KINDS if hasattr(kind, method))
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


def _setitem(self: Any, key: Any, x: Any) -> None:
    adopted(self)[key] = x


def _setdiag(self: Any, values: Any, k: int = 0) -> None:
    adopted(self).setdiag(values, k)


def _with_row(x: Any) -> Any:
    matrix = _EXAMPLE.tolil()
    matrix[1] = x
    return matrix.toarray()


def _with_diagonal(x: Any) -> Any:
    matrix = _EXAMPLE.tolil()
    matrix.setdiag(x, 1)
    return matrix.toarray()


_register("__setitem__", _setitem, via(_with_row, REAL(3)), needs_tape=True)
_register("setdiag", _setdiag, via(_with_diagonal, REAL(2)), needs_tape=True)
