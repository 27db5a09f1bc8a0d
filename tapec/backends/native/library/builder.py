"""Writing LLVM IR with Python's operators, so that a library routine reads as its formula.

Each operation on a `Value` appends one instruction to its function. Python numbers become constants
of the other operand's type. No instruction carries a fast-math flag: the order written is kept.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np

from tapec.backends.native.loading.jit import Target
from tapec.system.lean import dataclass


class Type(NamedTuple):
    """A scalar such as "f64", "i32" or "ptr", or a vector of `lanes` of them."""

    element: str
    lanes: int | None = None

    def __str__(self) -> str:
        scalar = {"f32": "float", "f64": "double"}.get(self.element, self.element)
        return f"<{self.lanes} x {scalar}>" if self.lanes else scalar

    @property
    def suffix(self) -> str:
        return f"v{self.lanes}{self.element}" if self.lanes else self.element

    @property
    def is_float(self) -> bool:
        return self.element.startswith("f")

    @property
    def bits(self) -> int:
        return int(self.element[1:])

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)


BOOL, I32, I64, F64, POINTER, VOID = map(Type, ("i1", "i32", "i64", "f64", "ptr", "void"))
Operand: TypeAlias = "Value | float"


@dataclass(frozen=True, eq=False)
class Value:
    """A register or a constant. Integers are signed, and comparisons with NaN are false."""

    builder: Builder
    type: Type
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("A value is not known until the code runs.")

    def like(self, other: Operand) -> Value:
        return self.builder.value(self.type, other)

    def _apply(self, integer: str, floating: str, other: Operand) -> Value:
        opcode = floating if self.type.is_float else integer
        return self.builder.emit(self.type, f"{opcode} {self}, {self.like(other).text}")

    def compare(self, integer: str, floating: str, other: Operand) -> Value:
        opcode = f"fcmp {floating}" if self.type.is_float else f"icmp {integer}"
        return self.builder.emit(self.type.of("i1"), f"{opcode} {self}, {self.like(other).text}")

    def __add__(self, other: Operand) -> Value:
        return self._apply("add", "fadd", other)

    def __sub__(self, other: Operand) -> Value:
        return self._apply("sub", "fsub", other)

    def __mul__(self, other: Operand) -> Value:
        return self._apply("mul", "fmul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply("", "fdiv", other)

    def __floordiv__(self, other: Operand) -> Value:
        return self._apply("sdiv", "", other)

    def __and__(self, other: Operand) -> Value:
        return self._apply("and", "", other)

    def __or__(self, other: Operand) -> Value:
        return self._apply("or", "", other)

    def __xor__(self, other: Operand) -> Value:
        return self._apply("xor", "", other)

    def __lshift__(self, other: Operand) -> Value:
        return self._apply("shl", "", other)

    def __rshift__(self, other: Operand) -> Value:
        """Shift zeros in."""
        return self._apply("lshr", "", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self.builder.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return intrinsic("fabs", self)

    def __lt__(self, other: Operand) -> Value:
        return self.compare("slt", "olt", other)

    def __le__(self, other: Operand) -> Value:
        return self.compare("sle", "ole", other)

    def __gt__(self, other: Operand) -> Value:
        return self.compare("sgt", "ogt", other)

    def __ge__(self, other: Operand) -> Value:
        return self.compare("sge", "oge", other)

    def equals(self, other: Operand) -> Value:
        return self.compare("eq", "oeq", other)

    def is_null(self) -> Value:
        return self.builder.emit(BOOL, f"icmp eq {self}, null")

    def cast(self, opcode: str, element: str) -> Value:
        to = self.type.of(element)
        return self.builder.emit(to, f"{opcode} {self} to {to}")

    def as_bits(self) -> Value:
        return self.cast("bitcast", f"i{self.type.bits}")

    def as_float(self) -> Value:
        return self.cast("bitcast", f"f{self.type.bits}")

    def splat(self, lanes: int) -> Value:
        one = Type(self.type.element, 1)
        first = self.builder.emit(one, f"insertelement {one} poison, {self}, i64 0")
        return shuffle(first, first, [0] * lanes)

    def lane(self, index: int) -> Value:
        return self.builder.emit(Type(self.type.element), f"extractelement {self}, i64 {index}")

    def offset(self, element: Type, count: Operand) -> Value:
        index = self.builder.value(I64, count)
        return self.builder.emit(POINTER, f"getelementptr {element}, {self}, {index}")

    def load(self, type_: Type) -> Value:
        return self.builder.emit(type_, f"load {type_}, {self}, align 1")

    def store(self, value: Value) -> None:
        self.builder.emit(VOID, f"store {value}, {self}, align 1")


class Variable:
    """A local that can be assigned. LLVM turns it into registers."""

    def __init__(self, initial: Value) -> None:
        self._type, self._slot = initial.type, initial.builder.allocate(initial.type)
        self.set(initial)

    def get(self) -> Value:
        return self._slot.load(self._type)

    def set(self, value: Operand) -> None:
        self._slot.store(self._slot.builder.value(self._type, value))


class Builder:
    """One function, written from top to bottom."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._parameters: list[Value] = []
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def parameter(self, type_: Type) -> Value:
        self._parameters.append(Value(self, type_, self._name()))
        return self._parameters[-1]

    def value(self, type_: Type, number: Operand) -> Value:
        if isinstance(number, Value):
            return number
        text = float_literal(type_, number) if type_.is_float else str(int(number))
        return Value(self, type_, f"splat ({Type(type_.element)} {text})" if type_.lanes else text)

    def symbol(self, name: str) -> Value:
        return Value(self, POINTER, f"@{name}")

    def emit(self, type_: Type, instruction: str) -> Value:
        name = self._name()
        self._lines.append(f"  {instruction}" if type_ == VOID else f"  {name} = {instruction}")
        return Value(self, type_, name)

    def call(self, result: Type, callee: Value | str, *arguments: Value) -> Value:
        callee = self.symbol(callee) if isinstance(callee, str) else callee
        return self.emit(result, f"call {result} {callee.text}({', '.join(map(str, arguments))})")

    def allocate(self, type_: Type, count: int = 1) -> Value:
        """Reserve stack space, once per call of the function."""
        name, alignment = self._name(), self.target.vector_bytes if count > 1 else 8
        self._slots.append(f"  {name} = alloca [{count} x {type_}], align {alignment}")
        return Value(self, POINTER, name)

    def finish(self, result: Value | None = None) -> None:
        """Return from the function."""
        self.emit(VOID, f"ret {result if result is not None else 'void'}")
        self._start(self._name())

    @contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[None]:
        if rare:
            condition = intrinsic("expect", condition, 0)
        then, after = self._name(), self._name()
        self.emit(VOID, f"br {condition}, label {then}, label {after}")
        self._start(then)
        yield
        self.emit(VOID, f"br label {after}")
        self._start(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the body. Yields the label that `leave` takes."""
        top, after = self._name(), self._name()
        self.emit(VOID, f"br label {top}")
        self._start(top)
        yield after
        self.emit(VOID, f"br label {top}")
        self._start(after)

    def leave(self, label: str, condition: Operand = True) -> None:
        condition, following = self.value(BOOL, condition), self._name()
        self.emit(VOID, f"br {condition}, label {label}, label {following}")
        self._start(following)

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """Count upwards, as `range` does."""
        counter = Variable(self.value(I64, start))
        with self.forever() as done:
            index = counter.get()
            self.leave(done, index >= stop)
            yield index
            counter.set(index + step)

    def define(self, name: str, result: Type, attributes: str = "", internal: bool = True) -> str:
        linkage, parameters = "internal " * internal, ", ".join(map(str, self._parameters))
        head = f"define {linkage}{result} @{name}({parameters}) nounwind {attributes} {{"
        return "\n".join([head, *self._slots, *self._lines, "  unreachable", "}"])

    def _name(self) -> str:
        return f"%t{next(self._numbers)}"

    def _start(self, label: str) -> None:
        self._lines.append(f"{label[1:]}:")


def float_literal(type_: Type, number: float) -> str:
    rounded = np.float64(np.float32(number) if type_.bits == 32 else number)
    return f"0x{int(rounded.view(np.uint64)):016X}"


def intrinsic(name: str, *operands: Operand) -> Value:
    """Call an intrinsic whose operands and result have one type."""
    model = next(x for x in operands if isinstance(x, Value))
    callee = f"llvm.{name}.{model.type.suffix}"
    return model.builder.call(model.type, callee, *map(model.like, operands))


def muladd(a: Operand, b: Operand, c: Operand) -> Value:
    """Return `a * b + c`, with one rounding on a CPU that can."""
    model = next(x for x in (a, b, c) if isinstance(x, Value))
    return intrinsic("fma", a, b, c) if model.builder.target.has_fma else model.like(a) * b + c


def select(condition: Value, yes: Operand, no: Operand) -> Value:
    model = next(x for x in (yes, no) if isinstance(x, Value))
    instruction = f"select {condition}, {model.like(yes)}, {model.like(no)}"
    return model.builder.emit(model.type, instruction)


def at_most(x: Value, limit: Operand) -> Value:
    """Return the smaller; a NaN in `x` stays."""
    return select(x > limit, limit, x)


def at_least(x: Value, limit: Operand) -> Value:
    """Return the larger; a NaN in `x` stays."""
    return select(x < limit, limit, x)


def any_lane(condition: Value) -> Value:
    if not condition.type.lanes:
        return condition
    return condition.builder.call(BOOL, f"llvm.vector.reduce.or.{condition.type.suffix}", condition)


def shuffle(a: Value, b: Value, lanes: Sequence[int]) -> Value:
    """Pick lanes from `a` followed by `b`."""
    mask = f"{Type('i32', len(lanes))} <{', '.join(f'i32 {lane}' for lane in lanes)}>"
    return a.builder.emit(Type(a.type.element, len(lanes)), f"shufflevector {a}, {b}, {mask}")
