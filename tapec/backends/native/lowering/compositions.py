"""Functions with rules of their own, which machine code computes from simpler ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.expressions import BOOL, INT, TRUE, Expr, apply
from tapec.backends.native.loops.memory import View, dense_strides
from tapec.backends.native.loops.nodes import Value
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import Number, array, element_of, number, static
from tapec.backends.native.lowering.reductions import reduced
from tapec.backends.native.lowering.ufuncs import elementwise, loop_dtypes


@lowers(np.round, np.around)
def _round(b: Builder, a: Value, decimals: Any = 0) -> Number:
    x, places = _floats(b, a), static(decimals)
    if type(places) is not int or abs(places) > 9:
        raise Unsupported("it has no lowering for these decimals")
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


def _floats(b: Builder, value: Value) -> Number:
    value = number(b, value)
    if value.dtype.kind != "f":
        raise Unsupported("it has a lowering only for floats")
    return value
