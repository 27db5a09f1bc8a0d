"""Solves, inverses, determinants and Cholesky factors, of one matrix or a stack, by the library.

As in NumPy, the work is done in double precision, and the result is float32 only if every operand
is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tapec.backends.native.library.linalg import Status
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import FLOAT, INT, ONE, ZERO, Expr
from tapec.backends.native.loops.nodes import Routine, Value
from tapec.backends.native.lowering.broadcasting import common_shape, stretched
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import Number, array, element_of, static
from tapec.backends.native.lowering.products import as_dtype, matrix_at
from tapec_runtime import kernels

_SINGLE = np.dtype(np.float32)
_SINGULAR = "Singular matrix"
# The cofactors of a singular matrix come from its minors, which takes n**5 operations.
_LARGEST_BY_MINORS = 16


@lowers(np.linalg.solve)
def _solve(b: Builder, a: Value, rhs: Value, /) -> View:
    return _solution(b, "solve", a, rhs)


@lowers(kernels.solve_triangular)
def _solve_triangular(b: Builder, a: Value, rhs: Value, /, lower: Value) -> View:
    return _solution(b, "solve_lower" if static(lower) else "solve_upper", a, rhs)


@lowers(np.linalg.inv)
def _inv(b: Builder, a: Value) -> View:
    a = square(b, a)
    return narrowed(b, applied(b, "inv", [a], a.shape[-2:], _SINGULAR), a)


@lowers(np.linalg.cholesky)
def _cholesky(b: Builder, a: Value, /, *, upper: Any = False) -> View:
    a, message = square(b, a), "Matrix is not positive definite"
    if static(upper):
        flipped = applied(b, "cholesky", [_transposed(a)], a.shape[-2:], message)
        return narrowed(b, b.compute(a.shape, element_of(_transposed(flipped))), a)
    return narrowed(b, applied(b, "cholesky", [a], a.shape[-2:], message), a)


@lowers(kernels.cholesky_cotangent)
def _cholesky_cotangent(b: Builder, g: Value, factor: Value) -> View:
    g, factor = square(b, g), square(b, factor)
    _check_rows(b, factor, g)
    return narrowed(b, applied(b, "cholesky_cotangent", [g, factor], g.shape[-2:]), g, factor)


@lowers(np.linalg.det)
def _det(b: Builder, a: Value) -> Number:
    a = square(b, a)
    return _entry(b, applied(b, "det", [a], (ONE, ONE)), 0, a)


@lowers(np.linalg.slogdet)
def _slogdet(b: Builder, a: Value) -> tuple[Number, Number]:
    a = square(b, a)
    pair = applied(b, "slogdet", [a], (ONE, ex.constant(2)))
    return _entry(b, pair, 0, a), _entry(b, pair, 1, a)


@lowers(kernels.cofactors)
def _cofactors(b: Builder, a: Value) -> View:
    a = square(b, a)
    n = a.shape[-1]
    if n.known is None or not 0 < n.known <= _LARGEST_BY_MINORS:
        raise Unsupported("it has machine code only for small matrices of a fixed size")
    result, doubles = b.allocate(FLOAT, a.shape), as_dtype(b, a, FLOAT)
    with b.loops(a.shape[:-2]) as position:
        matrix, out = matrix_at(doubles, position), matrix_at(result, position)
        determinant = b.let(applied(b, "det", [matrix], (ONE, ONE)).at([ZERO, ZERO]))
        is_regular = (abs(determinant) >= np.finfo(FLOAT).tiny) & (abs(determinant) < np.inf)
        with b.when(is_regular):
            inverse = applied(b, "inv", [matrix], (n, n))
            b.assign(out, determinant * element_of(_transposed(inverse)))
        with b.when(~is_regular), b.loops((n, n)) as (i, j):
            others = [
                k + ex.cast(k >= skipped, INT)
                for k, skipped in zip(ex.axes(2), (i, j), strict=True)
            ]
            minor = applied(b, "det", [b.compute((n - 1, n - 1), matrix.at(others))], (ONE, ONE))
            sign = ex.cast(1 - (i + j) % 2 * 2, FLOAT)
            b.write((), out.at([i, j]), sign * minor.at([ZERO, ZERO]))
    return narrowed(b, result, a)


def _solution(b: Builder, name: str, a: Value, rhs: Value) -> View:
    a, given = square(b, a), array(b, rhs)
    if not given.ndim:
        raise Unsupported("the right-hand side is a scalar")
    columns = given if given.ndim > 1 else b.call(np.expand_dims, given, 1)
    _check_rows(b, a, columns)
    shape = a.shape[-1], columns.shape[-1]
    return narrowed(b, applied(b, name, [a, columns], shape[: given.ndim], _SINGULAR), a, given)


def applied(
    b: Builder, name: str, operands: list[View], core: Sequence[Expr], degenerate: str = ""
) -> View:
    """Return a routine's results for each matrix of the broadcast stacks. A vector is a column."""
    batch = common_shape(b, *(x.shape[:-2] for x in operands))
    stacks = [stretched(as_dtype(b, x, FLOAT), (*batch, *x.shape[-2:])) for x in operands]
    result = b.allocate(FLOAT, (*batch, *core))
    out = result if len(core) == 2 else b.call(np.expand_dims, result, -1)
    with b.loops(batch) as position:
        status = ex.variable(INT, b.depth, (min(Status), max(Status)))
        inputs = [matrix_at(stack, position) for stack in stacks]
        b.emit(Routine(name, inputs, [matrix_at(out, position)], status=status))
        b.check(status.differs(Status.NO_MEMORY), MemoryError, "no memory for a matrix's factors")
        if degenerate:
            b.check(status.differs(Status.DEGENERATE), LinAlgError, degenerate)
    return result


def matrices(b: Builder, value: Value) -> View:
    """Return a matrix, or a stack of them."""
    a = array(b, value)
    if a.ndim < 2:
        raise Unsupported("the operand is not a matrix")
    return a


def square(b: Builder, value: Value) -> View:
    a = matrices(b, value)
    message = "Last 2 dimensions of the array must be square"
    b.check(a.shape[-2].equals(a.shape[-1]), LinAlgError, message)
    n = a.shape[-1] if a.shape[-2].known is None else a.shape[-2]
    return a.seen_as((*a.shape[:-2], n, n), ex.axes(a.ndim))


def _check_rows(b: Builder, a: View, other: View) -> None:
    n, rows = a.shape[-1], other.shape[-2]
    message = "the operands do not match in their core dimension: size {} is not {}"
    b.check(rows.equals(n), ValueError, message, rows, n)


def _transposed(a: View) -> View:
    return a.transposed([*range(a.ndim - 2), a.ndim - 1, a.ndim - 2])


def _result_dtype(*operands: View) -> np.dtype:
    return _SINGLE if all(x.dtype == _SINGLE for x in operands) else FLOAT


def narrowed(b: Builder, result: View, *operands: View) -> View:
    return as_dtype(b, result, _result_dtype(*operands))


def _entry(b: Builder, rows: View, column: int, operand: View) -> Number:
    """Return one number from the single row that a routine gave for each matrix."""
    batch = rows.shape[:-2]
    element = rows.at([*ex.axes(len(batch)), ZERO, ex.constant(column)])
    return b.result(batch, ex.cast(element, _result_dtype(operand)))
