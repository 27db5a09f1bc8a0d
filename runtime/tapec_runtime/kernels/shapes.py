"""Kernels that carry a value between the shapes of an operation's result and its operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.dispatch import first_traced, primitive

Shape = tuple[int, ...]


@primitive
def unbroadcast(g: Any, shape: Shape) -> Any:
    """Sum `g` down to `shape`, undoing a broadcast. Returns `g` itself if it has that shape."""
    found = getattr(g, "shape", ())
    if found == shape:
        return g
    if not shape:
        return np.add.reduce(g, None)
    extra = len(found) - len(shape)
    if extra < 0:  # A store may drop leading axes of length one from its value.
        return unbroadcast(np.reshape(g, (1,) * -extra + found), shape)
    stretched = [extra + axis for axis, size in enumerate(shape) if size != found[extra + axis]]
    total = np.add.reduce(g, (*range(extra), *stretched))
    return total.reshape(shape) if stretched else total


@primitive
def unreduce(g: Any, shape: Shape, axis: int | Shape | None = None, keepdims: bool = False) -> Any:
    """Spread the result of a reduction back over `shape`. Never write to the result."""
    if type(g) is np.float64:  # The same view as below, in a fifth of the time.
        return np.ndarray(shape, g.dtype, g, 0, (0,) * len(shape))  # type: ignore[arg-type]
    if axis is not None and not keepdims and shape:
        g = np.expand_dims(g, axis)
    return np.broadcast_to(g, shape)


def check_cast(value: Any, target: Any) -> None:
    """Raise as NumPy does if `value` may not be written to `out=target`."""
    np.empty(0, np.result_type(value)).astype(target.dtype, casting="same_kind")


@primitive
def assigned(value: Any, target: Any) -> Any:
    """Return what `target op= operand` leaves in `target`, given `value = target op operand`.

    Nothing is written. An array keeps its shape and dtype, or raises as NumPy does.
    """
    if not isinstance(target, np.ndarray):
        return value
    if np.shape(value) != target.shape:
        raise ValueError(
            f"non-broadcastable output operand with shape {target.shape} "
            f"doesn't match the broadcast shape {np.shape(value)}"
        )
    return np.asarray(value).astype(target.dtype, casting="same_kind", copy=False)


@primitive
def cast(x: Any, dtype: Any) -> Any:
    """Return a copy of `x` with another dtype. Unlike `np.astype`, it takes any scalar."""
    return x.astype(dtype) if isinstance(x, np.ndarray) else np.dtype(dtype).type(x)


def array(nest: Any, dtype: Any = None) -> Any:
    """Return `np.array(nest, dtype)`, deferring to a traced value at any depth as it cannot."""
    traced = first_traced((nest,))
    if traced is None:
        return np.array(nest, dtype)
    return traced.__array_function__(array, (type(traced),), (nest, dtype), {})
