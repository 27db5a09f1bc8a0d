"""A sparse matrix as machine code applies it: three arrays and a shape."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from tapec_runtime import kernels
from tapec_runtime.dispatch import Sealed
from tapec_runtime.rules.scipy.sparse_proxy import KINDS, Sparse, proxy_of
from tapec_runtime.rules.scipy.sparse_solves import Factors, triplet_solution
from tapec_runtime.rules.solving.reports import Unreal
from tapec_runtime.rules.solving.solves import Solve
from tapec_runtime.twins import Twin, twin_for


class Entries(Unreal, Twin):
    """It has the operators with which a right-hand side scales, adds and applies matrices."""

    __array_ufunc__ = None

    def __init__(self, values: Any, rows: Any, columns: Any, shape: Any, is_older: bool) -> None:
        self._values, self._rows, self._columns = values, rows, columns
        self.shape, self._is_older = shape, is_older

    def _holding(self, values: Any) -> Entries:
        return Entries(values, self._rows, self._columns, self.shape, self._is_older)

    @property
    def T(self) -> Entries:
        shape = self.shape[1], self.shape[0]
        return Entries(self._values, self._columns, self._rows, shape, self._is_older)

    def __matmul__(self, other: Any) -> Any:
        if type(other) is Entries or np.ndim(other) not in (1, 2):
            Solve().needs_tape("This product with a sparse matrix")
        x = np.asarray(other)
        if len(x) != self.shape[1]:
            raise ValueError("matmul: dimension mismatch")
        terms = (self._values if x.ndim == 1 else self._values[:, None]) * x[self._columns]
        total = np.zeros((self.shape[0], *x.shape[1:]), terms.dtype)
        np.add.at(total, self._rows, terms)
        return total

    def __rmatmul__(self, other: Any) -> Any:
        return np.transpose(self.T @ np.transpose(other))

    def dot(self, other: Any) -> Any:
        return self @ other

    def __mul__(self, other: Any) -> Any:
        return self @ other if self._is_product_with(other) else self._holding(self._values * other)

    def __rmul__(self, other: Any) -> Any:
        return other @ self if self._is_product_with(other) else self._holding(other * self._values)

    def _is_product_with(self, other: Any) -> bool:
        """For the older classes, `*` with an array is the matrix product."""
        is_product = type(other) is Entries or np.ndim(other) > 0
        if is_product and not self._is_older:
            Solve().needs_tape("An elementwise product with a sparse matrix")
        return is_product

    def __truediv__(self, other: Any) -> Entries:
        if type(other) is Entries or np.ndim(other):
            Solve().needs_tape("This quotient of a sparse matrix")
        return self._holding(self._values * (1.0 / other))

    def __neg__(self) -> Entries:
        return self._holding(-self._values)

    def __add__(self, other: Any) -> Entries:
        if type(other) is not Entries:
            Solve().needs_tape("This sum with a sparse matrix")
        if self.shape[0] != other.shape[0] or self.shape[1] != other.shape[1]:
            raise ValueError("inconsistent shapes")
        return Entries(
            np.concatenate([self._values, other._values]),
            np.concatenate([self._rows, other._rows]),
            np.concatenate([self._columns, other._columns]),
            self.shape,
            self._is_older,
        )

    def __sub__(self, other: Any) -> Entries:
        return self + -other


@twin_for(*KINDS, Sparse)
def _entries(matrix: Any) -> Entries | None:
    if matrix.ndim != 2 or matrix.dtype.kind not in "fc":
        return None
    triplets = proxy_of(matrix)._now()
    rows, columns = triplets.rows.astype(np.int64), triplets.columns.astype(np.int64)
    return Entries(
        triplets.values, rows, columns, matrix.shape, isinstance(matrix, sparse.spmatrix)
    )


class Decomposition(Unreal, Twin):
    """The factors of a matrix that carries a derivative."""

    def __init__(self, values: Any, system: Any) -> None:
        self._values, self._system = values, system

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if trans not in ("N", "T"):
            Solve().needs_tape("This solve")
        b = kernels.cast(np.asarray(rhs), self._values.dtype)
        if np.result_type(b, np.asarray(rhs)) != b.dtype:
            Solve().needs_tape("A solve that SciPy may refuse")
        return triplet_solution(b, self._values, self._system.contents, trans == "T")


@twin_for(Factors)
def _decomposition(factors: Factors) -> Decomposition | None:
    return Decomposition(factors._values, Sealed(factors._system)) if factors._is_exact else None
