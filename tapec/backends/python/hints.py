"""Name hints: for each variable the user's name, or one made up from what it holds."""

from __future__ import annotations

import builtins
import collections
import keyword
import operator
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np

from tapec.backends.python.operators import COMPARISONS, entry
from tapec.backends.python.tree import (
    Apply,
    Assign,
    Copy,
    Expr,
    Jump,
    Line,
    Repeat,
    Syntax,
    lines_in,
    operands_if,
    reads_of,
)
from tapec.ir.nodes import Const, Method, Var
from tapec.ir.types import Stack, has_dtype, is_array, is_scalar

_LONGEST = 15
# How a result is named after both its operands, and without them.
_RESULTS: dict[Any, tuple[str, str]] = {
    operator.add: ("_plus_", "total"),
    operator.sub: ("_minus_", "diff"),
    operator.mul: ("_times_", "product"),
    operator.matmul: ("_", "product"),
    operator.truediv: ("_over_", "ratio"),
    operator.floordiv: ("_div_", "quotient"),
    operator.mod: ("_mod_", "remainder"),
    operator.pow: ("_to_", "power"),
    np.dot: ("_", "product"),
}
# Nouns for the results of functions whose own names would mislead, or hide a builtin.
_NOUNS = {
    **{"sum": "total", "min": "least", "max": "most", "len": "count", "abs": "magnitude"},
    **{"list": "items", "tuple": "items", "dict": "table", "where": "chosen", "array": "values"},
}
_PARTS = {(None, -1): "head", (1, None): "tail", (1, -1): "inner"}
# In the backward sweep these give no cotangent, but a value of the forward one again.
_RECOMPUTED = (operator.getitem, operator.pow, np.transpose, np.copy, np.linalg.inv, np.array)


def identifier(text: str) -> str:
    """Return the nearest thing to `text` that Python takes as a name, or nothing."""
    text = unicodedata.normalize("NFKC", text)
    if not text.isidentifier():
        spaced = "".join(char if f"a{char}".isidentifier() else " " for char in text)
        text = "_".join(spaced.split())
        text = text if text.isidentifier() or not text else f"v{text}"
    if text.startswith("_") and text.endswith("_"):
        return identifier(text.strip("_"))
    return f"{text}_" if keyword.iskeyword(text) else text


def namesakes(parameters: list[Var], lines: list[Line]) -> dict[Var, Var]:
    """Map each variable to the one whose name it bears: itself, or for a partial sum, the total."""
    assigned = (var for line in lines for var in line.targets)
    found = {var: var for var in (*parameters, *assigned)}
    uses = collections.Counter(var for line in lines for var in reads_of(*line.values))
    destinations: dict[Var, Var] = {}
    for line in reversed(lines):
        for var, value in zip(line.targets, line.values, strict=False):
            total = found[var] if found[var].name else destinations.get(var, var)
            if isinstance(line, Copy) and isinstance(value, Var):
                destinations[value] = total
            elif line.span and line.span.derived and total.name and not line.blocks:
                while terms := operands_if(value, operator.add, operator.sub):
                    value = terms[0]
                if isinstance(value, Var) and not value.name and uses[value] == 1:
                    found[value] = total
    return found


def saved_pairs(lines: list[Line]) -> Iterator[tuple[Var, Var]]:
    """Yield each variable that is taken from a stack, with the one that was put there."""
    records = _records(lines)
    for line in lines:
        for var, value in zip(line.targets, _record_read(line, records), strict=False):
            if isinstance(value, Var):
                yield var, value


def _records(lines: list[Line]) -> dict[Expr, list[Expr]]:
    pushes = (operands_if(line.values[0], Syntax.PUSH) for line in lines if line.values)
    return {
        stack: operands_if(saved, Syntax.TUPLE) or [saved] for stack, saved in filter(None, pushes)
    }


def _record_read(line: Line, records: dict[Expr, list[Expr]]) -> list[Expr]:
    taken = operands_if(line.values[0], Syntax.POP, reversed) if line.values else []
    return records.get(taken[0], []) if taken else []


def invent_names(body: list[Line]) -> dict[Var, str]:
    """Return a name for each assigned variable that has none of its own."""
    lines = list(lines_in(body))
    inventor, records = _Inventor(), _records(lines)
    for line in lines:
        saved = map(inventor.describe, _record_read(line, records))
        for var, name in zip(line.targets, [*saved] or inventor.suggestions(line), strict=False):
            if not identifier(var.name) and not inventor.names.get(var):
                inventor.names[var] = "steps" if isinstance(var.type, Stack) else identifier(name)
    for line in lines:
        if isinstance(line, Jump) and line.keyword == "return":
            result = line.values[0]
            while items := operands_if(result, Syntax.TUPLE):
                result = items[0]
            if (
                isinstance(result, Var)
                and is_scalar(result.type)
                and inventor.names.get(result) != "g"
            ):
                inventor.names[result] = "value"
    return inventor.names


class _Inventor:
    def __init__(self) -> None:
        self.names: dict[Var, str] = {}

    def suggestions(self, line: Line) -> list[str]:
        match line:
            case Repeat():
                return ["i", "item"]
            case Assign(targets, [source], unpacks=True):
                return [f"{self.describe(source)}_{n}" for n in range(len(targets))]
        return [self.describe(value) for value in line.values]

    def describe(self, value: Expr) -> str:
        match value:
            case Var():
                return identifier(value.name) or self.names.get(value, "")
            case Apply() if _is_cotangent(value):
                return "g"
            case Apply():
                name = self.describe_call(value)
                return f"{name}_value" if hasattr(builtins, name) else name
        return ""

    def subject(self, value: Expr) -> str:
        """Return the name of an operand, if it is worth repeating in the name of a result."""
        if isinstance(value, Const) and type(value.value) in (int, float):
            return "one" if value.value == 1 else ""
        if isinstance(value, Var) and not value.name:
            name = self.describe(value)
            return name if len(name) <= 3 and name != "g" else ""
        plain = isinstance(value, Var) or operands_if(value, operator.getitem, getattr)
        return self.describe(value) if plain else ""

    def describe_call(self, call: Apply) -> str:
        subject = self.subject(call.args[0]) if call.args else ""
        match call.args:
            case [_, Const(str(key))] if call.is_one_of(getattr, operator.getitem):
                return _joined(subject, key) if key in ("shape", "size", "dtype", "T") else key
            case [array, index] if call.is_one_of(operator.getitem):
                return self.describe_item(self.describe(array) or "item", index)
            case [_, Const(int(2) | float(2))] if call.is_one_of(operator.pow):
                return _joined(subject, "sq") if subject else "square"
            case [array, *_] if call.is_one_of(np.shape, np.size, np.transpose, np.copy):
                word = {"transpose": "T", "copy": "old"}.get(name := call.function.__name__, name)
                return _joined(self.describe(array), word)
        if entry(COMPARISONS, call.function) or has_dtype(call.type, "b"):
            return "mask" if is_array(call.type) else "taken"
        if (words := entry(_RESULTS, call.function)) and len(call.args) == 2:
            other = self.subject(call.args[1])
            fits = subject and other and len(subject + words[0] + other) <= _LONGEST
            return subject + words[0] + other if fits else words[1]
        if isinstance(call.function, Syntax):
            return {Syntax.SLICE: "index", Syntax.CHOICE: "chosen"}.get(call.function, "")
        name = call.function.name if isinstance(call.function, Method) else ""
        name = identifier(name or str(getattr(call.function, "__name__", ""))).strip("_")
        if subject and len(name + subject) < _LONGEST and len(call.args) == 1:
            return _joined(name, subject)
        return _NOUNS.get(name, name)

    def describe_item(self, array: str, index: Expr) -> str:
        parts = [self.describe_index(part) for part in operands_if(index, Syntax.TUPLE) or [index]]
        parts = [part for part in parts if part]
        parts = parts[:1] if {*parts} == {"inner"} else parts
        if not parts:
            return _joined(array, "part")
        if all(len(part) == 1 for part in parts):
            return f"{array}{'' if len(array) == 1 else '_'}{''.join(parts)}"
        return _joined(array, "_".join(parts))

    def describe_index(self, index: Expr) -> str:
        match index:
            case Const(int(position)):
                return "last" if position == -1 else str(position).replace("-", "m")
            case Apply(operator.add | operator.sub as function, [Var(), Const(1)]):
                return "next" if function is operator.add else "prev"
            case Apply(
                Syntax.SLICE, [Const(int() | None as start), Const(int() | None as stop), _]
            ):
                return _PARTS.get((start, stop), "")
        return self.describe(index) if isinstance(index, Var) else ""


def _is_cotangent(call: Apply) -> bool:
    """Tell whether a call is arithmetic of the backward sweep, where the custom is to say `g`."""
    if call.span is None:  # Only a minus sign that was moved has none.
        return call.is_one_of(operator.neg)
    is_function = isinstance(call.function, np.ufunc) and call.function.nin == 1
    recomputed = is_function or call.is_one_of(*_RECOMPUTED) or _is_from_math(call.function)
    return call.span.derived and has_dtype(call.type, "fc") and not recomputed


def _is_from_math(function: Any) -> bool:
    return getattr(function, "__module__", None) == "math"


def _joined(*words: str) -> str:
    text = "_".join(word for word in words if word)
    return text if len(text) <= 2 * _LONGEST else words[-1]
