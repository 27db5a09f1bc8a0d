"""Decompositions and banded solves, by the routines of LAPACK that NumPy and SciPy would call.

So vectors have the signs that they have there. Each routine works on copies, stored by columns.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tapec.backends.native.library.blas import LARGEST_INTEGER
from tapec.backends.native.loading import routines
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import FLOAT, INT, ONE, ZERO, Expr
from tapec.backends.native.loops.nodes import LAPACK, Limitation, Routine, Value
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers, lowers_later
from tapec.backends.native.lowering.linalg import matrices, narrowed, square
from tapec.backends.native.lowering.operands import array, element_of, integer, static
from tapec.backends.native.lowering.products import matrix_at
from tapec.backends.native.lowering.subscripts import wrapped

_BANDED = "tapec_runtime.rules.scipy.banded"
_I, _J = ex.axes(2)


@lowers(np.linalg.eigh)
def _eigh(b: Builder, a: Value, UPLO: Any = "L") -> Value:
    return _symmetric(b, a, UPLO, "V")


@lowers(np.linalg.eigvalsh)
def _eigvalsh(b: Builder, a: Value, UPLO: Any = "L") -> Value:
    return _symmetric(b, a, UPLO, "N")


def _symmetric(b: Builder, a: Value, triangle: Any, job: str) -> Value:
    a, triangle = square(b, a), static(triangle)
    if triangle not in ("L", "U", "l", "u"):
        raise Unsupported("the triangle is not valid")
    n = a.shape[-1]

    def decompose(matrix: View) -> list[View]:
        values = b.allocate(FLOAT, [n])
        arguments = job, triangle, n, matrix, _lead(n), values
        status = _call_with_work(b, "dsyevd", *arguments, work=(FLOAT, INT))
        b.check(status.equals(0), LinAlgError, "Eigenvalues did not converge")
        return [values] if job == "N" else [values, matrix]

    return _for_each(b, a, decompose, [(n,)] if job == "N" else [(n,), (n, n)])


@lowers(np.linalg.svd)
def _svd(
    b: Builder, a: Value, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False
) -> Value:
    if static(hermitian):
        raise Unsupported("it has no machine code for these arguments")
    a = matrices(b, a)
    m, n = a.shape[-2:]
    rank = ex.minimum(m, n)
    job = "N" if not static(compute_uv) else "A" if static(full_matrices) else "S"
    left, right = {"N": (ZERO, ZERO), "A": (m, n), "S": (rank, rank)}[job]

    def decompose(matrix: View) -> list[View]:
        # LAPACK leaves the vectors of an empty matrix as they are.
        u, vh = (_by_columns(b, shape, _I.equals(_J)) for shape in ((m, left), (right, n)))
        values, integers = b.allocate(FLOAT, [rank]), b.allocate(INT, [8 * rank])
        arguments = job, m, n, matrix, _lead(m), values, u, _lead(m), vh, _lead(right)
        status = _call_with_work(b, "dgesdd", *arguments, last=[integers])
        b.check(status.equals(0), LinAlgError, "SVD did not converge")
        return [values] if job == "N" else [u, values, vh]

    return _for_each(b, a, decompose, [(rank,)] if job == "N" else [(m, left), (rank,), (right, n)])


@lowers(np.linalg.qr)
def _qr(b: Builder, a: Value, mode: Any = "reduced") -> Value:
    if (mode := static(mode)) not in ("reduced", "r"):
        raise Unsupported("it has no machine code for this mode")
    a = matrices(b, a)
    m, n = a.shape[-2:]
    rank = ex.minimum(m, n)

    def decompose(matrix: View) -> list[View]:
        scales = b.allocate(FLOAT, [rank])
        _call_with_work(b, "dgeqrf", m, n, matrix, _lead(m), scales)
        r = b.compute([rank, n], ex.select(_I <= _J, matrix.at([_I, _J]), 0))
        if mode == "r":
            return [r]
        _call_with_work(b, "dorgqr", m, rank, rank, matrix, _lead(m), scales)
        return [matrix.seen_as([m, rank], [_I, _J]), r]

    return _for_each(b, a, decompose, [(rank, n)] if mode == "r" else [(m, rank), (rank, n)])


@lowers_later(_BANDED, "banded_solution")
def _banded_solution(b: Builder, ab: Value, rhs: Value, above: Value) -> View:
    bands, given, upper = _bands(b, ab), array(b, rhs), integer(b, above)
    if given.ndim not in (1, 2) or given.dtype != FLOAT:
        raise Unsupported("it has machine code only for one system of float64")
    (count, n), lower = bands.shape, bands.shape[0] - 1 - upper
    b.check(
        (upper >= 0) & (lower >= 0), ValueError, "the numbers of diagonals must not be negative"
    )
    b.check(given.shape[0].equals(n), ValueError, "shapes of ab and b are not compatible.")
    x = b.compute([n, *given.shape[1:]], element_of(given), range(given.ndim)[::-1])
    columns, is_tridiagonal = ex.product(x.shape[1:]), count.equals(3) & upper.equals(1)
    is_system = (n > 1) & (columns > 0)
    with b.when(n.equals(1)):  # SciPy divides, whatever the divisor.
        b.assign(x, element_of(x) / bands.at([upper, ZERO]))
    with b.when(is_system & is_tridiagonal):
        diagonals = [
            b.compute([ex.maximum(n - (row != 1), 0)], bands.at([ex.constant(row), _I + start]))
            for row, start in ((2, 0), (1, 0), (0, 1))
        ]
        status = _call(b, "dgtsv", n, columns, *diagonals, x, n)
        b.check(status.equals(0), LinAlgError, "singular matrix")
    with b.when(is_system & ~is_tridiagonal):
        room = ex.maximum(lower, 0)  # Exchanging rows fills so many more bands.
        factors = _by_columns(b, (room + count, n), ex.constant(0))
        b.write([count, n], factors.at([_I + room, _J]), element_of(bands))
        pivots = b.allocate(INT, [n])
        status = _call(b, "dgbsv", n, lower, upper, columns, factors, room + count, pivots, x, n)
        b.check(status.equals(0), LinAlgError, "singular matrix")
    return x


@lowers_later(_BANDED, "definite")
def _is_definite(b: Builder, ab: Value, lower: Value) -> Value:
    bands = _bands(b, ab)
    (count, n), factor = bands.shape, _by_columns(b, bands.shape, element_of(bands))
    b.check(count > 0, ValueError, "there must be a main diagonal")
    status = _call(b, "dpbtrf", "L" if static(lower) else "U", n, count - 1, factor, count)
    return b.scalar(status.equals(0), ex.TRUE)


@lowers_later("tapec_runtime.rules.scipy.lu", "row_order")
def _row_order(b: Builder, pivots: Value, rows: Value) -> View:
    exchanges, n = array(b, pivots), ex.maximum(integer(b, rows), 0)
    if exchanges.ndim != 1 or exchanges.dtype.kind != "i":
        raise Unsupported("it has machine code only for one vector of integers")
    order = b.compute([n], _I)
    with b.loop(exchanges.shape[0]) as row:
        given = b.let(ex.cast(exchanges.at([row]), INT))
        b.check((row < n) & (given >= -n) & (given < n), IndexError, "a pivot is out of bounds")
        places = [order.at([k]) for k in (row, b.let(wrapped(given, n)))]
        for place, value in zip(places, [*map(b.let, places[::-1])], strict=True):
            b.write((), place, value)
    return order


def _bands(b: Builder, ab: Value) -> View:
    bands = array(b, ab)
    if bands.ndim != 2 or bands.dtype != FLOAT:
        raise Unsupported("it has machine code only for one system of float64")
    return bands


def _for_each(
    b: Builder, stack: View, decompose: Callable[[View], list[View]], shapes: list[Any]
) -> Value:
    """Gather the parts, of these shapes, that a function gives for a copy of each matrix.

    As in NumPy, several parts are a tuple, and a single one is not.
    """
    batch = stack.shape[:-2]
    results = [b.allocate(FLOAT, (*batch, *shape)) for shape in shapes]
    with b.loops(batch) as position:
        matrix = matrix_at(stack, position)
        parts = decompose(_by_columns(b, matrix.shape, element_of(matrix)))
        for result, part in zip(results, parts, strict=True):
            b.write(part.shape, result.at([*position, *ex.axes(part.ndim)]), element_of(part))
    first, *others = (narrowed(b, result, stack) for result in results)
    return (first, *others) if others else first


def _by_columns(b: Builder, shape: tuple[Expr, ...], element: Expr) -> View:
    return b.compute(shape, ex.cast(element, FLOAT), [1, 0])


def _lead(rows: Expr) -> Expr:
    return ex.maximum(rows, 1)


def _call(b: Builder, name: str, *arguments: str | Expr | View) -> Expr:
    """Call a routine with letters, integers and arrays, and return its status, which comes last.

    An integer is held in 64 bits, which suits a library of either width if it is small enough.
    """
    if not routines.blas_routine(name):
        raise Unsupported(f"NumPy's LAPACK has no {name}")

    def in_memory(x: str | Expr | View) -> View:
        if isinstance(x, str):
            return b.compute((), ex.constant(ord(x), np.dtype(np.uint8)))
        if isinstance(x, Expr):
            b.check(
                x <= LARGEST_INTEGER, ValueError, Limitation("a matrix is too large for LAPACK")
            )
            return b.compute((), x)
        return x

    *given, status = map(in_memory, (*arguments, ZERO))
    b.emit(Routine(LAPACK, [], [*given, status], {"routine": name}))
    return b.let(status.at(()))


def _call_with_work(
    b: Builder,
    name: str,
    *arguments: str | Expr | View,
    work: tuple[np.dtype, ...] = (FLOAT,),
    last: list[View] | tuple[()] = (),
) -> Expr:
    """Ask a routine how long its work arrays should be, and then call it with such arrays."""

    def call(arrays: list[View], lengths: list[Expr]) -> Expr:
        pairs = (x for pair in zip(arrays, lengths, strict=True) for x in pair)
        return _call(b, name, *arguments, *pairs, *last)

    answers = [b.compute((), ex.constant(0, dtype)) for dtype in work]
    call(answers, [-ONE] * len(work))
    lengths = [b.let(ex.maximum(ex.cast(x.at(()), INT), 1), (1, 1 << 62)) for x in answers]
    return call([b.allocate(x.dtype, [n]) for x, n in zip(answers, lengths, strict=True)], lengths)
