"""Which elements a subscript selects in a sparse matrix. A place is a position in it, flattened."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from tapec_runtime.rules.scipy.triplets import as_matrix
from tapec_runtime.rules.substitutes import refusal

Shape = tuple[int, ...]

_INTEGERS = (int, np.integer)


def place_of(shape: Shape, index: Any) -> int | None:
    """Return the place, if a subscript names one element."""
    if type(index) is not tuple or len(index) != 2 or len(shape) != 2:
        return None
    (i, j), (m, n) = index, shape
    is_element = isinstance(i, _INTEGERS) and isinstance(j, _INTEGERS) and m and n
    return int(i) % m * n + int(j) % n if is_element else None


def block_of(shape: Shape, index: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the rows and the columns, if a subscript selects all their crossings."""
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, sparse.sparray | sparse.spmatrix) for part in parts):
        raise refusal("A sparse index")
    if len(shape) == 2 and (block := _block(parts)):
        down, across = map(_positions, shape, block)
        return down, across
    return None


def places_of(shape: Shape, index: Any) -> np.ndarray:
    if block := block_of(shape, index):
        return np.add.outer(block[0] * shape[1], block[1])
    rows, columns = as_matrix(shape)
    grids = np.broadcast_arrays(np.arange(rows)[:, None], np.arange(columns))
    down, across = (each.reshape(shape)[index] for each in grids)
    return np.asarray(down * columns + across)


def _positions(length: int, part: Any) -> np.ndarray:
    """Return the positions that one part of a subscript selects."""
    if type(part) is slice:
        return np.arange(*part.indices(length))
    chosen = np.ravel(part)
    return (
        np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64) % max(length, 1)
    )


def _block(parts: tuple[Any, ...]) -> tuple[Any, Any] | None:
    """Return the indices of rows and of columns, if a subscript selects all their crossings."""
    parts = tuple(part for part in parts if part is not None)
    if len(parts) < 3 and not any(np.ndim(part) > 1 for part in parts):
        down, across = (slice(None) if part is ... else part for part in (*parts, ..., ...)[:2])
        return (down, across) if slice in (type(down), type(across)) else None
    is_block = len(parts) == 2 and np.shape(parts[0])[1:] == (1,) == np.shape(parts[1])[:-1]
    return (parts[0], parts[1]) if is_block else None
