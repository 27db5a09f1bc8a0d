"""Buffers, and the views through which arrays see them.

An element is named by its buffer and a position in it, never by an address. So passes can tell
which elements two statements share, and can replace a load by the expression that was stored.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field, replace

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.expressions import ONE, ZERO, Expr
from tapec.system.lean import dataclass

Shape = tuple[Expr, ...]
#: A buffer of this dtype stands for one Python object, and has no elements.
OBJECT = np.dtype(object)
_TINY_SIZE, _TINY_LENGTH = 16, 8


@dataclass(eq=False)
class Buffer:
    """A reference to memory. Strides count elements."""

    dtype: np.dtype
    shape: Shape
    strides: Shape
    #: How deep the block that defines it is nested.
    depth: int
    #: Factors of the number of elements to allocate, if the strides leave gaps.
    room: Shape | None = None
    serial: int = field(default_factory=lambda: next(ex.serials))

    def offset(self, index: Sequence[Expr]) -> Expr:
        return sum((i * stride for i, stride in zip(index, self.strides, strict=True)), ZERO)

    def whole(self, writeable: bool | None = True) -> View:
        return View(self, self.shape, positions(self.shape), writeable)


@dataclass(frozen=True)
class View:
    """An array: `index` gives the position in the buffer, in terms of the view's own axes."""

    buffer: Buffer
    shape: Shape
    index: tuple[Expr, ...]
    #: None means that only Python knows, so that stores are left to it.
    writeable: bool | None = True

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Expr:
        return ex.product(self.shape)

    @property
    def strides(self) -> Shape:
        offset = self.buffer.offset(self.index)
        slopes = [ex.slope(offset, number) for number in range(self.ndim)]
        assert all(slope is not None for slope in slopes), "a view is linear in its axes"
        return tuple(slope for slope in slopes if slope is not None)

    @property
    def start(self) -> tuple[Expr, ...]:
        """The position of the first element in the buffer."""
        return ex.at_position(self.index, [ZERO] * self.ndim)

    def at(self, position: Sequence[Expr]) -> Expr:
        return ex.element(self.buffer, ex.at_position(self.index, position))

    def seen_as(self, shape: Sequence[Expr], position: Sequence[Expr]) -> View:
        """Return a view of `shape`, given this view's position in terms of the new axes."""
        position = ex.at_position(position, positions(shape))
        return replace(self, shape=tuple(shape), index=ex.at_position(self.index, position))

    def transposed(self, order: Sequence[int]) -> View:
        position = [ex.axis(list(order).index(old)) for old in range(self.ndim)]
        return self.seen_as([self.shape[old] for old in order], position)


def positions(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    """Return the axes of a shape, with zero for those of length one, so that equal means same."""
    return tuple(ZERO if size is ONE else ex.axis(k) for k, size in enumerate(shape))


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Return the strides of an array without gaps, whose axes lie in `order`, outermost first."""
    strides, step = [ZERO] * len(shape), ONE
    for number in reversed(range(len(shape)) if order is None else order):
        strides[number] = ZERO if shape[number] is ONE else step
        step = step * shape[number]
    return tuple(strides)


def is_dense(buffer: Buffer) -> bool:
    """Tell whether a buffer's elements fill their memory, with its last axis first or last."""
    axes = range(len(buffer.shape))
    orders = (axes, axes[::-1], [*axes[-1:], *axes[:-1]])
    return any(buffer.strides == dense_strides(buffer.shape, order) for order in orders)


def static_size(shape: Sequence[Expr]) -> int | None:
    sizes = [size.known for size in shape]
    return None if None in sizes else math.prod(sizes)


def is_tiny(shape: Sequence[Expr]) -> bool:
    """Tell whether an array is better taken apart into scalars."""
    size = static_size(shape)
    return size is not None and size <= _TINY_SIZE and all(n.data <= _TINY_LENGTH for n in shape)


def points(shape: Sequence[Expr]) -> list[tuple[Expr, ...]]:
    """List every position in a shape of constants, in C order."""
    return [tuple(map(ex.constant, point)) for point in np.ndindex(*(n.data for n in shape))]
