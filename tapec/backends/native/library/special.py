"""Calls the inner loops of `scipy.special`'s ufuncs, so that machine code gets SciPy's own results.

`tapec.special.gammaln.f64` takes its arguments as the routines of `linalg` do, each as one column.
The loop is found through the fields of `PyUFuncObject` that NumPy's C API publishes.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

from tapec.backends.native.jit import Target
from tapec.backends.native.library.builder import F64, I32, I64, POINTER, VOID, Builder
from tapec.backends.native.library.matrices import Matrix

_IGNORED = frozenset({"ignore"})


class _Fields(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("ntypes", ctypes.c_int),
    )


def ufunc_named(name: str) -> Any:
    return getattr(sys.modules.get("scipy.special"), name, None)


def is_quiet() -> bool:
    """Tell whether `scipy.special.errstate` lets errors pass, as machine code does."""
    settings: dict[str, str] = getattr(sys.modules.get("scipy.special"), "geterr", dict)()
    settings.pop("memory", None)  # By default this one raises.
    return _IGNORED.issuperset(settings.values())


def loop_of(ufunc: Any) -> ctypes.Array[ctypes.c_void_p] | None:
    """Return the addresses of a ufunc's loop over doubles and of its data, if there is one."""
    if type(ufunc) is not np.ufunc or (types := "d" * ufunc.nin + "->d") not in ufunc.types:
        return None
    fields, index = _Fields.from_address(id(ufunc) + object.__basicsize__), ufunc.types.index(types)
    if (fields.nin, fields.nout, fields.ntypes) != (ufunc.nin, 1, ufunc.ntypes):
        return None
    if not fields.functions or not fields.functions[index]:
        return None
    return (ctypes.c_void_p * 2)(
        fields.functions[index], fields.data[index] if fields.data else None
    )


def define(symbol: str, name: str, target: Target) -> str:
    b, count = Builder(target), ufunc_named(name).nargs
    length, _ = b.parameter(I64), b.parameter(I64)
    addresses, steps, sizes = b.allocate(POINTER, count), b.allocate(I64, count), b.allocate(I64)
    for k in range(count):
        column = Matrix.parameter(b, F64)
        addresses.offset(POINTER, k).store(column.data)
        steps.offset(I64, k).store(8 * column.row_stride)
    sizes.store(length)
    loop, data = (
        b.symbol(f"tapec.data.special.{name}").offset(POINTER, k).load(POINTER) for k in (0, 1)
    )
    b.call(VOID, loop, addresses, sizes, steps, data)
    b.finish(b.value(I32, 0))
    return b.define(symbol, I32)
