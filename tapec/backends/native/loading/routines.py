"""Finds the routines that NumPy and SciPy have already loaded, for machine code to call.

No other BLAS is ever loaded, since its threads would fight NumPy's. A ufunc's inner loop is found
through the fields of `PyUFuncObject` that NumPy's C API publishes.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from tapec.backends.native.loading import objects, windows

# NumPy's wheels, 64-bit and 32-bit; Apple's Accelerate; other builds for 64 bits; the rest.
_SPELLINGS = ("scipy_{}_64_", "scipy_{}_", "{}$NEWLAPACK$ILP64", "{}$NEWLAPACK", "{}_64_", "{}_")
_FOURIER = ("(n),()->(m)", "(m),()->(n)")
# Places in NumPy's C API, and in its `PyArray_ArrFuncs`.
_GET_ARRAY_FUNCTIONS, _ARGSORTS = 365, {"quicksort": 36, "stable": 38}
_IGNORED = frozenset({"ignore"})


class _Fields(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("ntypes", ctypes.c_int),
    )


def ufunc_named(name: str) -> Any:
    """Return a function of `scipy.special`, or the private ufunc behind one."""
    module = "scipy.special._ufuncs" if name.startswith("_") else "scipy.special"
    return getattr(sys.modules.get(module), name, None)


def special_loop(name: str, inputs: str) -> ctypes.Array[ctypes.c_void_p] | None:
    """Return the addresses for a function of doubles, given the codes of its inputs' types."""
    return loop_of(ufunc_named(name), f"{inputs}->d")


def is_special_quiet() -> bool:
    """Tell whether `scipy.special.errstate` lets errors pass, as machine code does."""
    settings: dict[str, str] = getattr(sys.modules.get("scipy.special"), "geterr", dict)()
    settings.pop("memory", None)  # By default this one raises.
    return _IGNORED.issuperset(settings.values())


def loop_of(ufunc: Any, types: str) -> ctypes.Array[ctypes.c_void_p] | None:
    """Return the addresses of a ufunc's loop for these types, and of its data."""
    if type(ufunc) is not np.ufunc or types not in ufunc.types:
        return None
    fields, index = _Fields.from_address(id(ufunc) + object.__basicsize__), ufunc.types.index(types)
    if (fields.nin, fields.nout, fields.ntypes) != (ufunc.nin, 1, ufunc.ntypes):
        return None
    if not fields.functions or not fields.functions[index]:
        return None
    return (ctypes.c_void_p * 2)(
        fields.functions[index], fields.data[index] if fields.data else None
    )


def fourier_loop(name: str) -> ctypes.Array[ctypes.c_void_p] | None:
    """Return the addresses for one of the generalised ufuncs behind `numpy.fft`."""
    importlib.import_module("numpy.fft")
    ufunc = getattr(sys.modules.get("numpy.fft._pocketfft_umath"), name, None)
    types = "dd->D" if name.startswith("rfft") else "Dd->d" if name == "irfft" else "Dd->D"
    return loop_of(ufunc, types) if getattr(ufunc, "signature", "") in _FOURIER else None


@functools.cache
def argsort_routine(name: str) -> int | None:
    """Return the address of a routine such as "float64_stable", if `np.argsort` agrees with it."""
    dtype, kind = name.split("_")
    functions_of = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object)(
        objects.numpy_function(_GET_ARRAY_FUNCTIONS)
    )
    if not (address := functions_of(np.dtype(dtype))[_ARGSORTS[kind]]):
        return None
    keys, order = (np.arange(500) ** 2 % 7).astype(dtype), np.arange(500)
    routine = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(address)
    routine(keys.ctypes.data, order.ctypes.data, len(keys), None)
    return address if np.array_equal(order, np.argsort(keys, kind=kind)) else None  # type: ignore[arg-type]


def blas_routine(name: str) -> int | None:
    """Return the address of a Fortran routine such as "dgemm"."""
    if sys.byteorder == "little":
        for library in _libraries():
            for spelling in _SPELLINGS:
                with suppress(AttributeError):
                    return ctypes.cast(library[spelling.format(name)], ctypes.c_void_p).value
    return None


def cholesky_rejects_nan() -> bool:
    """Tell whether NumPy raises for a matrix of NaNs, as it does with MKL but not with OpenBLAS."""
    try:
        np.linalg.cholesky([[np.nan]])
    except np.linalg.LinAlgError:
        return True
    return False


@functools.cache
def draw_routine(name: str) -> int | None:
    """Return the address of one of the C functions that NumPy exports for extending `Generator`."""
    with suppress(OSError, AttributeError):
        library = ctypes.CDLL(sys.modules[np.random.Generator.__module__].__file__)
        return ctypes.cast(library[name], ctypes.c_void_p).value
    return None


_POINTER_IN = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Words(bytearray):
    """Addresses, with the object that keeps them valid."""

    owner: Any


def draw_addresses(generator: Any, name: str) -> np.ndarray:
    """Return the address of a generator's `bitgen_t`, and that of a function that takes one."""
    words = _Words(16)
    words.owner = generator.bit_generator
    addresses = np.frombuffer(words, np.int64)
    addresses[:] = _POINTER_IN(words.owner.capsule, b"BitGenerator"), draw_routine(name) or 0
    return addresses


@functools.cache
def _libraries() -> list[ctypes.CDLL]:
    """Return NumPy's extension for linear algebra, and what a search of it does not cover."""
    try:
        extension = ctypes.CDLL(sys.modules["numpy.linalg._umath_linalg"].__file__)
        return [extension, *(windows.imported_by(extension) if sys.platform == "win32" else ())]
    except (KeyError, AttributeError, OSError):
        return []
