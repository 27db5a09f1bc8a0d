"""A stack of records in one block of the arena, which doubles when it is full."""

from __future__ import annotations

from collections.abc import Sequence

from tapec.backends.native.codegen import runtime
from tapec.backends.native.codegen.frame import Frame
from tapec.backends.native.codegen.text import Code, i64
from tapec.backends.native.loading.conventions import EXHAUSTED, UNDERFLOW

_WORD = 8


class StackCode:
    def __init__(self, frame: Frame, words: int, notes: str) -> None:
        """Make an empty stack whose records have so many words. `notes` is its alias metadata."""
        self.frame, self.w, self._notes = frame, frame.w, notes
        self._size = _WORD * max(words, 1)
        self._block, self._top, self._limit = (self.w.cell("ptr") for _ in range(3))
        self._hint = Code("ptr", f"@hint{len(frame.extras)}")
        frame.extras.append(f"{self._hint.name} = internal global i64 0")
        self.w.store(frame.nobody, self._block)
        for cell in (self._top, self._limit):
            self.w.store(self.base, cell)

    @property
    def base(self) -> Code:
        return self.w.offset(self.w.load("ptr", self._block), runtime.HEADER)

    def _used(self) -> Code:
        top, base = self.w.load("ptr", self._top), self.base
        return self.w.binary(
            "sub", *(self.w.convert("ptrtoint", end, "i64") for end in (top, base))
        )

    def count(self) -> Code:
        return self.w.binary("udiv exact", self._used(), self._size)

    def push(self, words: Sequence[Code]) -> None:
        w = self.w
        end = w.offset(w.load("ptr", self._top), self._size)
        with w.unless(w.compare("icmp ule", end, w.load("ptr", self._limit)), rare=True):
            self._grow()
        record = w.load("ptr", self._top)
        for k, word in enumerate(words):
            w.store(word, record, _WORD * k, self._notes)
        w.store(w.offset(record, self._size), self._top)

    def _grow(self) -> None:
        w, used, old = self.w, self._used(), self.w.load("ptr", self._block)
        block = w.call(
            "ptr", "arena.grow", self.frame.arena, old, used, i64(self._size), self._hint
        )
        w.store(self.frame.expect(block, EXHAUSTED), self._block)
        w.store(w.offset(self.base, used), self._top)
        w.store(w.offset(self.base, w.load("i64", block, runtime.CAPACITY)), self._limit)

    def pop(self, types: Sequence[str]) -> list[Code]:
        w, top = self.w, self.w.load("ptr", self._top)
        w.require(w.compare("icmp ne", top, self.base), UNDERFLOW)
        w.store(record := w.offset(top, -self._size), self._top)
        return [w.load(type_, record, _WORD * k, self._notes) for k, type_ in enumerate(types)]

    def close(self) -> None:
        self.frame.release(self.w.load("ptr", self._block))
