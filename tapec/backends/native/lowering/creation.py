"""New arrays: filled, counted, copied, converted, or written out as lists."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import Shape, View
from tapec.backends.native.loops.expressions import FALSE, FLOAT, INT, ZERO, Expr
from tapec.backends.native.loops.nodes import Scalar, Value
from tapec.backends.native.lowering.broadcasting import check_fits, element_in, memory_order
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import (
    Number,
    array,
    converted,
    dtype_from,
    element_of,
    integer,
    number,
    shape_from,
    shape_of,
    shape_text,
    static,
    value_of,
)
from tapec_runtime import kernels


def _order(option: Any, like: Number | None, shape: Shape) -> list[int]:
    """Return the axes, outermost first, that an `order=` argument asks for."""
    match static(option):
        case "C":
            return list(range(len(shape)))
        case "F":
            return list(reversed(range(len(shape))))
        case "K" if like is not None:
            return memory_order([like], shape)
    raise Unsupported("it has no machine code for this order")


def _filled(b: Builder, result: View, fill: Value) -> View:
    if fill is not None:
        fill = number(b, fill)
        check_fits(b, shape_of(fill), result.shape)
        b.assign(result, converted(b, fill, element_in(fill, result.shape), result.dtype))
    return result


def _new(fill: Value, b: Builder, shape: Value, dtype: Any = None, order: Any = "C") -> View:
    sizes = shape_from(b, shape)
    return _filled(b, b.allocate(dtype_from(dtype, FLOAT), sizes, _order(order, None, sizes)), fill)


def _new_like(
    fill: Value, b: Builder, a: Value, dtype: Any = None, order: Any = "K", *, shape: Value = None
) -> View:
    like = number(b, a)
    if shape is not None and len(shape_of(like)) > 1:
        raise Unsupported("it has no machine code for these arguments")
    sizes = shape_of(like) if shape is None else shape_from(b, shape)
    axes = _order(order if shape is None else "C", like, sizes)
    return _filled(b, b.allocate(dtype_from(dtype, like.dtype), sizes, axes), fill)


for _name, _fill in (("empty", None), ("zeros", 0), ("ones", 1)):
    lowers(getattr(np, _name))(functools.partial(_new, value_of(_fill)))
    lowers(getattr(np, f"{_name}_like"))(functools.partial(_new_like, value_of(_fill)))


@lowers(np.full)
def _full(b: Builder, shape: Value, fill_value: Value, dtype: Any = None, order: Any = "C") -> View:
    fill = number(b, fill_value)
    return _new(fill, b, shape, dtype_from(dtype, fill.dtype), order)


@lowers(np.full_like)
def _full_like(b: Builder, a: Value, fill_value: Value, dtype: Any = None) -> View:
    return _new_like(number(b, fill_value), b, a, dtype)


@lowers(np.eye)
def _eye(b: Builder, N: Value, M: Value = None, k: Any = 0, dtype: Any = None) -> View:
    on_diagonal = (ex.axis(1) - ex.axis(0)).equals(integer(b, k))
    shape = shape_from(b, (N, N if M is None else M))
    return b.compute(shape, ex.cast(on_diagonal, dtype_from(dtype, FLOAT)))


@lowers(np.identity)
def _identity(b: Builder, n: Value, dtype: Any = None) -> View:
    return _eye(b, n, dtype=dtype)


@lowers(np.tri)
def _tri(b: Builder, N: Value, M: Value = None, k: Any = 0, dtype: Any = None) -> View:
    below = ex.axis(1) - ex.axis(0) <= integer(b, k)
    shape = shape_from(b, (N, N if M is None else M))
    return b.compute(shape, ex.cast(below, dtype_from(dtype, FLOAT)))


def range_length(start: Expr, stop: Expr, step: Expr) -> Expr:
    span = ex.select(step > 0, stop - start, start - stop)
    return ex.maximum((span - 1) // abs(ex.maximum(step, 1 - 2**63)) + 1, 0)


@lowers(np.arange)
def _arange(b: Builder, *bounds: Value, dtype: Any = None) -> View:
    kinds = {x.dtype if isinstance(x, Scalar) else object for x in bounds}
    if not 1 <= len(bounds) <= 3 or not kinds <= {INT, FLOAT}:
        raise Unsupported("it has machine code only for int64 and float64")
    if FLOAT in kinds:
        return _float_range(b, [ex.cast(element_of(number(b, x)), FLOAT) for x in bounds], dtype)
    given = [integer(b, bound) for bound in bounds]
    start, stop, step = (*([ZERO] if len(given) == 1 else []), *given, ex.ONE)[:3]
    b.check(step.differs(0), ZeroDivisionError, "division by zero")
    shape = shape_from(b, Scalar(range_length(start, stop, step), FALSE))
    return b.compute(shape, ex.cast(start + step * ex.axis(0), dtype_from(dtype, INT)))


def _float_range(b: Builder, given: list[Expr], dtype: Any) -> View:
    if dtype_from(dtype, FLOAT) != FLOAT:
        raise Unsupported("it has machine code only for float64")
    zero, one = ex.constant(0, FLOAT), ex.constant(1, FLOAT)
    start, stop, step = (*([zero] if len(given) == 1 else []), *given, one)[:3]
    b.check(step.differs(0), ZeroDivisionError, "float division by zero")
    span = stop - start
    count = b.let(ex.apply("ceil", span / step))
    b.check(abs(count) < 2.0**62, ValueError, "arange: cannot compute length")
    # As in NumPy, a quotient that underflows still gives the first element.
    is_short = (span > 0).equals(step > 0) & span.differs(0)
    length = ex.maximum(ex.cast(count, INT), ex.cast(is_short, INT))
    shape, place = shape_from(b, Scalar(b.let(length), FALSE)), ex.axis(0)
    later = start + ex.cast(place, FLOAT) * (start + step - start)
    return b.compute(shape, ex.select(place > 1, later, ex.select(place > 0, start + step, start)))


@lowers(np.linspace)
def _linspace(
    b: Builder, start: Value, stop: Value, num: Any = 50, endpoint: Any = True, *, dtype: Any = None
) -> View:
    if not isinstance(start, Scalar) or not isinstance(stop, Scalar):
        raise Unsupported("it has machine code only for scalars")
    if np.dtype(np.float32) in (start.dtype, stop.dtype) or dtype_from(dtype, FLOAT) != FLOAT:
        raise Unsupported("it has machine code only for float64")
    (count,) = shape_from(b, Scalar(integer(b, num), FALSE))
    first, last = ex.cast(start.expr, FLOAT), ex.cast(stop.expr, FLOAT)
    ends = bool(static(endpoint))
    step = b.let((last - first) / ex.cast(ex.maximum(count - ends, 1), FLOAT))
    is_last = ex.axis(0).equals(count - 1) & (count > 1) if ends else FALSE
    return b.compute([count], ex.select(is_last, last, ex.cast(ex.axis(0), FLOAT) * step + first))


def _leaves(value: Value, position: tuple[Expr, ...] = ()) -> Iterator[tuple[Shape, Number]]:
    if isinstance(value, tuple | list):
        for k, item in enumerate(value):
            yield from _leaves(item, (*position, ex.constant(k)))
    elif isinstance(value, Scalar | View):
        yield position, value
    else:
        raise Unsupported("an item is not a real number or a plain array of them")


def _nest_shape(b: Builder, value: Any) -> Shape:
    if not isinstance(value, tuple | list):
        return shape_of(value)
    first, *others = [_nest_shape(b, item) for item in value] or [()]
    for shape in others:
        if len(shape) != len(first):
            raise Unsupported("the items differ in rank")
        same = ex.all_of(m.equals(n) for m, n in zip(first, shape, strict=True))
        message = f"the items have shapes {shape_text(first)} and {shape_text(shape)}"
        b.check(same, ValueError, f"inhomogeneous shape: {message}", *first, *shape)
    return (ex.constant(len(value)), *first)


@lowers(np.array, kernels.array)
def _array(b: Builder, object: Value, dtype: Any = None) -> View:
    leaves = list(_leaves(object))
    found = np.result_type(*{leaf.dtype for _, leaf in leaves}) if leaves else FLOAT
    dtype = dtype_from(dtype, dtype_from(found))
    if isinstance(object, View):
        return _new_like(object, b, object, dtype)
    result = b.allocate(dtype, _nest_shape(b, object))
    for position, leaf in leaves:
        shape = result.shape[len(position) :]
        part = result.seen_as(shape, [*position, *ex.axes(len(shape))])
        b.assign(part, converted(b, leaf, element_of(leaf), dtype))
    return result


@lowers(np.asarray, np.asanyarray)
def _asarray(b: Builder, a: Value, dtype: Any = None) -> View:
    is_already = isinstance(a, View) and dtype_from(dtype, a.dtype) == a.dtype
    return a if isinstance(a, View) and is_already else _array(b, a, dtype)


@lowers(np.copy)
def _copy(b: Builder, a: Value, order: Any = "K") -> View:
    value = number(b, a)
    return _new_like(value, b, value, None, order)


@lowers(np.ndarray.copy)
def _copy_method(b: Builder, a: Value, /, order: Any = "C") -> Value:
    return a if isinstance(a, Scalar) else _copy(b, a, order)


@lowers(np.astype, np.ndarray.astype, kernels.cast)
def _astype(b: Builder, x: Value, dtype: Any, /) -> Number:
    if isinstance(x, Scalar):
        return b.scalar(converted(b, x, x.expr, dtype_from(dtype)))
    view = array(b, x)
    return _new_like(view, b, view, dtype_from(dtype))


def _scalar_type(kind: type, b: Builder, x: Value, /) -> Value:
    value = number(b, x)
    if isinstance(value, View) and value.ndim:
        return _asarray(b, value, kind)
    return _astype(b, b.scalar(element_of(value)), kind)


for _kind in (np.float64, np.float32, np.int64, np.int32, np.bool):
    lowers(_kind)(functools.partial(_scalar_type, _kind))


@lowers(kernels.assigned)
def _assigned(b: Builder, value: Value, target: Value) -> Value:
    if not isinstance(target, View):
        number(b, target)
        return value
    result = array(b, value)
    if result.ndim != target.ndim or not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise Unsupported("the result cannot be stored there")
    same = ex.all_of(m.equals(n) for m, n in zip(result.shape, target.shape, strict=True))
    message = (
        f"non-broadcastable output operand with shape {shape_text(target.shape)} "
        f"doesn't match the broadcast shape {shape_text(result.shape)}"
    )
    b.check(same, ValueError, message, *target.shape, *result.shape)
    return _asarray(b, result.seen_as(target.shape, ex.axes(target.ndim)), target.dtype)
