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
    Statement,
    Var,
    replace_exits,
    replace_operands,
    results_of,
    substituted,
)


def copy_function(function: Function, renamed: dict[Var, Var] | None = None) -> Function:
    """Return a copy, of its callees too. `renamed` is filled with the copy of each value."""
    values = {} if renamed is None else renamed
    functions: dict[Function, Function] = {}

    def new(variable: Var) -> Var:
        if variable not in values:
            values[variable] = dataclasses.replace(variable)
        return values[variable]

    def of_function(original: Function) -> Function:
        if original not in functions:
            made = functions[original] = Function(
                original.name, [*map(new, original.parameters)], Block()
            )
            made.body = of_block(original.body)
            made.body.yields = [substituted(value, new) for value in made.body.yields]
        return functions[original]

    def of_block(block: Block) -> Block:
        return Block([of_statement(each) for each in block.statements], list(block.yields))

    def of_statement(original: Statement) -> Statement:
        made = copy.copy(original)
        if results_of(made):
            made.results = [*map(new, made.results)]  # type: ignore[union-attr]
        match made:
            case If():
                made.then, made.orelse = of_block(made.then), of_block(made.orelse)
            case Loop():
                made.index, made.carried = new(made.index), [*map(new, made.carried)]
                made.body = of_block(made.body)
            case Invoke():
                made.callee = of_function(made.callee)
        if hasattr(made, "results"):
            made.results = list(made.results)
        replace_operands(made, new)
        replace_exits(made, new)
        return made

    return of_function(function)
