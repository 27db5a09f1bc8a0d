"""The IR as text, for people: a statement a line, each value with its type where it is defined.

The text depends only on the function's structure, so equal functions print alike in any process.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tapec.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    Const,
    Effect,
    Function,
    If,
    InnerEnd,
    Invoke,
    Loop,
    Method,
    Operand,
    Pack,
    Pop,
    Push,
    Raise,
    Statement,
    Store,
    SweepBoundary,
    Var,
    Watch,
    functions_of,
    results_of,
)
from tapec.ir.types import type_of
from tapec_runtime.registry import name_of
from tapec_runtime.singular.events import Site


def format_function(function: Function) -> str:
    """Return the text of a function, followed by that of each function that it invokes."""
    return (
        "\n\n".join("\n".join(Printer().function(each)) for each in functions_of(function)) + "\n"
    )


class Printer:
    """Prints the parts of one function, and gives each of its values a name of its own."""

    def __init__(self) -> None:
        self._names: dict[Var, str] = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def function(self, function: Function) -> Iterator[str]:
        yield f"function {function.name}({self._definitions(function.parameters)}):"
        yield from self._block(function.body, "return")

    def operand(self, operand: Operand) -> str:
        match operand:
            case Var(name=hint):
                if operand not in self._names:
                    count = self._counts[hint]
                    self._counts[hint] += 1
                    version = f"{hint}.{count}" if count else hint
                    self._names[operand] = f"%{version if hint else count}"
                return self._names[operand]
            case Const(value):
                return "undefined" if operand is UNDEFINED else _constant(value)
            case Pack(kind, items) if kind is tuple:
                return f"({self._operands(items)}{',' * (len(items) == 1)})"
            case Pack(kind, items):
                inside = self._operands(items)
                return f"[{inside}]" if kind is list else f"{kind.__name__}({inside})"
        return f"<not an operand: {operand!r}>"

    def headline(self, statement: Statement) -> str:
        """Return a statement's first line."""
        results = self._definitions(results_of(statement))
        action = self._action(statement)
        return f"{results} = {action}" if results else action

    def _operands(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self.operand, operands))

    def _definitions(self, variables: Iterable[Var]) -> str:
        return ", ".join(f"{self.operand(var)}: {var.type}" for var in variables)

    def _action(self, statement: Statement) -> str:
        match statement:
            case Call(_, function, args, kwargs, _, effect, unpacks):
                keywords = [f"{key}={self.operand(value)}" for key, value in kwargs.items()]
                text = f"{_callable(function)}({', '.join([*map(self.operand, args), *keywords])})"
                mark = "" if effect is Effect.PURE else f" !{effect.name.lower()}"
                return "unpack " * unpacks + text + mark
            case Store(target, index, value, _, accumulate):
                place = f"{self.operand(target)}[{self.operand(index)}]"
                return f"{place} {'+=' if accumulate else '='} {self.operand(value)}"
            case If():
                return f"if {self.operand(statement.condition)}:"
            case Loop():
                return self._loop_header(statement)
            case Push(stack, values):
                return f"push {self.operand(stack)} <- {self._operands(values)}"
            case Pop():
                return f"pop {self.operand(statement.stack)}"
            case Raise(exception):
                return f"raise {self.operand(exception)}"
            case Invoke(_, callee, args):
                return f"invoke {callee.name}({self._operands(args)})"
            case Watch(_, args) | InnerEnd(_, args):
                return f"{type(statement).__name__.lower()} {self._operands(args)}"
            case SweepBoundary():
                return "sweep boundary"

    def _loop_header(self, loop: Loop) -> str:
        source = f"range({self._operands(loop.bounds)})" if loop.bounds else "count()"
        carried = ", ".join(
            f"{self._definitions([var])} = {self.operand(value)}"
            for var, value in zip(loop.carried, loop.initial, strict=False)
        )
        header = f"loop {self.operand(loop.index)} in {'reversed ' * loop.reverse}{source}"
        return f"{header} with {carried}:" if carried else f"{header}:"

    def _block(self, block: Block, keyword: str, stop: Operand | None = None) -> list[str]:
        lines = []
        for statement in block.statements:
            span = statement.span
            notes = [span.location.brief, *["derived"] * span.derived]
            notes += [f"{error}={action}" for error, action in span.errstate]
            lines.append(f"{self.headline(statement)}  # {', '.join(notes)}")
            if isinstance(statement, If):
                lines += self._block(statement.then, "yield")
                lines += ["else:", *self._block(statement.orelse, "yield")]
            elif isinstance(statement, Loop):
                lines += self._block(statement.body, "yield", statement.stop)
        if block.yields or not lines:
            lines.append(f"{keyword} {self._operands(block.yields)}".rstrip())
        if stop is not None:
            lines.append(f"stop if {self.operand(stop)}")
        return [f"  {line}" for line in lines]


def _callable(function: Any) -> str:
    if isinstance(function, Method):
        return f".{function.name}"
    return re.sub(r"^(_operator|builtins)\.| at 0x[0-9a-fA-F]+", "", name_of(function))


def _constant(value: Any) -> str:
    if isinstance(value, Site):
        return f"<{value.name}>"
    if isinstance(value, tuple):
        return f"({', '.join(map(_constant, value))}{',' * (len(value) == 1)})"
    if value is Ellipsis:
        return "..."
    if value is None or isinstance(
        value, int | float | complex | str | bytes | slice | range | np.generic | np.dtype
    ):
        return repr(value)
    return _callable(value) if callable(value) else f"<{type_of(value)}>"
