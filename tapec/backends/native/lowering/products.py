"""Matrix products: kernels, which can fuse, if they are small or thin, and else the library."""

from __future__ import annotations

import operator

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View, dense_strides, static_size
from tapec.backends.native.loops.expressions import BOOL, ONE
from tapec.backends.native.loops.nodes import Routine, Value
from tapec.backends.native.lowering.broadcasting import common_shape, stretched
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import (
    Number,
    array,
    dtype_from,
    element_of,
)
from tapec.backends.native.lowering.views import reshaped

# Up to this many multiplications, a call of the library costs more than it saves.
_SMALL_PRODUCT, _TINY_MATRIX = 216, 16


def as_dtype(b: Builder, view: View, dtype: np.dtype) -> View:
    return view if view.dtype == dtype else b.compute(view.shape, ex.cast(element_of(view), dtype))


def matrix_at(stack: View, position: list[ex.Expr]) -> View:
    """Return one matrix of a stack."""
    return stack.seen_as(stack.shape[-2:], [*position, *ex.axes(2)])


def _as_one_matrix(b: Builder, stack: View) -> View | None:
    """Return the rows of a stack as those of one matrix, if they are evenly spaced."""
    long = [k for k, size in enumerate(stack.shape[:-1]) if size is not ONE]
    if stack.ndim < 3 or (len(long) > 1 and stack.strides != dense_strides(stack.shape)):
        return None
    if len(long) > 1 and (static_size(stack.shape[-2:]) or _SMALL_PRODUCT) <= _TINY_MATRIX:
        return None
    return reshaped(b, stack, (ex.product(stack.shape[:-1]), stack.shape[-1]))


@lowers(np.matmul, operator.matmul)
def matmul(b: Builder, x1: Value, x2: Value, /) -> Number:
    left, right = array(b, x1), array(b, x2)
    dtype = dtype_from(np.result_type(left.dtype, right.dtype))
    if not left.ndim or not right.ndim or dtype == BOOL:
        raise Unsupported("the operands are scalars or bools")
    # A vector takes part as a matrix of one row or one column.
    rows, columns = left.shape[-2:-1], right.shape[-1:] if right.ndim > 1 else ()
    left = left if rows else b.call(np.expand_dims, left, 0)
    right = right if columns else b.call(np.expand_dims, right, 1)
    (m, k), (inner, n) = left.shape[-2:], right.shape[-2:]
    message = "matmul: the operands do not match in their core dimension: size {} is not {}"
    b.check(k.equals(inner), ValueError, message, inner, k)
    if right.ndim == 2 and columns and (joined := _as_one_matrix(b, left)):
        return reshaped(b, array(b, matmul(b, joined, right)), (*left.shape[:-1], n))
    batch = common_shape(b, left.shape[:-2], right.shape[:-2])
    k = k if k.op == "constant" else inner
    left, right = stretched(left, (*batch, m, k)), stretched(right, (*batch, k, n))

    result = b.allocate(dtype, (*batch, *rows, *columns))
    *stacked, i, j, summed = ex.axes(len(batch) + 3)
    out = result.seen_as((*batch, m, n), [*stacked, *[i] * len(rows), *[j] * len(columns)])
    work = static_size((m, n, k))
    is_small = work is not None and work <= _SMALL_PRODUCT
    if is_small or ONE in (m, n, k) or dtype.kind != "f":
        factors = left.at([*stacked, i, summed]), right.at([*stacked, summed, j])
        term = ex.cast(factors[0], dtype) * ex.cast(factors[1], dtype)
        if k is ONE:
            b.assign(out, ex.at_position([term], [*stacked, i, j, ex.ZERO])[0])
        else:
            b.assign(result, ex.constant(0, dtype))
            b.write((*batch, m, n, k), element_of(out), term, "add")
    else:
        left, right = as_dtype(b, left, dtype), as_dtype(b, right, dtype)
        with b.loops(batch) as position:
            inputs = [matrix_at(left, position), matrix_at(right, position)]
            b.emit(Routine("matmul", inputs, [matrix_at(out, position)]))
    return result if result.shape else b.scalar(result.at(()))


@lowers(np.dot)
def _dot(b: Builder, x1: Value, x2: Value, /) -> Value:
    left, right = array(b, x1), array(b, x2)
    if not left.ndim or not right.ndim:
        return b.call(np.multiply, left, right)
    if right.ndim > 2:
        raise Unsupported("it has no machine code for a stack on the right")
    return matmul(b, left, right)


@lowers(np.outer)
def _outer(b: Builder, x1: Value, x2: Value, /) -> Value:
    left, right = (array(b, x) for x in (x1, x2))
    left, right = (x if x.ndim == 1 else b.call(np.ravel, x) for x in (left, right))
    return b.call(np.multiply, b.call(np.expand_dims, left, 1), right)
