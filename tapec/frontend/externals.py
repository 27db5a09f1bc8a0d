"""The inputs of a trace: objects from outside the function, each read under the guard.

Tracing looks at the real arguments, globals, cells and attributes of one call. Whatever it assumes
of them is added to the guard, which reads them afresh at each call.
"""

from __future__ import annotations

import operator
import types as builtin_types
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.artifacts.guards import (
    Equals,
    Guard,
    HasClass,
    HasKey,
    Is,
    IsArray,
    Known,
    Read,
    Term,
    Truth,
    applied,
    attribute,
    known,
)
from tapec.ir import types
from tapec.ir.nodes import Block, Call, Const, Operand, Origin, Span, Var
from tapec.system.lean import dataclass
from tapec_runtime.errors import USE_AUTO, CompileError, NestError

# The time to trace a nest grows faster than its depth.
_DEEPEST = 400
_LAZY_IMPORT = getattr(builtin_types, "LazyImportType", None)  # New in Python 3.15.


@dataclass(eq=False)
class External:
    """An object of the call being compiled, and how the guard gets it."""

    example: Any
    term: Term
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
        #: One of the user's own tensors was met, which is no array or stand-in for one.
        self.has_users_tensors = False
        self._span = span
        self._by_read: dict[Read, External] = {}
        self._variable_of: dict[External, Var] = {}
        self._numbered: set[Var] = set()
        self._name_counts: Counter[str] = Counter()
        self._compared: set[Term] = set()

    def read(self, term: Term, example: Any, hint: str, **traits: Any) -> External:
        """Return the object that a term evaluates to."""
        read = self.guard.read(term)
        if read not in self._by_read:
            self._by_read[read] = External(example, read, hint, **traits)
        return self._by_read[read]

    def constant(self, value: Any, hint: str) -> External:
        """Return an object that is the same at every call, though its contents may not be."""
        return self.read(Known(value), value, hint)

    def item(self, parent: External, key: Any) -> External:
        """Return `parent[key]`."""
        is_name = isinstance(key, str) and key.isidentifier()
        hint = key if is_name else f"{parent.hint}_{key}" if type(key) is int else parent.hint
        return self._part(parent, operator.getitem, key, hint)

    def attribute(self, parent: External, name: str) -> External:
        """Return `parent.name`, which must run none of the user's code."""
        return self._part(parent, getattr, name, name)

    def _part(self, parent: External, read: Any, key: Any, hint: str) -> External:
        example = read(parent.example, key)
        if type(example) is _LAZY_IMPORT and type(parent.example) is dict:
            try:  # Import now, as for an `import` statement in the function.
                example = parent.example[key] = example.resolve()
            except ImportError as error:
                raise CompileError(f"The import of `{key}` fails: {error}", USE_AUTO) from None
        if parent.depth > _DEEPEST:
            raise NestError(f"The compiler cannot follow a nest more than {_DEEPEST} levels deep.")
        path = (read, parent, key) if parent.is_argument else None
        traits = {"is_argument": parent.is_argument, "watched": parent.watched}
        term = applied(read, parent.term, key)
        return self.read(term, example, hint, path=path, depth=parent.depth + 1, **traits)

    def require_identity(self, external: External) -> None:
        self.guard.require(Is(external.term, Known(external.example)))

    def require_class(self, external: External) -> None:
        self.guard.require(HasClass(external.term, Known(type(external.example))))

    def require_equal(self, term: Term, value: Any) -> None:
        if term not in self._compared:
            self._compared.add(term)
            self.guard.require(Equals(term, known(value)))

    def require_length(self, external: External) -> None:
        self.require_equal(applied(len, external.term), len(external.example))

    def require_keys(self, external: External) -> None:
        """Hold a dict to its keys, and their order."""
        self.require_equal(applied(tuple, external.term), tuple(external.example))

    def require_settings(self, external: External, *names: str) -> None:
        """Hold some attributes of one of tapec's own objects to their values."""
        for name in names:
            self.require_equal(attribute(external.term, name), getattr(external.example, name))

    def require_attribute(self, external: External, name: str, present: bool) -> None:
        self.guard.require(Truth(applied(hasattr, external.term, name), present))

    def require_key(self, external: External, key: Any, present: bool) -> None:
        self.guard.require(HasKey(external.term, known(key), present))

    def require_outcome(self, test: Callable[..., Any], *operands: External) -> bool:
        """Return the outcome of a test on outside objects, and hold them to it."""
        outcome = bool(test(*(each.example for each in operands)))
        self.guard.require(Truth(applied(test, *(each.term for each in operands)), outcome))
        return outcome

    def require_sameness(self, first: External, second: External) -> bool:
        """Tell whether two objects are one, and hold them to that."""
        are_one = first.example is second.example
        self.guard.require(Is(first.term, second.term, are_one))
        return are_one

    def require_type(self, external: External) -> None:
        """Hold an object to its class, and an array to its dtype, rank and axes of length one."""
        self.require_class(external)
        if isinstance(array := external.example, np.ndarray):
            unit_axes = tuple(size == 1 for size in array.shape)
            self.guard.require(IsArray(external.term, array.dtype, unit_axes))

    def new_list(self, name: str) -> Var:
        """Return an empty list that is made as each call starts."""
        variable = Var(types.Object(list), name)
        self.prologue.statements.append(Call([variable], list, [], {}, self._span))
        return variable

    def name_item(self, value: Any, name: str) -> None:
        """Give an argument's item, known so far by its position, the user's first name for it."""
        if isinstance(value, Var) and value in self._numbered and name != "_":
            self._numbered.remove(value)
            value.name = f"{name}_{count}" if (count := self._name_counts[name]) else name
            self._name_counts[name] += 1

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
