"""Calls the inner loops of `scipy.special`'s ufuncs, so that machine code gets SciPy's own results.

`tapec.special.gammaln.f64` takes its arguments as the routines of `linalg` do, each as one column.
"""

from __future__ import annotations

from tapec.backends.native.library.builder import F64, I32, I64, POINTER, VOID, Builder
from tapec.backends.native.library.matrices import Matrix
from tapec.backends.native.loading.jit import Target
from tapec.backends.native.loading.routines import ufunc_named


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
