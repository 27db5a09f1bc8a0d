"""The inner kernels of a matrix product, sized for the target's vector registers.

Each takes the arguments of `matmul`. None touches memory outside the matrices: a last, partial
vector is masked, and rows beyond the last are read as the last again and never written.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tapec.backends.native.library.builder import (
    I32,
    I64,
    VOID,
    Builder,
    Operand,
    Type,
    Value,
    Variable,
    at_most,
    muladd,
    shuffle,
)
from tapec.backends.native.library.matrices import Matrix
from tapec.backends.native.loading.jit import Target


class Product(NamedTuple):
    """`c = a @ b`, or `c += a @ b`, where `a` is `m` by `k` and `b` is `k` by `n`."""

    m: Value
    n: Value
    k: Value
    a: Matrix
    b: Matrix
    c: Matrix
    accumulate: Value

    @classmethod
    def parameters(cls, builder: Builder, element: Type) -> Product:
        m, n, k = (builder.parameter(I64) for _ in range(3))
        a, b, c = (Matrix.parameter(builder, element) for _ in range(3))
        return cls(m, n, k, a, b, c, builder.parameter(I32))

    @property
    def arguments(self) -> tuple[Value, ...]:
        matrices = (*self.a.arguments, *self.b.arguments, *self.c.arguments)
        return self.m, self.n, self.k, *matrices, self.accumulate

    def run(self, name: str) -> None:
        self.m.builder.call(VOID, name, *self.arguments)

    def put(self, i: Operand, j: Operand, total: Value) -> None:
        result = Variable(total)
        with total.builder.when(self.accumulate > 0):
            result.set(total + self.c.get(i, j))
        self.c.set(i, j, result.get())


def vector_type(element: Type, target: Target) -> Type:
    return Type(element.element, 8 * target.vector_bytes // element.bits)


def lanes_of(element: Type, target: Target) -> int:
    return 8 * target.vector_bytes // element.bits


def most_vectors(target: Target) -> int:
    """Return the width of the widest tile, which leaves registers for a row of `b`."""
    return 4 if target.vector_registers == 32 else 3


def reads_parts(target: Target) -> bool:
    """Tell whether a tile can read a part of a vector of `b`, or needs it copied into whole ones.

    Before AVX-512 the mask would take a vector register, and the widest tile has none to spare.
    """
    return target.has("avx512f")


def tile_rows(vectors: int) -> int:
    return {1: 8, 2: 6}.get(vectors, 4)


def define_tile(name: str, vectors: int, element: Type, target: Target) -> str:
    """Multiply by a `b` whose last column is in its last vector. Rows of `b` and `c` are dense."""
    builder = Builder(target)
    p = Product.parameters(builder, element)
    vector, lanes, height = (
        vector_type(element, target),
        lanes_of(element, target),
        tile_rows(vectors),
    )
    tail = _first_lanes(p.n - (vectors - 1) * lanes, lanes)
    masks, is_whole = [*[None] * (vectors - 1), tail], p.n.equals(vectors * lanes)
    with builder.loop(0, p.m, height) as i:
        rows = [p.a.block(at_most(i + r, p.m - 1), 0) for r in range(height)]
        sums = [[Variable(builder.value(vector, 0)) for _ in masks] for _ in rows]
        with builder.loop(0, p.k) as q:
            start, b_masks = p.b.address(q, 0), masks if reads_parts(target) else [None] * vectors
            b = [_load(start.offset(vector, v), vector, mask) for v, mask in enumerate(b_masks)]
            for row, totals in zip(rows, sums, strict=True):
                a = row.get(0, q).splat(lanes)
                for part, total in zip(b, totals, strict=True):
                    total.set(muladd(a, part, total.get()))
        # A masked store is very slow on some CPUs, so whole vectors have a path without one.
        for adds, last in itertools.product((True, False), (tail, None)):
            applies = ((p.accumulate > 0) ^ (not adds)) & (is_whole ^ (last is not None))
            with builder.when(applies), builder.forever() as done:
                for r, totals in enumerate(sums):
                    start = p.c.address(i + r, 0)
                    for v, (mask, total) in enumerate(
                        zip([*masks[:-1], last], totals, strict=True)
                    ):
                        place, value = start.offset(vector, v), total.get()
                        _store(place, value + _load(place, vector, mask) if adds else value, mask)
                    builder.leave(done, r + 1 == height or p.m - i <= r + 1)
    builder.finish()
    return builder.define(name, VOID, "noinline")


def define_dots(name: str, width: int, element: Type, target: Target) -> str:
    """Multiply by so many columns at a time. Rows of `a` and columns of `b` are dense."""
    builder, height = Builder(target), 4
    p = Product.parameters(builder, element)
    vector, lanes = vector_type(element, target), lanes_of(element, target)
    whole = p.k & -lanes
    tail, totals = _first_lanes(p.k - whole, lanes), builder.allocate(vector, height * width)
    with builder.loop(0, p.m, height) as i, builder.loop(0, p.n, width) as j:
        rows = [p.a.address(at_most(i + r, p.m - 1), 0) for r in range(height)]
        columns = [p.b.address(0, at_most(j + c, p.n - 1)) for c in range(width)]

        def factors(q: Value, mask: Value | None) -> Iterator[tuple[Value, Value]]:
            a, b = (
                [_load(x.offset(element, q), vector, mask) for x in xs] for xs in (rows, columns)
            )
            return itertools.product(a, b)

        sums = [Variable(a * b) for a, b in factors(whole, tail)]
        with builder.loop(0, whole, lanes) as q:
            for total, (a, b) in zip(sums, factors(q, None), strict=True):
                total.set(muladd(a, b, total.get()))
        for place, total in enumerate(sums):
            totals.offset(vector, place).store(total.get())
        down, across = at_most(p.m - i, height), at_most(p.n - j, width)
        with builder.loop(0, down) as r, builder.loop(0, across) as c:
            p.put(
                i + r,
                j + c,
                _sum_lanes(totals.offset(vector, r * width + c).load(vector), lanes),
            )
    builder.finish()
    return builder.define(name, VOID, "noinline")


def define_strided(name: str, element: Type, target: Target) -> str:
    """Multiply one element at a time, whatever the strides."""
    builder = Builder(target)
    p = Product.parameters(builder, element)
    with builder.loop(0, p.m) as i, builder.loop(0, p.n) as j:
        total = Variable(builder.value(element, 0))
        with builder.loop(0, p.k) as q:
            total.set(muladd(p.a.get(i, q), p.b.get(q, j), total.get()))
        p.put(i, j, total.get())
    builder.finish()
    return builder.define(name, VOID, "noinline")


def pack(source: Matrix, panel: Matrix, rows: Value, columns: Value) -> None:
    """Copy into a panel with dense rows, padded with zeros to whole vectors."""
    builder = rows.builder
    vector, lanes = (
        vector_type(source.element, builder.target),
        lanes_of(source.element, builder.target),
    )
    size = min(lanes, 8)
    with builder.loop(0, columns, lanes) as j:
        width, done = at_most(columns - j, lanes), Variable(builder.value(I64, 0))
        with builder.when(source.column_stride.equals(1)):
            mask = _first_lanes(width, lanes)
            with builder.loop(0, rows) as i:
                panel.address(i, j).store(_load(source.address(i, j), vector, mask))
            done.set(rows)
        with builder.when(source.row_stride.equals(1) & width.equals(lanes) & done.get().equals(0)):
            done.set(rows & -size)
            with builder.loop(0, lanes, size) as part, builder.loop(0, done.get(), size) as i:
                square = Type(vector.element, size)
                block = [source.address(i, j + part + r).load(square) for r in range(size)]
                for r, row in enumerate(_transpose(block)):
                    panel.address(i + r, j + part).store(row)
        with builder.loop(done.get(), rows) as i:
            panel.address(i, j).store(builder.value(vector, 0))
            with builder.loop(j, j + width) as column:
                panel.set(i, column, source.get(i, column))


def _transpose(rows: list[Value]) -> list[Value]:
    """Exchange blocks of 1, 2, 4, ... lanes across the diagonal."""
    size = len(rows)
    for step in (2**level for level in range(size.bit_length() - 1)):
        low = [size + lane - step if lane & step else lane for lane in range(size)]
        high = [lane + step for lane in low]
        rows = [
            shuffle(rows[r & ~step], rows[r | step], high if r & step else low) for r in range(size)
        ]
    return rows


def _sum_lanes(x: Value, lanes: int) -> Value:
    while lanes > 1:
        lanes //= 2
        x = shuffle(x, x, range(lanes)) + shuffle(x, x, range(lanes, 2 * lanes))
    return x.lane(0)


def _first_lanes(count: Value, lanes: int) -> Value:
    numbers = ", ".join(f"i32 {lane}" for lane in range(lanes))
    return count.cast("trunc", "i32").splat(lanes) > Value(
        count.builder, Type("i32", lanes), f"<{numbers}>"
    )


def _load(address: Value, vector: Type, mask: Value | None) -> Value:
    if mask is None:
        return address.load(vector)
    b = address.builder
    name = f"llvm.masked.load.{vector.suffix}.p0"
    return b.call(vector, name, address, b.value(I32, 1), mask, b.value(vector, 0))


def _store(address: Value, value: Value, mask: Value | None) -> None:
    if mask is None:
        address.store(value)
    else:
        b = address.builder
        b.call(
            VOID, f"llvm.masked.store.{value.type.suffix}.p0", value, address, b.value(I32, 1), mask
        )
