"""Turns what a version assumes of an argument into the value that stands for it."""

from __future__ import annotations

import numpy as np

from tapec.backends.native.loading.signature import (
    ANY_OBJECT,
    LARGEST,
    WIDE,
    Array,
    Integer,
    Items,
    Kind,
    Number,
    Other,
    Saved,
    Size,
)
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import OBJECT, Buffer, dense_strides
from tapec.backends.native.loops.expressions import (
    COMPLEX,
    FALSE,
    FLOAT,
    INT,
    ONE,
    TRUE,
    ZERO,
    Expr,
)
from tapec.backends.native.loops.nodes import Boxed, Complex, Known, Scalar, Stack, Value
from tapec.backends.native.lowering.complex_values import interleaved


def parameter_for(kind: Kind, symbols: dict[str, Expr] | None = None) -> Value:
    """Return the value that stands for an argument of this kind."""
    symbols = {} if symbols is None else symbols

    def size(n: Size) -> Expr:
        if isinstance(n, int):
            return ex.constant(n)
        return symbols.setdefault(n, ex.variable(INT, 0, (2, LARGEST)))

    match kind:
        case Number(COMPLEX.char, python):
            real, imag = (
                Scalar(ex.variable(FLOAT, 0), TRUE if python else FALSE) for _ in range(2)
            )
            return Complex(real, imag)
        case Number(code, python):
            return Scalar(ex.variable(np.dtype(code), 0), TRUE if python else FALSE)
        case Integer(None):
            return Scalar(ex.variable(INT, 0, (-LARGEST, LARGEST)), TRUE)
        case Integer(value) if value is not None:
            return Scalar(ex.variable(INT, 0) if value == WIDE else size(value), TRUE)
        case Array(code, sizes, layout, writeable):
            shape = tuple(map(size, sizes))
            if isinstance(layout, str):
                strides = dense_strides(shape, range(len(shape))[:: 1 if layout == "C" else -1])
            else:
                steps = (ex.variable(INT, 0) if step is None else size(step) for step in layout)
                strides = tuple(ZERO if n is ONE else s for n, s in zip(shape, steps, strict=True))
            if code == COMPLEX.char:
                if not all(stride.op == "constant" for stride in strides) and layout not in (
                    "C",
                    "F",
                ):
                    return Boxed(Buffer(OBJECT, (), (), 0))
                return interleaved(shape, strides, 0, writeable or None)
            return Buffer(np.dtype(code), shape, strides, 0).whole(writeable or None)
        case Items(items):
            return tuple(parameter_for(item, symbols) for item in items)
        case Saved(layout):
            return Stack(0, shared=True, layout=layout)
        case Other(name) if kind != ANY_OBJECT:
            return None if name == "none" else Known(np.dtype(name))
    return Boxed(Buffer(OBJECT, (), (), 0))
