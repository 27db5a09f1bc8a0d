"""What each chunk of shared work adds up apart, and how the caller joins those parts in order.

The first chunk adds to the real thing, so work that is done in one chunk has no parts.
"""

from __future__ import annotations

import numpy as np

from tapec.backends.native.codegen import runtime
from tapec.backends.native.codegen.frame import Frame
from tapec.backends.native.codegen.kernels import write_kernel
from tapec.backends.native.codegen.stacks import StackCode
from tapec.backends.native.codegen.text import Code, type_of
from tapec.backends.native.codegen.values import Values
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import Buffer
from tapec.backends.native.loops.expressions import ONE, Expr
from tapec.backends.native.loops.nodes import Kernel, Write

_WORD, _LINE = 8, 64


class Accumulator:
    """A dense array that is only combined into, anywhere. Each chunk has one of its own."""

    def __init__(self, buffer: Buffer, combine: str) -> None:
        self.buffer, self._combine = buffer, combine
        self.size = ex.product(buffer.shape)
        #: The parts of two threads never share a cache line.
        self.bytes = (self.size * buffer.dtype.itemsize + _LINE - 1) // _LINE * _LINE

    def open(self, values: Values, is_first: Code, part: Code) -> None:
        """Have the buffer stand for a chunk's part, which starts blank."""
        w, blank = values.w, ex.identity_of(self._combine, self.buffer.dtype)
        with w.unless(is_first):
            write_kernel(values, Kernel((self.size,), [Write(self._flat(values, part), blank)]))
        w.remember(self.buffer, w.select(is_first, w.known[self.buffer][0], part))

    def join(self, values: Values, part: Code) -> None:
        whole, own = (self._flat(values, x) for x in (values.w.known[self.buffer][0], part))
        write_kernel(values, Kernel((self.size,), [Write(whole, own, self._combine)]))

    def _flat(self, values: Values, data: Code) -> Expr:
        flat = Buffer(self.buffer.dtype, (self.size,), (ONE,), 0)
        values.w.remember(flat, data)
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
