"""The bookkeeping of axes that rules share. It is plain Python, which the compiler folds away."""

from __future__ import annotations

from typing import Any

import numpy as np


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """Return the axes that `axis` names, counted from the front. None names them all."""
    if axis is None:
        return tuple(range(ndim))
    axes = axis if isinstance(axis, (tuple, list)) else (axis,)
    return tuple([each + ndim if each < 0 else each for each in axes])


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """Return the subscript that applies `index` to one axis."""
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
