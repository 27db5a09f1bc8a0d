"""What each chunk of a shared loop adds up apart, and how the caller joins those parts in order.

The first chunk of a round adds to the real thing, so a loop that runs in one chunk has no parts.
"""

from __future__ import annotations

import numpy as np

from tapec.backends.native.codegen import runtime
from tapec.backends.native.codegen.frame import Frame
from tapec.backends.native.codegen.kernels import write_kernel
from tapec.backends.native.codegen.stacks import StackCode
from tapec.backends.native.codegen.text import NULL, Code, type_of
from tapec.backends.native.codegen.values import Values
from tapec.backends.native.loading.conventions import EXHAUSTED
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import Buffer
from tapec.backends.native.loops.expressions import ONE, Expr
from tapec.backends.native.loops.nodes import Kernel, Write

_WORD = 8


class Accumulator:
    """An array that a loop's passes only combine into, anywhere. Each chunk has one of its own."""

    def __init__(self, buffer: Buffer, combine: str) -> None:
        self.buffer, self._combine = buffer, combine
        reaches = ((n - 1) * step for n, step in zip(buffer.shape, buffer.strides, strict=True))
        #: How many elements it spans.
        self.size = ex.select(ex.product(buffer.shape) > 0, sum(reaches, ONE), 0)

    def open(self, frame: Frame, is_first: Code, real: Code) -> Code:
        """Give the buffer a chunk's memory, and return the block that holds it, or null."""
        w, dtype = frame.w, self.buffer.dtype
        w.store(NULL, cell := w.cell("ptr"))
        with w.unless(is_first):
            size = frame.values(self.size * dtype.itemsize)
            block = frame.expect(w.call("ptr", "arena.allocate", frame.arena, size), EXHAUSTED)
            blank = Write(self._flat(frame.values, block), ex.identity_of(self._combine, dtype))
            write_kernel(frame.values, Kernel((self.size,), [blank]))
            w.store(block, cell)
        block = w.load("ptr", cell)
        data = w.select(is_first, real, w.offset(block, runtime.HEADER))
        frame.bind(self.buffer, data, frame.nobody)
        return block

    def join(self, values: Values, block: Code) -> None:
        whole = self._flat(values, values.w.offset(values.w.known[self.buffer][0], -runtime.HEADER))
        part = self._flat(values, block)
        write_kernel(values, Kernel((self.size,), [Write(whole, part, self._combine)]))

    def _flat(self, values: Values, block: Code) -> Expr:
        flat = Buffer(self.buffer.dtype, (self.size,), (ONE,), 0)
        values.w.remember(flat, values.w.offset(block, runtime.HEADER))
        return ex.element(flat, ex.axes(1))


class Terms(StackCode):
    """The terms of a total that keeps its order. The first chunk adds its own as they fill up."""

    def __init__(
        self, frame: Frame, notes: str, is_first: Code, total: Code, dtype: np.dtype
    ) -> None:
        """`total` is the address of the total so far."""
        super().__init__(frame, 1, notes)
        self._is_first, self._total, self._dtype = is_first, total, dtype
        super()._grow()

    def _grow(self) -> None:
        with self.w.unless(self._is_first):
            super()._grow()
        with self.w.unless(self.w.binary("xor", self._is_first, 1)):
            add_terms(self.frame, self._total, self._dtype, self.block, self.count())
            self.w.store(self.base, self._top)

    @property
    def block(self) -> Code:
        return self.w.load("ptr", self._block)


def add_terms(frame: Frame, total: Code, dtype: np.dtype, block: Code, count: Code) -> None:
    """Add the terms in a block, one by one, to the number at an address."""
    w, type_ = frame.w, type_of(dtype)
    w.store(w.load(type_, total), running := w.cell(type_))
    with w.loop(count) as (at, _):
        term = w.load(type_, w.offset(block, w.binary("mul", at, _WORD)), runtime.HEADER)
        w.store(w.binary("fadd", w.load(type_, running), term), running)
    w.store(w.load(type_, running), total)
