"""Finds and factorises a Jacobian on plain values, given only its products with vectors.

A large one is looked for as a sparse matrix. Columns that share no row are found by one product,
and a last product with a random vector shows whether any entry was missed.
"""

from __future__ import annotations

import collections
import contextlib
import importlib.util
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime.kernels.solving import Factors, Inverse

Product = Callable[[np.ndarray], np.ndarray]

#: Up to this many columns, a Jacobian is dense.
LARGEST_SMALL = 48
#: A matrix with a greater share of entries is factorised as a dense one.
FULLEST = 0.15


class _Pattern(NamedTuple):
    """Where a matrix has entries, by columns, and a colour for each column."""

    rows: np.ndarray
    columns: np.ndarray
    colours: np.ndarray
    shape: tuple[int, int]


# The latest patterns of any function. Each use is checked, so one that does not fit does no harm.
_recent: collections.deque[_Pattern] = collections.deque(maxlen=4)


class Jacobians:
    """The Jacobians of one function at several points, which mostly have the same pattern."""

    def __init__(self, n: int) -> None:
        self._n, self._is_dense = n, n <= LARGEST_SMALL or not importlib.util.find_spec("scipy")
        self._pattern: _Pattern | None = None

    def found(self, product: Product) -> Any:
        """Return the Jacobian as `if_sparse` does, or else as an array."""
        if (matrix := self.if_sparse(product)) is not None:
            return matrix
        units = (np.arange(self._n) == column for column in range(self._n))
        return np.array([product(unit * 1.0) for unit in units], ndmin=2).T

    def if_sparse(self, product: Product) -> Any:
        """Return the Jacobian as a CSC matrix that stores all of its diagonal, or None."""
        if self._is_dense:
            return None
        n, trial = self._n, np.random.default_rng(0).uniform(1, 2, self._n)
        m = len(wanted := product(trial))
        for pattern in [self._pattern] if self._pattern else list(_recent):
            if pattern.shape == (m, n) and _agrees(
                matrix := _filled(pattern, product), trial, wanted
            ):
                self._pattern = pattern
                return matrix
        if (keys := _discovered(product, trial, wanted)) is None:
            self._is_dense = True
            return None
        earlier = self._pattern.columns * m + self._pattern.rows if self._pattern else keys[:0]
        columns, rows = np.divmod(
            np.unique(np.r_[keys, earlier, np.arange(min(m, n)) * (m + 1)]), m
        )
        self._pattern = _Pattern(rows, columns, _colours(rows, columns, (m, n)), (m, n))
        _recent.appendleft(self._pattern)
        return _filled(self._pattern, product)


def _matrix(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: Any) -> Any:
    from scipy import sparse

    starts = np.searchsorted(columns, np.arange(shape[1] + 1))
    return sparse.csc_array((values, rows, starts), shape)


def _filled(pattern: _Pattern, product: Product) -> Any:
    rows, columns, colours, shape = pattern
    values, owners = np.empty(len(rows)), colours[columns]
    order = np.argsort(owners, kind="stable")
    for colour, own in enumerate(np.split(order, np.cumsum(np.bincount(owners))[:-1])):
        values[own] = product((colours == colour) * 1.0)[rows[own]]
    return _matrix(values, rows, columns, shape)


def _agrees(matrix: Any, trial: np.ndarray, wanted: np.ndarray) -> bool:
    rounding = 1e4 * np.finfo(wanted.dtype).eps * (abs(matrix) @ trial)
    return not np.any(np.abs(matrix @ trial - wanted) > rounding)


def _moduli(n: int) -> Iterator[int]:
    """Yield growing primes while they save products, and then `n`."""
    modulus = 1
    while 12 * modulus < n:
        yield modulus
        larger = itertools.count(modulus * 3 // 2 + 2)
        modulus = next(k for k in larger if all(k % d for d in range(2, math.isqrt(k) + 1)))
    yield n


def _discovered(product: Product, trial: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    """Return `column * rows + row` for each entry, or None if there are too many.

    Each round moves evenly spaced columns at once, and takes off the entries that are known. Where
    just one more reaches a row, moving each column in proportion to its number tells which, and
    moving them at random confirms that.
    """
    m, n = len(wanted), len(trial)
    numbers, keys = np.arange(1.0, n + 1), [np.zeros(0, int)]
    values: list[Any] = [np.zeros(0)]
    known, eps = _matrix(values[0], keys[0], keys[0], (m, n)), np.finfo(wanted.dtype).eps
    for modulus in _moduli(n):
        count, sizes = known.nnz, abs(known)
        for first in range(modulus):
            chosen = np.zeros(n)
            chosen[first::modulus] = 1
            sums, rounding = product(chosen) - known @ chosen, 100 * eps * (sizes @ chosen)
            rows = np.flatnonzero(~(np.abs(sums) <= rounding))
            columns = np.full(len(rows), first)
            if modulus < n and len(rows):
                guesses, checks = (
                    (product(v) - known @ v)[rows] / sums[rows]
                    for v in (chosen * numbers, chosen * trial)
                )
                columns = np.clip(np.rint(np.nan_to_num(guesses)) - 1, 0, n - 1).astype(int)
                allowed = 1e-10 + np.minimum(np.abs(rounding[rows] / sums[rows]), 1e-4)
                is_sure = (np.abs(checks - trial[columns]) < allowed) & (chosen[columns] == 1)
                rows, columns = rows[is_sure], columns[is_sure]
            keys.append(columns * m + rows)
            values.append(sums[rows])
            if (count := count + len(rows)) > FULLEST * m * n:
                return None
        distinct, groups = np.unique(np.concatenate(keys), return_inverse=True)
        keys, values = [distinct], [np.bincount(groups, np.concatenate(values), len(distinct))]
        if _agrees(known := _matrix(values[0], distinct % m, distinct // m, (m, n)), trial, wanted):
            break
    return keys[0]


def _colours(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return a colour for each column, so that no row has two entries of one colour."""
    (m, n), longest = shape, int(np.max(np.bincount(rows)))
    if longest > n // 8:
        return np.arange(n)
    for modulus in range(longest, min(2 * longest, 64) + 1):  # As suits a band or a grid.
        if np.max(np.bincount(rows * modulus + columns % modulus)) == 1:
            return np.arange(n) % modulus
    taken, colours = [0] * m, np.empty(n, int)  # Each row's colours are the bits of an integer.
    for column, own in enumerate(np.split(rows, np.searchsorted(columns, np.arange(1, n)))):
        reached, used = own.tolist(), 0
        for row in reached:
            used |= taken[row]
        free = ~used & (used + 1)
        colours[column] = free.bit_length() - 1
        for row in reached:
            taken[row] |= free
    return colours


class SparseFactors:
    def __init__(self, matrix: Any) -> None:
        from scipy.sparse import linalg

        self._factors, self._is_complex = linalg.splu(matrix), np.iscomplexobj(matrix.data)

    def solve(self, b: Any, transposed: bool) -> Any:
        """The right-hand side may have any axes after its first, and be complex."""
        if np.iscomplexobj(b) and not self._is_complex:
            return self.solve(b.real, transposed) + 1j * self.solve(b.imag, transposed)
        columns = b.reshape(len(b), -1) if b.ndim > 2 else b
        return self._factors.solve(columns, "T" if transposed else "N").reshape(b.shape)


def factorised(matrix: Any) -> Factors | None:
    """Return the factors of what `Jacobians` has found, or None if it is singular."""
    with contextlib.suppress(np.linalg.LinAlgError, RuntimeError):
        return (
            Inverse(np.linalg.inv(matrix))
            if isinstance(matrix, np.ndarray)
            else SparseFactors(matrix)
        )
    return None
