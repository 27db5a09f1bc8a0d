"""Functions with rules of their own, which machine code computes from simpler ones."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View, dense_strides
from tapec.backends.native.loops.expressions import BOOL, INT, TRUE, Expr, apply
from tapec.backends.native.loops.nodes import Value
from tapec.backends.native.lowering.broadcasting import element_in, memory_order
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import (
    Number,
    array,
    axis_from,
    element_of,
    number,
    shape_of,
    static,
    value_of,
)
from tapec.backends.native.lowering.reductions import reduced
from tapec.backends.native.lowering.ufuncs import elementwise, is_finite, is_nan, loop_dtypes


@lowers(np.round, np.around)
def _round(b: Builder, a: Value, decimals: Any = 0) -> Number:
    x, places = _floats(b, a), static(decimals)
    if type(places) is not int or abs(places) > 9:
        raise Unsupported("it has no machine code for these decimals")
    scale = 10.0 ** abs(places)

    def rounded(x: Expr) -> Expr:
        return apply("rint", x * scale) / scale if places >= 0 else apply("rint", x / scale) * scale

    return elementwise(b, rounded, [x], [x.dtype])


@lowers(np.sinc)
def _sinc(b: Builder, x: Value) -> Number:
    def sinc(x: Expr) -> Expr:
        return ex.select(x.equals(0), 1, apply("sin", math.pi * x) / (math.pi * x))

    x = _floats(b, x)
    return elementwise(b, sinc, [x], [x.dtype])


@lowers(np.logaddexp2)
def _logaddexp2(b: Builder, x1: Value, x2: Value, /) -> Number:
    def formula(x: Expr, y: Expr) -> Expr:
        gap = ex.select(x.equals(y), 0, abs(x - y))
        return ex.maximum(x, y) + apply("log1p", apply("exp2", -gap)) * (1 / math.log(2))

    operands = [number(b, x1), number(b, x2)]
    return elementwise(b, formula, operands, loop_dtypes(np.logaddexp2, operands)[:-1])


@lowers(np.count_nonzero)
def _count_nonzero(b: Builder, a: Value, axis: Any = None, *, keepdims: Any = False) -> Number:
    view = array(b, a)
    return reduced(b, "add", view, ex.cast(ex.cast(element_of(view), BOOL), INT), axis, keepdims)


@lowers(np.ascontiguousarray)
def _ascontiguousarray(b: Builder, a: Value) -> View:
    view = array(b, a)
    pairs = zip(view.shape, view.strides, dense_strides(view.shape), strict=True)
    is_dense = ex.all_of(n.equals(1) | own.equals(dense) for n, own, dense in pairs)
    is_dense |= view.size.equals(0)
    if not view.ndim or is_dense.op != "constant":
        raise Unsupported("only NumPy can tell whether it copies")
    return view if is_dense is TRUE else b.compute(view.shape, element_of(view))


@lowers(np.nansum)
def _nansum(b: Builder, a: Value, axis: Any = None, *, keepdims: Any = False) -> Number:
    view = array(b, _floats(b, a))
    known = ex.select(is_nan(element_of(view)), 0, element_of(view))
    return reduced(b, "add", view, known, axis, keepdims)


@lowers(np.nanmean)
def _nanmean(b: Builder, a: Value, axis: Any = None, *, keepdims: Any = False) -> Value:
    view = array(b, _floats(b, a))
    count = reduced(b, "add", view, ex.cast(~is_nan(element_of(view)), INT), axis, keepdims)
    total = _nansum(b, view, axis, keepdims=keepdims)
    return b.call(np.divide, total, b.call(np.astype, count, view.dtype.type))


def _ignoring_nan(
    extreme: Any, worst: float, b: Builder, a: Value, axis: Any = None, *, keepdims: Any = False
) -> Value:
    view = array(b, _floats(b, a))
    is_missing = is_nan(element_of(view))
    filled = b.compute(view.shape, ex.select(is_missing, worst, element_of(view)))
    found = b.call(extreme, filled, axis, keepdims=keepdims)
    is_void = reduced(b, "minimum", view, is_missing, axis, keepdims)
    return b.result(shape_of(found), ex.select(element_of(is_void), math.nan, element_of(found)))


lowers(np.nanmax)(functools.partial(_ignoring_nan, np.max, -math.inf))
lowers(np.nanmin)(functools.partial(_ignoring_nan, np.min, math.inf))


def _accumulate(ufunc: np.ufunc, b: Builder, a: Value, /, axis: Any = 0) -> View:
    view = array(b, _floats(b, a))
    along, axes = axis_from(axis, view.ndim), ex.axes(view.ndim - 1)
    result = b.compute(view.shape, element_of(view), memory_order([view], view.shape))
    shape = [*view.shape[:along], *view.shape[along + 1 :]]
    with b.loop(ex.maximum(view.shape[along] - 1, 0)) as step:
        last, this = (
            result.seen_as(shape, [*axes[:along], step + k, *axes[along:]]) for k in (0, 1)
        )
        b.assign(this, element_of(b.call(ufunc, last, this)))
    return result


for _ufunc in (np.subtract, np.divide, np.hypot, np.logaddexp, np.logaddexp2, np.fmax, np.fmin):
    lowers(_ufunc.accumulate)(functools.partial(_accumulate, _ufunc))


@lowers(np.hypot.reduce)
def _length(b: Builder, a: Value, /) -> Number:
    view = array(b, _floats(b, a))
    if view.ndim != 1:
        raise Unsupported("it has machine code only for vectors")
    total = b.compute((), ex.constant(0, view.dtype)).at(())
    with b.loop(view.shape[0]) as i:
        b.write((), total, apply("hypot", total, view.at([i])))
    return b.scalar(total)


@lowers(np.asarray_chkfinite)
def _checked(b: Builder, a: Value) -> View:
    if not isinstance(a, View):
        raise Unsupported("it has machine code only for arrays")
    is_fine = reduced(b, "minimum", a, is_finite(element_of(_floats(b, a))), None, False)
    b.check(element_of(is_fine), ValueError, "array must not contain infs or NaNs")
    return a


@lowers(np.flatnonzero)
def _flatnonzero(b: Builder, a: Value) -> Value:
    return b.call(np.nonzero, b.call(np.ravel, b.call(np.ndarray.copy, array(b, a))))[0]


@lowers(np.angle)
def _angle(b: Builder, z: Value) -> Value:
    return b.call(np.arctan2, value_of(0), _floats(b, z))


@lowers(np.logaddexp.reduce)
def _logaddexp_of_all(b: Builder, a: Value, /, axis: Any = 0, *, keepdims: Any = False) -> Value:
    view = array(b, _floats(b, a))
    if not view.ndim:
        raise Unsupported("the array has no axes")
    top = array(b, reduced(b, "maximum", view, element_of(view), axis, True))
    shift = b.compute(top.shape, ex.select(is_finite(element_of(top)), element_of(top), 0))
    terms = apply("exp", element_of(view) - element_in(shift, view.shape))
    total = b.call(np.add, b.call(np.log, reduced(b, "add", view, terms, axis, True)), shift)
    return reduced(b, "maximum", array(b, total), element_of(total), axis, keepdims)


@lowers(np.meshgrid)
def _meshgrid(b: Builder, *xi: Value, indexing: Any = "xy") -> tuple[View, ...]:
    vectors, order = [array(b, x) for x in xi], list(range(len(xi)))
    if static(indexing) not in ("xy", "ij") or any(x.ndim != 1 for x in vectors):
        raise Unsupported("it has no machine code for these arguments")
    if static(indexing) == "xy" and len(xi) > 1:
        order[:2] = 1, 0
    shape = [vectors[k].shape[0] for k in order]
    return tuple(b.compute(shape, x.at([ex.axis(k)])) for x, k in zip(vectors, order, strict=True))


def _floats(b: Builder, value: Value) -> Number:
    value = number(b, value)
    if value.dtype.kind != "f":
        raise Unsupported("it has machine code only for floats")
    return value
