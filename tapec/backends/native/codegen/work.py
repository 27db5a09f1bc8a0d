"""The cost of each statement, which decides where the code polls for Ctrl-C."""

from __future__ import annotations

from tapec.backends.native.codegen.frame import FUEL
from tapec.backends.native.loops import costs, nodes
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.expressions import Expr
from tapec.backends.native.loops.nodes import Statement

_STATEMENT, _SORTING, _CALLBACK = 4, 40, 4000


def work_of(statement: Statement) -> Expr:
    """Return the work of a statement, leaving out its blocks."""
    match statement:
        case nodes.Let(_, value):
            return ex.constant(_STATEMENT * max(costs.cost_of(value), 1))
        case nodes.Kernel():
            return ex.product(statement.shape) * costs.per_position(statement)
        case nodes.Routine(nodes.NONZERO):
            return statement.inputs[0].size
        case nodes.Routine(nodes.ARGSORT | nodes.FOURIER):
            return statement.inputs[0].size * _SORTING + _CALLBACK
        case nodes.Routine(nodes.LAPACK):
            return (
                sum((x.size * x.shape[-1] for x in statement.outputs if x.ndim), ex.ONE) * _SORTING
            )
        case nodes.Routine():
            return statement.inputs[0].size * statement.outputs[0].shape[-1]
    return ex.constant(_CALLBACK if isinstance(statement, nodes.Callback) else _STATEMENT)


def brief_work(statement: Statement) -> int | None:
    """Return the most work that a statement and its blocks can do, if that needs no poll."""
    total = work_of(statement).interval[1]
    inner = [brief_work(each) for block in nodes.blocks_of(statement) for each in block.statements]
    if None in inner or (isinstance(statement, nodes.Loop) and statement.count is None):
        return None
    count = statement.count if isinstance(statement, nodes.Loop) else None
    total += sum(filter(None, inner)) * (1 if count is None else count.interval[1])
    return total if total < FUEL else None
