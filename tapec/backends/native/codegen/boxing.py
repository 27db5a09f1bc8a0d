"""Values to Python objects and back. Everything here needs the GIL."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from tapec.backends.native.codegen import runtime
from tapec.backends.native.codegen.frame import Frame
from tapec.backends.native.codegen.text import NULL, Code, i32, i64, type_of
from tapec.backends.native.loading import objects
from tapec.backends.native.loading.conventions import EXHAUSTED
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import ranges
from tapec.backends.native.loops.buffers import Buffer, View
from tapec.backends.native.loops.expressions import BOOL, COMPLEX, FALSE, INT, ONE, TRUE, Expr
from tapec.backends.native.loops.nodes import Boxed, Complex, Known, Scalar, Stack, Value, Variant


def box(frame: Frame, value: Value) -> Code:
    """Return a new reference to a value as Python has it, or null if memory has run out."""
    w = frame.w
    match value:
        case Scalar():
            return _box_scalar(frame, value)
        case View():
            return _box_view(frame, value, value.dtype)
        case Complex(Scalar() as real, Scalar() as imag):
            return _box_complex(frame, real, imag)
        case Complex(View() as real):
            return _box_view(frame, real, COMPLEX)
        case Variant():
            w.store(NULL, cell := w.cell("ptr"))
            for case in value.cases:
                with w.unless(frame.values(~value.holds(case))):
                    w.store(box(frame, case), cell)
            return w.load("ptr", cell)
        case tuple():
            return box_tuple(frame, [box(frame, item) for item in value])
        case list():
            return call_python(frame, frame.constant("type", "list"), box(frame, (tuple(value),)))
        case slice():
            parts = box(frame, (value.start, value.stop, value.step))
            return call_python(frame, frame.constant("type", "slice"), parts)
        case Boxed():
            held = w.known[value.buffer][0]  # It is null where its variable is undefined.
            found = w.select(w.compare("icmp eq", held, NULL), frame.constant("none"), held)
        case Stack():
            found = w.known[value][0]
        case Known(np.dtype() as dtype) if id(dtype) not in frame.numbers:
            found = frame.constant("dtype", dtype.char)
        case Known():
            found = frame.constant("constant", frame.numbers[id(value.value)])
        case _:
            found = frame.constant("none")
    w.call("void", "Py_IncRef", found)
    return found


def _box_view(frame: Frame, view: View, dtype: np.dtype) -> Code:
    _, *layout = _layout(frame, view.dtype, view.shape, view.strides)
    block, data = frame.block_of(view.buffer), frame.values.address(view)
    allowed = i32(0 if view.writeable is False else objects.WRITEABLE)
    return frame.w.call("ptr", "arena.box_view", block, i32(dtype.num), *layout, data, allowed)


def _box_complex(frame: Frame, real: Scalar, imag: Scalar) -> Code:
    w, parts = frame.w, [frame.values(part.expr) for part in (real, imag)]
    found = w.call("ptr", "PyArray_Scalar", w.words(parts), frame.constant("dtype", "D"), NULL)
    w.store(found, cell := w.cell("ptr"))
    with w.unless(frame.values(~real.python)):
        w.call("void", "Py_DecRef", found)
        w.store(w.call("ptr", "PyComplex_FromDoubles", *parts), cell)
    return w.load("ptr", cell)


def box_tuple(frame: Frame, items: Sequence[Code]) -> Code:
    """Return a tuple that takes over the items, having left the function if any is null."""
    w = frame.w
    packed = frame.expect(w.call("ptr", "PyTuple_New", i64(len(items))))
    for k, item in enumerate(items):
        w.store(frame.expect(item), packed, objects.TUPLE_ITEMS + 8 * k)
    return packed


def call_python(frame: Frame, function: Code, arguments: Code) -> Code:
    """Call a function on a tuple, which is then dropped. The result is null if it raised."""
    result = frame.w.call("ptr", "PyObject_Call", function, arguments, NULL)
    frame.w.call("void", "Py_DecRef", arguments)
    return result


def _box_scalar(frame: Frame, scalar: Scalar) -> Code:
    w, dtype, value = frame.w, scalar.dtype, frame.values(scalar.expr)
    if scalar.python is FALSE or dtype not in (BOOL, INT, np.dtype(float)):
        w.store(w.convert("zext", value, type_of(dtype, stored=True)), cell := w.cell("i64"))
        return w.call("ptr", "PyArray_Scalar", cell, frame.constant("dtype", dtype.char), NULL)
    if scalar.python is TRUE:
        name = {"b": "PyBool_FromLong", "i": "PyLong_FromLongLong", "f": "PyFloat_FromDouble"}
        return w.call(
            "ptr", name[dtype.kind], w.convert("zext", value, "i64") if dtype == BOOL else value
        )
    cell = w.cell("ptr")
    for form, skip in ((TRUE, ~scalar.python), (FALSE, scalar.python)):
        with w.unless(frame.values(skip)):
            w.store(_box_scalar(frame, Scalar(scalar.expr, form)), cell)
    return w.load("ptr", cell)


def _layout(
    frame: Frame, dtype: np.dtype, shape: Sequence[Expr], strides: Sequence[Expr]
) -> tuple[Code, Code, Code, Code]:
    """Return the dtype's number, the rank, the shape and the strides, as NumPy takes them."""
    steps, inner = list(strides), ONE
    for k in reversed(
        range(len(shape))
    ):  # An axis of one gets the stride that NumPy would give it.
        steps[k] = inner if shape[k] is ONE else steps[k]
        inner = steps[k] * shape[k]
    sizes = frame.w.words([frame.values(size) for size in shape])
    steps_at = frame.w.words([frame.values(step * dtype.itemsize) for step in steps])
    return i32(dtype.num), i32(len(shape)), sizes, steps_at


def new_array(frame: Frame, buffer: Buffer) -> tuple[Code, Code]:
    """Return the data and the block of a NumPy array made for a buffer that Python will see."""
    w, layout = frame.w, _layout(frame, buffer.dtype, buffer.shape, buffer.strides)
    block = frame.expect(w.call("ptr", "arena.new_array", frame.arena, *layout), EXHAUSTED)
    return w.load("ptr", w.load("ptr", block, runtime.OBJECT), objects.DATA), block


class Unboxer:
    """Reads objects into the variables and buffers of values, if they have just that form."""

    def __init__(
        self,
        frame: Frame,
        mismatch: str,
        keep: Callable[[Code], Code],
        written: Collection[Buffer] = (),
    ) -> None:
        """`keep` gives the block for an object, and `mismatch` is the label for anything else."""
        self.frame, self.w = frame, frame.w
        self._mismatch, self._keep, self._written = mismatch, keep, written

    def unbox(self, found: Code, value: Value) -> None:
        w = self.w
        match value:
            case Scalar():
                self._scalar(found, value)
            case View():
                self._array(found, value.buffer, value.dtype, value.ndim)
            case Complex(View() as real):
                self._array(found, real.buffer, COMPLEX, real.ndim)
            case Complex(Scalar() as real, Scalar() as imag):
                kind = ("complex",) if real.python is TRUE else ("scalar", COMPLEX.char)
                self._require(self._has_type(found, *kind))
                for k, part in enumerate((real, imag)):
                    self._match(part.expr, w.load("double", found, objects.VALUE + 8 * k))
            case Boxed():
                self.frame.bind(value.buffer, found, self._keep(found))
            case tuple():
                self._require(self._has_type(found, "tuple"))
                self.same(w.load("i64", found, objects.TUPLE_SIZE), i64(len(value)))
                for k, item in enumerate(value):
                    self.unbox(w.load("ptr", found, objects.TUPLE_ITEMS + 8 * k), item)
            case Stack():
                self._require(self._has_type(found, "records"))
                w.remember(value, found)
            case Known(dtype):
                self._require(self._has_type(found, "descr", dtype.char))
                self._dtype(found, dtype)
            case _:
                self.same(found, self.frame.constant("none"))

    def _require(self, condition: Code) -> None:
        self.w.require(condition, self._mismatch)

    def same(self, a: Code, b: Code) -> None:
        self._require(self.w.compare("icmp eq", a, b))

    def _has_type(self, found: Code, *name: str) -> Code:
        kind = self.w.load("ptr", found, objects.TYPE)
        return self.w.compare("icmp eq", kind, self.frame.constant("type", *name))

    def _is_new(self, expr: Expr) -> bool:
        return expr.op == "variable" and expr not in self.w.known

    def _match(self, expr: Expr, found: Code) -> None:
        """Give a new variable its value, within its bounds, or check any other expression's."""
        if not self._is_new(expr):
            return self.same(found, self.frame.values(expr))
        if expr.dtype == INT and expr.interval != ranges.limits(INT):
            low, high = expr.interval
            self._require(self.w.compare("icmp ule", self.w.binary("sub", found, low), high - low))
        self.frame.values.bind(expr, found)

    def _scalar(self, found: Code, scalar: Scalar) -> None:
        w, dtype = self.w, scalar.dtype
        if scalar.python is FALSE:
            self._require(self._has_type(found, "scalar", dtype.char))
            stored = w.load(type_of(dtype, stored=True), found, objects.VALUE)
            return self._match(scalar.expr, w.convert("trunc", stored, type_of(dtype)))
        self._require(self._has_type(found, {"b": "bool", "i": "int", "f": "float"}[dtype.kind]))
        if dtype.kind == "f":
            return self._match(scalar.expr, w.load("double", found, objects.VALUE))
        value = w.call("i64", "PyLong_AsLongLongAndOverflow", found, overflow := w.cell("i32"))
        self.same(w.load("i32", overflow), i32(0))
        self._match(scalar.expr, w.convert("trunc", value, type_of(dtype)))

    def _dtype(self, descr: Code, dtype: np.dtype) -> None:
        self.same(self.w.load("i32", descr, objects.DESCR_NUMBER), i32(dtype.num))
        order = self.w.load("i8", descr, objects.DESCR_BYTEORDER)
        self._require(self.w.compare("icmp ne", order, objects.SWAPPED))

    def _array(self, found: Code, buffer: Buffer, dtype: np.dtype, ndim: int) -> None:
        w, values, itemsize = self.w, self.frame.values, buffer.dtype.itemsize
        self._require(self._has_type(found, "ndarray"))
        self.same(w.load("i32", found, objects.NDIM), i32(ndim))
        self._dtype(w.load("ptr", found, objects.DESCR), dtype)
        flags = objects.ALIGNED | objects.WRITEABLE * (buffer in self._written)
        self.same(w.binary("and", w.load("i32", found, objects.FLAGS), flags), i32(flags))
        sizes, strides = (w.load("ptr", found, at) for at in (objects.SHAPE, objects.STRIDES))
        for k, size in enumerate(buffer.shape[:ndim]):
            self._match(size, w.load("i64", sizes, 8 * k))
        is_empty = ~ex.all_of(size > 0 for size in buffer.shape)
        for k, (size, stride) in enumerate(zip(buffer.shape[:ndim], buffer.strides, strict=False)):
            step = w.load("i64", strides, 8 * k)
            if self._is_new(stride):
                values.bind(stride, w.binary("sdiv", step, itemsize))
                if buffer in self._written:
                    self._require(values(stride.differs(0) | (size <= 1)))
            is_right = w.compare("icmp eq", step, values(stride * itemsize))
            self._require(w.binary("or", is_right, values((size <= 1) | is_empty)))
        self.frame.bind(buffer, w.load("ptr", found, objects.DATA), self._keep(found))
