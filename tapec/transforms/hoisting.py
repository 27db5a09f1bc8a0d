"""Moves arithmetic that is the same on every pass out of its loop, so that no pass saves it.

Only an unnamed number combined with a constant is moved. It cannot raise, and its adjoint cannot
make a NaN, so nothing changes if the loop makes no pass at all.
"""

from __future__ import annotations

import math
import operator

from tapec.analysis import operations
from tapec.ir import types
from tapec.ir.nodes import Block, Call, Const, Function, Loop, Statement, Var, blocks_of

_OPERATORS = (operator.add, operator.sub, operator.mul, operator.neg, operator.truediv)


def hoist_invariants(function: Function) -> None:
    _hoist(function.body, set(function.parameters))


def _hoist(block: Block, defined: set[Var]) -> None:
    """`defined` holds the values that certainly have one here, which a join's may not."""
    statements, block.statements = block.statements, []
    own: list[Var] = []

    def add(statement: Statement) -> None:
        block.statements.append(statement)
        if isinstance(statement, Call):
            own.extend(statement.results)
            defined.update(statement.results)

    for statement in statements:
        for inner in blocks_of(statement):
            _hoist(inner, defined)
        if isinstance(statement, Loop) and not statement.recomputed:
            body, statement.body.statements = statement.body.statements, []
            for each in body:
                (add if _is_invariant(each, defined) else statement.body.statements.append)(each)
        add(statement)
    defined.difference_update(own)


def _is_invariant(statement: Statement, defined: set[Var]) -> bool:
    match statement:
        case Call([Var(kind, "")], function, args) if operations.is_one_of(function, _OPERATORS):
            if (
                not types.is_scalar(kind)
                or not types.has_dtype(kind, "f")
                or statement.span.errstate
            ):
                return False
        case _:
            return False
    constants = [arg for arg in args if isinstance(arg, Const) and _is_ordinary(arg.value)]
    variables = [arg for arg in args if arg in defined and types.is_scalar(arg.type)]
    divides_safely = function is not operator.truediv or args[-1] in constants
    return len(variables) <= 1 and len(constants + variables) == len(args) and divides_safely


def _is_ordinary(number: object) -> bool:
    return isinstance(number, int | float) and 0 < abs(number) < math.inf
