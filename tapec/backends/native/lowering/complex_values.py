"""complex128 as a pair of real values, and the way to and from NumPy's interleaved arrays.

What machine code computes has its two parts in separate buffers, so every pass and every vector
sees only reals. It is interleaved, by a copy, when Python is to see it.
"""

from __future__ import annotations

from typing import Any

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing
from tapec.backends.native.loops.buffers import Buffer, Shape, View, positions
from tapec.backends.native.loops.expressions import FLOAT, ONE, ZERO
from tapec.backends.native.loops.nodes import Complex, Program, Scalar, Value
from tapec.backends.native.lowering.broadcasting import memory_order
from tapec.backends.native.lowering.builder import Builder, Unsupported
from tapec.backends.native.lowering.operands import element_of, number


def interleaved(shape: Shape, strides: Shape, depth: int, writeable: bool | None) -> Complex:
    """Return the value of a NumPy array, whose strides count complex numbers."""
    steps = (*(2 * stride for stride in strides), ONE)
    buffer = Buffer(FLOAT, (*shape, ex.constant(2)), steps, depth)
    return _halves(buffer, writeable)


def _halves(buffer: Buffer, writeable: bool | None) -> Complex:
    shape = buffer.shape[:-1]
    real, imag = (View(buffer, shape, (*positions(shape), k), writeable) for k in (ZERO, ONE))
    return Complex(real, imag)


def planar_views(value: Value) -> list[View]:
    """List the parts of the complex arrays in a value that NumPy could not take as they lie."""
    match value:
        case Complex(View() as real, View() as imag) if real.buffer is not imag.buffer:
            return [real, imag]
        case tuple() | list():
            return [view for item in value for view in planar_views(item)]
    return []


def for_python(b: Builder, value: Value) -> Value:
    """Return a value with an interleaved copy in place of each complex array that needs one."""
    if isinstance(value, tuple | list):
        return type(value)(for_python(b, item) for item in value)
    if not (parts := planar_views(value)):
        return value
    shape = parts[0].shape
    order = [*memory_order(parts[:1], shape), len(shape)]
    copy = _halves(b.allocate(FLOAT, (*shape, ex.constant(2)), order).buffer, True)
    for target, part in zip((copy.real, copy.imag), parts, strict=True):
        assert isinstance(target, View)
        b.assign(target, element_of(part))
    return copy


def is_copy_noticed(program: Program, position: int) -> bool:
    """Tell whether Python could reach the memory of a result's complex arrays in some other way."""
    views = planar_views(program.results[position])
    if not views:
        return False
    aliasing = Aliasing(program)
    origins = aliasing.origins_of(view.buffer for view in views)
    buffers = nodes.buffers_in(program.results)
    reaching = [buffer for buffer in buffers if not origins.isdisjoint(aliasing.origins(buffer))]
    is_repeated = len({view.buffer for view in views}) < len(views)
    return is_repeated or len(reaching) > len(views) or not origins.isdisjoint(aliasing.visible)


def part_of(b: Builder, value: Value, name: str) -> Any:
    """Return the "real" or "imag" part of a number, or of each number in a nest of lists."""
    if isinstance(value, tuple | list):
        return type(value)(part_of(b, item, name) for item in value)
    if isinstance(value, Complex):
        return getattr(value, name)
    real = number(b, value)
    if real.dtype.kind == "f" and real.dtype != FLOAT:
        raise Unsupported("there is no machine code for complex64")
    zero = ex.constant(0, FLOAT)
    if isinstance(real, Scalar):
        return Scalar(ex.cast(real.expr, FLOAT) if name == "real" else zero, real.python)
    if name == "real" and real.dtype == FLOAT:
        return real
    element = ex.cast(element_of(real), FLOAT) if name == "real" else zero
    return b.compute(real.shape, element, memory_order([real], real.shape))
