"""The kernels that make an adjoint's memory, and the checks that types have already settled."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec.backends.native.loading.conventions import LONGEST
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import Buffer, Shape, View, dense_strides, positions
from tapec.backends.native.loops.expressions import FALSE, FLOAT, ONE, TRUE, ZERO, Expr
from tapec.backends.native.loops.nodes import Alias, Known, Scalar, Value
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import array, number, shape_of, shape_text
from tapec_runtime import kernels
from tapec_runtime.kernels.shadows import not_a_real_scalar


def _linear(flat: Buffer, start: Expr, shape: Shape, strides: Shape) -> View:
    steps = (position * stride for position, stride in zip(positions(shape), strides, strict=True))
    return View(flat, shape, (sum(steps, start),))


def _reach(view: View) -> tuple[Expr, Expr]:
    """Return how far a view's elements lie below and above its first."""
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
    low = sum((ex.minimum(reach, 0) for reach in reaches), ZERO)
    return low, sum((ex.maximum(reach, 0) for reach in reaches), ZERO)


@lowers(kernels.shadow)
def shadow(b: Builder, value: Value) -> View:
    view = array(b, value)
    dtype = view.dtype if view.dtype.kind == "f" else FLOAT
    orders = (range(view.ndim), range(view.ndim)[::-1])
    is_dense = any(view.strides == dense_strides(view.shape, order) for order in orders)
    axes = zip(view.shape, view.strides, strict=True)
    repeats = ~ex.all_of(stride.differs(0) | (size <= 1) for size, stride in axes)
    if is_dense or repeats is TRUE:
        return b.call(np.zeros_like, view, Known(dtype))
    if repeats is not FALSE:
        raise Unsupported("the array's layout is not known")
    low, high = _reach(view)
    memory = b.compute([ex.minimum(high - low + 1, LONGEST)], ex.constant(0, dtype))
    return _linear(memory.buffer, -low, view.shape, view.strides)


def _distance(b: Builder, first: View, second: View) -> Expr | None:
    """Return how many elements one view starts after another, or None if their memory differs."""
    (one, offset), (other, other_offset) = b.memory_of(first), b.memory_of(second)
    if one is other:
        return offset - other_offset
    if max(one, other, key=lambda buffer: buffer.serial) in b.allocated:
        return None
    raise Unsupported("only the running code can tell whether the arrays share memory")


@lowers(np.may_share_memory)
def may_share_memory(b: Builder, x: Value, y: Value, /) -> Scalar:
    x, y = number(b, x), number(b, y)
    if not (isinstance(x, View) and isinstance(y, View)) or (apart := _distance(b, x, y)) is None:
        return Scalar(FALSE, TRUE)
    (x_low, x_high), (y_low, y_high) = _reach(x), _reach(y)
    meet = (apart + x_low <= y_high) & (y_low <= apart + x_high)
    return Scalar(meet & ex.all_of(size > 0 for size in (*x.shape, *y.shape)), TRUE)


@lowers(kernels.mirror)
def mirror(b: Builder, result: Value, base: Value, base_shadow: Value) -> View:
    result, base, base_shadow = (number(b, value) for value in (result, base, base_shadow))
    if not (isinstance(result, View) and isinstance(base, View) and isinstance(base_shadow, View)):
        return shadow(b, result)
    apart = _distance(b, result, base)
    if apart is None:
        return shadow(b, result)
    if base.strides != base_shadow.strides:
        raise Unsupported("the shadow is not laid out as its array is")
    is_alike = (base.index, base.buffer.strides) == (base_shadow.index, base_shadow.buffer.strides)
    if is_alike and result.buffer is base.buffer:
        return View(base_shadow.buffer, result.shape, result.index)
    flat = Buffer(base_shadow.dtype, (ex.constant(LONGEST),), (ONE,), b.depth)
    b.emit(Alias(flat, base_shadow))
    return _linear(flat, apart, result.shape, result.strides)


@lowers(kernels.snapshot)
def _snapshot(b: Builder, value: Value) -> Value:
    if isinstance(value, tuple):
        return tuple(_snapshot(b, item) for item in value)
    return b.call(np.copy, value) if isinstance(number(b, value), View) else value


@lowers(kernels.valued)
def _valued(b: Builder, value: Value, formula: Value) -> Value:
    return _snapshot(b, value)


@lowers(kernels.project)
def _project(b: Builder, g: Value, is_complex: Value) -> Value:
    return number(b, g)


@lowers(kernels.gradient)
def _gradient(b: Builder, cotangent: Value, argument: Value) -> Value:
    owned = b.call(np.array, cotangent, Known(number(b, argument).dtype))
    return owned if isinstance(argument, View) or owned.ndim else b.scalar(owned.at(()))


@lowers(kernels.real_scalar)
def _real_scalar(b: Builder, value: Value) -> None:
    if not isinstance(value, Scalar | View) or shape_of(value):
        raise Unsupported("the result is not a real scalar")


@lowers(kernels.single_real)
def _single_real(b: Builder, value: Value) -> None:
    if not isinstance(value, Scalar | View):
        raise Unsupported("the result is not a real scalar")
    view = array(b, value)
    error = not_a_real_scalar(f"{view.dtype} of shape {shape_text(view.shape)}")
    is_single = ex.all_of(size.equals(ONE) for size in view.shape)
    b.check(is_single, type(error), f"{error.cause} {error.advice}", *view.shape)


@lowers(kernels.checked)
def _checked(b: Builder, cotangent: Value, operand: Value, broadcasts: Any, name: Any) -> Value:
    found = number(b, cotangent)
    if shape_of(found) != shape_of(number(b, operand)):
        raise Unsupported("the cotangent's shape is not sure to be its operand's")
    return found if shape_of(found) else b.scalar(array(b, found).at(()))


@lowers(kernels.check_cast)
def _check_cast(b: Builder, value: Value, target: Value) -> None:
    if not np.can_cast(number(b, value).dtype, number(b, target).dtype, "same_kind"):
        raise Unsupported("the result cannot be stored there")
