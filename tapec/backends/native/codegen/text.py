"""Writes the text of one LLVM function, as nested scopes.

A scope's lines join its parent's only when it closes. Until then, a line added to the parent lands
before the whole of the inner construct, which is how invariants leave loops.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from tapec.system.lean import dataclass


class Code(NamedTuple):
    """An LLVM operand. It prints with its type."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


NULL = Code("ptr", "null")


def i64(value: int) -> Code:
    return Code("i64", str(value))


def i32(value: int) -> Code:
    return Code("i32", str(int(value)))


def type_of(dtype: np.dtype, lanes: int | None = None, *, stored: bool = False) -> str:
    """Return the LLVM type of a value or a vector. In memory a bool takes a byte."""
    if dtype.kind == "f":
        scalar = "double" if dtype.itemsize == 8 else "float"
    else:
        scalar = "i1" if dtype.kind == "b" and not stored else f"i{8 * dtype.itemsize}"
    return vector_of(scalar, lanes)


def vector_of(scalar: str, lanes: int | None) -> str:
    return scalar if lanes is None else f"<{lanes} x {scalar}>"


def suffix_of(dtype: np.dtype, lanes: int | None = None) -> str:
    """Return how a type is spelled in the name of an intrinsic."""
    scalar = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
    return scalar if lanes is None else f"v{lanes}{scalar}"


def literal(value: Any, dtype: np.dtype, lanes: int | None = None) -> Code:
    text = f"0x{struct.pack('>d', value).hex()}" if dtype.kind == "f" else str(int(value))
    return Code(
        type_of(dtype, lanes), text if lanes is None else f"splat ({type_of(dtype)} {text})"
    )


def counting(numbers: Any, scalar: str = "i32") -> Code:
    """Return a constant vector of integers."""
    items = [f"{scalar} {number}" for number in numbers]
    return Code(vector_of(scalar, len(items)), f"<{', '.join(items)}>")


@dataclass
class Scope:
    is_loop: bool = False
    lines: list[str] = field(default_factory=list)
    #: What was computed here, and so must be forgotten when the scope closes.
    keys: list[Any] = field(default_factory=list)


class Writer:
    def __init__(self) -> None:
        self.scopes = [Scope()]
        #: The operand that holds each thing computed so far, and the level of its scope.
        self.known: dict[Any, tuple[Code, int]] = {}
        #: How many calls of elementary functions there have been.
        self.inlined = 0
        self._cells: list[str] = []
        self._numbers = itertools.count()
        self._place = -1

    @property
    def level(self) -> int:
        return len(self.scopes) - 1

    @property
    def is_in_loop(self) -> bool:
        """Instructions are being added to a loop."""
        return any(scope.is_loop for scope in self.scopes[: self._place % len(self.scopes) + 1])

    def remember(self, key: Any, code: Code, level: int | None = None) -> None:
        level = self.level if level is None else level
        self.known[key] = code, level
        self.scopes[level].keys.append(key)

    def outermost(self, needed: int) -> int:
        """Return the level just outside the loops that do not affect something from `needed`."""
        loops = (k for k in range(needed + 1, len(self.scopes)) if self.scopes[k].is_loop)
        return next(loops, len(self.scopes)) - 1

    @contextmanager
    def placed(self, level: int) -> Iterator[None]:
        """Add instructions, which must not branch, to an enclosing scope."""
        outer, self._place = self._place, level
        yield
        self._place = outer

    def line(self, text: str) -> None:
        self.scopes[self._place].lines.append(text)

    def new(self, type_: str, instruction: str) -> Code:
        name = f"%v{next(self._numbers)}"
        self.line(f"  {name} = {instruction}")
        return Code(type_, name)

    def binary(self, opcode: str, a: Code, b: Code | int) -> Code:
        return self.new(a.type, f"{opcode} {a}, {b if isinstance(b, int) else b.name}")

    def compare(self, predicate: str, a: Code, b: Code | int) -> Code:
        result = a.type.rpartition(" ")[0] + " i1>" if a.type.startswith("<") else "i1"
        return self.new(result, f"{predicate} {a}, {b if isinstance(b, int) else b.name}")

    def select(self, condition: Code, a: Code, b: Code) -> Code:
        return self.new(a.type, f"select {condition}, {a}, {b}")

    def convert(self, opcode: str, value: Code, type_: str) -> Code:
        return value if value.type == type_ else self.new(type_, f"{opcode} {value} to {type_}")

    def shuffle(self, a: Code, lanes: Any, b: Code | None = None) -> Code:
        mask = counting(lanes)
        type_ = f"{mask.type.rpartition(' ')[0]} {a.type.rpartition(' ')[2]}"
        return self.new(type_, f"shufflevector {a}, {b or Code(a.type, 'zeroinitializer')}, {mask}")

    def splat(self, value: Code, lanes: int) -> Code:
        single = vector_of(value.type, 1)
        return self.shuffle(
            self.new(single, f"insertelement {single} poison, {value}, i32 0"), [0] * lanes
        )

    def call(self, result: str, function: str, *args: Code) -> Code:
        instruction = f"call {result} @{function}({', '.join(map(str, args))})"
        if result != "void":
            return self.new(result, instruction)
        self.line(f"  {instruction}")
        return NULL

    def offset(self, pointer: Code, count: Code | int, unit: str = "i8") -> Code:
        step = i64(count) if isinstance(count, int) else count
        return (
            pointer
            if step.name == "0"
            else self.new("ptr", f"getelementptr {unit}, {pointer}, {step}")
        )

    def load(self, type_: str, pointer: Code, offset: int = 0, notes: str = "") -> Code:
        return self.new(type_, f"load {type_}, {self.offset(pointer, offset)}{notes}")

    def store(self, value: Code, pointer: Code, offset: int = 0, notes: str = "") -> None:
        self.line(f"  store {value}, {self.offset(pointer, offset)}{notes}")

    def cell(self, type_: str, align: int = 8) -> Code:
        """Return memory in the function's frame."""
        name = f"%c{next(self._numbers)}"
        self._cells.append(f"  {name} = alloca {type_}, align {align}")
        return Code("ptr", name)

    def words(self, values: list[Code]) -> Code:
        """Return the address of an array of 64-bit values."""
        cell = self.cell(f"[{len(values)} x i64]")
        for k, value in enumerate(values):
            self.store(value, cell, 8 * k)
        return cell

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        self.line(f"{label}:")

    def jump(self, label: str) -> None:
        self.line(f"  br label %{label}")

    def branch(self, condition: Code, then: str, orelse: str, notes: str = "") -> None:
        self.line(f"  br {condition}, label %{then}, label %{orelse}{notes}")

    def require(self, condition: Code, otherwise: str) -> None:
        """Go on if the condition holds, as it nearly always does."""
        self.branch(condition, onward := self.label(), otherwise, ", !prof !0")
        self.start(onward)

    @contextmanager
    def scope(self, is_loop: bool = False) -> Iterator[None]:
        self.scopes.append(scope := Scope(is_loop))
        yield
        self.scopes.pop()
        self.scopes[-1].lines += scope.lines
        for key in scope.keys:
            self.known.pop(key, None)

    @contextmanager
    def unless(self, condition: Code, *, rare: bool = False) -> Iterator[None]:
        inside, after = self.label(), self.label()
        with self.scope():
            self.branch(condition, after, inside, ", !prof !0" if rare else "")
            self.start(inside)
            yield
            self.jump(after)
            self.start(after)

    @contextmanager
    def loop(self, count: Code | None, step: int = 1) -> Iterator[tuple[Code, str]]:
        """Count from zero to below `count`. Gives the counter, and the label after the loop."""
        head, body, after = self.label(), self.label(), self.label()
        self.store(i64(0), cell := self.cell("i64"))
        with self.scope(is_loop=True):
            self.jump(head)
            self.start(head)
            counter = self.load("i64", cell)
            more = Code("i1", "true") if count is None else self.compare("icmp slt", counter, count)
            self.branch(more, body, after)
            self.start(body)
            yield counter, after
            self.store(self.binary("add nuw nsw", counter, step), cell)
            self.jump(head)
            self.start(after)

    def text(self, header: str) -> str:
        return "\n".join([f"define {header} {{", *self._cells, *self.scopes[0].lines, "}\n"])
