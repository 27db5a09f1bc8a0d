"""Reading a lowering's arguments as NumPy reads them: as arrays, integers, axes and dtypes.

Whatever NumPy would refuse, or would take in some rarer way, is `Unsupported`, so that NumPy itself
gets to deal with it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tapec.backends.native.loading.conventions import LONGEST, is_supported
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import ranges
from tapec.backends.native.loops.buffers import Shape, View, static_size
from tapec.backends.native.loops.expressions import BOOL, FALSE, INT, TRUE, ZERO, Expr
from tapec.backends.native.loops.nodes import Complex, Known, Scalar, Value, Variant
from tapec.backends.native.lowering.builder import Builder, Unsupported

Number = Scalar | View

#: Stands for a value on a path that never reads it.
UNDEFINED = Known(NotImplemented)
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float}


def value_of(constant: Any) -> Value:
    """Return the value that stands for a Python object which never changes."""
    kind = type(constant)
    if kind in (bool, float) or (kind is int and ranges.fits((constant, constant), INT)):
        return Scalar(ex.constant(constant, np.dtype(kind)), TRUE)
    if isinstance(constant, np.generic) and is_supported(constant.dtype):
        return Scalar(ex.constant(constant, constant.dtype), FALSE)
    if kind in (complex, np.complex128):
        python = TRUE if kind is complex else FALSE
        return Complex(
            *(Scalar(ex.constant(x, ex.FLOAT), python) for x in (constant.real, constant.imag))
        )
    if kind is tuple:
        return tuple(map(value_of, constant))
    if kind is slice:
        return slice(*map(value_of, (constant.start, constant.stop, constant.step)))
    return None if constant is None else Known(constant)


def static(value: Any) -> Any:
    """Return the Python object that a value, or a lowering's own default, is sure to be."""
    match value:
        case Known():
            return value.value
        case Scalar(expr, python) if expr.op == "constant":
            return expr.data if python is TRUE else expr.dtype.type(expr.data)
        case tuple() | list():
            return type(value)(map(static, value))
        case None | bool() | int() | float() | str() | type() | np.dtype():
            return value
    raise Unsupported("an option is not a constant")


def python_int(expr: Expr) -> Scalar:
    return Scalar(expr, TRUE)


def python_type(scalar: Scalar) -> type:
    return _PYTHON_TYPES[scalar.dtype.kind]


def integer(b: Builder, value: Value | int) -> Expr:
    """Return a value as `operator.index` would."""
    if isinstance(value, int):
        return ex.constant(value)
    if isinstance(value, Scalar | View) and not shape_of(value) and is_index_dtype(value.dtype):
        return ex.cast(b.let(element_of(value)), INT)
    raise Unsupported("an integer was expected")


def is_index_dtype(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and np.can_cast(dtype, INT)


def truth(b: Builder, value: Value) -> Expr:
    match value:
        case Scalar():
            return ex.cast(value.expr, BOOL)
        case Variant(_, cases):
            return ~ex.all_of(~(value.holds(case) & truth(b, case)) for case in cases)
        case View() if static_size(value.shape) == 1:
            return ex.cast(b.let(value.at([ZERO] * value.ndim)), BOOL)
        case None | tuple() | list():
            return ex.constant(bool(value), BOOL)
    raise Unsupported("only NumPy or Python can tell whether this is true")


def dtype_from(value: Any, default: np.dtype | None = None) -> np.dtype:
    """Return the dtype that a `dtype=` argument names."""
    try:
        dtype = default if value is None and default is not None else np.dtype(static(value))
    except TypeError:
        raise Unsupported("the dtype is not one") from None
    if not is_supported(dtype):
        raise Unsupported(f"there is no machine code for {dtype}")
    return dtype


def axes_from(value: Any, ndim: int) -> tuple[int, ...]:
    """Return the axes that an `axis=` argument names. None names them all."""
    try:
        return tuple(range(ndim)) if value is None else normalize_axis_tuple(static(value), ndim)
    except (TypeError, ValueError):
        raise Unsupported("the axis is not valid") from None


def axis_from(value: Any, ndim: int) -> int:
    if value is None or isinstance(value, tuple | list):
        raise Unsupported("one axis was expected")
    return axes_from(value, ndim)[0]


def sizes_from(b: Builder, value: Value) -> Shape:
    return tuple(integer(b, n) for n in (value if isinstance(value, tuple | list) else [value]))


def shape_from(b: Builder, value: Value) -> Shape:
    """Return the shape that an argument asks a new array to have."""
    sizes = sizes_from(b, value)
    b.check(ex.all_of(n >= 0 for n in sizes), ValueError, "negative dimensions are not allowed")
    b.check(ex.all_of(n <= LONGEST for n in sizes), ValueError, "array is too big")
    return tuple(ex.minimum(ex.maximum(n, 0), LONGEST) for n in sizes)


def number(b: Builder, value: Value) -> Number:
    """Return a scalar or an array as it is, and make an array of a list."""
    if isinstance(value, Scalar | View):
        return value
    if isinstance(value, tuple | list):
        return b.call(np.array, value)
    raise Unsupported("an operand is not a real number or a plain array of them")


def array(b: Builder, value: Value) -> View:
    """Return a value as `np.asarray` would."""
    value = number(b, value)
    return value if isinstance(value, View) else b.compute((), value.expr)


def shape_of(value: Number) -> Shape:
    return value.shape if isinstance(value, View) else ()


def element_of(value: Number) -> Expr:
    """Return the element at each position of a value's own axes."""
    return ex.element(value.buffer, value.index) if isinstance(value, View) else value.expr


def converted(b: Builder, value: Number, element: Expr, dtype: np.dtype) -> Expr:
    """Cast an element of `value`. A scalar that no integer of `dtype` can hold raises."""
    if isinstance(value, Scalar) and dtype.kind in "iu" and not np.can_cast(value.dtype, dtype):
        low, high = ranges.limits(dtype)
        if value.dtype.kind == "f":
            b.check(element.equals(element), ValueError, "cannot convert float NaN to integer")
            inside = (element > low - 1.0) & (element < high + 1.0)
        else:
            own_low, own_high = ranges.limits(value.dtype)
            inside = (element >= max(low, own_low)) & (element <= min(high, own_high))
        b.check(inside, OverflowError, f"the number is out of bounds for {dtype}")
    return ex.cast(element, dtype)


def shape_text(shape: Sequence[Expr]) -> str:
    """Return a template for a shape in a message, as NumPy writes it."""
    return f"({','.join('{}' for _ in shape)}{',' * (len(shape) == 1)})"
