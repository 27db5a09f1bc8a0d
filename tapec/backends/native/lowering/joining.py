"""Arrays put together from pieces, each of which is stored in its own part of the result."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import ZERO
from tapec.backends.native.loops.nodes import Value
from tapec.backends.native.lowering.broadcasting import memory_order
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import array, axis_from, dtype_from, element_of


def _pieces(b: Builder, arrays: Value) -> list[View]:
    if not isinstance(arrays, tuple | list) or not arrays:
        raise Unsupported("the arrays to join are not written out")
    return [array(b, piece) for piece in arrays]


@lowers(np.concatenate)
def concatenate(b: Builder, arrays: Value, /, axis: Any = 0) -> View:
    pieces = _pieces(b, arrays)
    if axis is None:
        pieces, axis = [b.call(np.ravel, piece) for piece in pieces], 0
    first = pieces[0]
    if any(piece.ndim != first.ndim for piece in pieces):
        raise Unsupported("the arrays differ in rank")
    along = axis_from(axis, first.ndim)
    message = (
        "all the input array dimensions except for the concatenation axis must match exactly, "
        "but there are sizes {} and {}"
    )
    for piece in pieces:
        for k, (size, wanted) in enumerate(zip(piece.shape, first.shape, strict=True)):
            if k != along:
                b.check(size.equals(wanted), ValueError, message, wanted, size)

    shape = list(first.shape)
    shape[along] = sum((piece.shape[along] for piece in pieces), ZERO)
    dtype = dtype_from(np.result_type(*(piece.dtype for piece in pieces)))
    result = b.allocate(dtype, shape, memory_order(pieces, tuple(shape)))
    position, start = list(ex.axes(first.ndim)), ZERO
    for piece in pieces:
        shape[along], position[along] = piece.shape[along], start + ex.axis(along)
        b.assign(result.seen_as(shape, position), element_of(piece))
        start += piece.shape[along]
    return result


@lowers(np.stack)
def _stack(b: Builder, arrays: Value, axis: Any = 0) -> View:
    expanded = [b.call(np.expand_dims, piece, axis) for piece in _pieces(b, arrays)]
    return concatenate(b, expanded, axis)
