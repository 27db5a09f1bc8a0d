"""Alias groups for the Python back end: a bit for each set of values that may share memory.

Arguments, constants and all that unknown code has seen form one group. The answer errs only
towards sharing, so it can say that a store leaves an expression's operands alone.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from tapec.backends.python.operators import is_elementwise
from tapec.ir import nodes
from tapec.ir.nodes import Call, Const, Effect, Function, Operand, Pack, Var
from tapec.ir.types import Num, Stack, is_array, is_mutable
from tapec_runtime import packages
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait

#: The bit of the memory that the caller, and unknown code, can reach.
OUTSIDE = 1
#: The bit of every stack.
STACKS = 2


def allocates(function: Any, operands: Iterable[Any], keywords: Iterable[str]) -> bool:
    """Tell whether a call certainly returns memory that nothing else refers to."""
    if "out" in keywords:
        return False
    operands = list(operands)
    numeric = all(isinstance(each.type, Num) or not is_mutable(each.type) for each in operands)
    if is_elementwise(function):
        return numeric and len(operands) <= getattr(function, "nin", 2)
    return has_trait(function, Trait.ALLOCATES) and (
        numeric or function in (np.zeros, np.ones, np.empty)
    )


class Memory:
    def __init__(self, function: Function) -> None:
        self._parents: dict[Var | None, Var | None] = {}
        self._bits: dict[Var | None, int] = {}
        statements = list(nodes.walk(function.body))
        self._pushes = {each.stack: each for each in statements if isinstance(each, nodes.Push)}
        self._popped = {each.stack for each in statements if isinstance(each, nodes.Pop)}
        self._share(function.parameters, outside=True)
        for statement in statements:
            self._statement(statement)
        self._bits[self._root(None)] = OUTSIDE

    def bit(self, value: Var | Const) -> int:
        """Return the bit of a value's group, or zero if it holds no memory that can change."""
        if isinstance(value.type, Stack):
            return STACKS
        if not is_mutable(value.type):
            return 0
        root = self._root(value if isinstance(value, Var) else None)
        return self._bits.setdefault(root, 2 << len(self._bits))

    def _root(self, member: Var | None) -> Var | None:
        root = member
        while root in self._parents:
            root = self._parents[root]
        while member is not root:
            self._parents[member], member = root, self._parents[member]
        return root

    def _share(self, operands: Iterable[Operand], outside: bool = False) -> None:
        members: list[Var | None] = [None] * outside
        pending = list(operands)
        while pending:
            operand = pending.pop()
            if isinstance(operand, Pack):
                pending += operand.items
            elif is_mutable(operand.type):
                members.append(operand if isinstance(operand, Var) else None)
        for member in members[1:]:
            if (root := self._root(member)) is not (first := self._root(members[0])):
                self._parents[root] = first

    def _statement(self, statement: nodes.Statement) -> None:
        match statement:
            case Call():
                self._call(statement)
            case nodes.Store(target, _, value) if not is_array(target.type):
                self._share([target, value])
            case nodes.If(results, _, then, orelse):
                for group in zip(results, then.yields, orelse.yields, strict=True):
                    self._share(group)
            case nodes.Loop(results, _, _, carried, initial, body):
                for values in zip(results, carried, initial, body.yields, strict=True):
                    self._share(values)
            case nodes.Pop(results, stack) if stack in self._pushes:
                for pair in zip(results, self._pushes[stack].values, strict=True):
                    self._share(pair)
            case nodes.Pop(results):
                self._share(results, outside=True)
            case nodes.Push(stack, values) if stack not in self._popped:
                self._share(values, outside=True)
            case nodes.Invoke(results, _, args):
                self._share([*results, *args], outside=True)

    def _call(self, call: Call) -> None:
        operands = nodes.operands_of(call)
        if call.effect is Effect.OPAQUE:
            self._share([*call.results, *operands], outside=True)
        elif call.effect is Effect.MUTATES:
            self._share(
                [*call.results, *(operands[:1] if is_array(operands[0].type) else operands)]
            )
        elif call.function is operator.getitem and is_array(operands[0].type):
            if is_mutable(call.results[0].type if call.results else operands[0].type):
                self._share([*call.results, operands[0]])
        elif any(is_mutable(var.type) for var in call.results) and not allocates(
            call.function, operands, call.kwargs
        ):
            self._share(
                [*call.results, *operands], outside=not packages.is_elementary(call.function)
            )
