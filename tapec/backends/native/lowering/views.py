"""The same elements in another shape or order, and questions about shapes and dtypes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import Buffer, Shape, View, dense_strides, static_size
from tapec.backends.native.loops.expressions import FALSE, ONE, TRUE, ZERO, Expr
from tapec.backends.native.loops.nodes import Alias, Known, Scalar, Value
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import (
    array,
    axes_from,
    axis_from,
    dtype_from,
    element_of,
    number,
    python_int,
    shape_of,
    shape_text,
    sizes_from,
    static,
    value_of,
)
from tapec.backends.native.lowering.ufuncs import common_dtype


@lowers(np.shape)
def _shape(b: Builder, a: Value) -> Value:
    return tuple(map(python_int, shape_of(number(b, a))))


@lowers(np.ndim)
def _ndim(b: Builder, a: Value) -> Value:
    return value_of(len(shape_of(number(b, a))))


@lowers(np.size)
def _size(b: Builder, a: Value, axis: Value = None) -> Value:
    shape = shape_of(number(b, a))
    return python_int(ex.product(shape[k] for k in axes_from(axis, len(shape))))


@lowers(len)
def length(b: Builder, a: Value, /) -> Value:
    if isinstance(a, tuple | list):
        return value_of(len(a))
    if not isinstance(a, View) or not a.ndim:
        raise Unsupported("what is measured is not a plain array of real numbers")
    return python_int(a.shape[0])


@lowers(tuple)
def _tuple(b: Builder, items: Value, /) -> Value:
    if isinstance(items, tuple | list):
        return tuple(items)
    if not isinstance(items, View) or not items.ndim or items.shape[0].op != "constant":
        raise Unsupported("the number of items is not known")
    return tuple(b.call(operator.getitem, items, value_of(k)) for k in range(items.shape[0].data))


@lowers(np.result_type)
def _result_type(b: Builder, *operands: Value) -> Value:
    typed = [
        Scalar(ex.constant(0, dtype_from(x)), FALSE) if isinstance(x, Known) else number(b, x)
        for x in operands
    ]
    return Known(common_dtype(*typed))


@lowers(np.issubdtype)
def _issubdtype(b: Builder, arg1: Value, arg2: Value) -> Value:
    if not (isinstance(arg1, Known) and isinstance(arg2, Known)):
        raise Unsupported("its dtypes are not known")
    return value_of(np.issubdtype(arg1.value, arg2.value))


@lowers(np.iscomplexobj)
def _iscomplexobj(b: Builder, x: Value) -> Value:
    number(b, x)
    return value_of(False)


@lowers(np.real)
def _real(b: Builder, val: Value) -> Value:
    return number(b, val)


@lowers(np.transpose)
def transpose(b: Builder, a: Value, axes: Value = None) -> Value:
    if isinstance(a, Scalar) and a.python is FALSE and axes is None:
        return a
    view = array(b, a)
    order = axes_from(axes, view.ndim)
    if len(order) != view.ndim:
        raise Unsupported("the axes do not match the array")
    return view.transposed(order[::-1] if axes is None else order)


@lowers(np.swapaxes)
def _swapaxes(b: Builder, a: Value, axis1: Any, axis2: Any) -> View:
    view = array(b, a)
    first, second = axis_from(axis1, view.ndim), axis_from(axis2, view.ndim)
    return view.transposed([{first: second, second: first}.get(k, k) for k in range(view.ndim)])


@lowers(np.matrix_transpose)
def _matrix_transpose(b: Builder, x: Value, /) -> View:
    return _swapaxes(b, x, -1, -2)


@lowers(np.moveaxis)
def _moveaxis(b: Builder, a: Value, source: Any, destination: Any) -> View:
    view = array(b, a)
    old, new = axes_from(source, view.ndim), axes_from(destination, view.ndim)
    if len(old) != len(new):
        raise Unsupported("the axes do not pair up")
    moved, others = dict(zip(new, old, strict=True)), (k for k in range(view.ndim) if k not in old)
    return view.transposed([moved[k] if k in moved else next(others) for k in range(view.ndim)])


@lowers(np.expand_dims)
def _expand_dims(b: Builder, a: Value, axis: Any) -> View:
    view = array(b, a)
    ndim = view.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new = axes_from(axis, ndim)
    if axis is None:
        raise Unsupported("the axis is not valid")
    old = [k for k in range(ndim) if k not in new]
    shape = [ONE if k in new else view.shape[old.index(k)] for k in range(ndim)]
    return view.seen_as(shape, [ex.axis(k) for k in old])


@lowers(np.squeeze)
def _squeeze(b: Builder, a: Value, axis: Value = None) -> View:
    if not isinstance(a, View):
        raise Unsupported("it has machine code only for arrays")
    named = axes_from(axis, a.ndim)
    if not all(
        a.shape[k] is ONE or (axis is None and a.shape[k].equals(1) is FALSE) for k in named
    ):
        raise Unsupported("the result's rank depends on sizes")
    return reshaped(b, a, tuple(n for k, n in enumerate(a.shape) if k not in named or n is not ONE))


@lowers(np.flip)
def _flip(b: Builder, m: Value, axis: Value = None) -> View:
    view = array(b, m)
    if not view.ndim:
        raise Unsupported("the array has no axes")
    flipped = axes_from(axis, view.ndim)
    position = [
        n - 1 - ex.axis(k) if k in flipped else ex.axis(k) for k, n in enumerate(view.shape)
    ]
    return view.seen_as(view.shape, position)


@lowers(np.diagonal)
def diagonal(b: Builder, a: Value, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> View:
    view, shift = array(b, a), static(offset)
    rows, columns = axis_from(axis1, view.ndim), axis_from(axis2, view.ndim)
    others = [k for k in range(view.ndim) if k not in (rows, columns)]
    if rows == columns:
        raise Unsupported("the axes are the same")
    starts = {rows: max(-shift, 0), columns: max(shift, 0)}
    size = ex.maximum(ex.minimum(*(view.shape[k] - start for k, start in starts.items())), 0)
    position = [
        ex.axis(len(others)) + starts[k] if k in starts else ex.axis(others.index(k))
        for k in range(view.ndim)
    ]
    shape = [*(view.shape[k] for k in others), size]
    return replace(view.seen_as(shape, position), writeable=False)


@lowers(np.diag)
def _diag(b: Builder, v: Value, k: Any = 0) -> View:
    view = array(b, v)
    if view.ndim == 2:
        return diagonal(b, view, k)
    if view.ndim != 1:
        raise Unsupported("the array is neither a vector nor a matrix")
    result = b.compute([view.shape[0] + abs(static(k))] * 2, ex.constant(0, view.dtype))
    b.assign(diagonal(b, result, k), element_of(view))
    return result


def _triangle(b: Builder, m: Value, kept: Expr) -> View:
    view = array(b, m)
    if view.ndim < 2:
        raise Unsupported("the array is not a matrix")
    (kept,) = ex.at_position([kept], ex.axes(view.ndim)[-2:])
    return b.compute(view.shape, ex.select(kept, element_of(view), 0))


@lowers(np.tril)
def _tril(b: Builder, m: Value, k: Any = 0) -> View:
    return _triangle(b, m, ex.axis(1) - ex.axis(0) <= static(k))


@lowers(np.triu)
def _triu(b: Builder, m: Value, k: Any = 0) -> View:
    return _triangle(b, m, ex.axis(1) - ex.axis(0) >= static(k))


@lowers(np.reshape)
def _reshape(b: Builder, a: Value, /, shape: Value) -> Value:
    view, sizes = array(b, a), list(sizes_from(b, shape))
    free = [k for k, size in enumerate(sizes) if (size < 0) is TRUE]
    if len(free) > 1 or any((size < 0).op != "constant" for size in sizes):
        raise Unsupported("a size may or may not be -1")
    message = "cannot reshape array of size {} into shape " + shape_text(sizes)
    details, fits = [view.size, *sizes], TRUE
    for k in free:
        given = [size for size in sizes if size is not sizes[k]]
        sizes[k] = _quotient(view.shape, given)
        fits = ex.product(given) > 0
    if ex.product(sizes).may_wrap:
        fits &= functools.reduce(operator.mul, (ex.cast(n, ex.FLOAT) for n in sizes)) < 2.0**62
    b.check(fits & ex.product(sizes).equals(view.size), ValueError, message, *details)
    if isinstance(a, Scalar) and a.python is FALSE and not sizes:
        return a
    return reshaped(b, view, tuple(sizes))


def _quotient(factors: Sequence[Expr], divisors: Sequence[Expr]) -> Expr:
    above, below = list(factors), []
    for divisor in divisors:
        if divisor in above:
            above.remove(divisor)
        else:
            below.append(divisor)
    return ex.maximum(ex.product(above) // ex.product(below), 0)


def reshaped(b: Builder, view: View, shape: Shape) -> View:
    """Return the elements under a shape of the same size: a view exactly if NumPy's would be."""
    old, new = ([k for k, n in enumerate(sizes) if n is not ONE] for sizes in (view.shape, shape))
    if [view.shape[k] for k in old] == [shape[k] for k in new]:
        axes = dict(zip(old, map(ex.axis, new), strict=True))
        return view.seen_as(shape, [axes.get(k, ZERO) for k in range(view.ndim)])
    if len(old) == 1:  # Splitting one axis keeps the buffer, and with it the chance to fuse.
        flat = sum((ex.axis(k) * step for k, step in enumerate(dense_strides(shape))), ZERO)
        return view.seen_as(shape, [flat if k in old else ZERO for k in range(view.ndim)])
    strides = _strides_for(view, shape)
    if strides is None:
        view, strides = b.compute(view.shape, element_of(view)), dense_strides(shape)
    buffer = Buffer(view.dtype, shape, strides, b.depth)
    b.emit(Alias(buffer, view))
    return buffer.whole(view.writeable)


def _strides_for(view: View, shape: Shape) -> Shape | None:
    """Return the strides of a reshaped view, or None if NumPy would copy."""
    if view.strides == dense_strides(view.shape) or static_size(view.shape) == 0:
        return dense_strides(shape)
    if any(part.op != "constant" for part in (*view.shape, *view.strides, *shape)):
        raise Unsupported("whether it gives a view depends on the array's layout")
    # Axes that follow one another in memory form a run. No new axis may straddle two runs.
    runs: list[list[int]] = []
    for size, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        if runs and stride.data == runs[-1][0] * runs[-1][1]:
            runs[-1][0] *= size.data
        elif size is not ONE:
            runs.append([size.data, stride.data])
    strides = []
    for size in reversed(shape):
        if size is ONE:
            strides.append(ZERO)
            continue
        left, step = runs.pop(0)
        if left % size.data:
            return None
        strides.append(ex.constant(step))
        runs[:0] = [[left // size.data, step * size.data]] if left > size.data else []
    return tuple(reversed(strides))


@lowers(np.ravel)
def _ravel(b: Builder, a: Value) -> View:
    view = array(b, a)
    is_dense = ex.all_of(
        found.equals(wanted) | size.equals(1)
        for size, found, wanted in zip(
            view.shape, view.strides, dense_strides(view.shape), strict=True
        )
    ) | ~ex.all_of(size > 0 for size in view.shape)
    if is_dense.op != "constant":
        raise Unsupported("whether it gives a view depends on the array's layout")
    source = view if is_dense is TRUE else b.compute(view.shape, element_of(view))
    return reshaped(b, source, (view.size,))


@lowers(np.lib.stride_tricks.sliding_window_view)
def _windows(b: Builder, x: Value, window_shape: Value, axis: Value = None) -> View:
    view, widths = array(b, x), sizes_from(b, window_shape)
    named = axes_from(axis, view.ndim)
    if len(named) != len(widths):
        raise Unsupported("the windows do not match the axes")
    shape, position = list(view.shape), list(ex.axes(view.ndim))
    for k, (along, width) in enumerate(zip(named, widths, strict=True), view.ndim):
        b.check(width >= 0, ValueError, "`window_shape` cannot contain negative values")
        message = "window shape cannot be larger than input array shape"
        b.check(width <= shape[along], ValueError, message)
        shape[along] = ex.maximum(shape[along] - width + 1, 1)
        position[along] += ex.axis(k)
    windows = view.seen_as([*shape, *(ex.maximum(width, 0) for width in widths)], position)
    return replace(windows, writeable=False)
