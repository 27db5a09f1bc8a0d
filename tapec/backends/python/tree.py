"""The tree between the IR and Python's own: nested expressions, copies and jumps.

Variables are still the IR's `Var` objects, but those that stand for a branch's results or a loop's
carried values are assigned in several places. Operands are listed in the order that Python
evaluates them.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterator
from dataclasses import field
from typing import Any

from tapec.analysis import operations
from tapec.ir.nodes import Const, Effect, Span, Var
from tapec.ir.types import ANY, BOOL, Type
from tapec.system.lean import dataclass


class Syntax(enum.Enum):
    """What an `Apply` does where no function does it, with its operands."""

    TUPLE = "(*items,)"
    LIST = "[*items]"
    SLICE = "start, stop, step"
    CHOICE = "condition, then, orelse"
    AND = "left and right"
    OR = "left or right"
    IN = "item, container"
    STORE = "value, target, index"
    SET_ATTRIBUTE = "value, target, name"
    ACCUMULATE = "target, index, value"
    PUSH = "stack, record"
    POP = "stack"


DISPLAYS = (Syntax.TUPLE, Syntax.LIST, Syntax.SLICE)
#: Only the first operand of these is certain to be evaluated.
LAZY = (Syntax.CHOICE, Syntax.AND, Syntax.OR)


@dataclass(eq=False)
class Apply:
    """A call of a real function or of an IR `Function`, or a piece of `Syntax`."""

    function: Any
    args: list[Expr]
    type: Type = ANY
    span: Span | None = None
    effect: Effect = Effect.PURE
    #: The names of the last few `args`, which are passed by keyword.
    keywords: tuple[str, ...] = ()
    #: The IR's name for the value, which the IR's analyses know it by.
    result: Var | None = None

    def is_one_of(self, *functions: Any) -> bool:
        return operations.is_one_of(self.function, functions)


Expr = Var | Const | Apply


@dataclass(eq=False)
class Line:
    """A statement, which evaluates `values` and then assigns `targets`."""

    targets: list[Var]
    values: list[Expr]
    span: Span | None = None

    @property
    def blocks(self) -> tuple[list[Line], ...]:
        return ()


@dataclass(eq=False)
class Assign(Line):
    """One value, for one target, for none, or to unpack."""

    unpacks: bool = False


@dataclass(eq=False)
class Copy(Line):
    """A value for each target, all read before any is assigned."""


@dataclass(eq=False)
class Branch(Line):
    then: list[Line] = field(default_factory=list)
    orelse: list[Line] = field(default_factory=list)

    @property
    def blocks(self) -> tuple[list[Line], ...]:
        return self.then, self.orelse


@dataclass(eq=False)
class Repeat(Line):
    """`for targets in values[0]`, or without targets, `while` the value, if any, is true."""

    body: list[Line] = field(default_factory=list)

    @property
    def blocks(self) -> tuple[list[Line], ...]:
        return (self.body,)


@dataclass(eq=False)
class Jump(Line):
    #: One of break, continue, return and raise.
    keyword: str = "break"


def lines_in(block: list[Line]) -> Iterator[Line]:
    """Yield every line in program order, each before those nested in it."""
    pending = block[::-1]
    while pending:
        line = pending.pop()
        yield line
        for inner in reversed(line.blocks):
            pending += inner[::-1]


def parts_of(*values: Expr) -> Iterator[Expr]:
    """Yield the expressions and all their parts, each before its operands."""
    pending = list(values[::-1])
    while pending:
        value = pending.pop()
        yield value
        if isinstance(value, Apply):
            pending += value.args[::-1]


def reads_of(*values: Expr) -> list[Var]:
    return [part for part in parts_of(*values) if isinstance(part, Var)]


def operands_if(value: Expr, *functions: Any) -> list[Expr]:
    """Return the operands of a call, without keywords, of one of `functions`; else none."""
    matches = isinstance(value, Apply) and value.is_one_of(*functions) and not value.keywords
    return value.args if isinstance(value, Apply) and matches else []


def is_constant(value: Any, expected: Any) -> bool:
    """Tell whether an operand is the constant `expected`, and of its very type."""
    return (
        isinstance(value, Const)
        and type(value.value) is type(expected)
        and (value.value == expected)
    )


def negated(condition: Expr) -> Expr:
    """Return the opposite of a value that is only tested for truth."""
    if operands := operands_if(condition, operator.not_):
        return operands[0]
    return Apply(operator.not_, [condition], BOOL)


def jumps_away(block: list[Line]) -> bool:
    return bool(block) and isinstance(block[-1], Jump)
