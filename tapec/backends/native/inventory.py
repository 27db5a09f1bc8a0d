"""Numbers a region's statements and constants, and describes it for the disk cache.

Cached code refers to the program only by these numbers. The fingerprint has everything that
lowering looks at, and nothing that it does not, such as names and lines.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tapec.backends.native.lowering.builder import lowering_of
from tapec.backends.native.lowering.draws import Draw
from tapec.ir import nodes as ir
from tapec_runtime import registry

_VALUES = (int, str, np.integer, np.bool_, np.dtype)
_PLAIN = (*_VALUES, float, type(None), type(Ellipsis), np.generic, type)


class Inventory:
    def __init__(self, function: ir.Function) -> None:
        #: Statements and constants, and the place of each among them by its `id`.
        self.items: list[Any] = []
        self.numbers: dict[int, int] = {}
        self._places: dict[object, int] = {}
        self._variables: dict[ir.Var, int] = {}
        parameters = [self._operand(parameter) for parameter in function.parameters]
        described = repr((parameters, self._block(function.body)))
        self.fingerprint = hashlib.sha256(described.encode()).hexdigest()

    def _number(self, item: Any) -> int:
        if id(item) not in self.numbers:
            # Whether equal constants are one object is an accident, which a pickle does not keep.
            key = (type(item), repr(item)) if isinstance(item, _VALUES) else id(item)
            self.numbers[id(item)] = self._places.setdefault(key, len(self.items))
            self.items += [item] * (len(self._places) > len(self.items))
        return self.numbers[id(item)]

    def _constant(self, value: Any) -> Any:
        if type(value) in (tuple, slice):
            parts = value if type(value) is tuple else (value.start, value.stop, value.step)
            return type(value).__name__, *map(self._constant, parts)
        if type(value) in (bool, float, complex) or isinstance(value, np.inexact):
            return repr(value)
        return self._number(value), repr(value) if isinstance(value, _PLAIN) else repr(type(value))

    def _operand(self, operand: ir.Operand) -> Any:
        match operand:
            case ir.Var():
                return self._variables.setdefault(operand, len(self._variables))
            case ir.Pack():
                return operand.kind.__name__, *map(self._operand, operand.items)
        return "undefined" if operand is ir.UNDEFINED else (self._constant(operand.value),)

    def _block(self, block: ir.Block) -> Any:
        statements = [tuple(self._statement(statement)) for statement in block.statements]
        return statements, [self._operand(value) for value in block.yields]

    def _statement(self, statement: ir.Statement) -> Iterator[Any]:
        self._number(statement)
        yield type(statement).__name__, statement.span.derived, statement.span.errstate
        yield [self._operand(operand) for operand in ir.operands_of(statement)]
        match statement:
            case ir.Call(function=function):
                rule = registry.lookup(function)
                name = getattr(function, "__module__", None), _name_of(function)
                yield name, bool(lowering_of(function)), type(rule).__name__
                yield list(statement.kwargs), int(statement.effect), statement.unpacks
            case ir.Store():
                yield statement.accumulate
            case ir.Loop():
                yield [self._operand(each) for each in (statement.index, *statement.carried)]
                yield statement.reverse, statement.bounds is None, statement.budget
        yield from map(self._block, ir.blocks_of(statement))
        if isinstance(statement, ir.Loop) and statement.stop:
            yield self._operand(statement.stop)
        for result in ir.results_of(statement):
            yield self._operand(result), str(result.type), str(getattr(result.type, "form", ""))


def _name_of(function: Any) -> str:
    if isinstance(function, ir.Method | Draw):
        return function.name
    return registry.name_of(function) if hasattr(function, "__name__") else repr(type(function))
