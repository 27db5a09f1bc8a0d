"""Takes a record for a shared stack apart into words, and puts it together again from its layout.

Unlike a `Join`, a layout is plain data, since the two ends are compiled apart. It keeps the sizes
that are constants, and which are equal. Other numbers always take a word, so that the versions of a
region agree on one layout as far as they can.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec.backends.native.loading.conventions import LONGEST, is_supported
from tapec.backends.native.loading.records import MEMORY, Layout
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import OBJECT, Buffer, View, dense_strides, is_tiny, points
from tapec.backends.native.loops.expressions import BOOL, INT, Expr
from tapec.backends.native.loops.nodes import (
    Boxed,
    Known,
    Pop,
    Scalar,
    Source,
    Stack,
    Value,
    Variant,
)
from tapec.backends.native.lowering.builder import Builder, Unsupported
from tapec.backends.native.lowering.operands import UNDEFINED


def taken_apart(b: Builder, record: tuple[Value, ...]) -> tuple[Layout, list[Source]]:
    slots: list[Any] = []
    sources: list[Source] = []

    def slot(kind: Any, source: Source) -> int:
        slots.append(kind)
        sources.append(source)
        return len(slots) - 1

    def part(expr: Expr) -> Any:
        if expr.op == "constant":
            return (expr.data,)
        if expr in shared:
            return shared[expr]
        low, high = expr.interval
        bound = min(low, 2) if expr.dtype == INT and 0 <= low <= high <= LONGEST else None
        return shared.setdefault(expr, slot((expr.dtype.char, bound), expr))

    def form(value: Any, is_field: bool = False) -> Any:
        match value:
            case Scalar(expr, python):
                is_word = is_field or expr.dtype != INT
                number = slot((expr.dtype.char, None), expr) if is_word else part(expr)
                return "number", expr.dtype.char, number, part(python)
            case Variant(tag, cases):
                return "variant", part(tag), tuple(form(case, is_field=True) for case in cases)
            case View() if value.buffer in b.primal and is_tiny(value.shape):
                # Nothing writes to it once it is saved, so its elements will do.
                first = len(slots)
                for point in points(value.shape):
                    slot((value.dtype.char, None), b.let(value.at(point)))
                return "tiny", value.dtype.char, first, tuple(size.data for size in value.shape)
            case View():
                is_dense = value.strides == dense_strides(value.shape)
                strides = None if is_dense else tuple(map(part, value.strides))
                shape = tuple(map(part, value.shape))
                return (
                    "array",
                    value.dtype.char,
                    slot(MEMORY, value),
                    shape,
                    strides,
                    value.writeable,
                )
            case Boxed():
                return "object", slot(MEMORY, value.buffer.whole())
            case tuple():
                return "items", tuple(map(form, value))
            case Known(np.dtype() as dtype) if is_supported(dtype):
                return "dtype", dtype.char
            case _ if value is None or value is UNDEFINED:
                return "dtype", None
        raise Unsupported("it saves an object that machine code cannot hand on")

    shared: dict[Expr, int] = {}
    forms = tuple(form(value, is_field=True) for value in record)
    return (tuple(slots), ("items", forms)), sources


def popped(b: Builder, stack: Stack) -> Any:
    """Emit a pop, and return the record."""
    (slots, record), depth = stack.layout, b.depth
    targets: dict[int, Any] = {
        number: ex.variable(np.dtype(code), depth, None if low is None else (low, LONGEST))
        for number, (code, low) in enumerate(slots)
        if (code, low) != MEMORY
    }

    def read(part: Any, dtype: np.dtype = INT) -> Expr:
        return ex.constant(part[0], dtype) if type(part) is tuple else targets[part]

    def value(form: Any) -> Value:
        match form:
            case ("number", code, part, is_python):
                return Scalar(read(part, np.dtype(code)), read(is_python, BOOL))
            case ("variant", tag, cases):
                return Variant(read(tag), tuple(map(value, cases)))  # type: ignore[arg-type]
            case ("array", code, slot, sizes, steps, writeable):
                shape = tuple(map(read, sizes))
                strides = dense_strides(shape) if steps is None else tuple(map(read, steps))
                targets[slot] = Buffer(np.dtype(code), shape, strides, depth)
                return targets[slot].whole(writeable)
            case ("tiny", code, first, sizes):
                array = b.allocate(np.dtype(code), tuple(map(ex.constant, sizes)))
                for slot, point in enumerate(points(array.shape), first):
                    b.write((), array.at(point), targets[slot])
                return array
            case ("object", slot):
                targets[slot] = Buffer(OBJECT, (), (), depth)
                return Boxed(targets[slot])
            case ("items", forms):
                return tuple(map(value, forms))
        return form[1] and Known(np.dtype(form[1]))

    b.emit(pop := Pop([], stack))
    values = value(record)
    pop.results = [targets[number] for number in range(len(slots))]
    return values
