"""The primitives behind the rules for `scipy.spatial.distance`."""

from __future__ import annotations

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import FLOAT
from tapec.backends.native.loops.nodes import Value
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers_later
from tapec.backends.native.lowering.operands import array
from tapec.backends.native.lowering.ufuncs import is_finite

_RULES = "tapec_runtime.rules.scipy.distances"


def _points(b: Builder, value: Value) -> View:
    view = array(b, value)
    if view.ndim != 2 or view.dtype != FLOAT:
        raise Unsupported("it has machine code only for matrices of float64")
    return view


@lowers_later(_RULES, "squared_distances")
def _squared_distances(b: Builder, first: Value, second: Value) -> View:
    x, y, (i, j, k) = _points(b, first), _points(b, second), ex.axes(3)
    b.check(x.shape[1].equals(y.shape[1]), ValueError, "XA and XB must have the same columns")
    total = b.compute([x.shape[0], y.shape[0]], ex.constant(0, FLOAT))
    gap = x.at([i, k]) - y.at([j, k])
    b.write([*total.shape, x.shape[1]], total.at([i, j]), gap * gap, "add")
    return total


@lowers_later(_RULES, "landmark")
def _landmark(b: Builder, points: Value) -> View:
    view, (i, k) = _points(b, points), ex.axes(2)
    total, element = b.compute(view.shape[1:], ex.constant(0, FLOAT)), view.at([i, k])
    shape = [ex.minimum(view.shape[0], 1), view.shape[1]]
    b.write(shape, total.at([k]), ex.select(is_finite(element), element, 0), "add")
    return total
