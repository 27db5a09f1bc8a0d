"""Sorting, by NumPy's own routines, so that ties fall as they do there. Medians and quantiles."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec.backends.native.loading import routines
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View, dense_strides
from tapec.backends.native.loops.expressions import FLOAT, INT, ONE, ZERO, Expr
from tapec.backends.native.loops.nodes import ARGSORT, Routine, Scalar, Value
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import (
    Number,
    array,
    axis_from,
    element_of,
    static,
    value_of,
)
from tapec.backends.native.lowering.ufuncs import is_nan
from tapec.backends.native.lowering.views import reshaped
from tapec_runtime.rules import ordering


@lowers(np.argsort)
def _argsort(b: Builder, a: Value, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> View:
    kind, stable = static(kind), static(stable)
    if kind not in (None, "quicksort", "stable", "mergesort") or (kind and stable is not None):
        raise Unsupported("it has no machine code for this kind of sort")
    view = array(b, a)
    rows, along = _rows(b, view, axis)
    order = _order(b, rows, bool(stable) or kind in ("stable", "mergesort"))
    if along == order.ndim - 1:
        return order
    back = order.transposed([*range(along), order.ndim - 1, *range(along, order.ndim - 1)])
    return b.compute(back.shape, element_of(back))


def _rows(b: Builder, view: View, axis: Any) -> tuple[View, int]:
    """Return a dense copy with an axis last, or flattened, and where that axis was."""
    if not view.ndim:
        raise Unsupported("the array has no axes")
    if axis is None:
        return reshaped(b, b.compute(view.shape, element_of(view)), (view.size,)), 0
    along = axis_from(axis, view.ndim)
    moved = view.transposed([*(k for k in range(view.ndim) if k != along), along])
    return b.compute(moved.shape, element_of(moved)), along


def _order(b: Builder, rows: View, is_stable: bool) -> View:
    name = f"{rows.dtype.name}_{'stable' if is_stable else 'quicksort'}"
    if not routines.argsort_routine(name):
        raise Unsupported("NumPy's routine was not found")
    order = b.compute(rows.shape, ex.axis(rows.ndim - 1))
    with b.loops(rows.shape[:-1]) as position:
        keys, places = (x.seen_as(rows.shape[-1:], [*position, ex.axis(0)]) for x in (rows, order))
        status = ex.variable(INT, b.depth)
        b.emit(Routine(ARGSORT, [keys], [places], {"routine": name}, status))
        b.check(status.equals(0), MemoryError, "no memory for sorting")
    return order


class _Ranks:
    """The elements on each side of a quantile, by the linear method, in each row of an array."""

    def __init__(self, b: Builder, a: Value, q: Expr, axis: Any) -> None:
        self.view = array(b, a)
        if self.view.dtype != FLOAT or isinstance(axis, tuple | list):
            raise Unsupported("it has no machine code for these arguments")
        self.rows, self.along = _rows(b, self.view, axis)
        *self.shape, self.length = self.rows.shape
        if (self.length > 0) is not ex.TRUE:
            raise Unsupported("NumPy warns of an empty array")
        self._order, self._axes = _order(b, self.rows, is_stable=True), ex.axes(len(self.shape))
        self.rank = b.let(ex.cast(self.length - 1, FLOAT) * q)
        self.below = b.let(ex.cast(ex.apply("floor", self.rank), INT))
        self.has_nan = is_nan(self.at(self.length - 1))  # It sorts last.

    def place(self, rank: Expr) -> Expr:
        return self._order.at([*self._axes, ex.maximum(ex.minimum(rank, self.length - 1), 0)])

    def at(self, rank: Expr) -> Expr:
        return self.rows.at([*self._axes, self.place(rank)])

    def result(self, b: Builder, value: Expr) -> Number:
        return b.result(self.shape, ex.select(self.has_nan, np.nan, value))


@lowers(np.median)
def _median(b: Builder, a: Value, axis: Any = None) -> Number:
    ranks = _Ranks(b, a, ex.constant(0.5, FLOAT), axis)
    low, high = ranks.at(ranks.below), ranks.at(ranks.below + 1)
    return ranks.result(b, ex.select((ranks.length % 2).equals(1), low, (low + high) / 2))


@lowers(np.quantile)
def _quantile(
    b: Builder, a: Value, q: Value, axis: Any = None, *, method: Any = "linear"
) -> Number:
    if not isinstance(q, Scalar) or q.dtype != FLOAT or static(method) != "linear":
        raise Unsupported("it has no machine code for these arguments")
    b.check((q.expr >= 0) & (q.expr <= 1), ValueError, "Quantiles must be in the range [0, 1]")
    ranks = _Ranks(b, a, q.expr, axis)
    low, high = ranks.at(ranks.below), ranks.at(ranks.below + 1)
    part, gap = ranks.rank - ex.cast(ranks.below, FLOAT), high - low
    return ranks.result(b, ex.select(part < 0.5, low + gap * part, high - gap * (1 - part)))


@lowers(np.percentile)
def _percentile(
    b: Builder, a: Value, q: Value, axis: Any = None, *, method: Any = "linear"
) -> Number:
    return _quantile(b, a, b.call(np.divide, q, value_of(100)), axis, method=method)


@lowers(ordering.neighbours)
def _neighbours(
    b: Builder, a: Value, q: Value, axis: Any, method: Any, skips_nan: Any
) -> tuple[Value, ...]:
    if not isinstance(q, Scalar) or static(method) != "linear" or static(skips_nan):
        raise Unsupported("it has no machine code for these arguments")
    ranks = _Ranks(b, a, ex.cast(q.expr, FLOAT), axis)
    strides = [ONE] if axis is None else list(dense_strides(ranks.view.shape))
    step, below = strides.pop(ranks.along), ex.select(ranks.has_nan, ranks.length - 1, ranks.below)
    start = sum((ex.axis(k) * stride for k, stride in enumerate(strides)), ZERO)
    places = [start + step * ranks.place(rank) for rank in (below, below + 1)]
    line = -ex.cast(below, FLOAT), ex.cast(ranks.length - 1, FLOAT)
    return tuple(b.compute(ranks.shape, each) for each in (*places, *line))
