"""Where the fields of Python's and NumPy's objects lie, and the C functions that make them.

Generated code reads the fields directly. `are_as_expected` looks at real objects first, and if
anything is elsewhere, no machine code is used at all.
"""

from __future__ import annotations

import contextvars
import ctypes
import functools
import sys
from typing import Any

import numpy as np

_multiarray_umath = sys.modules.get("numpy._core._multiarray_umath", np)

TYPE = 8
#: The value of a float, or of any NumPy scalar.
VALUE = 16
TUPLE_SIZE, TUPLE_ITEMS = 16, tuple.__basicsize__
DATA, NDIM, SHAPE, STRIDES, DESCR, FLAGS = 16, 24, 32, 40, 56, 64
DESCR_BYTEORDER, DESCR_NUMBER = 26, 28
ALIGNED, WRITEABLE = 0x100, 0x400
#: The byte order that is not this machine's.
SWAPPED = ord(">")

# Positions in NumPy's table of C functions, which its ABI fixes.
_NUMPY_API = {
    "PyArray_Type": 2,
    "PyArray_Scalar": 60,
    "PyArray_New": 93,
    "PyArray_SetBaseObject": 282,
}
_FASTCALL = 0x80

DECLARATIONS = """
declare ptr @PyArray_Scalar(ptr, ptr, ptr)
declare ptr @PyBool_FromLong(i64)
declare ptr @PyCell_Get(ptr)
declare ptr @PyComplex_FromDoubles(double, double)
declare ptr @PyErr_NoMemory()
declare ptr @PyFloat_FromDouble(double)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyObject_Call(ptr, ptr, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_New(i64)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
"""


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _c_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def builtin(name: str, address: int, table: list[Any]) -> Any:
    """Return a builtin function that runs the code at `address`, with the table as its `self`."""
    definition = _MethodDef(name.encode(), address, _FASTCALL, None)
    pointer, anything = ctypes.c_void_p, ctypes.py_object
    new = _c_function("PyCFunction_NewEx", anything, pointer, anything, pointer)
    return new(ctypes.addressof(definition), (*table, definition), None)


@functools.cache
def numpy_symbols() -> dict[str, int]:
    return {name: numpy_function(position) for name, position in _NUMPY_API.items()}


def numpy_function(position: int) -> int:
    """Return an entry of the table of NumPy's C API."""
    pointer = ctypes.c_void_p
    open_capsule = _c_function("PyCapsule_GetPointer", pointer, ctypes.py_object, pointer)
    table = ctypes.cast(open_capsule(_multiarray_umath._ARRAY_API, None), ctypes.POINTER(pointer))
    return int(table[position])


def error_settings() -> tuple[contextvars.ContextVar[Any], Any]:
    """Return the variable behind `np.errstate`, and its value when nothing has been set."""
    variable = _multiarray_umath._extobj_contextvar
    return variable, contextvars.Context().run(variable.get)


@functools.cache
def are_as_expected() -> bool:
    # An object's header is longer in a build without the GIL.
    is_plain = sys.implementation.name == "cpython" and object.__basicsize__ == 16
    if not is_plain or sys.byteorder != "little":
        return False
    if not all(hasattr(_multiarray_umath, name) for name in ("_ARRAY_API", "_extobj_contextvar")):
        return False

    def field(owner: Any, offset: int, kind: Any = ctypes.c_int64) -> Any:
        return kind.from_address((owner if type(owner) is int else id(owner)) + offset).value

    array, swapped, pair = np.zeros((3, 10))[:, ::2], np.dtype(">f4"), (None, object())
    found = (
        field(array, TYPE) == id(np.ndarray) == numpy_symbols()["PyArray_Type"],
        field(array, DATA) == array.ctypes.data,
        field(array, NDIM, ctypes.c_int32) == 2,
        field(array, DESCR) == id(array.dtype),
        field(array, FLAGS, ctypes.c_int32) == array.flags.num,
        array.flags.num & (ALIGNED | WRITEABLE) == ALIGNED | WRITEABLE,
        field(swapped, DESCR_BYTEORDER, ctypes.c_uint8) == SWAPPED,
        field(swapped, DESCR_NUMBER, ctypes.c_int32) == swapped.num,
        field(1.5, VALUE, ctypes.c_double) == 1.5,
        all(field(z, VALUE + 8, ctypes.c_double) == 2 for z in (2j, np.complex128(2j))),
        field(np.float32(1.5), VALUE, ctypes.c_float) == 1.5,
        (field(pair, TUPLE_SIZE), field(pair, TUPLE_ITEMS + 8)) == (2, id(pair[1])),
    )
    # Pointers are followed only once everything around them has been found in place.
    return all(found) and [field(field(array, at), 8) for at in (SHAPE, STRIDES)] == [5, 16]
