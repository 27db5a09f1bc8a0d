"""`matmul(m, n, k, a, b, c, accumulate)`: a matrix product for any sizes and strides.

`c` overlaps neither factor. Nothing here allocates, fails or needs the GIL. Large products go to
NumPy's BLAS where it can take them as they lie. The rest are cut into panels of `b` that fit the
first-level cache, and the pool shares out blocks of `c` without changing the order of any sum.
"""

from __future__ import annotations

from tapec.backends.native.library import blas, tiles
from tapec.backends.native.library.builder import (
    I64,
    POINTER,
    VOID,
    Builder,
    Type,
    Value,
    at_most,
    select,
)
from tapec.backends.native.library.matrices import SIGNATURE, Matrix
from tapec.backends.native.library.tiles import Product
from tapec.backends.native.loading.jit import Target

PARAMETERS = (I64, I64, I64, *SIGNATURE * 3, Type("i32"))

# In multiplications. With AVX-512 the tiles were measured to keep up with OpenBLAS for longer.
_PARALLEL_WORK, _BLOCK_WORK = 2**19, 2**17
_BLAS_WORK = 2**24
_AVX512_BLAS_WORK = 2**27

_PANEL_DEPTH = 128
_BLOCK_ROWS = 128
# With more rows than this, copying a panel costs less than reading its rows from far apart.
_PACKING_ROWS = 48
# A thin product of long, dense vectors is quicker as dot products than transposed into panels.
_LONG_DOT, _FEW_DOTS = 96, 16


def define(symbol: str, element: Type, target: Target) -> str:
    widths = range(1, tiles.most_vectors(target) + 1)
    return "\n".join(
        [
            _dispatch(symbol, element, target),
            _block(element, target),
            _panels(element, target),
            tiles.define_dots("dots", 1, element, target),
            tiles.define_dots("long_dots", target.vector_registers // 8, element, target),
            tiles.define_strided("strided", element, target),
            *(tiles.define_tile(f"tile{v}", v, element, target) for v in widths),
        ]
    )


def _dispatch(symbol: str, element: Type, target: Target) -> str:
    b = Builder(target)
    p = Product.parameters(b, element)
    with b.when(p.m.equals(0) | p.n.equals(0)):
        b.finish()
    p = _oriented(p)
    with b.when(p.k.equals(0) | ~(p.c.column_stride.equals(1) | p.n.equals(1))):
        p.run("strided")
        b.finish()
    work = (p.m * p.n).cast("sitofp", "f64") * p.k.cast("sitofp", "f64")
    _try_blas(p, work >= (_AVX512_BLAS_WORK if target.has("avx512f") else _BLAS_WORK))
    with b.when(work < _PARALLEL_WORK):
        p.run("panels")
        b.finish()
    context = b.allocate(I64, len(PARAMETERS))
    for index, argument in enumerate(p.arguments):
        context.offset(I64, index).store(argument)
    blocks = _count(p.m, _BLOCK_ROWS) * _count(p.n, _block_width(p.m, p.k, element))
    null = Value(b, POINTER, "null")
    b.call(VOID, "tapec.parallel_for", b.symbol("block"), context, blocks, null)
    b.finish()
    return b.define(symbol, VOID, internal=False)


def _oriented(p: Product) -> Product:
    """Transpose the whole product if that gives the kernels the dense rows that they want."""
    a, b, c = p.a.transposed, p.b.transposed, p.c.transposed
    is_dense = p.c.column_stride.equals(1) | p.n.equals(1)
    column_as_row = (
        p.n.equals(1) & ~_are_dots(p) & a.column_stride.equals(1) & c.column_stride.equals(1)
    )
    flipped = Product(p.n, p.m, p.k, b, a, c, p.accumulate)
    flip = ~is_dense | column_as_row | _are_dots(flipped) & ~_are_dots(p)
    m, n = select(flip, p.n, p.m), select(flip, p.m, p.n)
    return Product(
        m, n, p.k, p.a.replaced(flip, b), p.b.replaced(flip, a), p.c.replaced(flip, c), p.accumulate
    )


def _are_dots(p: Product) -> Value:
    return p.n.equals(1) & p.a.column_stride.equals(1) & p.b.row_stride.equals(1)


def _try_blas(p: Product, is_large: Value) -> None:
    b, element = p.m.builder, p.c.element
    name = "dgemm" if element.bits == 64 else "sgemm"
    # Fortran computes the transpose of `c`, from those of `b` and `a`.
    suits, is_transposed, c_lead = p.c.for_fortran(p.m, p.n)
    suits &= is_large & is_transposed
    letters: list[Value] = []
    operands: list[Value] = []
    for x, rows, columns in (p.b, p.k, p.n), (p.a, p.m, p.k):
        x_suits, is_transposed, lead = x.for_fortran(rows, columns)
        suits &= x_suits
        letters.append(blas.letter(is_transposed, "N", "T"))
        operands += x.data, lead
    with blas.when_found(b, suits, name):
        one = b.value(element, 1)
        result = select(p.accumulate > 0, one, 0), p.c.data, c_lead
        blas.call(b, name, *letters, p.n, p.m, p.k, one, *operands, *result)
        b.finish()


def _block(element: Type, target: Target) -> str:
    """Compute one block of `c`, as a chunk of a parallel loop."""
    b = Builder(target)
    context, chunk, _ = map(b.parameter, (POINTER, I64, I64))
    m, n, k, *rest = (context.offset(I64, index).load(t) for index, t in enumerate(PARAMETERS))
    left, right, result = (Matrix(element, *rest[start : start + 3]) for start in (0, 3, 6))
    width = _block_width(m, k, element)
    across = _count(n, width)
    i, j = chunk // across * _BLOCK_ROWS, (chunk - chunk // across * across) * width
    sizes = at_most(m - i, _BLOCK_ROWS), at_most(n - j, width), k
    Product(*sizes, left.block(i, 0), right.block(0, j), result.block(i, j), rest[-1]).run("panels")
    b.finish()
    return b.define("block", VOID)


def _block_width(m: Value, k: Value, element: Type) -> Value:
    """Return the columns of as many panels as make a block worth handing over."""
    width = _panel_width(element, m.builder.target)
    return (m.like(_BLOCK_WORK // width) // (at_most(m, _BLOCK_ROWS) * k) + 1) * width


def _panels(element: Type, target: Target) -> str:
    b, width, lanes = (
        Builder(target),
        _panel_width(element, target),
        tiles.lanes_of(element, target),
    )
    p = Product.parameters(b, element)
    with b.when(_are_dots(p)):
        p.run("dots")
        b.finish()
    are_long = p.a.column_stride.equals(1) & p.b.row_stride.equals(1) & (p.k >= _LONG_DOT)
    with b.when(are_long & (at_most(p.m, p.n) <= _FEW_DOTS)):
        p.run("long_dots")
        b.finish()
    panel = Matrix.at(element, b.allocate(element, _PANEL_DEPTH * width), width, 1)
    with b.loop(0, p.k, _PANEL_DEPTH) as q, b.loop(0, p.n, width) as j:
        k, n, source = at_most(p.k - q, _PANEL_DEPTH), at_most(p.n - j, width), p.b.block(q, j)
        packs = ~source.column_stride.equals(1) | (p.m > _PACKING_ROWS) & (p.n > width)
        if not tiles.reads_parts(target):
            packs |= (n & (lanes - 1)) > 0
        with b.when(packs):
            tiles.pack(source, panel, k, n)
        factors = p.a.block(0, q), source.replaced(packs, panel)
        part = Product(p.m, n, k, *factors, p.c.block(0, j), select(q > 0, 1, p.accumulate))
        for vectors in range(1, tiles.most_vectors(target) + 1):
            with b.when(_count(n, lanes).equals(vectors)):
                part.run(f"tile{vectors}")
    b.finish()
    return b.define("panels", VOID, "noinline")


def _panel_width(element: Type, target: Target) -> int:
    return tiles.most_vectors(target) * tiles.lanes_of(element, target)


def _count(size: Value, step: Value | int) -> Value:
    return (size + (step - 1)) // step
