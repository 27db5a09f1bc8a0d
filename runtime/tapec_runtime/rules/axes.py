"""The bookkeeping of axes that rules share. It is plain Python, which the compiler folds away."""

from __future__ import annotations

from typing import Any

import numpy as np


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """Return the axes that `axis` names, counted from the front. None names them all."""
    if axis is None:
        return tuple(range(ndim))
    axes = axis if isinstance(axis, (tuple, list)) or np.ndim(axis) else (axis,)
    return tuple([each + ndim if each < 0 else each for each in axes])


def along(axis: int, index: Any) -> Any:
    """Return the subscript that applies `index` to one axis."""
    if axis == 0:
        return index
    if axis < 0:
        return (..., index) + (slice(None),) * (-axis - 1)
    return (slice(None),) * axis + (index,)


def count(a: Any, axis: Any) -> Any:
    """Return how many elements of `a` go into each result of a reduction."""
    if axis is None:
        return np.size(a)
    if not isinstance(axis, tuple):
        return np.shape(a)[axis]
    total = 1
    for each in axis:
        total = total * np.shape(a)[each]
    return total


def kept(reduced: Any, axis: Any, keepdims: bool) -> Any:
    """Return the result of a reduction in a shape that broadcasts against the operand."""
    return reduced if axis is None or keepdims else np.expand_dims(reduced, axis)


def lanes(a: Any, axis: Any) -> Any:
    """Return `a` with the axes that a reduction removes merged into one, which comes last."""
    if axis is None:
        return a if np.ndim(a) == 1 else np.ravel(a)
    axes = axes_of(axis, np.ndim(a))
    rest = np.ndim(a) - len(axes)
    if axes != tuple(range(rest, np.ndim(a))):
        a = np.moveaxis(a, axes, tuple(range(rest, np.ndim(a))))
    if len(axes) == 1:
        return a
    return np.reshape(a, (*np.shape(a)[:rest], count(a, tuple(range(rest, np.ndim(a))))))


def unlanes(merged: Any, a: Any, axis: Any) -> Any:
    """Undo `lanes(a, axis)` on an array of that shape."""
    if axis is None:
        return merged if np.ndim(a) == 1 else np.reshape(merged, np.shape(a))
    axes = axes_of(axis, np.ndim(a))
    last = tuple(range(np.ndim(a) - len(axes), np.ndim(a)))
    if len(axes) != 1:
        merged = np.reshape(merged, (*np.shape(merged)[:-1], *[np.shape(a)[each] for each in axes]))
    return merged if axes == last else np.moveaxis(merged, last, axes)


def reduced(result: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    """Return a reduction of the lanes of `a`, with ones for the missing axes if they are kept."""
    if not keepdims:
        return result
    return np.expand_dims(result, tuple([each - np.ndim(a) for each in axes_of(axis, np.ndim(a))]))


def delayed(a: Any, first: float) -> Any:
    """Return `a` moved one place along its last axis, with `first` in the gap."""
    return np.concatenate([np.full_like(a[..., :1], first), a[..., :-1]], axis=-1)
