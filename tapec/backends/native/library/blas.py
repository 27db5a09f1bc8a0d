"""Finds routines in the BLAS and LAPACK that NumPy has already loaded, and calls them.

No other library is ever loaded, since its threads would fight NumPy's. Generated code reads a
routine's address from a cell, which is null if there is none, and then does the work itself.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from tapec.backends.native.library.builder import I64, POINTER, VOID, Builder, Type, Value, select

# NumPy's wheels, 64-bit and 32-bit; Apple's Accelerate; other builds for 64 bits; the rest.
_SPELLINGS = ("scipy_{}_64_", "scipy_{}_", "{}$NEWLAPACK$ILP64", "{}$NEWLAPACK", "{}_64_", "{}_")
# Integers are passed as 64 bits, by reference, which suits either width if they stay below this.
LARGEST_INTEGER = 2**31 - 1


def find(name: str) -> int | None:
    """Return the address of a Fortran routine such as "dgemm"."""
    if sys.byteorder == "little":
        for library in _libraries():
            for spelling in _SPELLINGS:
                with suppress(AttributeError):
                    return ctypes.cast(library[spelling.format(name)], ctypes.c_void_p).value
    return None


@contextmanager
def when_found(b: Builder, condition: Value, name: str) -> Iterator[None]:
    with b.when(condition & ~_address(b, name).is_null()):
        yield


def call(b: Builder, name: str, *arguments: Value) -> None:
    """Call as Fortran does: scalars by reference, and each letter's length at the end."""
    references = [x if x.type == POINTER else _reference(x) for x in arguments]
    lengths = [b.value(I64, 1) for x in arguments if x.type == Type("i8")]
    b.call(VOID, _address(b, name), *references, *lengths)


def letter(condition: Value, yes: str, no: str) -> Value:
    return select(condition, condition.builder.value(Type("i8"), ord(yes)), ord(no))


def _address(b: Builder, name: str) -> Value:
    return b.symbol(f"tapec.data.blas.{name}").load(POINTER)


def _reference(x: Value) -> Value:
    slot = x.builder.allocate(x.type)
    slot.store(x)
    return slot


@functools.cache
def _libraries() -> list[ctypes.CDLL]:
    # A search of NumPy's extension covers what it links to, except on Windows.
    paths = [getattr(sys.modules.get("numpy.linalg._umath_linalg"), "__file__", None)]
    if sys.platform == "win32":
        paths += Path(np.__file__).parent.with_name("numpy.libs").glob("*openblas*.dll")
    found = []
    for path in filter(None, paths):
        with suppress(OSError):
            found.append(ctypes.CDLL(str(path)))
    return found
