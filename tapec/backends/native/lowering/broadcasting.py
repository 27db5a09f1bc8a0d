"""Broadcasting, for sizes that are constants, provably equal, or known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import Shape, View
from tapec.backends.native.loops.expressions import FALSE, INT, ONE, TRUE, ZERO, Expr
from tapec.backends.native.loops.nodes import Scalar, Value
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import (
    Number,
    array,
    axes_from,
    element_of,
    number,
    python_int,
    shape_from,
    shape_of,
    shape_text,
    sizes_from,
    static,
)
from tapec_runtime import kernels


def common_shape(b: Builder, *shapes: Shape, exception: type[Exception] = ValueError) -> Shape:
    """Return the shape that all the shapes broadcast to, checking that they do."""
    ndim = max(map(len, shapes))
    result, agree = [ONE] * ndim, TRUE
    for shape in shapes:
        for k, size in enumerate(shape, ndim - len(shape)):
            so_far = result[k]
            agree &= so_far.equals(size) | so_far.equals(1) | size.equals(1)
            if size.equals(1) is FALSE and (size.op == "constant" or so_far.equals(1) is not FALSE):
                result[k] = size
            elif size is not ONE:
                result[k] = ex.select(so_far.equals(1), size, so_far)
    message = "operands could not be broadcast together with shapes "
    sizes = [size for shape in shapes for size in shape]
    b.check(agree, exception, message + " ".join(map(shape_text, shapes)), *sizes)
    return tuple(result)


def position_in(own: Shape, shape: Shape) -> list[Expr]:
    """Return the position in `own` that each position in the broader `shape` comes from."""
    position = []
    for k, size in enumerate(own, len(shape) - len(own)):
        step = ZERO if k < 0 else ONE if size is shape[k] else ex.cast(size.differs(1), INT)
        position.append(ex.axis(max(k, 0)) * step)
    return position


def stretched(view: View, shape: Shape) -> View:
    return view if view.shape == shape else view.seen_as(shape, position_in(view.shape, shape))


def element_in(value: Number, shape: Shape) -> Expr:
    """Return a value's element at each position of a shape that it is known to broadcast to."""
    return element_of(stretched(value, shape) if isinstance(value, View) else value)


def check_fits(b: Builder, own: Shape, shape: Shape) -> None:
    """Check that a value can be assigned to a shape, which may lack its leading axes of one."""
    padded = ((ONE,) * len(own) + shape)[len(shape) :]
    fits = ex.all_of(n.equals(m) | n.equals(1) for n, m in zip(own, padded, strict=True))
    message = "could not broadcast input array from shape {} into shape {}"
    b.check(fits, ValueError, message.format(shape_text(own), shape_text(shape)), *own, *shape)


def memory_order(operands: Sequence[Number], shape: Shape) -> list[int]:
    """Return the axes, outermost first, of a result that NumPy lays out like its operands.

    It decides whether a later `reshape` is a view. Where operands disagree, C order wins.
    """
    order = list(range(len(shape)))
    if len(shape) < 2:
        return order
    strides = [stretched(view, shape).strides for view in operands if isinstance(view, View)]

    def lies_inside(this: int, other: int) -> bool | None:
        votes = [abs(s[this]) < abs(s[other]) for s in strides if ZERO not in (s[this], s[other])]
        return all(vote is TRUE for vote in votes) if votes else None

    for k in reversed(range(len(shape) - 1)):
        place = k
        for later in range(k + 1, len(shape)):
            inside = lies_inside(order[k], order[later])
            if inside is False:
                break
            place = later if inside else place
        order.insert(place, order.pop(k))
    return order


@lowers(np.broadcast_to)
def broadcast_to(b: Builder, array_: Value, /, shape: Value) -> View:
    view, sizes = array(b, array_), shape_from(b, shape)
    if view.ndim > len(sizes):
        raise Unsupported("the shape has too few axes")
    check_fits(b, view.shape, sizes)
    return replace(stretched(view, sizes), writeable=False)


@lowers(np.broadcast_shapes)
def broadcast_shapes(b: Builder, *shapes: Value) -> Value:
    return tuple(map(python_int, common_shape(b, (), *(shape_from(b, s) for s in shapes))))


@lowers(kernels.unreduce)
def unreduce(b: Builder, g: Value, shape: Value, axis: Any = None, keepdims: Any = False) -> View:
    if axis is not None and not static(keepdims) and shape:
        axes_from(axis, len(sizes_from(b, shape)))
        g = b.call(np.expand_dims, g, axis)
    return broadcast_to(b, g, shape)


@lowers(kernels.unbroadcast)
def unbroadcast(b: Builder, g: Value, shape: Value) -> Number:
    g, wanted = number(b, g), shape_from(b, shape)
    found = shape_of(g)
    if found == wanted:
        return g
    check_fits(b, wanted, found)
    position = position_in(wanted, found)
    if all(ex.axis(k) in position or size is ONE for k, size in enumerate(found)):
        if isinstance(g, Scalar) or not wanted:
            return b.result(wanted, element_in(g, ()))
        return g.seen_as(wanted, position_in(found, wanted))
    total = b.compute(wanted, ex.constant(0, g.dtype))
    b.write(found, total.at(position), element_of(g), "add")
    return total if wanted else b.scalar(total.at(()))
