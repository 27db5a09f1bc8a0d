"""Which of a function's lists machine code can keep to itself, and where their lengths change.

Such a list is made in the function, goes by one variable, and is only the first operand of a few
operations. Nothing else can see it, so it need never be a Python object.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable

import numpy as np

from tapec.analysis import operations
from tapec.ir import nodes as ir
from tapec.ir import types
from tapec_runtime import kernels
from tapec_runtime.mapped_axes import check_shapes

APPEND, POP = ir.Method("append"), ir.Method("pop")
#: The functions that make an array of a list.
JOINS = (np.array, np.asarray, np.stack, np.concatenate)
_OPERATIONS = (APPEND, POP, len, list, operator.getitem, kernels.add_items, check_shapes, *JOINS)


def private_lists(function: ir.Function) -> set[ir.Var]:
    made, seen = set(), set(ir.variables_in(*function.body.yields))
    for statement in ir.walk(function.body):
        operands = ir.operands_of(statement)
        own = 2 if addend_of(statement) else subject_of(statement) is not None
        seen.update(ir.variables_in(*operands[own:]))
        seen.update(ir.variables_in(*ir.exits_of(statement)))
        if makes_list(statement):
            made.update(ir.results_of(statement))
    return made - seen


def addend_of(statement: ir.Statement) -> ir.Var | None:
    """Return the cotangents that a statement adds to a list of them, item by item."""
    match statement:
        case ir.Call(_, kernels.add_items, [ir.Var(), ir.Var() as addend, *_]):
            return addend
    return None


def models(function: ir.Function) -> dict[ir.Operand, ir.Operand]:
    """Return, for each list of cotangents, the list whose items they are shaped like."""
    measured: dict[ir.Operand, ir.Operand] = {}
    found: dict[ir.Operand, ir.Operand] = {}
    with_lanes: set[ir.Operand] = set()
    for call in (each for each in ir.walk(function.body) if isinstance(each, ir.Call)):
        if call.function is len:
            measured[call.results[0]] = call.args[0]
        elif makes_list(call) and call.span.derived and call.args and call.args[-1] in measured:
            found[call.results[0]] = measured[call.args[-1]]
            if any(ir.variables_in(call.args[0])):  # Its zero is an array, not a constant.
                with_lanes.add(call.results[0])
        elif (
            (addend := addend_of(call)) and call.args[0] in found and call.args[0] not in with_lanes
        ):
            found[addend] = found[call.args[0]]
    return found


def makes_list(statement: ir.Statement) -> bool:
    match statement:
        case ir.Call([ir.Var(types.Container(kind))], function, args) if kind is list:
            is_repeat = function is operator.mul and isinstance(args[0], ir.Pack)
            return function is list or is_repeat
    return False


def subject_of(statement: ir.Statement) -> ir.Var | None:
    """Return the variable that a statement would work on, were it a list."""
    match statement:
        case ir.Store(ir.Var() as target):
            return target
        case ir.Call(_, function, [ir.Var() as first, *_], unpacks=False):
            is_known = (
                function in (APPEND, POP)
                if type(function) is ir.Method
                else operations.is_one_of(function, _OPERATIONS)
            )
            return first if is_known else None
    return None


def concerns(statement: ir.Statement, lists: set[ir.Var]) -> bool:
    if makes_list(statement):
        return lists.issuperset(ir.results_of(statement))
    return subject_of(statement) in lists


def changes_in_length(statements: Iterable[ir.Statement]) -> dict[ir.Var, list[int]]:
    """Return 1 for each append to each list, and -1 for each pop."""
    changes: dict[ir.Var, list[int]] = {}
    for each in statements:
        if (
            isinstance(each, ir.Call)
            and type(each.function) is ir.Method
            and (subject := subject_of(each))
        ):
            changes.setdefault(subject, []).append(1 if each.function == APPEND else -1)
    return changes
