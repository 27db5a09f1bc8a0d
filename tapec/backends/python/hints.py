"""The name that each variable would like: the user's, or one made up from what it holds."""

from __future__ import annotations

import keyword
import operator
import re
import unicodedata

import numpy as np

from tapec.backends.python.operators import COMPARISONS, entry
from tapec.backends.python.tree import (
    Apply,
    Assign,
    Copy,
    Expr,
    Line,
    Repeat,
    Syntax,
    lines_in,
    operands_if,
)
from tapec.ir.nodes import Const, Method, Var
from tapec.ir.types import Stack, has_dtype, is_array

_LONGEST = 16
_RESULTS = {
    operator.add: "total",
    operator.sub: "diff",
    operator.mul: "product",
    operator.matmul: "product",
    operator.truediv: "ratio",
    operator.floordiv: "quotient",
    operator.mod: "remainder",
    operator.pow: "power",
    np.where: "chosen",
}


def identifier(text: str) -> str:
    """Return the nearest thing to `text` that Python takes as a name, or nothing."""
    text = unicodedata.normalize("NFKC", text)
    if not text.isidentifier():
        spaced = "".join(char if f"a{char}".isidentifier() else " " for char in text)
        text = "_".join(spaced.split())
        text = text if text.isidentifier() or not text else f"v{text}"
    if keyword.iskeyword(text) or text == "__debug__":
        return f"{text}_"
    return "" if text == "_" else text


def invent_names(body: list[Line]) -> dict[Var, str]:
    """Return a name for each assigned variable that has none of its own."""
    inventor = _Inventor()
    for line in lines_in(body):
        inventor.visit(line)
    return inventor.names


class _Inventor:
    def __init__(self) -> None:
        self.names: dict[Var, str] = {}
        self.records: dict[Expr, list[Expr]] = {}
        self.counters = 0

    def visit(self, line: Line) -> None:
        for var, name in zip(line.targets, self.suggestions(line), strict=False):
            if not identifier(var.name) and not self.names.get(var):
                self.names[var] = "steps" if isinstance(var.type, Stack) else identifier(name)
        if line.values and (operands := operands_if(line.values[0], Syntax.PUSH)):
            stack, record = operands
            self.records[stack] = operands_if(record, Syntax.TUPLE) or [record]

    def suggestions(self, line: Line) -> list[str]:
        source = line.values[0] if line.values else Const(None)
        taken = operands_if(source, Syntax.POP, reversed)
        if taken and taken[0] in self.records:
            return [self.describe(value) for value in self.records[taken[0]]]
        match line:
            case Repeat():
                return ["i", "item"]
            case Copy():
                return [self.describe(value) for value in line.values]
            case Assign(unpacks=True):
                return [f"{self.describe(source)}_{n}" for n in range(len(line.targets))]
        return [self.describe(source)]

    def describe(self, value: Expr) -> str:
        match value:
            case Var():
                return identifier(value.name) or self.names.get(value, "")
            case Apply():
                return self.describe_call(value)
        return ""

    def subject(self, value: Expr) -> str:
        """Return the name of an operand, if it is worth repeating in the name of a result."""
        plain = isinstance(value, Var) or operands_if(value, operator.getitem, getattr)
        return self.describe(value) if plain else ""

    def describe_call(self, call: Apply) -> str:
        subject = self.subject(call.args[0]) if call.args else ""
        match call.args:
            case [_, Const(str(key))] if call.is_one_of(getattr, operator.getitem):
                return _joined(subject, key) if key in ("shape", "size", "dtype", "T") else key
            case [_, index] if call.is_one_of(operator.getitem):
                return self.describe_item(subject or "item", index)
            case [_, Const(2)] if call.is_one_of(operator.pow):
                return _joined(subject, "sq") if subject else "square"
            case [Var(), Const(int(offset))] if call.is_one_of(operator.add, operator.sub):
                if offset == 1 and has_dtype(call.type, "iu"):
                    return _joined(subject, "next" if call.is_one_of(operator.add) else "prev")
        if entry(COMPARISONS, call.function) or has_dtype(call.type, "b"):
            return "mask" if is_array(call.type) else "taken"
        if result := entry(_RESULTS, call.function):
            return result
        if isinstance(call.function, Syntax):
            return "index" if call.function is Syntax.SLICE else ""
        if call.is_one_of(np.shape, np.size, np.copy):
            return _joined(subject, call.function.__name__)
        if call.is_one_of(np.transpose):
            return _joined(subject, "T")
        name = call.function.name if isinstance(call.function, Method) else ""
        name = identifier(name or str(getattr(call.function, "__name__", ""))).strip("_")
        return _joined(name, subject) if len(name + subject) < _LONGEST else name

    def describe_item(self, array: str, index: Expr) -> str:
        parts = [self.describe_index(part) for part in operands_if(index, Syntax.TUPLE) or [index]]
        parts = [part for part in parts if part]
        if not parts:
            return _joined(array, "part")
        if all(len(part) == 1 for part in parts):
            short = len(array) == 1
            return f"{array}{'' if short else '_'}{''.join(parts)}"
        return _joined(array, "_".join(parts))

    def describe_index(self, index: Expr) -> str:
        if isinstance(index, Const) and type(index.value) is int:
            return "last" if index.value == -1 else re.sub("-", "m", str(index.value))
        offset = operands_if(index, operator.add, operator.sub)
        name = self.describe(index) if isinstance(index, Var) or offset else ""
        if offset:
            return name.rpartition("_")[2] if name.endswith(("_next", "_prev")) else ""
        return name


def _joined(*words: str) -> str:
    text = "_".join(word for word in words if word)
    return text if len(text) <= 2 * _LONGEST else words[-1]
