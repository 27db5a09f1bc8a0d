"""The objects that a function gets from outside, and the guard that keeps them from going stale.

Tracing looks at the real arguments, globals, cells and attributes of one call. Whatever it assumes
of them is added to the guard, as Python that reads them afresh at each call. The user's own text
enters the guard only as a quoted string or a plain identifier.
"""

from __future__ import annotations

import keyword
import operator
from collections import Counter
from dataclasses import field
from typing import Any

import numpy as np

from tapec.ir import types
from tapec.ir.nodes import Block, Call, Const, Operand, Origin, Span, Var
from tapec.lean import dataclass
from tapec_runtime.errors import NestError

#: The names that the guard expects: the primal, and the call's arguments and keywords.
FUNCTION, ARGS, KWARGS = "function", "args", "kwargs"
# The time to trace a nest grows faster than its depth.
_DEEPEST = 400


@dataclass(eq=False)
class External:
    """An object of the call being compiled, and the guard's name for it."""

    example: Any
    local: str
    #: The user's name for it.
    hint: str
    #: How the compiled code reads it from an argument: `read(parent, key)`.
    path: tuple[Any, External, Any] | None = None
    #: It is one of the call's own arguments, or a part of one.
    is_argument: bool = False
    #: It is a differentiated argument, or a part of one.
    watched: bool = False
    #: How many containers and objects it was read through.
    depth: int = 0


@dataclass
class Guard:
    """Statements that bind locals, and conditions that must all hold, in order."""

    steps: dict[str, bool] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)

    def name(self, value: Any) -> str:
        """Return the guard's name for a constant."""
        name = f"c{id(value):x}"
        self.constants[name] = value
        return name

    def bind(self, local: str, expression: str) -> None:
        self.steps[f"{local} = {expression}"] = False

    def require(self, condition: str) -> None:
        self.steps[condition] = True


class Externals:
    """Reads outside objects for the tracer, and makes the IR's inputs of them."""

    def __init__(self, span: Span) -> None:
        self.guard = Guard()
        #: The parameters of the IR function, and what the guard passes for each.
        self.inputs: dict[Var, External] = {}
        #: Reads the parts of nested arguments, ahead of the function's own statements.
        self.prologue = Block()
        #: Every value of the IR that stands for an outside object.
        self.variables: dict[Var, External] = {}
        #: Each tensor that was met, with the variable of its data. None if tensors are refused.
        self.tensors: list[tuple[External, Var]] | None = None
        self._span = span
        self._by_expression: dict[str, External] = {}
        self._variable_of: dict[External, Var] = {}
        self._numbered: set[Var] = set()
        self._christened: Counter[str] = Counter()
        self._compared: set[str] = set()

    def read(self, expression: str, example: Any, hint: str, **traits: Any) -> External:
        """Return the object that a guard expression evaluates to."""
        if expression not in self._by_expression:
            local = f"v{len(self._by_expression)}"
            self.guard.bind(local, expression)
            self._by_expression[expression] = External(example, local, hint, **traits)
        return self._by_expression[expression]

    def constant(self, value: Any, hint: str) -> External:
        """Return an object that is the same at every call, though its contents may not be."""
        return self.read(self.guard.name(value), value, hint)

    def item(self, parent: External, key: Any) -> External:
        """Return `parent[key]`."""
        is_name = isinstance(key, str) and key.isidentifier()
        hint = key if is_name else f"{parent.hint}_{key}" if type(key) is int else parent.hint
        expression = f"{parent.local}[{self._key(key)}]"
        return self._part(parent, operator.getitem, key, expression, parent.example[key], hint)

    def attribute(self, parent: External, name: str) -> External:
        """Return `parent.name`, which must run none of the user's code."""
        is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        expression = f"{parent.local}.{name}" if is_plain else f"getattr({parent.local}, {name!a})"
        return self._part(parent, getattr, name, expression, getattr(parent.example, name), name)

    def _part(
        self, parent: External, read: Any, key: Any, expression: str, example: Any, hint: str
    ) -> External:
        if parent.depth > _DEEPEST:
            raise NestError(f"The compiler cannot follow a nest more than {_DEEPEST} levels deep.")
        path = (read, parent, key) if parent.is_argument else None
        traits = {"is_argument": parent.is_argument, "watched": parent.watched}
        return self.read(expression, example, hint, path=path, depth=parent.depth + 1, **traits)

    def _key(self, key: Any) -> str:
        return ascii(key) if type(key) in (int, str) else self.guard.name(key)

    def require_identity(self, external: External) -> None:
        self.guard.require(f"{external.local} is {self.guard.name(external.example)}")

    def require_class(self, external: External) -> None:
        self.guard.require(f"type({external.local}) is {self.guard.name(type(external.example))}")

    def require_equal(self, expression: str, value: Any) -> None:
        if expression not in self._compared:
            self._compared.add(expression)
            self.guard.require(f"{expression} == {self._key(value)}")

    def require_attribute(self, external: External, name: str, present: bool) -> None:
        test = f"hasattr({external.local}, {self._key(name)})"
        self.guard.require(test if present else f"not {test}")

    def require_key(self, external: External, key: Any, present: bool) -> None:
        self.guard.require(f"{self._key(key)} {'in' if present else 'not in'} {external.local}")

    def require_type(self, external: External) -> None:
        """Hold an object to its class, and an array to its dtype, rank and axes of length one."""
        self.require_class(external)
        array, local = external.example, external.local
        if isinstance(array, np.ndarray):
            self.guard.require(f"{local}.dtype == {self.guard.name(array.dtype)}")
            self.guard.require(f"{local}.ndim == {array.ndim}")
            if 1 not in array.shape:
                self.guard.require(f"1 not in {local}.shape")
            else:
                for axis, size in enumerate(array.shape):
                    self.guard.require(f"{local}.shape[{axis}] {'==' if size == 1 else '!='} 1")

    def new_list(self, name: str) -> Var:
        """Return an empty list that is made as each call starts."""
        variable = Var(types.Object(list), name)
        self.prologue.statements.append(Call([variable], list, [], {}, self._span))
        return variable

    def christen(self, value: Any, name: str) -> None:
        """Give an argument's item, known so far by its position, the user's first name for it."""
        if isinstance(value, Var) and value in self._numbered and name != "_":
            self._numbered.remove(value)
            value.name = f"{name}_{count}" if (count := self._christened[name]) else name
            self._christened[name] += 1

    def variable(self, external: External, kind: types.Type | None = None) -> Var:
        """Return the IR value that holds an object when the compiled code runs."""
        if external in self._variable_of:
            variable = self._variable_of[external]
            variable.type = kind or variable.type
            return variable
        variable = Var(kind or types.Object(type(external.example)), external.hint)
        if external.path:
            read, parent, key = external.path
            operands: list[Operand] = [self.variable(parent), Const(key)]
            is_item = read is operator.getitem and isinstance(parent.example, list | tuple)
            origin = Origin(length=len(parent.example) if is_item else None)
            self.prologue.statements.append(
                Call([variable], read, operands, {}, self._span, origin=origin)
            )
            if is_item:
                self._numbered.add(variable)
                variable.name = "" if type(external.example) in (list, tuple) else variable.name
        else:
            self.inputs[variable] = external
        self._variable_of[external] = variable
        self.variables[variable] = external
        return variable
