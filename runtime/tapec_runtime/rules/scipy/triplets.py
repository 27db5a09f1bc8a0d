"""The entries of a sparse matrix as values that carry a derivative, with their rows and columns.

Repeated places add up, and zeros are kept, since their derivatives need not be zero. These are
formulas alone: SciPy has checked the operands, and decides what each operator means.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.rules.substitutes import refusal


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
        if np.all(np.diff(self.places) > 0):
            return self
        places, groups = np.unique(self.places, return_inverse=True)
        return flat(kernels.scatter(self.values, places.shape, groups), places, self.shape)

    def dense(self) -> Any:
        return kernels.scatter(self.values, self.shape, (self.rows, self.columns))

    def row_sums(self) -> Any:
        return kernels.scatter(self.values, self.shape[:1], self.rows)

    def diagonal(self, k: int, length: int) -> Any:
        on = self.columns - self.rows == k
        return kernels.scatter(self.values[on], (length,), np.minimum(self.rows, self.columns)[on])

    def where(self, is_kept: np.ndarray) -> Triplets:
        return Triplets(self.values[is_kept], self.rows[is_kept], self.columns[is_kept], self.shape)

    def with_diagonal(self, k: int, values: Any) -> Triplets:
        rest, rows = self.where(self.columns - self.rows != k), np.arange(len(values)) + max(-k, 0)
        return rest.plus(Triplets(values, rows, rows + k, self.shape))

    def at(self, wanted: np.ndarray) -> Triplets:
        """Return the row of the elements at these positions in the flattened matrix."""
        kept, places = _equal_pairs(self.places, wanted)
        return flat(self.values[kept], places, wanted.shape)

    def block(self, rows: np.ndarray, columns: np.ndarray) -> Triplets:
        """Return the matrix of the elements in these rows and these columns."""
        return self._rows_at(rows).T._rows_at(columns).T

    def _rows_at(self, rows: np.ndarray) -> Triplets:
        numbers, shape = np.arange(len(rows)), (len(rows), self.shape[1])
        if shape == self.shape and np.array_equal(rows, numbers):
            return self
        renumbered = np.full(self.shape[0], -1, np.int32 if len(rows) < 2**31 else np.int64)
        renumbered[rows] = numbers
        if np.array_equal(renumbered[rows], numbers):
            new_rows = renumbered.take(self.rows)
            return Triplets(self.values, new_rows, self.columns, shape).where(new_rows >= 0)
        kept, new_rows = _equal_pairs(self.rows, rows)  # Some row is taken twice.
        return Triplets(self.values[kept], new_rows, self.columns[kept], shape)

    def broadcast(self, shape: tuple[int, int]) -> Triplets:
        if shape == self.shape:
            return self
        pairs = zip(self.shape, shape, strict=True)
        return self.block(*(np.broadcast_to(np.arange(old), new) for old, new in pairs))

    def plus(self, *others: Triplets) -> Triplets:
        parts = [(each.values, each.rows, each.columns) for each in (self, *others)]
        values, rows, columns = (np.concatenate(each) for each in zip(*parts, strict=True))
        return Triplets(values, rows, columns, self.shape)

    def kron(self, other: Triplets) -> Triplets:
        (m, n), values = other.shape, np.ravel(self.values[:, None] * other.values)
        rows = np.add.outer(self.rows.astype(np.int64) * m, other.rows).ravel()
        columns = np.add.outer(self.columns.astype(np.int64) * n, other.columns).ravel()
        return Triplets(values, rows, columns, (self.shape[0] * m, self.shape[1] * n))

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
