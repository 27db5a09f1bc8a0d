"""The state of the function being generated: its arena, its table of objects, and its ways out.

Machine code holds no address of a Python object. It finds those it needs in a tuple, each entry of
which is described here in plain data, so that another process can fill the table again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tapec.backends.native.codegen import runtime
from tapec.backends.native.codegen.text import NULL, Code, Writer, i64
from tapec.backends.native.codegen.values import Values
from tapec.backends.native.loading import objects
from tapec.backends.native.loading.conventions import EXHAUSTED, SURPRISED, UNDERFLOW
from tapec.backends.native.loops.buffers import Buffer

#: The label that leaves with an exception that is already set.
UNWIND = "unwind"
#: The same, from outside the arena.
RAISED = "raised"
#: The label that starts the call again in Python.
RETRY = "retry"
#: How much work, in the units of `costs`, goes by between two polls: a millisecond or so.
FUEL = 8_000_000
# Beyond so many lines, LLVM's optimiser takes far more than its share of time.
_MOST_OPTIMISED = 24_000


class Frame:
    def __init__(self, notes: dict[Buffer, str], numbers: Mapping[int, int]) -> None:
        """`numbers` has the place of each statement and constant of the region, by its `id`."""
        self.w = Writer()
        self.values = Values(self.w, notes)
        self.arena = NULL
        self.table: dict[tuple[Any, ...], int] = {}
        self.numbers = numbers
        #: The text of further functions and globals.
        self.extras: list[str] = []
        #: The block of memory that nothing frees, such as the frame's own.
        self.nobody = self.borrowed(NULL)
        self._fuel = self.w.cell("i64")
        self.w.store(i64(FUEL), self._fuel)

    def function_text(self, header: str) -> str:
        effort = " noinline optnone" if len(self.w.scopes[0].lines) > _MOST_OPTIMISED else ""
        return self.w.text(f"{header} nounwind{effort}")

    def constant(self, *description: Any) -> Code:
        """Return a borrowed reference to an entry of the table."""
        place = self.table.setdefault(description, len(self.table))
        return self.w.load("ptr", Code("ptr", "%table"), objects.TUPLE_ITEMS + 8 * place)

    def borrowed(self, owner: Code) -> Code:
        """Return a block for an object that outlives the call."""
        block = self.w.cell(f"[{runtime.HEADER} x i8]")
        self.w.store(i64(1 << 62), block, runtime.COUNT)
        self.w.store(owner, block, runtime.OBJECT)
        return block

    def bind(self, buffer: Buffer, data: Code, block: Code) -> None:
        self.w.remember(buffer, data)
        self.w.remember(("block", buffer), block)

    def block_of(self, buffer: Buffer) -> Code:
        return self.w.known["block", buffer][0]

    def retain(self, block: Code) -> Code:
        if block != self.nobody:
            self.w.store(self.w.binary("add", self.w.load("i64", block), 1), block)
        return block

    def release(self, block: Code) -> None:
        if block != self.nobody:
            self.w.call("void", "arena.release", self.arena, block)

    def expect(self, pointer: Code, otherwise: str = UNWIND) -> Code:
        """Return a pointer, having left the function if it is null."""
        self.w.require(self.w.compare("icmp ne", pointer, NULL), otherwise)
        return pointer

    def hold_gil(self) -> None:
        self.w.call("void", "arena.hold_gil", self.arena)

    def spend(self, work: Code) -> None:
        """Account for work. After enough of it, let other threads run and look for Ctrl-C."""
        w = self.w
        w.store(left := w.binary("sub", w.load("i64", self._fuel), work), self._fuel)
        with w.unless(w.compare("icmp sgt", left, 0), rare=True):
            w.store(i64(FUEL), self._fuel)
            self.poll()

    def poll(self) -> None:
        self.w.require(self.w.call("i1", "arena.poll", self.arena), UNWIND)

    def fail(self, raiser: Code, details: Sequence[Code] = ()) -> None:
        """End the current block by raising. `raiser` is called with some integers."""
        words = self.w.words(list(details)) if details else NULL
        self.w.call("void", "arena.fail", self.arena, raiser, words, i64(len(details)))
        self.w.jump(UNWIND)

    def write_faults(self) -> None:
        """Write the labels for what can go wrong in any statement."""
        for label in (EXHAUSTED, UNDERFLOW, SURPRISED):
            self.w.start(label)
            self.fail(self.constant("fault", label))
