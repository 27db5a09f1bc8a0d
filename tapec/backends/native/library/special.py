"""Calls the inner loops of `scipy.special`'s ufuncs, so that machine code gets SciPy's own results.

`tapec.special.yn.ld.f64` takes its arguments as the routines of `linalg` do, each as one column.
The letters are the codes of the inputs' types, all of which have eight bytes.
"""

from __future__ import annotations

from tapec.backends.native.library.builder import F64, I32, I64, POINTER, VOID, Builder
from tapec.backends.native.library.matrices import Matrix
from tapec.backends.native.loading.jit import Target


def define(symbol: str, name: str, inputs: str, target: Target) -> str:
    b, count = Builder(target), len(inputs) + 1
    length, _ = b.parameter(I64), b.parameter(I64)
    addresses, steps, sizes = b.allocate(POINTER, count), b.allocate(I64, count), b.allocate(I64)
    for k in range(count):
        column = Matrix.parameter(b, F64)
        addresses.offset(POINTER, k).store(column.data)
        steps.offset(I64, k).store(8 * column.row_stride)
    sizes.store(length)
    loop, data = (
        b.symbol(f"tapec.data.special.{name}.{inputs}").offset(POINTER, k).load(POINTER)
        for k in (0, 1)
    )
    b.call(VOID, loop, addresses, sizes, steps, data)
    b.finish(b.value(I32, 0))
    return b.define(symbol, I32)
