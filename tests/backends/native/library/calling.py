"""Calls the library's routines on NumPy arrays."""

import ctypes
import functools
import mmap
import os

import numpy as np

from tapec.backends.native import library
from tapec.backends.native.library import linker
from tapec.backends.native.library.builder import I32, Builder
from tapec.backends.native.loading import jit
from tapec.backends.native.loading.symbols import Symbols

LAYOUTS = ("rows", "columns", "padded", "spaced", "reversed")


@functools.cache
def compiled(symbol, target=None, blas=True):
    """Return a routine that is compiled on its own, as it is on another CPU or with no BLAS."""
    target = target or jit.host()
    code = _object(symbol, target)
    hidden = [] if blas else [name for name in code.imports if ".blas." in name]
    return jit.load(code, Symbols(dict.fromkeys(hidden, ctypes.addressof(_NULL))))


@functools.cache
def inlined(symbol, parameters):
    b = Builder(jit.host())
    b.finish(b.call(I32, symbol, *map(b.parameter, parameters)))
    return compile_text(library.link(b.define("entry", I32, internal=False)), Symbols())


def call(address, *arguments):
    """Pass integers as they are, and each matrix as its address and strides."""
    words = []
    for x in arguments:
        is_matrix = isinstance(x, np.ndarray)
        words += [x.ctypes.data, *(s // x.itemsize for s in x.strides)] if is_matrix else [x]
    return ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * len(words))(address)(*words)


def laid_out(x, layout):
    """Return a copy with other strides. Any gaps hold NaN, and reading past its end is a crash."""
    if layout == "columns":
        return laid_out(x.T, "rows").T
    if layout == "reversed":
        return laid_out(x[::-1, ::-1], "rows")[::-1, ::-1]
    rows, columns = x.shape
    width = {"rows": columns, "padded": columns + 3, "spaced": 2 * columns}[layout]
    whole = _guarded(rows * width, x.dtype).reshape(rows, width)
    whole[...] = np.nan
    view = whole[:, 1::2] if layout == "spaced" else whole[:, width - columns :]
    view[...] = x
    return view


def gaps_are_intact(x):
    return np.count_nonzero(~np.isnan(x.base)) <= x.size


def _guarded(size, dtype):
    if os.name != "posix":
        return np.empty(size, dtype)
    length = size * dtype.itemsize
    padded = length + -length % mmap.PAGESIZE
    pages = mmap.mmap(-1, padded + mmap.PAGESIZE)
    array = np.frombuffer(pages, dtype, size, padded - length)
    guard = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + padded
    assert _LIBC.mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return array


@functools.cache
def _object(symbol, target):
    return jit.compile_object(linker.routine_text(symbol, target), target)


_NULL = ctypes.c_void_p()
_LIBC = ctypes.CDLL(None) if os.name == "posix" else None


def compile_text(text, symbols=None):
    return jit.load(jit.compile_object(text), symbols)
