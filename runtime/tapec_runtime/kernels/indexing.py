"""Kernels for the adjoints of reading and storing by index."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import EscapeError

_BASIC = (int, np.integer, slice, type(None), type(Ellipsis))
UNORDERED_STORE = (
    "This store names an element more than once, through a transposed or reversed index array. "
    "NumPy does not define which value it keeps. Index with np.ascontiguousarray of that array."
)


def is_basic(index: Any) -> bool:
    """Tell whether an index selects a view or one element, and so repeats nothing."""
    parts = index if isinstance(index, tuple) else (index,)
    return all(isinstance(part, _BASIC) and not isinstance(part, bool) for part in parts)


def is_mask(index: Any) -> bool:
    """Tell whether an index is one array of bools, which repeats nothing either."""
    return type(index) is np.ndarray and index.dtype == bool


@primitive
def scatter(g: Any, shape: tuple[int, ...], index: Any) -> Any:
    """Return zeros of `shape` with `g` added at `index`: the transpose of `a[index]`."""
    total = np.zeros(shape, np.result_type(g, 0.0))
    if is_basic(index) or is_mask(index):
        total[index] = g
    else:
        np.add.at(total, index, g)
    return total


def check_overlap(target: Any, index: Any, value: Any) -> None:
    """Raise if `target[index] = value` would read elements that it has just written.

    NumPy buffers an overlapping source, except between two vectors with different strides.
    """
    view = target[index]
    if np.ndim(view) == np.ndim(value) == 1 and np.may_share_memory(view, value):
        old, wanted = view.copy(), np.broadcast_to(value, view.shape).astype(view.dtype)
        view[...] = value
        is_buffered = np.array_equal(view, wanted, equal_nan=True)
        view[...] = old
        if not is_buffered:
            raise EscapeError(
                "This store overlaps its source, and NumPy reads what it has just written.",
                "Assign a .copy() of the source.",
            )


def check_store_order(target: Any, index: Any, value: Any) -> None:
    """Raise if the memory layout decides which value `target[index] = value` leaves in an element.

    NumPy goes through index arrays in the order of their memory, unless the value is dense.
    """
    parts = index if isinstance(index, tuple) else (index,)
    arrays = [part for part in parts if isinstance(part, np.ndarray) and part.dtype.kind != "b"]
    if all(map(_runs_forwards, arrays)) or (len(arrays) == 1 and arrays[0].ndim == 1):
        return
    value, last = np.asarray(value), surviving(np.shape(target), index)
    is_dense = value.flags.c_contiguous and value.shape == np.shape(last)
    if value.ndim and not is_dense and not np.all(last):
        raise EscapeError(UNORDERED_STORE)


def _runs_forwards(array: np.ndarray) -> bool:
    if array.flags.c_contiguous:
        return True
    steps = [step for step, n in zip(array.strides, array.shape, strict=True) if step and n > 1]
    return all(outer >= inner for outer, inner in itertools.pairwise([*steps, 0]))


def surviving(shape: tuple[int, ...], index: Any) -> Any:
    """Mark the elements of `a[index] = value` that no later one overwrites.

    The cost is that of the store, not of the array.
    """
    if is_basic(index):
        return True
    order = np.empty(shape, np.intp)
    selected = order[index]
    stamps = np.arange(selected.size).reshape(selected.shape)
    order[index] = stamps
    return order[index] == stamps


def slice_ends(start: Any, stop: Any, step: Any, length: int) -> tuple[int, int, int]:
    """Return the bounds of the `range` of positions that a slice of a sequence selects."""
    return slice(start, stop, step).indices(length)


def knot_below(x: Any, xp: Any) -> Any:
    """Return the knot from which `np.interp` draws its line, for each `x` between the two ends.

    Among knots that are not sorted, that depends on the path of NumPy's search, so it is asked.
    """
    xp = np.asarray(xp)
    place = np.fmax(np.interp(x, xp, np.arange(float(len(xp)))), 0).astype(np.intp)
    return place - (x < xp[place])  # A place just short of the next knot may have been rounded up.
