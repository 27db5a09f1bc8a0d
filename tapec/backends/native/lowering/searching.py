"""Looking values up in a sorted table, by a bisection whose steps are the same for every value."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.expressions import FLOAT, INT, ONE, ZERO, Expr
from tapec.backends.native.loops.memory import View
from tapec.backends.native.loops.nodes import Value
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import (
    Number,
    array,
    dtype_from,
    element_of,
    number,
    shape_of,
    static,
)
from tapec.backends.native.lowering.ufuncs import is_nan


@lowers(np.searchsorted)
def _searchsorted(b: Builder, a: Value, v: Value, side: Any = "left") -> Number:
    table, needles = _vector(b, a), array(b, v)
    if static(side) not in ("left", "right"):
        raise Unsupported("the side is not valid")
    places = _bisect(b, table, needles, static(side) == "right")
    return places if places.shape else b.scalar(element_of(places))


@lowers(np.interp)
def _interp(
    b: Builder, x: Value, xp: Value, fp: Value, left: Value = None, right: Value = None
) -> Number:
    points, knots, heights = array(b, x), _vector(b, xp), _vector(b, fp)
    (n,) = knots.shape
    b.check(n.equals(heights.shape[0]), ValueError, "fp and xp are not of the same length.")
    b.check(n > 0, ValueError, "array of sample points is empty")

    def knot(index: Expr) -> tuple[Expr, Expr]:
        inside = [_clamped(index, n)]
        return ex.cast(knots.at(inside), FLOAT), ex.cast(heights.at(inside), FLOAT)

    def beyond(given: Value, default: Expr) -> Expr:
        if given is not None and shape_of(number(b, given)):
            raise Unsupported("the value beyond the knots is an array")
        return default if given is None else ex.cast(element_of(number(b, given)), FLOAT)

    passed = element_of(_bisect(b, knots, points, after_equals=True))
    at, (x0, y0), (x1, y1) = ex.cast(element_of(points), FLOAT), knot(passed - 1), knot(passed)
    slope = (y1 - y0) / (x1 - x0)
    # Where one end is infinite, NumPy tries from the other, and then for a level line.
    from_left, from_right = slope * (at - x0) + y0, slope * (at - x1) + y1
    from_right = ex.select(is_nan(from_right) & y0.equals(y1), y0, from_right)
    value = ex.select(at.equals(x0), y0, ex.select(is_nan(from_left), from_right, from_left))
    value = ex.select(passed.equals(n), ex.select(at > x0, beyond(right, y0), y0), value)
    value = ex.select(passed.equals(0), beyond(left, y1), value)
    return b.result(points.shape, ex.select(is_nan(at) & (n > 1), at, value))


def _bisect(b: Builder, table: View, needles: View, after_equals: bool) -> View:
    """Count the entries that sort before each needle. NaN sorts last."""
    (n,), dtype = table.shape, dtype_from(np.result_type(table.dtype, needles.dtype))
    bits = range(n.interval[1].bit_length())
    steps = b.let(sum((ex.cast(n >= 1 << bit, INT) for bit in bits), ZERO))
    counts = b.compute(needles.shape, ZERO)
    with b.loop(steps) as step:
        count = element_of(counts)
        further = count + ex.apply("left_shift", ONE, steps - 1 - step)
        entry = ex.cast(table.at([_clamped(further - 1, n)]), dtype)
        needle = ex.cast(element_of(needles), dtype)
        before = ~_sorts_before(needle, entry) if after_equals else _sorts_before(entry, needle)
        b.assign(counts, ex.select((further <= n) & before, further, count))
    return counts


def _sorts_before(x: Expr, y: Expr) -> Expr:
    return (x < y) | is_nan(y) & ~is_nan(x)


def _clamped(index: Expr, n: Expr) -> Expr:
    return ex.maximum(ex.minimum(index, n - 1), 0)


def _vector(b: Builder, value: Value) -> View:
    view = array(b, value)
    if view.ndim != 1:
        raise Unsupported("the table is not a vector")
    return view
