"""Unblocked factorisations and substitutions, in place, on doubles.

Each is written once for two uses. Given sizes that are Python integers and matrices that are
`Registers`, it unrolls into straight-line code. Given sizes known only at run time, it emits loops.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

from tapec.backends.native.library.builder import (
    BOOL,
    F64,
    I64,
    Builder,
    Operand,
    Type,
    Value,
    Variable,
    intrinsic,
    muladd,
    select,
)
from tapec.backends.native.library.matrices import Matrix

Size: TypeAlias = Any  # An int or a Value, and the same kind throughout a call.


class Registers:
    """A matrix that is only ever indexed by constants, and so needs no memory."""

    def __init__(self, builder: Builder, element: Type = F64) -> None:
        self._builder, self._element = builder, element
        self._values: dict[tuple[Size, Size], Value] = {}

    def get(self, i: Size, j: Size) -> Value:
        return self._values[i, j]

    def set(self, i: Size, j: Size, value: Operand) -> None:
        self._values[i, j] = self._builder.value(self._element, value)


Grid: TypeAlias = Matrix | Registers


def each(start: Size, stop: Size) -> Iterator[Size]:
    """Iterate now if the bounds are known, and otherwise yield once, inside an emitted loop."""
    if isinstance(start, int) and isinstance(stop, int):
        yield from range(start, stop)
    else:
        with (stop if isinstance(start, int) else start).builder.loop(start, stop) as index:
            yield index


def copy(source: Grid, destination: Grid, rows: Size, columns: Size) -> None:
    for i in each(0, rows):
        for j in each(0, columns):
            destination.set(i, j, source.get(i, j))


def copy_lower(source: Grid, destination: Grid, n: Size) -> None:
    """Copy the lower triangle, and put zeros above it."""
    for i in each(0, n):
        for j in each(0, i + 1):
            destination.set(i, j, source.get(i, j))
        for j in each(i + 1, n):
            destination.set(i, j, 0)


def fill_identity(x: Grid, n: Size) -> None:
    for i in each(0, n):
        for j in each(0, n):
            x.set(i, j, 0)
        x.set(i, i, 1)


def has_zero_diagonal(b: Builder, a: Grid, n: Size) -> Value:
    found = Variable(b.value(BOOL, False))
    for i in each(0, n):
        found.set(found.get() | a.get(i, i).equals(0))
    return found.get()


def factor_lu(b: Builder, a: Grid, pivots: Grid, n: Size) -> None:
    """Factor as LAPACK's getrf does: each pivot is the first largest entry left in its column."""
    for k in each(0, n):
        row, largest = Variable(b.value(I64, k)), Variable(abs(a.get(k, k)))
        for i in each(k + 1, n):
            size = abs(a.get(i, k))
            is_better = (size > largest.get()) | ~size.equals(size)  # A NaN is not singular.
            row.set(select(is_better, i, row.get()))
            largest.set(select(is_better, size, largest.get()))
        pivots.set(k, 0, row.get())
        exchange(a, k, row.get(), n, n)
        pivot = a.get(k, k)
        for i in each(k + 1, n):
            a.set(i, k, select(pivot.equals(0), 0, a.get(i, k) / pivot))
            _subtract_row(a, i, k, a.get(i, k), k + 1, n)


def exchange(a: Grid, k: Size, other: Value, rows: Size, columns: Size) -> None:
    """Swap row `k` with a row that is not above it."""
    if isinstance(a, Registers):
        for i in range(k + 1, rows):
            chosen = other.equals(i)
            for j in range(columns):
                upper, lower = a.get(k, j), a.get(i, j)
                a.set(k, j, select(chosen, lower, upper))
                a.set(i, j, select(chosen, upper, lower))
        return
    with other.builder.when(other > k):
        for j in each(0, columns):
            upper, lower = a.get(k, j), a.get(other, j)
            a.set(k, j, lower)
            a.set(other, j, upper)


def substitute(a: Grid, x: Grid, n: Size, columns: Size, lower: bool, unit: bool = False) -> None:
    """Overwrite `x` with the solution of a triangular system that has it on the right."""
    for step in each(0, n):
        k = step if lower else n - 1 - step
        if not unit:
            diagonal = a.get(k, k)
            for j in each(0, columns):
                x.set(k, j, x.get(k, j) / diagonal)
        for i in each(k + 1, n) if lower else each(0, k):
            _subtract_row(x, i, k, a.get(i, k), 0, columns)


def factor_cholesky(b: Builder, a: Grid, n: Size) -> Value:
    """Overwrite the lower triangle with its factor. Tell whether it was not positive definite."""
    failed = Variable(b.value(BOOL, False))
    rejects_nan = b.symbol("tapec.data.cholesky_rejects_nan").load(I64) > 0
    for k in each(0, n):
        failed.set(failed.get() | (a.get(k, k) <= 0) | (rejects_nan & ~(a.get(k, k) > 0)))
        root = intrinsic("sqrt", a.get(k, k))
        a.set(k, k, root)
        for i in each(k + 1, n):
            factor = a.get(i, k) / root
            a.set(i, k, factor)
            for j in each(k + 1, i + 1):
                a.set(i, j, muladd(-factor, a.get(j, k), a.get(i, j)))
    return failed.get()


def unwind_cholesky(factor: Grid, s: Grid, n: Size) -> None:
    """Overwrite `s` with the symmetric matrix `x` for which `tril(x @ factor) == tril(s)`."""
    for step in each(0, n):
        j = n - 1 - step
        diagonal = factor.get(j, j)
        for rise in each(0, step + 1):
            i = n - 1 - rise
            rest = Variable(s.get(i, j))
            for k in each(j + 1, n):
                rest.set(muladd(-s.get(i, k), factor.get(k, j), rest.get()))
            entry = rest.get() / diagonal
            s.set(i, j, entry)
            s.set(j, i, entry)


def halve(s: Grid, n: Size) -> None:
    """Keep the lower triangle, with half of the diagonal."""
    for i in each(0, n):
        s.set(i, i, 0.5 * s.get(i, i))
        for j in each(i + 1, n):
            s.set(i, j, 0)


def _subtract_row(a: Grid, i: Size, k: Size, multiple: Value, start: Size, stop: Size) -> None:
    for j in each(start, stop):
        a.set(i, j, muladd(-multiple, a.get(k, j), a.get(i, j)))
