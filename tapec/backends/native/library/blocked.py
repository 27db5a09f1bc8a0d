"""The steps of `elimination`, done by LAPACK, BLAS or matrix products where the matrix is large.

Each falls back on its unblocked namesake: for registers, for small sizes, for strides that Fortran
cannot describe, and where NumPy's library lacks the routine.
"""

from __future__ import annotations

from tapec.backends.native.library import blas, elimination
from tapec.backends.native.library.builder import (
    BOOL,
    F64,
    I32,
    I64,
    Builder,
    Value,
    Variable,
    at_most,
    select,
)
from tapec.backends.native.library.elimination import Grid, Registers, Size, each
from tapec.backends.native.library.matrices import Matrix
from tapec.backends.native.library.tiles import Product

# Below these a call of the library costs more than the work.
_LAPACK_ROWS = 14
_BLAS_WORK = 512

_BLOCK = 16
_STRIP = 256


def factor_lu(a: Matrix, pivots: Matrix, n: Value) -> None:
    """Factor a dense matrix whose columns are contiguous."""
    b = n.builder
    with b.forever() as done:
        with blas.when_found(b, n >= _LAPACK_ROWS, "dgetrf"):
            pivots.set(0, 0, 0)
            blas.call(b, "dgetrf", n, n, a.data, n, pivots.data, b.value(I64, 0))
            # Rows count from 1, so the second half of the first word is zero only for 64-bit ones.
            stride = select(pivots.get(0, 0) < 2**32, b.value(I64, 2), 1)
            written = Matrix.at(I32, pivots.data, stride, 0)
            for step in each(0, n):
                pivots.set(n - 1 - step, 0, written.get(n - 1 - step, 0).cast("sext", "i64") - 1)
            b.leave(done)
        elimination.factor_lu(b, a, pivots, n)
        b.leave(done)


def factor_cholesky(b: Builder, a: Grid, n: Size) -> Value:
    if isinstance(a, Registers):
        return elimination.factor_cholesky(b, a, n)
    failed = Variable(b.value(BOOL, False))
    suits, is_transposed, lead = a.for_fortran(n, n)
    with b.forever() as done:
        with blas.when_found(b, suits & (n >= _LAPACK_ROWS), "dpotrf"):
            info = b.allocate(I64)
            info.store(b.value(I64, 0))
            blas.call(b, "dpotrf", blas.letter(is_transposed, "U", "L"), n, a.data, lead, info)
            failed.set(info.load(I64) > 0)
            b.leave(done)
        failed.set(elimination.factor_cholesky(b, a, n))
        b.leave(done)
    return failed.get()


def substitute(a: Grid, x: Grid, n: Size, columns: Size, lower: bool, unit: bool = False) -> None:
    if isinstance(a, Registers) or isinstance(x, Registers):
        return elimination.substitute(a, x, n, columns, lower, unit)
    b = n.builder
    a_suits, a_transposed, a_lead = a.for_fortran(n, n)
    x_suits, x_transposed, x_lead = x.for_fortran(n, columns)
    worthwhile = a_suits & x_suits & (n * n * columns >= _BLAS_WORK) & (n > 2)
    triangle = blas.letter(a_transposed ^ lower, "L", "U")
    diagonal = blas.letter(b.value(BOOL, unit), "U", "N")
    with b.forever() as done:
        with blas.when_found(b, worthwhile & columns.equals(1), "dtrsv"):
            letters = triangle, blas.letter(a_transposed, "T", "N"), diagonal
            blas.call(b, "dtrsv", *letters, n, a.data, a_lead, x.data, x.row_stride)
            b.leave(done)
        with blas.when_found(b, worthwhile, "dtrsm"):
            side = blas.letter(x_transposed, "R", "L")
            letters = triangle, blas.letter(a_transposed ^ x_transposed, "T", "N"), diagonal
            shape = select(x_transposed, columns, n), select(x_transposed, n, columns)
            operands = b.value(F64, 1), a.data, a_lead, x.data, x_lead
            blas.call(b, "dtrsm", side, *letters, *shape, *operands)
            b.leave(done)
        elimination.substitute(a, x, n, columns, lower, unit)
        b.leave(done)


def unwind_cholesky(factor: Grid, s: Grid, n: Size) -> None:
    """Fill `s` a block of columns at a time, from the last, reading only lower triangles."""
    if isinstance(factor, Registers) or isinstance(s, Registers):
        return elimination.unwind_cholesky(factor, s, n)
    b = n.builder
    inverse, strip = (
        Matrix.at(F64, b.allocate(F64, rows * _BLOCK), _BLOCK, 1) for rows in (_BLOCK, _STRIP)
    )
    with b.loop(0, n, _BLOCK) as done:
        end, width = n - done, at_most(n - done, _BLOCK)
        start = end - width
        corner, panel, side = (
            factor.block(start, start),
            factor.block(end, start),
            s.block(end, start),
        )
        with b.when(done > 0):
            elimination.fill_identity(inverse, width)
            elimination.substitute(corner, inverse, width, width, lower=True)
            with b.loop(0, done, _STRIP) as first:
                rows = at_most(done - first, _STRIP)
                _multiply(rows, width, done, s.block(end + first, end), panel, strip)
                for i in each(0, rows):
                    for j in each(0, width):
                        strip.set(i, j, side.get(first + i, j) - strip.get(i, j))
                _multiply(rows, width, width, strip, inverse, side.block(first, 0))
            elimination.copy(side.transposed, s.block(start, end), width, done)
            _multiply(width, width, done, s.block(start, end), panel, strip)
            for i in each(start, end):
                for j in each(start, i + 1):
                    s.set(i, j, s.get(i, j) - strip.get(i - start, j - start))
        elimination.unwind_cholesky(corner, s.block(start, start), width)


def _multiply(m: Value, n: Value, k: Value, a: Matrix, b: Matrix, c: Matrix) -> None:
    Product(m, n, k, a, b, c, m.builder.value(I32, 0)).run("tapec.matmul.f64")
