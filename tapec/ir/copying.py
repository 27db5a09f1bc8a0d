"""Copies a function, so that a pass can change it in place."""

from __future__ import annotations

import copy
import dataclasses

from tapec.ir.nodes import (
    Block,
    Function,
    If,
    Invoke,
    Loop,
    Push,
    Raise,
    Statement,
    Store,
    SweepBoundary,
    Var,
    replace_operands,
    substituted,
)


def copy_function(function: Function, renamed: dict[Var, Var] | None = None) -> Function:
    """Return a copy, of its callees too. `renamed` is filled with the copy of each value."""
    return _Copier({} if renamed is None else renamed).function(function)


def copy_block(block: Block, renamed: dict[Var, Var]) -> Block:
    """Return a copy that reads the same outer values. `renamed` is filled with its own."""
    return _Copier(renamed).block(block)


class _Copier:
    def __init__(self, values: dict[Var, Var]) -> None:
        self.values = values
        self.functions: dict[Function, Function] = {}

    def defined(self, variables: list[Var]) -> list[Var]:
        for each in variables:
            primal = each.primal and self.used(each.primal)
            self.values.setdefault(each, dataclasses.replace(each, primal=primal))
        return [self.values[each] for each in variables]

    def used(self, variable: Var) -> Var:
        return self.values.get(variable, variable)

    def function(self, original: Function) -> Function:
        if original not in self.functions:
            made = Function(original.name, self.defined(original.parameters), Block())
            self.functions[original] = made
            made.body = self.block(original.body)
        return self.functions[original]

    def block(self, block: Block) -> Block:
        statements = [self.statement(each) for each in block.statements]
        return Block(statements, [substituted(value, self.used) for value in block.yields])

    def statement(self, original: Statement) -> Statement:
        made = copy.copy(original)
        replace_operands(made, self.used)
        match made:
            case If():
                made.then, made.orelse = self.block(made.then), self.block(made.orelse)
            case Loop():
                made.index, *made.carried = self.defined([made.index, *made.carried])
                made.body = self.block(made.body)
                made.stop = made.stop and substituted(made.stop, self.used)
            case Invoke():
                made.callee = self.function(made.callee)
        if not isinstance(made, Store | Push | Raise | SweepBoundary):
            made.results = self.defined(made.results)
        return made
