"""Dense linear algebra on doubles, which is what NumPy uses for floats of either width.

Every routine is `i32 name(n, columns, matrices...)`, with the result as its last matrix, and
returns a `Status`. It writes nothing else, and needs no GIL. `tapec.solve.f64` takes any sizes, and
gives large systems to NumPy's LAPACK. `tapec.solve.3x2` is for those sizes alone, and stays in
registers.
"""

from __future__ import annotations

import enum
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tapec.backends.native.library import blocked, elimination
from tapec.backends.native.library.builder import (
    BOOL,
    F64,
    I32,
    I64,
    POINTER,
    VOID,
    Builder,
    Type,
    Value,
    Variable,
    select,
)
from tapec.backends.native.library.elimination import Grid, Registers, Size, each
from tapec.backends.native.library.matrices import SIGNATURE, Matrix
from tapec.backends.native.loading.jit import Target

_LARGEST_UNROLLED = 6
_STACK_WORDS = 33 * 32


class Status(enum.IntEnum):
    OK = 0
    DEGENERATE = 1  # Singular, or not positive definite: a LinAlgError.
    NO_MEMORY = 2


class Routine(NamedTuple):
    """`body(builder, n, columns, *matrices)` tells whether the system was degenerate."""

    body: Callable[..., Value]
    shapes: str  # Each matrix's rows and columns: n, c for columns, or a digit.

    @property
    def parameters(self) -> tuple[Type, ...]:
        return (I64, I64, *SIGNATURE * len(self.shapes.split()))


def _solve(b: Builder, n: Size, columns: Size, a: Grid, rhs: Grid, x: Grid) -> Value:
    elimination.copy(rhs, x, n, columns)
    return _solve_in_place(b, n, columns, a, x)


def _inv(b: Builder, n: Size, columns: Size, a: Grid, x: Grid) -> Value:
    elimination.fill_identity(x, n)
    return _solve_in_place(b, n, n, a, x)


def _solve_triangular(lower: bool) -> Callable[..., Value]:
    def body(b: Builder, n: Size, columns: Size, a: Grid, rhs: Grid, x: Grid) -> Value:
        elimination.copy(rhs, x, n, columns)
        blocked.substitute(a, x, n, columns, lower)
        return elimination.has_zero_diagonal(b, a, n)

    return body


def _cholesky(b: Builder, n: Size, columns: Size, a: Grid, factor: Grid) -> Value:
    elimination.copy_lower(a, factor, n)
    return blocked.factor_cholesky(b, factor, n)


def _cholesky_cotangent(
    b: Builder, n: Size, columns: Size, g: Grid, factor: Grid, s: Grid
) -> Value:
    elimination.copy_lower(g, s, n)
    blocked.unwind_cholesky(factor, s, n)
    elimination.halve(s, n)
    return b.value(BOOL, False)


def _slogdet(b: Builder, n: Size, columns: Size, a: Grid, result: Grid) -> Value:
    with _factored(b, a, n) as (lu, pivots):
        singular = elimination.has_zero_diagonal(b, lu, n)
        result.set(0, 0, select(singular, 0, _sign(b, lu, pivots, n)))
        result.set(0, 1, select(singular, -math.inf, _log_magnitude(b, lu, n)))
    return b.value(BOOL, False)


def _det(b: Builder, n: Size, columns: Size, a: Grid, result: Grid) -> Value:
    with _factored(b, a, n) as (lu, pivots):
        product, in_range = Variable(b.value(F64, 1)), Variable(b.value(BOOL, True))
        for i in each(0, n):
            size = product.get() * abs(lu.get(i, i))
            product.set(size)
            in_range.set(in_range.get() & (size >= sys.float_info.min) & (size < math.inf))
        with b.when(~in_range.get(), rare=True):  # A partial product may fail where the whole fits.
            product.set(b.call(F64, "tapec.exp.f64", _log_magnitude(b, lu, n)))
        signed = _sign(b, lu, pivots, n) * product.get()
        result.set(0, 0, select(elimination.has_zero_diagonal(b, lu, n), 0, signed))
    return b.value(BOOL, False)


ROUTINES = {
    "solve": Routine(_solve, "nn nc nc"),
    "solve_lower": Routine(_solve_triangular(lower=True), "nn nc nc"),
    "solve_upper": Routine(_solve_triangular(lower=False), "nn nc nc"),
    "inv": Routine(_inv, "nn nn"),
    "cholesky": Routine(_cholesky, "nn nn"),
    "cholesky_cotangent": Routine(_cholesky_cotangent, "nn nn nn"),
    "slogdet": Routine(_slogdet, "nn 12"),
    "det": Routine(_det, "nn 11"),
}


def symbol_for(name: str, n: int | None, columns: int | None) -> str:
    """Name the best form of a routine, given whichever sizes are known."""
    if name not in ROUTINES or n is None or columns is None or max(n, columns) > _LARGEST_UNROLLED:
        return f"tapec.{name}.f64"
    return f"tapec.{name}.{n}x{columns}"


def define(symbol: str, routine: Routine, target: Target) -> str:
    """Define a routine for any sizes."""
    b = Builder(target)
    n, columns, matrices = _parameters(b, routine)
    b.finish(routine.body(b, n, columns, *matrices).cast("zext", "i32"))
    return (
        b.define(symbol, I32, internal=False)
        + "\ndeclare ptr @malloc(i64)\ndeclare void @free(ptr)"
    )


def define_unrolled(symbol: str, routine: Routine, n: int, columns: int, target: Target) -> str:
    """Define a routine for fixed sizes, which ignores those that it is passed."""
    b, sizes = Builder(target), {"n": n, "c": columns, "1": 1, "2": 2}
    *_, matrices = _parameters(b, routine)
    shapes = [(sizes[down], sizes[across]) for down, across in map(tuple, routine.shapes.split())]
    held = [Registers(b) for _ in matrices]
    for matrix, registers, shape in zip(matrices[:-1], held, shapes, strict=False):
        elimination.copy(matrix, registers, *shape)
    failed = routine.body(b, n, columns, *held)
    elimination.copy(held[-1], matrices[-1], *shapes[-1])
    b.finish(failed.cast("zext", "i32"))
    return b.define(symbol, I32, "alwaysinline")


def _parameters(b: Builder, routine: Routine) -> tuple[Value, Value, list[Matrix]]:
    n, columns = b.parameter(I64), b.parameter(I64)
    return n, columns, [Matrix.parameter(b, F64) for _ in routine.shapes.split()]


def _solve_in_place(b: Builder, n: Size, columns: Size, a: Grid, x: Grid) -> Value:
    with _factored(b, a, n) as (lu, pivots):
        for k in each(0, n):
            elimination.exchange(x, k, pivots.get(k, 0), n, columns)
        blocked.substitute(lu, x, n, columns, lower=True, unit=True)
        blocked.substitute(lu, x, n, columns, lower=False)
        return elimination.has_zero_diagonal(b, lu, n)


@contextmanager
def _factored(b: Builder, a: Grid, n: Size) -> Iterator[tuple[Grid, Grid]]:
    """Yield the LU factors of a copy of `a`, and the row that each row was exchanged with."""
    if isinstance(a, Registers):
        held = Registers(b), Registers(b, I64)
        elimination.copy(a, held[0], n, n)
        elimination.factor_lu(b, *held, n)
        yield held
        return
    words, heap = n * (n + 1), Variable(Value(b, POINTER, "null"))
    with b.when(words > _STACK_WORDS):
        with b.when(n < 2**29):  # With zero strides, a matrix can be larger than any memory.
            heap.set(b.call(POINTER, "malloc", 8 * words))
        with b.when(heap.get().is_null()):
            b.finish(b.value(I32, Status.NO_MEMORY))
    space = select(heap.get().is_null(), b.allocate(F64, _STACK_WORDS), heap.get())
    lu, pivots = Matrix.at(F64, space.offset(I64, n), 1, n), Matrix.at(I64, space, 1, 0)
    elimination.copy(a.transposed, lu.transposed, n, n)
    blocked.factor_lu(lu, pivots, n)
    yield lu, pivots
    b.call(VOID, "free", heap.get())


def _sign(b: Builder, lu: Grid, pivots: Grid, n: Size) -> Value:
    sign = Variable(b.value(F64, 1))
    for i in each(0, n):
        factor = select(lu.get(i, i) < 0, -sign.get(), sign.get())
        sign.set(select(pivots.get(i, 0).equals(i), factor, -factor))
    return sign.get()


def _log_magnitude(b: Builder, lu: Grid, n: Size) -> Value:
    total = Variable(b.value(F64, 0))
    for i in each(0, n):
        total.set(total.get() + b.call(F64, "tapec.log.f64", abs(lu.get(i, i))))
    return total.get()
