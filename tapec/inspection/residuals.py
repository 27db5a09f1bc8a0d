"""Finds what an adjoint's forward sweep keeps for its backward sweep, in the user's own words."""

from __future__ import annotations

import collections
import re

import numpy as np

from tapec.analysis import operations
from tapec.inspection.report import Place
from tapec.ir import nodes, types
from tapec.ir.nodes import Block, Call, Function, Statement, Var
from tapec.ir.quoting import expression_at
from tapec_runtime import kernels


def saved_values(adjoint: Function, returns_residuals: bool) -> dict[Place, list[str]]:
    """Describe the values that are kept, under the statements that make them."""
    makers: dict[Var, Statement] = {}
    pushed: list[Var] = []
    for function in nodes.functions_of(adjoint):
        for statement in nodes.walk(function.body):
            own = [statement.index, *statement.carried] if isinstance(statement, nodes.Loop) else []
            makers |= dict.fromkeys([*nodes.results_of(statement), *own], statement)
            if isinstance(statement, nodes.Push):
                pushed += nodes.variables_in(*statement.values)
    kept = nodes.variables_in(adjoint.body.yields[-1]) if returns_residuals else _crossing(adjoint)
    found: dict[Place, dict[str, None]] = collections.defaultdict(dict)
    for var in (*pushed, *kept):
        if var in makers and (words := _describe(var, makers[var], makers)):
            location = makers[var].span.location
            found[location.file, location.line][words] = None
    return {place: list(words) for place, words in found.items()}


def _crossing(adjoint: Function) -> list[Var]:
    """Return the values that are made before the backward sweep starts, and read in it."""
    statements = adjoint.body.statements
    turn = len(statements)
    while turn and all(each.span.derived for each in nodes.walk(Block([statements[turn - 1]]))):
        turn -= 1
    read = {
        var
        for statement in nodes.walk(Block(statements[turn:]))
        if not (isinstance(statement, Call) and _reads_only_shapes(statement))
        for var in nodes.variables_in(*nodes.operands_of(statement), *nodes.exits_of(statement))
    }
    return [var for each in statements[:turn] for var in nodes.results_of(each) if var in read]


def _reads_only_shapes(call: Call) -> bool:
    queries = (len, np.shape, np.size, np.zeros_like, kernels.shadow)
    return any(call.function is query for query in queries)


def _describe(var: Var, maker: Statement, makers: dict[Var, Statement]) -> str:
    span = maker.span
    is_size = isinstance(var.type, types.Tuple) or var.type == types.INT
    is_input = isinstance(maker, Call) and not span.extent[0]
    if isinstance(var.type, types.Stack) or is_input or (is_size and not var.name):
        return ""
    if isinstance(maker, Call) and span.derived:
        if not operations.is_one_of(maker.function, (np.copy, kernels.snapshot, kernels.as_read)):
            return ""
        (original, *_) = nodes.variables_in(*maker.args)
        words = (
            _describe(original, makers[original], makers) if original in makers else original.name
        )
        return f"a copy of {words or 'an operand'}"
    if var.name in re.findall(r"\w+", span.location.text):
        return var.name
    if isinstance(maker, Call):
        return expression_at(span) or "an intermediate value"
    return var.name or ("which branch ran" if var.type == types.BOOL else "an intermediate value")
