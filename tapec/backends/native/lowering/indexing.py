"""Reading and storing by subscript, and the kernels that are their adjoints."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View, dense_strides
from tapec.backends.native.loops.expressions import FLOAT, INT, TRUE, ZERO, Expr
from tapec.backends.native.loops.nodes import Limitation, Scalar, Value
from tapec.backends.native.lowering import subscripts
from tapec.backends.native.lowering.broadcasting import check_fits, element_in, memory_order
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import (
    Number,
    array,
    axis_from,
    converted,
    element_of,
    integer,
    number,
    python_int,
    shape_from,
    shape_of,
    static,
    value_of,
)
from tapec.backends.native.lowering.ufuncs import common_dtype, joined_dtype
from tapec_runtime import kernels
from tapec_runtime.errors import EscapeError
from tapec_runtime.kernels.indexing import UNORDERED_STORE


@lowers(operator.getitem)
def getitem(b: Builder, a: Value, index: Value, /) -> Value:
    if isinstance(a, tuple | list):
        return _item(b, a, index)
    if isinstance(a, Scalar) and a.python is ex.FALSE:
        a = array(b, a)
    if not isinstance(a, View):
        raise Unsupported("what is indexed is not a plain array of real numbers")
    selection = subscripts.select(b, a.shape, index)
    if selection.is_element or selection.gathered:
        return b.result(selection.shape, a.at(selection.position))
    return a.seen_as(selection.shape, selection.position)


def _item(b: Builder, items: Any, index: Value) -> Value:
    if isinstance(index, slice):
        return items[slice(*static((index.start, index.stop, index.step)))]
    position = subscripts.wrapped(integer(b, index), ex.constant(len(items)))
    inside = (position >= 0) & (position < len(items))
    b.check(inside, IndexError, f"{type(items).__name__} index out of range")
    if position.op == "constant":
        return items[position.data]
    if not items or not all(isinstance(item, Scalar) for item in items):
        raise Unsupported("a tuple of arrays is indexed by a variable")
    dtype = joined_dtype(items)
    value = pick(position, [ex.cast(item.expr, dtype) for item in items])
    return b.scalar(value, pick(position, [item.python for item in items]))


def pick(position: Expr, choices: list[Expr]) -> Expr:
    chosen = choices[-1]
    for k, choice in enumerate(choices[:-1]):
        chosen = ex.select(position.equals(k), choice, chosen)
    return chosen


def snapshot(b: Builder, value: Number) -> Number:
    """Copy what is about to be stored. The passes drop the copy if the store cannot clobber it."""
    if isinstance(value, Scalar):
        return value
    return b.compute(value.shape, element_of(value), memory_order([value], value.shape))


def store(b: Builder, target: Value, index: Value, value: Value, accumulate: bool = False) -> None:
    if not isinstance(target, View):
        raise Unsupported("what is stored into is not a plain array of real numbers")
    if not target.writeable:
        raise Unsupported("the array may be read-only")
    if not (accumulate or b.is_derived):
        _check_store_order(b, target, index, value)
    value = snapshot(b, number(b, value))
    if subscripts.is_mask(index) and not shape_of(value) and not accumulate:
        return _fill_where(b, target, snapshot(b, array(b, index)), value)
    selection = subscripts.select(b, target.shape, index, () if accumulate else shape_of(value))
    if selection.is_element and shape_of(value):
        raise Unsupported("an array is stored in one element")
    check_fits(b, shape_of(value), selection.shape)
    element = converted(b, value, element_in(value, selection.shape), target.dtype)
    if accumulate:
        b.combine_in_order(selection.shape, target.at(selection.position), element, "add")
    else:
        b.write(selection.shape, target.at(selection.position), element)


@lowers(kernels.check_store_order)
def _check_store_order(b: Builder, target: Value, index: Value, value: Value) -> None:
    """Leave to NumPy a store that repeats elements in some order other than C's."""
    parts = [part for part in subscripts.parts_of(index) if not subscripts.is_mask(part)]
    arrays = [part for part in parts if isinstance(part, View)]
    is_forwards = ex.all_of(map(_runs_forwards, arrays))
    if is_forwards is TRUE or [each.ndim for each in arrays] == [1]:
        return
    if not (isinstance(target, View) and shape_of(number(b, value))):
        return
    with b.when(~is_forwards):
        last = _surviving(b, tuple(map(python_int, target.shape)), index)
        b.check(b.call(np.all, last).expr, EscapeError, Limitation(UNORDERED_STORE))


def _runs_forwards(view: View) -> Expr:
    holds, inner = TRUE, ZERO
    for size, stride in reversed(list(zip(view.shape, view.strides, strict=True))):
        is_idle = (size <= 1) | stride.equals(0)
        holds, inner = holds & (is_idle | (stride >= inner)), ex.select(is_idle, inner, stride)
    return TRUE if view.strides == dense_strides(view.shape) else holds


def _fill_where(b: Builder, target: View, mask: Any, value: Number) -> None:
    if mask.ndim > target.ndim:
        raise Unsupported("the subscript does not suit the array")
    subscripts.check_mask(b, mask, target.shape[: mask.ndim])
    element = converted(b, value, element_of(value), target.dtype)
    b.assign(target, ex.select(element_of(mask), element, element_of(target)))


@lowers(operator.setitem)
def _setitem(b: Builder, a: Value, index: Value, value: Value, /) -> None:
    store(b, a, index, value)


@lowers(np.add.at)
def _add_at(b: Builder, a: Value, indices: Value, value: Value, /) -> None:
    if not isinstance(a, View) or common_dtype(a, number(b, value)) != a.dtype:
        raise Unsupported("the sum is not of the array's dtype")
    store(b, a, indices, value, accumulate=True)


@lowers(kernels.scatter)
def _scatter(b: Builder, g: Value, shape: Value, index: Value) -> View:
    dtype = common_dtype(number(b, g), Scalar(ex.constant(0, FLOAT), TRUE))
    total = b.compute(shape_from(b, shape), ex.constant(0, dtype))
    store(b, total, index, g, accumulate=True)
    return total


@lowers(kernels.surviving)
def _surviving(b: Builder, shape: Value, index: Value) -> Value:
    sizes = shape_from(b, shape)
    selection = subscripts.select(b, sizes, index)
    if not selection.gathered:
        return value_of(True)
    strides = dense_strides(selection.shape)
    stamp = sum((ex.axis(k) * stride for k, stride in enumerate(strides)), ZERO)
    last = b.allocate(INT, sizes).at(selection.position)
    b.write(selection.shape, last, stamp)
    return b.result(selection.shape, last.equals(stamp))


@lowers(np.take)
def _take(b: Builder, a: Value, indices: Value, axis: Value = None) -> Value:
    view = array(b, b.call(np.ravel, a) if axis is None else a)
    number_ = 0 if axis is None else axis_from(axis, view.ndim)
    picks = array(b, indices)
    if picks.dtype.kind == "b":
        raise Unsupported("the indices are bools")
    return getitem(b, view, (*[slice(None)] * number_, picks))
