"""Composites for the functions that write to an argument. Each is one store, of its own size."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.registry import composite, nondifferentiable
from tapec_runtime.rules.indexing import bounded, paired
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import ANY, case

_MASK = np.array([[True, False, True], [False, True, True]])


def _cycled(values: Any, places: Any) -> Any:
    """Return the entries at `places` of `values`, flattened and repeated without end."""
    values = as_array(values)
    return np.ravel(values)[places % np.size(values)] if np.ndim(values) else values


@nondifferentiable
def _unraveled(shape: tuple[int, ...], places: Any) -> Any:
    """Return the subscript of the elements at these places in the flattened array."""
    size = int(np.prod(shape))
    if np.any((places < -size) | (places >= size)):
        raise IndexError(f"index is out of bounds for size {size}")
    return np.unravel_index(places % max(size, 1), shape)


@composite(np.ndarray.fill, writes="a", samples=[case(ANY(2, 2), ANY()), case(ANY(2), 1.0)])
def _fill(a: Any, value: Any, /) -> None:
    a[...] = value


@composite(
    np.copyto, writes="dst", samples=[case(ANY(2, 3), ANY(3)), case(ANY(2, 3), ANY(), where=_MASK)]
)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = as_array(src)
    if not np.can_cast(np.result_type(src), np.result_type(dst), casting):
        raise TypeError(f"Cannot cast the source according to the rule {casting!r}")
    dst[...] = src if where is True else np.where(where, src, dst)


@composite(
    np.put,
    method="put",
    writes="a",
    samples=[case(ANY(2, 3), [4, -1, 4], ANY(2)), case(ANY(3), 7, ANY(), mode="clip")],
)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    places = np.ravel(bounded(ind, np.size(a), mode))
    if np.size(as_array(v)):
        a[_unraveled(np.shape(a), places)] = _cycled(v, np.arange(len(places)))


@composite(
    np.put_along_axis,
    writes="arr",
    samples=[
        case(ANY(2, 3), np.array([[2], [0]]), ANY(2, 1), 1),
        case(ANY(2, 3), np.array([4, 0]), ANY(), None),
    ],
)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    index = _unraveled(np.shape(arr), indices) if axis is None else paired(arr, indices, axis)
    arr[index] = as_array(values)


def _mask_for(a: Any, mask: Any) -> Any:
    return np.reshape(as_array(mask) != 0, np.shape(a))


@composite(np.putmask, writes="a", samples=[case(ANY(2, 3), _MASK, ANY(4))])
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    if np.size(as_array(values)):
        a[_mask_for(a, mask)] = _cycled(values, np.flatnonzero(mask))


@composite(np.place, writes="arr", samples=[case(ANY(2, 3), _MASK, ANY(3))])
def _place(arr: Any, mask: Any, vals: Any) -> None:
    arr[_mask_for(arr, mask)] = _cycled(vals, np.arange(np.count_nonzero(mask)))


@nondifferentiable
def _wrapped_diagonal(rows: int, columns: int) -> Any:
    return np.divmod(np.arange(0, rows * columns, columns + 1), columns)


@composite(
    np.fill_diagonal,
    writes="a",
    samples=[case(ANY(3, 3), 0.0), case(ANY(2, 3), ANY(2)), case(ANY(4, 2), ANY(2), wrap=True)],
)
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    shape = np.shape(a)
    if np.ndim(a) < 2 or (np.ndim(a) > 2 and min(shape) != max(shape)):
        raise ValueError("array must be 2-d, or have more dimensions that are all of equal length")
    if wrap and np.ndim(a) == 2:
        index = _wrapped_diagonal(shape[0], shape[1])
    else:
        index = (np.arange(min(shape[0], shape[1])),) * np.ndim(a)
    if np.size(as_array(val)):
        a[index] = _cycled(val, np.arange(len(index[0])))
