"""Reductions and running totals along axes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tapec.backends.native.loading.conventions import LONGEST
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import BOOL, FALSE, FLOAT, INT, ONE, TRUE, Expr
from tapec.backends.native.loops.nodes import Scalar, Value
from tapec.backends.native.lowering.broadcasting import memory_order
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import (
    Number,
    array,
    axes_from,
    axis_from,
    dtype_from,
    element_of,
    python_int,
    static,
)
from tapec.backends.native.lowering.ufuncs import is_nan
from tapec_runtime import kernels


def reduced(
    b: Builder, combine: str, view: View, element: Expr, axis: Any, keepdims: Any
) -> Number:
    """Combine `element`, which is given at each position of `view`, along axes."""
    gone = axes_from(axis, view.ndim)
    kept = [k for k in range(view.ndim) if static(keepdims) or k not in gone]
    shape = [ONE if k in gone else view.shape[k] for k in kept]
    order = [kept.index(k) for k in memory_order([view], view.shape) if k in kept]
    total = b.compute(shape, ex.identity_of(combine, element.dtype), order)
    b.write(view.shape, total.at([ex.axis(k) for k in kept]), element, combine)
    return total if shape else b.scalar(total.at(()))


def _accumulator(view: View, dtype: Any) -> np.dtype:
    widest = {"b": INT, "i": INT, "u": np.dtype(np.uint64)}
    return dtype_from(dtype, widest.get(view.dtype.kind, view.dtype))


def _total(
    combine: str,
    b: Builder,
    a: Value,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
) -> Number:
    view = array(b, a)
    element = ex.cast(element_of(view), _accumulator(view, dtype))
    return reduced(b, combine, view, element, axis, keepdims)


def _count(view: View, axis: Any) -> Expr:
    return ex.product(view.shape[k] for k in axes_from(axis, view.ndim))


def _extreme(
    combine: str,
    b: Builder,
    a: Value,
    axis: Any = None,
    *,
    keepdims: Any = False,
    initial: Value = None,
) -> Value:
    view = array(b, a)
    if initial is not None:
        if not isinstance(initial, Scalar) or view.dtype.kind != "f":
            raise Unsupported("it has no machine code for this initial value")
        found = reduced(b, combine, view, element_of(view), axis, keepdims)
        return b.call(getattr(np, combine), found, b.scalar(ex.cast(initial.expr, view.dtype)))
    message = f"zero-size array to reduction operation {combine} which has no identity"
    b.check(_count(view, axis) > 0, ValueError, message)
    return reduced(b, combine, view, element_of(view), axis, keepdims)


def _logical(
    combine: str, b: Builder, a: Value, axis: Any = None, *, keepdims: Any = False
) -> Number:
    view = array(b, a)
    return reduced(b, combine, view, ex.cast(element_of(view), BOOL), axis, keepdims)


lowers(np.sum)(functools.partial(_total, "add"))
lowers(np.prod)(functools.partial(_total, "multiply"))
lowers(np.max, np.amax)(functools.partial(_extreme, "maximum"))
lowers(np.min, np.amin)(functools.partial(_extreme, "minimum"))
lowers(np.any)(functools.partial(_logical, "maximum"))
lowers(np.all)(functools.partial(_logical, "minimum"))


@lowers(np.mean)
def _mean(
    b: Builder, a: Value, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
) -> Value:
    view = array(b, a)
    dtype = dtype_from(dtype, view.dtype if view.dtype.kind == "f" else FLOAT)
    if dtype.kind != "f":
        raise Unsupported("it has machine code only for floats")
    total = _total("add", b, view, axis, dtype, keepdims=keepdims)
    return b.call(np.divide, total, python_int(_count(view, axis)))


@lowers(np.var)
def _var(b: Builder, a: Value, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Value:
    view = array(b, a)
    squares = b.call(np.square, b.call(np.subtract, view, _mean(b, view, axis, keepdims=True)))
    freedom = ex.maximum(ex.cast(_count(view, axis), FLOAT) - static(ddof), 0)
    total = _total("add", b, squares, axis, keepdims=keepdims)
    return b.call(np.divide, total, Scalar(freedom, TRUE))


@lowers(np.std)
def _std(b: Builder, a: Value, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Value:
    return b.call(np.sqrt, _var(b, a, axis, ddof=ddof, keepdims=keepdims))


@lowers(kernels.any_nan)
def _any_nan(b: Builder, *values: Value) -> Scalar:
    found = FALSE
    for value in values:
        if not isinstance(value, Scalar | View):
            raise Unsupported("an operand is not a real number or a plain array of them")
        lost = is_nan(element_of(value))
        if isinstance(value, View):
            lost = element_of(reduced(b, "maximum", value, lost, None, False))
        found |= lost
    return Scalar(found, TRUE)


def _position_of(combine: str, b: Builder, a: Value, axis: Any = None) -> Number:
    """Find the first element that is the extreme, which is the first NaN if there is one."""
    view = array(b, b.call(np.ravel, a) if axis is None else a)
    along = 0 if axis is None else axis_from(axis, view.ndim)
    best = array(b, _extreme(combine, b, view, along, keepdims=True))
    wins = element_of(view).equals(element_of(best)) | is_nan(element_of(view))
    return reduced(b, "minimum", view, ex.select(wins, ex.axis(along), LONGEST), along, False)


lowers(np.argmax)(functools.partial(_position_of, "maximum"))
lowers(np.argmin)(functools.partial(_position_of, "minimum"))


def _running(combine: str, b: Builder, a: Value, axis: Any = None, dtype: Any = None) -> View:
    view = array(b, b.call(np.ravel, a) if axis is None else a)
    along = 0 if axis is None else axis_from(axis, view.ndim)
    dtype = _accumulator(view, dtype)
    result = b.allocate(dtype, view.shape, memory_order([view], view.shape))
    others = [k for k in range(view.ndim) if k != along]
    total = b.compute([view.shape[k] for k in others], ex.identity_of(combine, dtype))
    with b.loop(view.shape[along]) as step:
        position = [step if k == along else ex.axis(others.index(k)) for k in range(view.ndim)]
        b.combine_in_order(total.shape, element_of(total), view.at(position), combine)
        b.write(total.shape, result.at(position), element_of(total))
    return result


def _running_extreme(combine: str, b: Builder, a: Value, /, axis: Any = 0) -> View:
    view = array(b, a)
    return _running(combine, b, view, axis_from(axis, view.ndim), view.dtype.type)


lowers(np.cumsum)(functools.partial(_running, "add"))
for _ufunc in (np.maximum, np.minimum):
    lowers(_ufunc.accumulate)(functools.partial(_running_extreme, _ufunc.__name__))
lowers(np.cumprod)(functools.partial(_running, "multiply"))
