"""Spells constants and calls as Python. What has no spelling becomes a global of the code."""

from __future__ import annotations

import builtins
import cmath
import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tapec_runtime.errors import CompileError

# A larger array is an input of the compiled code, and not part of it.
_LARGEST_LITERAL = 16
_INFIX = {
    **{operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/"},
    **{operator.pow: "**", operator.matmul: "@", operator.mod: "%", operator.floordiv: "//"},
    **{operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="},
    **{operator.eq: "==", operator.ne: "!="},
}
_MODULES = {"np.": np, "np.linalg.": np.linalg, "math.": math, "cmath.": cmath, "": builtins}


class Name(str):
    """An expression, where a value might have stood."""


class Speller:
    def __init__(self) -> None:
        self.globals: dict[str, Any] = {"np": np, "math": math, "cmath": cmath}
        self._names: dict[Any, str] = {}

    def constant(self, value: Any, hint: str = "constant") -> str:
        """Return the global for an object, or for a copy of an array as it is now."""
        is_array = type(value) is np.ndarray
        key = (value.dtype, value.shape, value.tobytes()) if is_array else id(value)
        if key not in self._names:
            self._names[key] = name = f"{re.sub(r'[^A-Za-z]', '', hint) or 'f'}_{len(self._names)}"
            self.globals[name] = value.copy() if is_array else value
        return self._names[key]

    def value(self, value: Any) -> str:
        kind = type(value)
        if kind is Name:
            return value  # type: ignore[no-any-return]
        if value is None or value is ... or kind is bool or kind is str:
            return "..." if value is ... else repr(value)
        if kind is int or kind is float:
            text = {"inf": "np.inf", "-inf": "-np.inf", "nan": "np.nan"}.get(
                repr(value), repr(value)
            )
            return f"({text})" if text.startswith("-") else text
        if kind is complex:
            return f"complex({self.value(value.real)}, {self.value(value.imag)})"
        if kind is list:
            return f"[{', '.join(map(self.value, value))}]"
        if kind is tuple:
            return f"({''.join(f'{self.value(each)}, ' for each in value).rstrip()})"
        if kind is dict:
            return f"{{{', '.join(f'{self.value(k)}: {self.value(v)}' for k, v in value.items())}}}"
        if kind is slice or kind is range:
            return self.call(kind, (value.start, value.stop, value.step))
        if isinstance(value, np.ndarray | np.generic):
            return self._numbers(np.asarray(value) if kind is np.memmap else value)
        if callable(value) or isinstance(value, np.dtype):
            return self.function(value)
        raise CompileError(f"A recorded operation is given a {kind.__name__}.")

    def _numbers(self, value: Any) -> str:
        if value.dtype.kind not in "biufc" or value.dtype.char in "gG":
            raise CompileError(f"A recorded operation is given an array of {value.dtype}.")
        scalar = self.function(value.dtype.type)
        if isinstance(value, np.generic):
            return f"{scalar}({self.value(value.item())})"
        if 0 < value.size <= _LARGEST_LITERAL:
            return f"np.array({self.value(value.tolist())}, {scalar})"
        return self.constant(value)

    def function(self, function: Any) -> str:
        name = str(getattr(function, "__name__", ""))
        for prefix, module in _MODULES.items():
            if vars(module).get(name) is function:
                return prefix + name
        return self.constant(function, name)

    def call(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
    ) -> str:
        given = list(map(self.value, args))
        if function is operator.neg:
            return f"-{given[0]}"
        if not kwargs and (symbol := next((x for f, x in _INFIX.items() if f is function), None)):
            return f" {symbol} ".join(given)
        named = [f"{name}={self.value(each)}" for name, each in (kwargs or {}).items()]
        if not all(map(str.isidentifier, kwargs or ())):
            raise CompileError("A recorded operation has a keyword that is no name.")
        return f"{self.function(function)}({', '.join(given + named)})"

    def subscript(self, index: Any) -> str:
        def part(item: Any) -> str:
            if type(item) is not slice:
                return self.value(int(item) if isinstance(item, np.integer) else item)
            ends = (item.start, item.stop, item.step)[: 2 if item.step is None else 3]
            return ":".join("" if end is None else part(end) for end in ends)

        if type(index) is tuple and len(index) > 1:
            return f"[{', '.join(map(part, index))}]"
        return f"[{part(index[0])},]" if type(index) is tuple and index else f"[{part(index)}]"
