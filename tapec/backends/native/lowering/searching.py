"""Looking values up in a table, by bisection."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import FALSE, FLOAT, INT, ONE, ZERO, Expr
from tapec.backends.native.loops.nodes import Known, Value
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import (
    Number,
    array,
    dtype_from,
    element_of,
    number,
    shape_of,
    static,
    value_of,
)
from tapec.backends.native.lowering.ufuncs import is_nan
from tapec_runtime import kernels
from tapec_runtime.rules import histograms

# How far from the last point's knot NumPy looks before it searches them all.
_NEAR = 8
# A table of this many entries is worth testing for even spacing. Vectors convert floats to int32.
_FEWEST_EVEN, _MOST_EVEN, _INT32 = 8, 1 << 30, np.dtype(np.int32)


@lowers(np.searchsorted)
def _searchsorted(b: Builder, a: Value, v: Value, side: Any = "left") -> Number:
    table, needles = _vector(b, a), array(b, v)
    if static(side) not in ("left", "right"):
        raise Unsupported("the side is not valid")
    places = _bisect(b, table, needles, static(side) == "right")
    return places if places.shape else b.scalar(element_of(places))


@lowers(histograms.slots_of)
def _slots_of(b: Builder, points: Value, edges: Value) -> Value:
    is_at_end = b.call(np.equal, points, b.call(operator.getitem, edges, value_of(-1)))
    return b.call(np.subtract, _searchsorted(b, edges, points, Known("right")), is_at_end)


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

    passed = element_of(_knots_passed(b, knots, points))
    at, (x0, y0), (x1, y1) = ex.cast(element_of(points), FLOAT), knot(passed - 1), knot(passed)
    slope = (y1 - y0) / (x1 - x0)
    # Where one end is infinite, NumPy tries from the other, and then for a level line.
    from_left, from_right = slope * (at - x0) + y0, slope * (at - x1) + y1
    from_right = ex.select(is_nan(from_right) & y0.equals(y1), y0, from_right)
    value = ex.select(at.equals(x0), y0, ex.select(is_nan(from_left), from_right, from_left))
    value = ex.select(passed.equals(n), ex.select(at > x0, beyond(right, y0), y0), value)
    value = ex.select(passed.equals(0), beyond(left, y1), value)
    return b.result(points.shape, ex.select(is_nan(at) & (n > 1), at, value))


@lowers(kernels.knot_below)
def _knot_below(b: Builder, x: Value, xp: Value) -> Number:
    passed = _knots_passed(b, _vector(b, xp), array(b, x))
    return b.result(passed.shape, element_of(passed) - 1)


def _knots_passed(b: Builder, knots: View, points: View) -> View:
    """Count the knots before each point as `np.interp` does, even if they are not sorted."""
    counts, (n,) = b.allocate(INT, points.shape), knots.shape
    if not points.shape:
        _search_in_turn(b, knots, points, counts)
        return counts
    # Many points repay a look at every knot, since sorted ones are bisected in vector lanes.
    doubts = b.compute((), ex.cast(math.prod(points.shape, start=ONE) < n, INT))
    with b.when(element_of(doubts).equals(0)):
        (k,) = ex.axes(1)
        falls = ex.cast(~(knots.at([k]) <= knots.at([k + 1])), INT)
        b.write((ex.positive_part(n - 1),), element_of(doubts), falls, "add")
    with b.when(element_of(doubts).equals(0)):
        b.assign(counts, element_of(_bisect(b, knots, points, after_equals=True)))
    with b.when(element_of(doubts) > 0):
        _search_in_turn(b, knots, points, counts)
    return counts


def _search_in_turn(b: Builder, knots: View, points: View, counts: View) -> None:
    """Look beyond the ends, then around the last point's knot, and only then bisect.

    Where unsorted knots pass a point more than once, that order decides which passage NumPy finds.
    """
    (n,), bounds = knots.shape, b.compute((ex.constant(2),), ZERO)
    low, high, steps = bounds.at([ZERO]), bounds.at([ONE]), _steps_for(b, n)
    with b.loops(points.shape) as position:
        x = b.let(ex.cast(points.at(position), FLOAT))

        def is_before(index: Expr, x: Expr = x) -> Expr:
            return x < ex.cast(knots.at([_clamped(index, n)]), FLOAT)

        guess = b.let(ex.select(n > 4, ex.maximum(ex.minimum(low - 1, n - 3), 1), ONE))
        is_above = x > ex.cast(knots.at([_clamped(n - 1, n)]), FLOAT)
        is_near_below = (guess > _NEAR) & ~is_before(guess - _NEAR)
        is_near_above = (guess + _NEAR < n - 1) & is_before(guess + _NEAR)
        cases = [
            (is_nan(x), low, low),
            (is_above, n, n),
            (is_before(ZERO), ZERO, ZERO),
            (
                is_before(guess) & is_before(guess - 1),
                ex.select(is_near_below, guess - _NEAR, ZERO),
                guess - 1,
            ),
            *(((guess + k >= n) | is_before(guess + k), guess + k, guess + k) for k in range(3)),
        ]
        first, last = guess + 2, ex.select(is_near_above, guess + _NEAR, n)
        for holds, start, stop in reversed(cases):
            first, last = ex.select(holds, start, first), ex.select(holds, stop, last)
        _narrow(b, bounds, first, last)
        with b.when(low < high), b.loop(steps):
            middle = b.let(ex.apply("right_shift", low + high, ONE))
            is_left = (low >= high) | is_before(middle)
            _narrow(
                b, bounds, ex.select(is_left, low, middle + 1), ex.select(is_left, middle, high)
            )
        b.write((), counts.at(position), low)


def _narrow(b: Builder, bounds: View, low: Expr, high: Expr) -> None:
    for index, bound in ((ZERO, b.let(low)), (ONE, b.let(high))):
        b.write((), bounds.at([index]), bound)


def _steps_for(b: Builder, n: Expr) -> Expr:
    """Return the most steps that a bisection of `n` entries takes."""
    bits = range(n.interval[1].bit_length())
    return b.let(sum((ex.cast(n >= 1 << bit, INT) for bit in bits), ZERO))


def _bisect(b: Builder, table: View, needles: View, after_equals: bool) -> View:
    """Count the entries that sort before each needle. NaN sorts last."""
    (n,), dtype = table.shape, dtype_from(np.result_type(table.dtype, needles.dtype))
    counts, needle = b.allocate(INT, needles.shape), ex.cast(element_of(needles), dtype)

    def is_before(index: Expr) -> Expr:
        entry = ex.cast(table.at([_clamped(index, n)]), dtype)
        return ~_sorts_before(needle, entry) if after_equals else _sorts_before(entry, needle)

    is_even = FALSE
    repays = (needles.size >= n) & (n >= _FEWEST_EVEN) & (n <= _MOST_EVEN)
    if dtype.kind == "f" and repays is not FALSE:
        is_even, nearest = _spacing(b, table, dtype, repays)
        with b.when(is_even):
            b.assign(counts, nearest(needle) + ex.cast(is_before(nearest(needle)), INT))
    with b.when(~is_even):
        steps, count = _steps_for(b, n), element_of(counts)
        b.assign(counts, ZERO)
        with b.loop(steps) as step:
            further = count + ex.apply("left_shift", ONE, steps - 1 - step)
            b.assign(counts, ex.select((further <= n) & is_before(further - 1), further, count))
    return counts


def _spacing(
    b: Builder, table: View, dtype: np.dtype, is_wanted: Expr
) -> tuple[Expr, Callable[[Expr], Expr]]:
    """Return whether a table is evenly spaced, and how to find the entry nearest to a number.

    Rounding keeps the order of numbers, so that one lies strictly between that entry's neighbours.
    """
    (n,), (k,) = table.shape, ex.axes(1)

    def entry(index: Expr) -> Expr:
        return ex.cast(ex.cast(table.at([index]), dtype), FLOAT)

    last, scaling = ex.cast(n - 1, FLOAT), b.compute([ex.constant(2)], ex.constant(0, FLOAT))
    start, scale, is_even = scaling.at([ZERO]), scaling.at([ONE]), b.compute((), is_wanted).at(())
    with b.when(is_wanted):
        b.write((), start, entry(ZERO))
        b.write((), scale, last / (entry(n - 1) - start))
        is_near = abs((entry(k) - start) * scale - ex.cast(k, FLOAT)) < 0.25
        b.write([n], is_even, is_near & (scale > 0), "minimum")
    start, scale = b.let(start), b.let(scale)

    def nearest(x: Expr) -> Expr:
        place = (ex.cast(x, FLOAT) - start) * scale + 0.5
        inside = ex.select(place < last, ex.select(place > 0, place, 0), last)
        return ex.cast(ex.cast(inside, _INT32), INT)

    return b.let(is_even), nearest


def _sorts_before(x: Expr, y: Expr) -> Expr:
    return (x < y) | is_nan(y) & ~is_nan(x)


def _clamped(index: Expr, n: Expr) -> Expr:
    return ex.maximum(ex.minimum(index, n - 1), 0)


def _vector(b: Builder, value: Value) -> View:
    view = array(b, value)
    if view.ndim != 1:
        raise Unsupported("the table is not a vector")
    return view
