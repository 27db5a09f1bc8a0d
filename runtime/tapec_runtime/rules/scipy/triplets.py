"""The entries of a sparse matrix as values that carry a derivative, with their rows and columns.

Repeated places add up, and zeros are kept, since their derivatives need not be zero. These are
formulas alone: SciPy has checked the operands, and decides what each operator means.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tapec_runtime import kernels
from tapec_runtime.dispatch import primitive
from tapec_runtime.registry import adjoint
from tapec_runtime.rules.substitutes import refusal
from tapec_runtime.samples import ANY, POSITIVE, case


@dataclass(frozen=True)
class Triplets:
    """A matrix that never changes. A vector is one row."""

    values: Any
    rows: Any
    columns: Any
    shape: tuple[int, int]

    @staticmethod
    def placed(values: Any, coo: Any) -> Triplets:
        """Return values at the places of the entries of one of SciPy's COO matrices."""
        return Triplets(values, coo.row, coo.col, as_matrix(coo.shape))

    @property
    def places(self) -> np.ndarray:
        """The position of each value in the flattened matrix."""
        return self.rows.astype(np.int64) * self.shape[1] + self.columns

    @property
    def T(self) -> Triplets:
        return Triplets(self.values, self.columns, self.rows, (self.shape[1], self.shape[0]))

    def holding(self, values: Any) -> Triplets:
        return replace(self, values=values)

    def reshaped(self, shape: tuple[int, ...]) -> Triplets:
        shape = as_matrix(shape)
        return self if shape == self.shape else flat(self.values, self.places, shape)

    def merged(self) -> Triplets:
        """Return the same matrix with no place repeated."""
        places, groups = np.unique(self.places, return_inverse=True)
        return flat(kernels.scatter(self.values, places.shape, groups), places, self.shape)

    def dense(self) -> Any:
        return kernels.scatter(self.values, self.shape, (self.rows, self.columns))

    def row_sums(self) -> Any:
        return kernels.scatter(self.values, self.shape[:1], self.rows)

    def diagonal(self, k: int, length: int) -> Any:
        on = self.columns - self.rows == k
        return kernels.scatter(self.values[on], (length,), np.minimum(self.rows, self.columns)[on])

    def with_diagonal(self, k: int, values: Any) -> Triplets:
        off, rows = self.columns - self.rows != k, np.arange(len(values)) + max(-k, 0)
        rest = Triplets(self.values[off], self.rows[off], self.columns[off], self.shape)
        return rest.plus(Triplets(values, rows, rows + k, self.shape))

    def at(self, rows: Any, columns: Any) -> Triplets:
        """Return the row of the elements at these pairs of indices."""
        wanted = np.ravel(rows * self.shape[1] + columns)
        kept, places = _equal_pairs(self.places, wanted)
        return flat(self.values[kept], places, wanted.shape)

    def block(self, rows: Any, columns: Any) -> Triplets:
        """Return the matrix of the elements in these rows and these columns."""
        kept, new_rows = _equal_pairs(self.rows, rows)
        both, new_columns = _equal_pairs(self.columns[kept], columns)
        shape = len(rows), len(columns)
        return Triplets(self.values[kept[both]], new_rows[both], new_columns, shape)

    def broadcast(self, shape: tuple[int, int]) -> Triplets:
        if shape == self.shape:
            return self
        pairs = zip(self.shape, shape, strict=True)
        return self.block(*(np.broadcast_to(np.arange(old), new) for old, new in pairs))

    def plus(self, other: Triplets) -> Triplets:
        values = np.concatenate([self.values, other.values])
        rows, columns = np.r_[self.rows, other.rows], np.r_[self.columns, other.columns]
        return Triplets(values, rows, columns, self.shape)

    def times(self, other: Any) -> Triplets:
        """Return the elementwise product with triplets, an array or a number."""
        if not isinstance(other, Triplets) and np.ndim(other) == 0:
            return self.holding(self.values * other)
        shape = as_matrix(np.broadcast_shapes(self.shape, other.shape))
        own = self.broadcast(shape)
        if not isinstance(other, Triplets):
            rows, columns = as_matrix(other.shape)
            factors = np.reshape(other, (rows, columns))[own.rows % rows, own.columns % columns]
            return own.holding(own.values * factors)
        other = other.broadcast(shape)
        left, right = _equal_pairs(own.places, other.places)
        return flat(own.values[left] * other.values[right], own.places[left], shape)

    def dot(self, other: Any) -> Any:
        """Return the matrix product with triplets, a dense matrix or a dense vector."""
        if isinstance(other, Triplets):
            left, right = _equal_pairs(self.columns, other.rows)
            values, shape = self.values[left] * other.values[right], (self.shape[0], other.shape[1])
            return Triplets(values, self.rows[left], other.columns[right], shape)
        terms = (self.values if other.ndim == 1 else self.values[:, None]) * other[self.columns]
        return kernels.scatter(terms, (self.shape[0], *other.shape[1:]), self.rows)

    def solve(self, b: Any) -> Any:
        if self.shape != (len(b), len(b)):
            raise ValueError("matrix - rhs dimension mismatch")
        return triplet_solution(self.values, b, self.rows, self.columns)


def as_matrix(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) > 2:
        raise refusal("A sparse array with more than two axes")
    rows, columns = (1, 1, *shape)[-2:]
    return rows, columns


def flat(values: Any, places: Any, shape: tuple[int, ...]) -> Triplets:
    """Return values at positions in the flattened matrix."""
    shape = as_matrix(shape)
    rows, columns = np.divmod(places, max(shape[1], 1))
    return Triplets(values, rows, columns, shape)


def _equal_pairs(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every pair of places `i`, `j` at which `left[i] == right[j]`."""
    order = np.argsort(right, kind="stable")
    starts = np.searchsorted(right[order], left)
    counts = np.searchsorted(right[order], left, "right") - starts
    places = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return np.repeat(np.arange(len(left)), counts), order[places]


@primitive
def triplet_solution(values: Any, b: Any, rows: Any, columns: Any) -> Any:
    matrix = sparse.csc_matrix((values, (rows, columns)), (len(b), len(b)))
    return np.reshape(linalg.spsolve(matrix, b), b.shape)


_ROWS, _COLUMNS = np.array([0, 1, 0, 0]), np.array([0, 1, 1, 0])


@adjoint(triplet_solution, "values", "b", samples=[case(POSITIVE(4), ANY(2, 3), _ROWS, _COLUMNS)])
def _triplet_solution(g: Any, ans: Any, values: Any, b: Any, rows: Any, columns: Any) -> Any:
    db = triplet_solution(values, g, columns, rows)
    terms = db[rows] * ans[columns]
    return -(terms if np.ndim(b) == 1 else np.sum(terms, axis=1)), db
